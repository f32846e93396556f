"""The estimator of the density of one or more numeric columns."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.base import DensityMixin
from sklearn.utils import check_random_state

from splinehal.data.alignment import check_alignment
from splinehal.data.containers import convert_to_array
from splinehal.data.formula import get_formula_texts, parse_formula
from splinehal.data.frames import validate_numbers
from splinehal.data.schema import Schema, resolve_column_name
from splinehal.display.plots.plottable import ChartBuilders
from splinehal.display.summary import Summary
from splinehal.estimators.arguments import (
    average_log_likelihoods,
    validate_points,
    validate_quantile_levels,
)
from splinehal.estimators.components import ComponentEstimator
from splinehal.estimators.context import FitArguments, FitContext
from splinehal.estimators.density import multivariate
from splinehal.estimators.density.chain_fit import can_fit_chain, fit_chain
from splinehal.estimators.density.inference import DensityQuery
from splinehal.estimators.density.joint_fit import MAX_JOINT_COLUMNS, fit_joint_density
from splinehal.estimators.density.outcomes import Support, allocate_outcomes, build_quadrature_error
from splinehal.estimators.density.plots import build_density_plots
from splinehal.estimators.density.predict import (
    check_sample_size,
    compute_target_intervals,
    make_unconditional_query,
    predict_target,
    read_target_arguments,
)
from splinehal.estimators.density.summary import build_density_summary
from splinehal.estimators.density.support import parse_support
from splinehal.estimators.docstrings import insert_shared_docs
from splinehal.estimators.fit_result import FitResult
from splinehal.estimators.inputs import FitInputs
from splinehal.exceptions import Fragment, InputError, Parameter, Phrase, TooLargeError, format_list
from splinehal.inference.intervals import ConfidenceSpec
from splinehal.inference.tables import concat_label_columns

MAX_COLUMNS = 50


@insert_shared_docs
@dataclass(kw_only=True, eq=False, repr=False)
class HALDensity(DensityMixin, ComponentEstimator):
    """The log density of one or more numeric columns as a spline.

    Up to three columns are modeled jointly. More columns, or strongly dependent ones, are modeled
    as a chain: each has a `HALConditionalDensity` given those whose names sort before it.

    Parameters
    ----------
    support : (low, high) or dict of (low, high) by column, default=None
        The bounds of the columns, with None in a pair for no bound. A column with no pair is
        bounded only at a minimum or maximum where its values accumulate. See `support_`.
    {shared_parameters}

    Attributes
    ----------
    support_ : dict of (float, float)
        The specified or detected bounds of each modeled column.
    {importances}
    {shared_attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from splinehal import HALDensity
    >>> x = np.random.default_rng(0).normal(10, 2, size=300)
    >>> model = HALDensity().fit(x)
    >>> model.pdf([10]).round(1).tolist()
    [0.2]
    >>> round(model.quantile(0.5))
    10
    """

    support: Any = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = False
        return tags

    @insert_shared_docs
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the density.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows,) or (n_rows, n_features)
            The observations.
        y : None
            Ignored.
        {fit_weights}

        Returns
        -------
        {fitted_self}
        """
        return self._run_fit_pipeline(FitArguments(X, None, sample_weight, groups))

    def _read_inputs(self, context: FitContext, arguments: FitArguments) -> FitInputs:
        sample_weight = arguments.sample_weight
        groups = arguments.groups
        # The conversion of a vector to a table may drop its index, so the index is checked first.
        check_alignment(arguments.X, sample_weight=sample_weight, groups=groups)
        return FitInputs.from_arguments(_convert_to_table(arguments.X), None, sample_weight, groups)

    def _build_model(self, context: FitContext, source: FitInputs) -> FitResult:
        inputs, supports = allocate_outcomes(context, source, self._parse_supports(source))
        if len(supports) <= MAX_JOINT_COLUMNS:
            has_fallback = len(supports) > 1 and can_fit_chain(context)
            result = fit_joint_density(context, inputs, supports, has_fallback)
            if result is not None:
                return result
            if not has_fallback:
                raise build_quadrature_error(supports)
        return fit_chain(context, source, inputs, supports)

    def _parse_supports(self, inputs: FitInputs) -> dict[str, Support | None]:
        """Return the support of each modeled column, sorted by name. None is to be detected."""
        input_names = inputs.input_names
        formulas = [parse_formula(text, input_names) for text in get_formula_texts(self.terms)]
        names = sorted(set().union(*(formula.columns for formula in formulas)))
        if not 0 < len(names) <= MAX_COLUMNS:
            raise TooLargeError(
                f"A density takes 1 to {MAX_COLUMNS} columns, and this has {len(names):,}."
            )
        if isinstance(self.support, Mapping):
            bounds_by_name = {
                resolve_column_name(column, input_names): bounds
                for column, bounds in self.support.items()
            }
        elif _is_list_of_pairs(self.support) and len(self.support) == len(input_names):
            bounds_by_name = dict(zip(input_names, self.support, strict=True))
        else:
            bounds_by_name = dict.fromkeys(names, self.support)
        if unknown_names := bounds_by_name.keys() - set(input_names):
            raise InputError(
                (
                    Parameter("support"),
                    f" names {format_list(unknown_names)}, but ",
                    Phrase.COVARIATE_TABLE,
                    f" has {format_list(input_names)}.",
                )
            )
        return {name: parse_support(bounds_by_name.get(name), name) for name in names}

    @property
    def support_(self) -> dict[str, Support]:
        """The specified or detected (low, high) of each column, with infinity for no bound."""
        return {
            factor.schema.columns[axis.variable].name: axis.support
            for factor in multivariate.get_factors(self._model)
            for axis in factor.axes
        }

    def _build_summary(self, outcome: str) -> Summary:
        return build_density_summary(self)

    def _get_chart_builders(self) -> ChartBuilders:
        read_table = partial(_read_model_columns, self._model.schema, type(self).__name__)
        return build_density_plots(self, read_table)

    def _read_table(self, X: Any) -> pd.DataFrame:
        return _read_model_columns(self._model.schema, type(self).__name__, X)

    def _make_univariate_query(self, arguments: np.ndarray, operation: Fragment) -> DensityQuery:
        """Make the query at `arguments`. `operation` names the caller in the error message."""
        if len(self._model.schema.columns) > 1:
            raise InputError(
                (operation, " needs a density of one column."), "Fit that column alone."
            )
        return make_unconditional_query(self._model, arguments)

    def score_samples(self, X: Any) -> np.ndarray:
        """Evaluate the log density.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows,) or (n_rows, n_features)
            The points at which to evaluate it.

        Returns
        -------
        ndarray of shape (n_rows,)
            The log density, which is minus infinity outside the support.
        """
        return multivariate.compute_log_density(self._model, self._read_table(X))

    def pdf(self, X: Any) -> np.ndarray:
        """Evaluate the density.

        A point mass at a bound appears as a narrow peak next to that bound. `cdf`, `quantile` and
        `sample` assign the probability of that peak to the bound itself.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows,) or (n_rows, n_features)
            The points at which to evaluate it.

        Returns
        -------
        ndarray of shape (n_rows,)
            The density at each row.
        """
        return np.exp(self.score_samples(X))

    @insert_shared_docs
    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """Compute the mean log-likelihood.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows,) or (n_rows, n_features)
            The observations.
        y : None
            Ignored.
        {score_weights}

        Returns
        -------
        float
            The mean log density of the rows.
        """
        return average_log_likelihoods(self.score_samples(X), sample_weight)

    def cdf(self, X: Any) -> np.ndarray:
        """Evaluate the distribution function of a density of one column.

        Parameters
        ----------
        X : float, DataFrame or array-like of shape (n_rows,) or (n_rows, 1)
            The values at which to evaluate it.

        Returns
        -------
        ndarray of shape (n_rows,)
            The probability at or below each value.
        """
        model = self._model
        if np.ndim(X) < 2:
            values = validate_points(X, "X").ravel()
        else:
            values = self._read_table(X).to_numpy()[:, 0]
        return expit(predict_target(model, self._make_univariate_query(values, "cdf"), "cdf"))

    def quantile(self, q: Any) -> np.ndarray:
        """Compute quantiles of a density of one column.

        Parameters
        ----------
        q : float or array-like
            The quantile levels, from 0 to 1.

        Returns
        -------
        float or ndarray
            The quantiles, with the shape of `q`.
        """
        levels = validate_quantile_levels(q)
        query = self._make_univariate_query(levels, "quantile")
        return predict_target(self._model, query, "quantile").reshape(levels.shape)[()]

    @insert_shared_docs
    def sample(self, n: int = 1, random_state: Any = None) -> np.ndarray:
        """Draw random rows from the density.

        Parameters
        ----------
        n : int, default=1
            The number of draws.
        {random_state}

        Returns
        -------
        ndarray of shape (n, n_columns)
            The draws, with the modeled columns in the order of the training table.
        """
        check_sample_size(n)
        return multivariate.draw_samples(self._model, n, check_random_state(random_state))

    @insert_shared_docs
    def confint(
        self,
        X: Any = None,
        *,
        target: str = "pdf",
        q: Any = 0.5,
        level: float = 0.95,
        simultaneous: bool | str = False,
        scale: str = "response",
    ) -> pd.DataFrame:
        """Compute confidence intervals for the density or for a functional of it.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows,) or (n_rows, n_features), default=None
            The points for "pdf", "cdf" and "tail". It must be None for the other targets.
        target : {"pdf", "cdf", "tail", "mean", "quantile"}, default="pdf"
            The quantity to estimate, where "tail" is the upper tail probability. A density of
            several columns has only "pdf".
        {q}
        {confidence}
        {scale}

        Returns
        -------
        {prediction_table}
        """
        model = self._model
        config = self.inference_config
        confidence = ConfidenceSpec(level, simultaneous)
        table = None if X is None else self._read_table(X)
        arguments = read_target_arguments(target, table, q, "X")
        if table is not None and target == "pdf" and table.shape[1] > 1:
            intervals = multivariate.compute_density_intervals(
                model, table, confidence, scale, config
            )
        else:
            query = self._make_univariate_query(arguments, Parameter("target", target))
            intervals = compute_target_intervals(model, query, target, confidence, scale, config)
        if table is not None:
            return concat_label_columns(table[[]], intervals)
        labels = {"q": arguments} if target == "quantile" else {}
        return concat_label_columns(pd.DataFrame(labels, range(len(arguments))), intervals)

    @insert_shared_docs
    def anova(
        self,
        X: Any = None,
        *,
        measure: str = "empirical",
        level: float = 0.95,
        simultaneous: bool | str = True,
    ) -> pd.DataFrame:
        """Decompose a joint log density into main effects and interactions. A chain has none.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_rows,) or (n_rows, n_features), default=None
            The points at which to evaluate the components. None uses a grid.
        {anova_options}

        Returns
        -------
        {anova_table}
        """
        if multivariate.is_chain(self._model):
            raise InputError(
                "This density is a chain, which has no anova: it has more than "
                f"{MAX_JOINT_COLUMNS} columns, or very dependent ones.",
                ("Fit fewer, or name their interactions in ", Parameter("terms"), "."),
            )
        table = None if X is None else _convert_to_table(X)
        return super().anova(table, measure=measure, level=level, simultaneous=simultaneous)


def _is_list_of_pairs(support: Any) -> bool:
    return np.iterable(support) and any(map(pd.api.types.is_list_like, support))


def _convert_to_table(X: Any) -> Any:
    """Convert a vector to a table of one column, which keeps any name. Return a table unchanged."""
    if np.ndim(X) != 1:
        return X
    name = getattr(X, "name", None)
    return convert_to_array(X, "X")[:, None] if name in (None, "") else pd.DataFrame({name: X})


def _read_model_columns(schema: Schema, estimator_name: str, X: Any) -> pd.DataFrame:
    """Validate `X`, and return its modeled columns as floats, in the order of `schema`."""
    if np.ndim(X) < 2 and len(schema.input_names) == 1:
        values = X if isinstance(X, pd.Series) else convert_to_array(X, "X").ravel()
        X = pd.DataFrame({schema.input_names[0]: values})
    frame = schema.validate_frame(X, estimator_name)
    columns = {
        column.name: validate_numbers(frame[column.name], f"Column {column.name!r}", len(frame))
        for column in schema.columns
    }
    return pd.DataFrame(columns, frame.index)
