"""The estimator of the density of a continuous outcome given covariates."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.utils import check_random_state

from splinehal.data.columns import UNBOUNDED
from splinehal.data.frames import validate_numbers, validate_vector
from splinehal.data.outliers import warn_of_outliers
from splinehal.display.plots.plottable import ChartBuilders
from splinehal.display.summary import Summary
from splinehal.estimators.arguments import (
    average_log_likelihoods,
    validate_points,
    validate_quantile_levels,
)
from splinehal.estimators.base import HALEstimator
from splinehal.estimators.context import FitArguments, FitContext
from splinehal.estimators.density.conditional_fit import ConditionalInputs, fit_conditional_density
from splinehal.estimators.density.conditional_plots import build_conditional_density_plots
from splinehal.estimators.density.inference import DensityQuery
from splinehal.estimators.density.mixture import DensityMixture
from splinehal.estimators.density.outcomes import Support, allocate_outcomes
from splinehal.estimators.density.predict import (
    check_sample_size,
    draw_quantile_levels,
    read_target_arguments,
)
from splinehal.estimators.density.summary import build_conditional_density_summary
from splinehal.estimators.density.support import parse_support
from splinehal.estimators.docstrings import insert_shared_docs
from splinehal.estimators.fit_result import FitResult
from splinehal.estimators.inputs import FitInputs
from splinehal.exceptions import InputError, Parameter, Phrase
from splinehal.inference.intervals import ConfidenceSpec
from splinehal.inference.tables import concat_label_columns
from splinehal.model.details import ConditionalDensityDetails
from splinehal.selection.settings import AUTO, check_option


@insert_shared_docs
@dataclass(kw_only=True, eq=False, repr=False)
class HALConditionalDensity(HALEstimator):
    """The log density of an outcome as a spline in the outcome and the covariates.

    Every term interacts with the outcome, which `max_degree` does not count. Settings by column
    refer to the outcome by its name, or as "y" if it has none.

    Parameters
    ----------
    support : (low, high), default=None
        The bounds of the outcome, with None in the pair for no bound. By default, unless `center`
        is True, a minimum or maximum where the values accumulate is a bound. See `support_`.
    center : "auto" or bool, default="auto"
        Whether the outcome is measured from a HAL fit of its mean and, if its spread varies,
        divided by a HAL fit of its scale. With "auto", cross-validation decides, unless the terms,
        knots or penalty are specified. An outcome with one bound can be scaled, but not centered.
    {shared_parameters}

    Attributes
    ----------
    support_ : (float, float)
        The specified or detected bounds of the outcome.
    centered_ : bool
        Whether the outcome is measured from its fitted mean.
    scaled_ : bool
        Whether the outcome's distance from its mean or from its bound is divided by a fitted scale.
    {shared_attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from splinehal import HALConditionalDensity
    >>> rng = np.random.default_rng(0)
    >>> X = rng.uniform(0, 4, (200, 1))
    >>> y = 3 * X[:, 0] + rng.normal(size=200)
    >>> model = HALConditionalDensity().fit(X, y)
    >>> model.predict_interval([[2]]).round().to_dict("list")
    {'low': [4.0], 'high': [8.0]}
    """

    support: Any = None
    center: bool | str = AUTO

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    @insert_shared_docs
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the conditional density.

        Parameters
        ----------
        {X}
        y : array-like of shape (n_rows,)
            The continuous outcome.
        {fit_weights}

        Returns
        -------
        {fitted_self}
        """
        return self._run_fit_pipeline(FitArguments(X, y, sample_weight, groups))

    def _validate_parameters(self, arguments: FitArguments) -> None:
        super()._validate_parameters(arguments)
        check_option("center", self.center, (AUTO, True, False))

    def _read_inputs(self, context: FitContext, arguments: FitArguments) -> ConditionalInputs:
        inputs = FitInputs.from_arguments(
            arguments.X, arguments.y, arguments.sample_weight, arguments.groups
        )
        y = validate_numbers(arguments.y, "y", len(inputs.frame))
        name = _choose_outcome_name(getattr(arguments.y, "name", None), y, inputs)
        support = parse_support(self.support, name)
        if support is None and self.center is True:
            support = UNBOUNDED
        warn_of_outliers(y, inputs.is_used, "y", "Correct any mistake there.")
        inputs = inputs.exclude_identifiers(context)
        inputs = inputs.with_column(name, y[inputs.is_used]).convert_numeric_text()
        inputs, supports = allocate_outcomes(context, inputs, {name: support})
        return ConditionalInputs(inputs, name, supports[name])

    def _build_model(self, context: FitContext, data: ConditionalInputs) -> FitResult:
        return fit_conditional_density(context, data, self._resolve_center(data.support))

    def _resolve_center(self, support: Support) -> bool | str:
        """Return `center`, or False if a setting excludes standardizing the outcome."""
        column_settings = (self.order, self.n_knots, self.knots)
        has_column_settings = any(isinstance(value, Mapping) for value in column_settings)
        has_fixed_settings = any(
            value is not None for value in (self.terms, self.alpha, self.norm_bound)
        )
        allows_support = support == UNBOUNDED or self.center is not True
        if allows_support and not has_column_settings and not has_fixed_settings:
            return self.center
        if self.center is True:
            raise InputError(
                (
                    Parameter("center", True),
                    " needs an unbounded support, and no ",
                    Parameter("terms"),
                    ", ",
                    Parameter("alpha"),
                    ", ",
                    Parameter("norm_bound"),
                    " or settings by column.",
                ),
                ("Omit those, or use ", Parameter("center", AUTO), "."),
            )
        return False

    def _build_summary(self, outcome: str) -> Summary:
        return build_conditional_density_summary(self, outcome)

    def _get_chart_builders(self) -> ChartBuilders:
        self._check_fitted()
        return build_conditional_density_plots(self)

    @property
    def _details(self) -> ConditionalDensityDetails:
        return self._model.get_details(ConditionalDensityDetails)

    @property
    def support_(self) -> Support:
        """The specified or detected (low, high) of the outcome, with infinity for no bound."""
        return self._model.axes[0].support

    @property
    def centered_(self) -> bool:
        """Whether the outcome is measured from its fitted mean."""
        return self._details.location_model is not None

    @property
    def scaled_(self) -> bool:
        """Whether the distance from the mean or from a bound is divided by a fitted scale."""
        return self._details.scale_model is not None

    def _read_covariates(self, X: Any) -> pd.DataFrame:
        frame = self._model.schema.validate_frame(X, type(self).__name__)
        return frame.drop(columns=self._details.outcome_name, errors="ignore")

    def _make_paired_query(self, X: Any, y: np.ndarray) -> DensityQuery:
        """Pair each row with one value of `y`. A single row or a single value is broadcast."""
        frame = self._read_covariates(X)
        n_rows = len(frame)
        if y.size == 1:
            return DensityQuery(frame, np.full(n_rows, y.item()), np.arange(n_rows))
        if n_rows == 1:
            return DensityQuery(frame, y.ravel(), np.zeros(y.size, int))
        return DensityQuery(frame, validate_vector(y, "y", n_rows), np.arange(n_rows))

    def _make_crossed_query(self, X: Any, arguments: np.ndarray) -> DensityQuery:
        """Combine each row with every value of `arguments`."""
        frame = self._read_covariates(X)
        row_indices = np.arange(len(frame)).repeat(arguments.size)
        return DensityQuery(frame, np.tile(arguments.ravel(), len(frame)), row_indices)

    def _predict_target(self, query: DensityQuery, target: str) -> np.ndarray:
        return DensityMixture.from_query(self._unknown_value_handler, query).predict_target(target)

    @insert_shared_docs
    def logpdf(self, X: Any, y: Any) -> np.ndarray:
        """Evaluate the log density of each row's outcome.

        Parameters
        ----------
        {X}
        {paired_y}

        Returns
        -------
        ndarray of shape (n_points,)
            The log density, which is minus infinity outside the support.
        """
        return self._predict_target(self._make_paired_query(X, validate_points(y, "y")), "pdf")

    @insert_shared_docs
    def pdf(self, X: Any, y: Any) -> np.ndarray:
        """Evaluate the density of each row's outcome.

        Parameters
        ----------
        {X}
        {paired_y}

        Returns
        -------
        ndarray of shape (n_points,)
            The density.
        """
        return np.exp(self.logpdf(X, y))

    @insert_shared_docs
    def cdf(self, X: Any, y: Any) -> np.ndarray:
        """Evaluate the distribution function at each row's outcome.

        Parameters
        ----------
        {X}
        {paired_y}

        Returns
        -------
        ndarray of shape (n_points,)
            The probability of an outcome at or below `y`.
        """
        query = self._make_paired_query(X, validate_points(y, "y"))
        return expit(self._predict_target(query, "cdf"))

    @insert_shared_docs
    def quantile(self, X: Any, q: Any) -> np.ndarray:
        """Predict conditional quantiles.

        Parameters
        ----------
        {X}
        q : float or array-like of shape (n_quantiles,)
            The quantile levels, from 0 to 1.

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n_quantiles)
            The quantiles at each row.
        """
        levels = validate_quantile_levels(q)
        quantiles = self._predict_target(self._make_crossed_query(X, levels), "quantile")
        return quantiles.reshape(-1, *levels.shape)

    @insert_shared_docs
    def predict(self, X: Any) -> np.ndarray:
        """Predict the conditional mean.

        Parameters
        ----------
        {X}

        Returns
        -------
        ndarray of shape (n_rows,)
            The mean of the density at each row.
        """
        return self._predict_target(self._make_crossed_query(X, np.zeros(1)), "mean")

    @insert_shared_docs
    def predict_interval(self, X: Any, level: float = 0.95) -> pd.DataFrame:
        """Compute an equal-tailed prediction interval for a new outcome at each row.

        Parameters
        ----------
        {X}
        level : float, default=0.95
            The probability that the interval contains the outcome.

        Returns
        -------
        DataFrame
            The columns `low` and `high`, with the index of `X`.
        """
        level = ConfidenceSpec(level, False).level
        query = self._make_crossed_query(X, np.array([1 - level, 1 + level]) / 2)
        limits = self._predict_target(query, "quantile").reshape(-1, 2)
        return pd.DataFrame(limits, query.frame.index, ["low", "high"])

    @insert_shared_docs
    def sample(self, X: Any, n: int | None = None, random_state: Any = None) -> np.ndarray:
        """Draw random outcomes at each row.

        Parameters
        ----------
        {X}
        n : int, default=None
            The number of draws for each row. None gives one, in a vector.
        {random_state}

        Returns
        -------
        ndarray of shape (n_rows,) or (n_rows, n)
            The draws.
        """
        if n is not None:
            check_sample_size(n)
        query = self._make_crossed_query(X, np.zeros(n or 1))
        levels = draw_quantile_levels(check_random_state(random_state), len(query.row_indices))
        draws = self._predict_target(replace(query, arguments=levels), "quantile")
        return draws if n is None else draws.reshape(-1, n)

    @insert_shared_docs
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the mean log-likelihood.

        Parameters
        ----------
        {X}
        y : array-like of shape (n_rows,)
            The outcomes.
        {score_weights}

        Returns
        -------
        float
            The mean log density of the outcomes.
        """
        return average_log_likelihoods(self.logpdf(X, y), sample_weight)

    @insert_shared_docs
    def confint(
        self,
        X: Any,
        y: Any = None,
        *,
        target: str | None = None,
        q: Any = 0.5,
        level: float = 0.95,
        simultaneous: bool | str = False,
        scale: str = "response",
    ) -> pd.DataFrame:
        """Compute confidence intervals for the conditional density or for a functional of it.

        Parameters
        ----------
        {X}
        y : float or array-like of shape (n_rows,), default=None
            Each row's outcome, for "pdf", "cdf" and "tail". It must be None for other targets.
        target : {"pdf", "cdf", "tail", "mean", "quantile"}, default=None
            The quantity to estimate, where "tail" is the upper tail probability. None is "pdf"
            if `y` is given, and otherwise "mean".
        {q}
        {confidence}
        {scale}

        Returns
        -------
        {prediction_table}
        """
        if not target:
            target = "mean" if y is None else "pdf"
        arguments = read_target_arguments(target, y, q, "y")
        if y is None:
            query = self._make_crossed_query(X, arguments)
            labels = {"q": query.arguments} if target == "quantile" else {}
        else:
            query = self._make_paired_query(X, arguments)
            labels = {str(self._details.outcome_name): query.arguments}
        mixture = DensityMixture.from_query(self._unknown_value_handler, query)
        confidence = ConfidenceSpec(level, simultaneous)
        intervals = mixture.compute_intervals(target, confidence, scale, self.inference_config)
        index = query.frame.index[query.row_indices]
        return concat_label_columns(pd.DataFrame(labels, index=index), intervals)


def _choose_outcome_name(series_name: Any, y: np.ndarray, inputs: FitInputs) -> str:
    """Return a name for the outcome that no covariate has.

    A series that was computed from a covariate inherits that covariate's name, and cannot keep it.
    """
    name = "y" if series_name in (None, "") else str(series_name)
    if name in inputs.input_names:
        if np.array_equal(inputs.frame[name], y):
            raise InputError(
                (Phrase.COVARIATE_TABLE, f" has the outcome {name!r} among its columns."),
                "Drop it.",
            )
        name = "y"
    while name in inputs.input_names:
        name += "_"
    return name
