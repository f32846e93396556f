"""The estimator of hazards and event histories in continuous time."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from splinehal.data.alignment import check_alignment
from splinehal.data.frames import has_column_names, validate_frame
from splinehal.display.plots.plottable import ChartBuilders
from splinehal.display.summary import Summary
from splinehal.estimators.arguments import average_log_likelihoods
from splinehal.estimators.components import ComponentEstimator
from splinehal.estimators.context import FitArguments, FitContext
from splinehal.estimators.density.conditional import HALConditionalDensity
from splinehal.estimators.docstrings import insert_shared_docs
from splinehal.estimators.fit_result import FitResult
from splinehal.estimators.observations import allocate_observations
from splinehal.estimators.survival.events import parse_events
from splinehal.estimators.survival.fit import TIME, HazardFitter
from splinehal.estimators.survival.inference import EventCurve
from splinehal.estimators.survival.inputs import HazardInputs, read_hazard_inputs
from splinehal.estimators.survival.marks import fit_mark_density
from splinehal.estimators.survival.plots import build_hazard_plots
from splinehal.estimators.survival.predict import compute_log_likelihoods
from splinehal.estimators.survival.queries import (
    CurveQuery,
    build_curve,
    build_curve_query,
    build_population_quantity,
    encode_completed_rows,
)
from splinehal.estimators.survival.summary import build_hazard_summary
from splinehal.estimators.training_weights import TrainingWeights
from splinehal.exceptions import InputError, Parameter, Phrase, format_list
from splinehal.inference import averages
from splinehal.inference.intervals import ConfidenceSpec
from splinehal.inference.mixtures import mix_intervals
from splinehal.inference.pointwise import compute_quantity_intervals
from splinehal.inference.tables import (
    concat_label_columns,
    repeat_labels_by_output,
)
from splinehal.model.details import HazardDetails
from splinehal.selection.settings import check_option
from splinehal.utils.validation import map_row_positions


@insert_shared_docs
@dataclass(kw_only=True, eq=False, repr=False)
class HALHazard(ComponentEstimator):
    """The log hazard of each event type as a spline in time and the covariates.

    In `terms` and in settings by column, "time" is a column like any other. It has a spline unless
    `terms` mentions it. So ``h(age)`` is a proportional effect, and ``h(age, time)`` is not.

    Parameters
    ----------
    proportional : bool, default=False
        Whether to fit the effect of the covariates by Cox's partial likelihood, and then a smooth
        baseline hazard.
    strata : str, int or list of these, default=None
        Columns of `X`. Each combination of their levels has a separate baseline hazard.
    {shared_parameters}

    Attributes
    ----------
    causes_ : ndarray of shape (n_causes,) or None
        The event types, if there are several.
    mark_density_ : HALConditionalDensity
        The density of the numeric mark of an event. It is defined only if there are marks.
    {importances}
    {shared_attributes}

    Examples
    --------
    >>> import numpy as np
    >>> import pandas as pd
    >>> from splinehal import HALHazard, events
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame({"smoker": rng.integers(0, 2, 400)})
    >>> time = rng.exponential(np.where(X["smoker"], 1, 3))
    >>> y = events(np.minimum(time, 4), time < 4)
    >>> model = HALHazard(terms="smoker", proportional=True).fit(X, y)
    >>> model.coef_table(exponentiate=True)["estimate"].round().tolist()
    [3.0]
    >>> model.predict_survival(X[:2], times=[1, 2, 3]).shape
    (2, 3)
    """

    proportional: bool = False
    strata: Any = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        return tags

    @insert_shared_docs
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the hazard. Unless `groups` is given, the clusters are the subjects of `y`.

        Parameters
        ----------
        {hazard_X}
        y : structured array of shape (n_rows,)
            The outcome that `splinehal.events` creates.
        {fit_weights}

        Returns
        -------
        {fitted_self}
        """
        return self._run_fit_pipeline(FitArguments(X, y, sample_weight, groups))

    def _validate_parameters(self, arguments: FitArguments) -> None:
        super()._validate_parameters(arguments)
        check_option("proportional", self.proportional, (False, True, np.False_, np.True_))

    def _read_inputs(self, context: FitContext, arguments: FitArguments) -> HazardInputs:
        return read_hazard_inputs(context, arguments)

    def _build_model(self, context: FitContext, data: HazardInputs) -> FitResult:
        source, history, strata = data
        causes = history.find_causes(source.is_used)
        is_recurrent = history.find_recurrent_causes(causes, source.is_used)
        inputs = allocate_observations(context, source, history.get_outcome_vectors())
        with map_row_positions(inputs.source_indices):
            fitter = HazardFitter(context, inputs, history[inputs.source_indices], strata)
            result = fitter.fit_hazard()
        model = result.model
        mark_model = None
        if history.marks is not None:
            mark_model = fit_mark_density(context, source, history, model.schema)
        details = replace(
            model.get_details(HazardDetails),
            is_recurrent=None if is_recurrent is None else tuple(is_recurrent),
            mark_model=mark_model,
        )
        training_weights = TrainingWeights.from_inputs(inputs, model.schema)
        return FitResult(replace(model, details=details), result.selections, training_weights)

    def _build_summary(self, outcome: str) -> Summary:
        return build_hazard_summary(self)

    def _get_chart_builders(self) -> ChartBuilders:
        self._check_fitted()
        return build_hazard_plots(self)

    @property
    def _details(self) -> HazardDetails:
        return self._model.get_details(HazardDetails)

    @property
    def causes_(self) -> np.ndarray | None:
        """The event types, or None if there is only one."""
        return self._details.causes

    @property
    def mark_density_(self) -> HALConditionalDensity:
        """The density of a numeric mark given the covariates, "time" and, if several, "cause"."""
        mark_model = self._details.mark_model
        if mark_model is None:
            raise AttributeError("This model has no numeric mark. Give one to splinehal.events.")
        estimator = HALConditionalDensity().use_configs_of(self)
        estimator.set_fitted_model(mark_model)
        return estimator

    def proportionality(self) -> pd.DataFrame:
        """Test whether the hazard ratios of a fit with ``proportional=True`` are constant in time.

        Returns
        -------
        DataFrame
            One test for each column, and a joint test of all columns.
        """
        table = self._details.proportionality
        if table is None:
            raise InputError(
                ("The check needs ", Parameter("proportional", True), "."),
                "Otherwise see anova().",
            )
        return table.copy()

    def _read_frame(self, X: Any, by: Any = None) -> tuple[pd.DataFrame, list[str]]:
        input_names = self._model.schema.input_names
        if not input_names:
            index = [0] if X is None else getattr(X, "index", range(len(X)))
            return pd.DataFrame(index=index), []
        if X is None:
            raise InputError(
                ("The model needs ", Phrase.COVARIATE_TABLE, f", with {format_list(input_names)}.")
            )
        frame, subgroup_names = super()._read_frame(X, by)
        return frame.drop(columns=TIME, errors="ignore"), subgroup_names

    def _make_query(self, curve: EventCurve, X: Any, entry: Any, subject: Any) -> CurveQuery:
        frame, _ = self._read_frame(X)
        if entry is not None:
            check_alignment(X, entry=entry, subject=subject)
        return build_curve_query(self._unknown_value_handler, curve, frame, entry, subject)

    def _predict_curve(self, curve: EventCurve, X: Any, entry: Any, subject: Any) -> np.ndarray:
        query = self._make_query(curve, X, entry, subject)
        return query.completions.average(query.curve.predict(query.encoded))

    @insert_shared_docs
    def predict(self, X: Any) -> np.ndarray:
        """Predict a risk score, which is higher where events occur sooner.

        Parameters
        ----------
        {hazard_X}

        Returns
        -------
        ndarray of shape (n_rows,)
            The log of the cumulative hazard, after averaging it over quantiles of the event times.
        """
        return np.log(self.predict_cumulative_hazard(X, None).mean(axis=1))

    @insert_shared_docs
    def predict_survival(
        self, X: Any, times: Any, *, entry: Any = None, subject: Any = None
    ) -> np.ndarray:
        """Predict the probability that no event has occurred by each time.

        Parameters
        ----------
        {hazard_X}
        {times}
        {paths}

        Returns
        -------
        {curves}
        """
        curve = build_curve(self._model, "survival", times)
        return self._predict_curve(curve, X, entry, subject)

    @insert_shared_docs
    def predict_hazard(
        self, X: Any, times: Any, cause: Any = None, *, entry: Any = None, subject: Any = None
    ) -> np.ndarray:
        """Predict the event rate among those at risk.

        Parameters
        ----------
        {hazard_X}
        {times}
        {cause}
        {paths}

        Returns
        -------
        {curves}
        """
        curve = build_curve(self._model, "hazard", times, cause=cause)
        return self._predict_curve(curve, X, entry, subject)

    @insert_shared_docs
    def predict_cumulative_hazard(
        self, X: Any, times: Any, cause: Any = None, *, entry: Any = None, subject: Any = None
    ) -> np.ndarray:
        """Predict the integral of the hazard up to each time.

        Parameters
        ----------
        {hazard_X}
        {times}
        {cause}
        {paths}

        Returns
        -------
        {curves}
        """
        curve = build_curve(self._model, "cumulative_hazard", times, cause=cause)
        return self._predict_curve(curve, X, entry, subject)

    @insert_shared_docs
    def predict_incidence(
        self, X: Any, times: Any, cause: Any = None, *, entry: Any = None, subject: Any = None
    ) -> np.ndarray:
        """Predict the probability that the first event has occurred, and was of type `cause`.

        `cause` is required if there are several event types.

        Parameters
        ----------
        {hazard_X}
        {times}
        {cause}
        {paths}

        Returns
        -------
        {curves}
        """
        curve = build_curve(self._model, "incidence", times, cause=cause)
        return self._predict_curve(curve, X, entry, subject)

    @insert_shared_docs
    def predict_density(
        self, X: Any, times: Any, cause: Any = None, *, entry: Any = None, subject: Any = None
    ) -> np.ndarray:
        """Predict the density of the time of the first event: the hazard times the survival.

        Parameters
        ----------
        {hazard_X}
        {times}
        {cause}
        {paths}

        Returns
        -------
        {curves}
        """
        curve = build_curve(self._model, "density", times, cause=cause)
        return self._predict_curve(curve, X, entry, subject)

    @insert_shared_docs
    def predict_mean_events(
        self,
        X: Any,
        times: Any,
        cause: Any = None,
        *,
        terminal: Any = None,
        entry: Any = None,
        subject: Any = None,
    ) -> np.ndarray:
        """Predict the mean number of recurrent events up to each time.

        Parameters
        ----------
        {hazard_X}
        {times}
        cause : label or list of labels, default=None
            The event types to count. None is all that are not `terminal`.
        {terminal}
        {paths}

        Returns
        -------
        {curves}
        """
        curve = build_curve(self._model, "mean_events", times, cause=cause, terminal=terminal)
        return self._predict_curve(curve, X, entry, subject)

    @insert_shared_docs
    def predict_restricted_mean(
        self, X: Any, times: Any, *, entry: Any = None, subject: Any = None
    ) -> np.ndarray:
        """Predict the mean time to the first event, truncated at each of `times`.

        Parameters
        ----------
        {hazard_X}
        {times}
        {paths}

        Returns
        -------
        {curves}
        """
        curve = build_curve(self._model, "restricted_mean", times)
        return self._predict_curve(curve, X, entry, subject)

    @insert_shared_docs
    def predict_quantile(
        self, X: Any, q: Any = 0.5, *, entry: Any = None, subject: Any = None
    ) -> np.ndarray:
        """Predict quantiles of the time of the first event.

        Parameters
        ----------
        {hazard_X}
        q : float or array-like of shape (n_quantiles,), default=0.5
            The quantile levels, strictly between 0 and 1.
        {paths}

        Returns
        -------
        ndarray of shape (n_curves,) or (n_curves, n_quantiles)
            The quantiles for each row, or for each subject.
        """
        curve = build_curve(self._model, "quantile", None, q)
        return self._predict_curve(curve, X, entry, subject).reshape(-1, *np.shape(q))

    @insert_shared_docs
    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Compute the mean log-likelihood of the events and the times at risk.

        Parameters
        ----------
        {hazard_X}
        y : structured array of shape (n_rows,)
            The outcome that `splinehal.events` creates.
        {score_weights}

        Returns
        -------
        float
            The mean log-likelihood of the rows.
        """
        model = self._model
        if X is None and not model.schema.input_names:
            X = pd.DataFrame(index=range(len(y)))
        frame, _ = self._read_frame(X)
        history = parse_events(y, len(frame))
        intervals = history.build_risk_intervals(self._details.causes, np.ones(len(y), bool))
        encoded, completions = encode_completed_rows(self._unknown_value_handler, frame)
        values = compute_log_likelihoods(model, encoded.values, intervals[completions.sources])
        return average_log_likelihoods(completions.average_logs(values), sample_weight)

    @insert_shared_docs
    def confint(
        self,
        X: Any = None,
        *,
        target: str = "survival",
        times: Any = None,
        q: Any = 0.5,
        cause: Any = None,
        terminal: Any = None,
        entry: Any = None,
        subject: Any = None,
        level: float = 0.95,
        simultaneous: bool | str = False,
        scale: str = "response",
    ) -> pd.DataFrame:
        """Compute confidence intervals for a target, at each row and each time.

        Parameters
        ----------
        {hazard_X}
        {hazard_target}
        {q}
        {cause}
        {terminal}
        {paths}
        {confidence}
        {scale}

        Returns
        -------
        {prediction_table}
        """
        model = self._model
        curve = build_curve(model, target, times, q, cause, terminal)
        curve, encoded, completions, index = self._make_query(curve, X, entry, subject)
        confidence = ConfidenceSpec(level, simultaneous)
        table = compute_quantity_intervals(
            model, curve, encoded, curve.predict(encoded), confidence, scale, self.inference_config
        )
        table = mix_intervals(table, completions, level).reset_index(drop=True)
        labels = repeat_labels_by_output(pd.DataFrame(index=index), curve.labels)
        return concat_label_columns(labels, table)

    @insert_shared_docs
    def average(
        self,
        X: Any,
        at: Mapping[Any, Any] | None = None,
        *,
        target: str = "survival",
        times: Any = None,
        q: Any = 0.5,
        cause: Any = None,
        terminal: Any = None,
        marginal: bool = False,
        by: Any = None,
        level: float = 0.95,
        simultaneous: bool | str = False,
        sample_weight: Any = None,
        groups: Any = None,
    ) -> pd.DataFrame:
        """Estimate the mean of a target over the rows, with columns set to the values in `at`.

        Parameters
        ----------
        {hazard_X}
        {at}
        {hazard_target}
        {q}
        {cause}
        {terminal}
        {marginal}
        {by}
        {confidence}
        {average_weights}

        Returns
        -------
        {interval_table}
        """
        model = self._model
        curve = build_curve(model, target, times, q, cause, terminal)
        confidence = ConfidenceSpec(level, simultaneous)
        population = self._build_population(*self._read_frame(X, by), sample_weight, groups)
        quantity = build_population_quantity(curve, population, marginal)
        return averages.compute_average_intervals(
            model, quantity, population, at, confidence, curve.link, self.inference_config
        )

    @insert_shared_docs
    def contrast(
        self,
        X: Any,
        at: Mapping[Any, Any],
        reference: Mapping[Any, Any] | None = None,
        *,
        target: str = "survival",
        times: Any = None,
        q: Any = 0.5,
        cause: Any = None,
        terminal: Any = None,
        marginal: bool = False,
        by: Any = None,
        compare_groups: bool = False,
        level: float = 0.95,
        simultaneous: bool | str = False,
        scale: str = "difference",
        sample_weight: Any = None,
        groups: Any = None,
    ) -> pd.DataFrame:
        """Compare the average of a target under each value of `at` with that under `reference`.

        Parameters
        ----------
        {hazard_X}
        {contrast_at}
        {hazard_target}
        {q}
        {cause}
        {terminal}
        {marginal}
        {by}
        {compare_groups}
        {confidence}
        scale : {"difference", "ratio", "odds_ratio"}, default="difference"
            The comparison. The "ratio" of the target "hazard" is the hazard ratio over time.
        {average_weights}

        Returns
        -------
        {interval_table}
        """
        check_option("scale", scale, ("difference", "ratio", "odds_ratio"))
        model = self._model
        curve = build_curve(model, target, times, q, cause, terminal)
        confidence = ConfidenceSpec(level, simultaneous)
        population = self._build_population(*self._read_frame(X, by), sample_weight, groups)
        quantity = build_population_quantity(curve, population, marginal)
        return averages.compute_contrast_intervals(
            model,
            quantity,
            population,
            at,
            reference,
            confidence,
            scale,
            self.inference_config,
            compare_groups,
        )

    @insert_shared_docs
    def anova(
        self,
        X: Any = None,
        *,
        measure: str = "empirical",
        level: float = 0.95,
        simultaneous: bool | str = True,
    ) -> pd.DataFrame:
        """Decompose the log hazard into main effects and interactions.

        The empirical inner product is taken over the time at risk.

        Parameters
        ----------
        X : DataFrame, default=None
            The rows at which to evaluate the components, with a column "time". None uses a grid.
        {anova_options}

        Returns
        -------
        {anova_table}
        """
        if X is not None and not (has_column_names(X) and TIME in validate_frame(X)):
            raise InputError(
                (
                    "The components depend on time, so ",
                    Phrase.COVARIATE_TABLE,
                    f" needs a column {TIME!r}.",
                )
            )
        return super().anova(X, measure=measure, level=level, simultaneous=simultaneous)
