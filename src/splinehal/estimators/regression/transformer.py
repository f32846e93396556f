"""A transformer whose features are the terms of a fitted model."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted

from splinehal.basis.design.base import Design
from splinehal.basis.terms import NO_ATOM, Spline, Terms, merge_terms
from splinehal.data.schema import Schema
from splinehal.estimators.docstrings import insert_shared_docs
from splinehal.estimators.regression.regressor import HALRegressor
from splinehal.exceptions import InputError, Parameter, format_list
from splinehal.model.formatting import format_terms


class HALBasis(TransformerMixin, BaseEstimator):
    """Transform a table into the values of the terms that a fitted model selected.

    A feature is named by its formula in the original units, such as ``(age - 40)+``. A fit that
    selects no term gives the single feature ``1``, since most tools reject a table with no columns.

    Parameters
    ----------
    estimator : HALRegressor or HALClassifier, default=None
        The model that selects the terms. None is ``HALRegressor(search="paper", inference=False)``.
        Wrap a fitted model in scikit-learn's ``FrozenEstimator`` to use it without refitting.

    Attributes
    ----------
    estimator_ : HALRegressor or HALClassifier
        The fitted model.
    coef_ : ndarray of shape (n_terms,) or (n_classes, n_terms)
        ``transform(X) @ coef_.T + intercept_`` is the fit on the link scale, without any offset.
        With more than two classes there is a row for each.
    intercept_ : float or ndarray of shape (n_classes,)
        The constant of that fit.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of shape (n_features,)
        The names of the input columns. It is defined only if they had names.

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from splinehal import HALBasis, HALRegressor
    >>> X = pd.DataFrame({"age": np.arange(20, 81)})
    >>> y = np.maximum(X["age"] - 40, 0)
    >>> estimator = HALRegressor(order=1, knots={"age": [40]}, alpha=0.01, inference=False)
    >>> basis = HALBasis(estimator).fit(X, y)
    >>> basis.get_feature_names_out()[-1]
    '(age - 40)+'
    >>> basis.transform(pd.DataFrame({"age": [30, 50]}))[:, -1].round().tolist()
    [0.0, 10.0]
    """

    def __init__(self, estimator: Any = None) -> None:
        self.estimator = estimator

    def _create_estimator(self) -> Any:
        if self.estimator is None:
            return HALRegressor(search="paper", inference=False)
        return clone(self.estimator)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = get_tags(self._create_estimator()).input_tags.allow_nan
        return tags

    @insert_shared_docs
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit a clone of `estimator`, and keep its terms.

        Parameters
        ----------
        {X}
        y : array-like of shape (n_rows,)
            The outcome.
        {fit_weights}

        Returns
        -------
        {fitted_self}
        """
        estimator = self._create_estimator()
        # A frozen model has the methods of the one that it wraps, but not its type.
        if not hasattr(estimator, "out_of_fold"):
            expected = "a HALRegressor or a HALClassifier"
            raise InputError((Parameter("estimator"), f" must be {expected}, not {estimator!r}."))
        self.estimator_ = estimator.fit(X, y, sample_weight=sample_weight, groups=groups)
        model = self.estimator_.model_
        spline = _sort_terms(model.spline.drop_zero_terms(), model.schema)
        # Terms that differ only in their class become one feature.
        classless_terms = Terms.from_factors(spline.terms.atoms, spline.terms.factors)
        terms, term_indices = merge_terms([classless_terms])
        coef = np.zeros((model.n_outputs, len(terms)))
        coef[spline.terms.output_indices, term_indices] = spline.coef
        is_constant = len(terms) == 1
        self._terms = terms if is_constant else terms[1:]
        self._scales = format_terms(self._terms, model.schema)[1]
        slopes = 0 * coef if is_constant else coef[:, 1:] / self._scales
        outputs = 0 if model.n_outputs == 1 else slice(None)
        self.coef_ = slopes[outputs]
        self.intercept_ = coef[outputs, 0]
        return self

    @property
    def _schema(self) -> Schema:
        check_is_fitted(self)
        return self.estimator_.model_.schema

    @property
    def n_features_in_(self) -> int:
        """The number of input columns."""
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        """The names of the input columns, if they had names."""
        return self.estimator_.feature_names_in_

    @insert_shared_docs
    def transform(self, X: Any) -> np.ndarray:
        """Evaluate the terms. Outside the training range, a spline keeps its boundary value.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_rows, n_terms)
            The value of each term at each row.
        """
        schema = self._schema

        def evaluate_terms(rows: Any) -> np.ndarray:
            return Design(schema.encode(rows).values).build_matrix(self._terms).T * self._scales

        table = schema.validate_table(X, type(self).__name__)
        return self.estimator_._unknown_value_handler.predict(table, evaluate_terms)

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Return the formula of each term.

        Parameters
        ----------
        input_features : array-like of str, default=None
            Names for the input columns. They must equal `feature_names_in_` if that is defined.

        Returns
        -------
        ndarray of str of shape (n_terms,)
            The feature names.
        """
        schema = self._schema
        input_names = schema.input_names
        names = input_names if input_features is None else tuple(map(str, input_features))
        # scikit-learn's estimator checks require the wording of both errors.
        parameter = Parameter("input_features")
        if len(names) != len(input_names):
            expected = f"length equal to the number of columns, {len(input_names)}"
            raise InputError((parameter, f" should have {expected}, not {len(names)}."))
        if schema.has_column_names and names != input_names:
            raise InputError(
                (parameter, f" is not equal to feature_names_in_, {format_list(input_names)}.")
            )
        renames = dict(zip(input_names, names, strict=True))
        columns = tuple(replace(column, name=renames[column.name]) for column in schema.columns)
        return np.array(format_terms(self._terms, replace(schema, columns=columns))[0], object)


def _sort_terms(spline: Spline, schema: Schema) -> Spline:
    """Sort the terms by degree, then by input column, then by knots. The constant comes first."""
    positions = [schema.input_names.index(variable.column.name) for variable in schema.variables]
    atom_keys = [
        (positions[variable], variable, kind, *knots, power)
        for variable, kind, power, knots in spline.terms.atoms.tolist()
    ]
    term_keys = [
        sorted(atom_keys[atom] for atom in factors if atom != NO_ATOM)
        for factors in spline.terms.factors
    ]
    order = sorted(range(len(term_keys)), key=lambda term: (len(term_keys[term]), term_keys[term]))
    return Spline(spline.terms[order], spline.coef[order])
