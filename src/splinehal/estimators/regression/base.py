"""The base class of models of a conditional mean: fitting, diagnostics and inference."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from splinehal.data.encoding import Table
from splinehal.display.labels import get_series_name
from splinehal.display.plots.plottable import ChartBuilders
from splinehal.display.summary import Summary
from splinehal.estimators.components import ComponentEstimator
from splinehal.estimators.context import FitArguments, FitContext
from splinehal.estimators.docstrings import insert_shared_docs
from splinehal.estimators.fit_result import FitResult
from splinehal.estimators.fold_fits import FoldFits
from splinehal.estimators.inputs import FitInputs
from splinehal.estimators.model_builder import (
    add_anova_and_importances,
    add_imputed_inference,
    build_fitted_model,
    create_undersmoother,
)
from splinehal.estimators.regression.blocks import evaluate_in_blocks
from splinehal.estimators.regression.diagnostics import Outcome, add_cv_diagnostics
from splinehal.estimators.regression.functional import compute_functional_intervals
from splinehal.estimators.regression.plots import build_regression_plots
from splinehal.estimators.regression.summary import build_regression_summary
from splinehal.estimators.training import TrainingData
from splinehal.estimators.training_weights import TrainingWeights
from splinehal.exceptions import InputError, Parameter
from splinehal.inference import averages, pointwise
from splinehal.inference.imputation.build import impute_and_pool
from splinehal.inference.intervals import ConfidenceSpec
from splinehal.inference.rowwise import ConditionalMean
from splinehal.inference.validation import get_scale_link
from splinehal.model.details import MeanDetails
from splinehal.model.measure import Measure
from splinehal.risks.links import LINKS
from splinehal.selection.problem import Problem
from splinehal.selection.row_allocation import RowAllocation
from splinehal.selection.super_learner import SelectionResult
from splinehal.utils.parallel import use_thread_pool
from splinehal.utils.validation import map_row_positions, raise_for_invalid_rows


class MeanInputs(NamedTuple):
    """The independent rows, and the outcome `y` of each."""

    inputs: FitInputs
    y: np.ndarray
    outcome_name: str | None
    # False in a causal study, whose estimands adjust for the indicators of missing values.
    imputes_missing: bool


class MeanFit(NamedTuple):
    """A problem, the fit that was selected for it, and its outcome."""

    problem: Problem
    selection: SelectionResult
    outcome: Outcome


class MeanEstimator(ComponentEstimator):
    """An estimator of a conditional mean.

    A subclass implements `_read_outcome` and `_select_fit`. It may extend `_get_role_columns` and
    `_allocate_rows`.
    """

    # If a subclass sets this, its fits stack only the first two lassos of the default library, and
    # keep their cross-validation fits in `fold_fits_`.
    is_pilot: ClassVar[bool] = False

    _VARIANCE_METHODS = ("sandwich", "model", "density")
    _out_of_fold: pd.DataFrame | None = None

    @insert_shared_docs
    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the model.

        Parameters
        ----------
        {X}
        y : array-like of shape (n_rows,)
            The outcome: numbers for a regressor, and labels for a classifier.
        {fit_weights}

        Returns
        -------
        {fitted_self}
        """
        return self._run_fit_pipeline(FitArguments(X, y, sample_weight, groups))

    def fit_allocated_rows(
        self,
        X: Any,
        y: Any,
        sample_weight: Any,
        groups: Any,
        allocation: RowAllocation,
        allocated_outcomes: np.ndarray | None = None,
    ) -> Self:
        """Fit to an `allocation` of the rows of `X`, without merging rows or excluding identifiers.

        `allocated_outcomes` replaces `y` with one outcome for each allocated row. It is required
        unless each row of `X` yields exactly one. Row-level results, such as `out_of_fold`, refer
        to the rows of `X`.

        :meta private:
        """
        arguments = FitArguments(X, y, sample_weight, groups, allocation, allocated_outcomes)
        return self._run_fit_pipeline(arguments)

    def _create_context(self) -> FitContext:
        return replace(super()._create_context(), is_pilot=self.is_pilot)

    def _read_inputs(self, context: FitContext, arguments: FitArguments) -> MeanInputs:
        inputs = FitInputs.from_arguments(
            arguments.X, arguments.y, arguments.sample_weight, arguments.groups
        )
        y = self._read_outcome(inputs, arguments.y)
        if arguments.allocation is None:
            inputs, y = self._allocate_rows(context, inputs, y)
        else:
            if arguments.allocated_outcomes is not None:
                y = arguments.allocated_outcomes
            inputs, unsplit_indices = inputs.with_allocation(arguments.allocation).split_counts(
                context, [y]
            )
            y = y[unsplit_indices]
        return MeanInputs(inputs, y, get_series_name(arguments.y), arguments.allocation is None)

    def _build_model(self, context: FitContext, mean_inputs: MeanInputs) -> FitResult:
        inputs, y, outcome_name, imputes_missing = mean_inputs
        with map_row_positions(inputs.source_indices):
            training = TrainingData(context, inputs, self._get_role_columns())
            problem, selection, outcome = self._select_fit(training, y)
        details = replace(outcome.details, outcome_name=outcome_name)
        model = build_fitted_model(training, problem, selection, outcome.link, details)
        if imputes_missing:
            imputation = impute_and_pool(create_undersmoother(training, problem, selection), model)
            model = add_imputed_inference(model, imputation)
        measure = Measure.from_values(problem.design.values, problem.weights, inputs.used_counts)
        model = add_anova_and_importances(model, measure, context.inference_config)
        out_of_fold = None
        if selection.fold_etas is not None:
            spline_eta = problem.folds.average_out_of_fold(selection.fold_etas)
            eta = spline_eta + problem.risk.eta_origin + training.offset
            model, out_of_fold = add_cv_diagnostics(model, training, outcome, eta)
        fold_fits = None
        if context.is_pilot:
            fold_fits = FoldFits.from_selection(selection, problem.risk.eta_origin)
        training_weights = TrainingWeights.from_inputs(inputs, model.schema)
        return FitResult(model, (selection,), training_weights, out_of_fold, fold_fits)

    def _set_fit_result(self, result: FitResult) -> None:
        super()._set_fit_result(result)
        self._out_of_fold = result.out_of_fold
        if result.fold_fits is not None:
            self.fold_fits_ = result.fold_fits

    def _get_role_columns(self) -> dict[str, Any]:
        """Return the parameters that name a column of `X` that is not a covariate."""
        return {}

    def _read_outcome(self, inputs: FitInputs, y: Any) -> np.ndarray:
        """Validate `y`, and return the outcome of each source row."""
        raise NotImplementedError

    def _allocate_rows(
        self, context: FitContext, inputs: FitInputs, y: np.ndarray
    ) -> tuple[FitInputs, np.ndarray]:
        """Return the independent rows, and the outcome of each."""
        inputs = inputs.exclude_identifiers(context, self._get_role_columns().values())
        inputs = inputs.allocate_rows(context, [y])
        return inputs, y[inputs.source_indices]

    def _select_fit(self, training: TrainingData, y: np.ndarray) -> MeanFit:
        """Build the risk of `y`, which has a value for every row, used or not, and minimize it."""
        raise NotImplementedError

    def _build_summary(self, outcome: str) -> Summary:
        return build_regression_summary(self, outcome)

    def _get_chart_builders(self) -> ChartBuilders:
        self._check_fitted()
        return build_regression_plots(self)

    def _predict_rows(
        self, X: Any, transform_eta: Callable[[np.ndarray], np.ndarray]
    ) -> np.ndarray:
        """Apply `transform_eta`, which maps shape (n_outputs, n_rows) to shape (n_rows, ...)."""
        model = self._model
        table = model.schema.validate_table(X, type(self).__name__)

        def predict_table(rows: Table) -> np.ndarray:
            return evaluate_in_blocks(
                model.schema, rows, lambda encoded: transform_eta(model.compute_eta(encoded))
            )

        with use_thread_pool(self.n_jobs):
            return self._unknown_value_handler.predict(table, predict_table)

    def out_of_fold(self) -> pd.DataFrame:
        """Return the out-of-fold prediction of each training row. A saved model has none.

        Returns
        -------
        DataFrame
            The columns `observed`, `prediction` and `residual`, with the index of the training
            table. With more than two classes, there is a row for each `class`. A row that no
            fold tests has NaN, as do four in five from 5,000 rows unless `cv` is specified.
        """
        self._check_cross_validated()
        if self._out_of_fold is None:
            raise InputError("A saved model keeps no training rows.", "Call out_of_fold after fit.")
        return self._out_of_fold.copy()

    def calibration(self) -> pd.DataFrame:
        """Compare the mean outcome with the out-of-fold predictions, in up to ten bins of those.

        Returns
        -------
        DataFrame
            A row for each bin, with `n_rows`, the mean `prediction`, the `expected` and the
            `observed` mean, and the `std_error` of their difference. For a quantile, those means
            are the fraction of outcomes at or below the prediction.
        """
        self._check_cross_validated()
        calibration = self._model.get_details(MeanDetails).calibration
        assert calibration is not None
        return calibration.copy()

    def _check_cross_validated(self) -> None:
        if self.cv_risk_ is None:
            raise InputError(
                "Nothing was cross-validated, since every setting was fixed.",
                ("Omit ", Parameter("alpha"), "."),
            )

    def _build_mean(self, scale: str) -> ConditionalMean:
        return ConditionalMean(self._model, get_scale_link(self._model, scale))

    @insert_shared_docs
    def confint(
        self,
        X: Any,
        *,
        level: float = 0.95,
        simultaneous: bool | str = False,
        scale: str = "response",
    ) -> pd.DataFrame:
        """Compute confidence intervals for the regression function at each row.

        Parameters
        ----------
        {X}
        {confidence}
        {scale}

        Returns
        -------
        {prediction_table}
        """
        model = self._model
        confidence = ConfidenceSpec(level, simultaneous)

        def tabulate_rows(rows: pd.DataFrame) -> pd.DataFrame:
            return pointwise.compute_mean_intervals(
                model, model.schema.encode(rows), confidence, scale, self.inference_config
            )

        frame = model.schema.validate_frame(X, type(self).__name__)
        return self._unknown_value_handler.compute_intervals(frame, tabulate_rows, level)

    @insert_shared_docs
    def derivative(
        self,
        X: Any,
        wrt: str | int,
        *,
        average: bool = False,
        by: Any = None,
        level: float = 0.95,
        simultaneous: bool | str = False,
        scale: str = "response",
        sample_weight: Any = None,
        groups: Any = None,
    ) -> pd.DataFrame:
        """Estimate the slope per unit of a column, at each row or averaged over the rows.

        Parameters
        ----------
        {X}
        wrt : str or int
            The column with respect to which the function is differentiated.
        average : bool, default=False
            Whether to average the slope over the rows. `by` implies it.
        {by}
        {confidence}
        {scale}
        {average_weights}

        Returns
        -------
        {interval_table}
        """
        confidence = ConfidenceSpec(level, simultaneous)
        config = self.inference_config
        model = self._model
        schema = model.schema
        name = schema.columns[schema.get_column_index(wrt, "wrt")].name
        frame, subgroup_names = self._read_frame(X, by)
        raise_for_invalid_rows(
            frame[name].isna().to_numpy(),
            f"{name!r} is missing, and so has no slope,",
            "Leave those rows out.",
        )
        if average or by is not None:
            population = self._build_population(frame, subgroup_names, sample_weight, groups)
            variable = pointwise.find_differentiable_variable(model, wrt)
            slope = ConditionalMean(model, get_scale_link(model, scale), variable)
            return averages.compute_average_intervals(
                model, slope, population, None, confidence, LINKS["identity"], config
            )
        if sample_weight is not None or groups is not None:
            raise InputError(
                (
                    Parameter("sample_weight"),
                    " and ",
                    Parameter("groups"),
                    " apply to a mean slope.",
                ),
                ("Set ", Parameter("average", True), "."),
            )

        def tabulate_rows(rows: pd.DataFrame) -> pd.DataFrame:
            return pointwise.compute_derivative_intervals(
                model, schema.encode(rows), wrt, confidence, scale, config
            )

        return self._unknown_value_handler.compute_intervals(frame, tabulate_rows, level)

    @insert_shared_docs
    def average(
        self,
        X: Any,
        at: Mapping[Any, Any] | None = None,
        *,
        by: Any = None,
        level: float = 0.95,
        simultaneous: bool | str = False,
        scale: str = "response",
        sample_weight: Any = None,
        groups: Any = None,
    ) -> pd.DataFrame:
        """Estimate the mean of the function over the rows, with columns set to the values in `at`.

        Parameters
        ----------
        {X}
        {at}
        {by}
        {confidence}
        {scale}
        {average_weights}

        Returns
        -------
        {interval_table}
        """
        population = self._build_population(*self._read_frame(X, by), sample_weight, groups)
        mean = self._build_mean(scale)
        confidence = ConfidenceSpec(level, simultaneous)
        return averages.compute_average_intervals(
            self._model, mean, population, at, confidence, mean.link, self.inference_config
        )

    @insert_shared_docs
    def contrast(
        self,
        X: Any,
        at: Mapping[Any, Any],
        reference: Mapping[Any, Any] | None = None,
        *,
        by: Any = None,
        compare_groups: bool = False,
        level: float = 0.95,
        simultaneous: bool | str = False,
        scale: str = "difference",
        sample_weight: Any = None,
        groups: Any = None,
    ) -> pd.DataFrame:
        """Compare the average under each value of `at` with the average under `reference`.

        Parameters
        ----------
        {X}
        {contrast_at}
        {by}
        {compare_groups}
        {confidence}
        scale : {"difference", "ratio", "odds_ratio", "link"}, default="difference"
            The comparison. "link" is a difference of averages on the link scale.
        {average_weights}

        Returns
        -------
        {interval_table}
        """
        population = self._build_population(*self._read_frame(X, by), sample_weight, groups)
        mean = self._build_mean("link" if scale == "link" else "response")
        confidence = ConfidenceSpec(level, simultaneous)
        return averages.compute_contrast_intervals(
            self._model,
            mean,
            population,
            at,
            reference,
            confidence,
            scale,
            self.inference_config,
            compare_groups,
        )

    @insert_shared_docs
    def functional(
        self,
        X: Any,
        fn: Callable[[np.ndarray], Any],
        *,
        resample: bool = False,
        level: float = 0.95,
        simultaneous: bool | str = False,
        scale: str = "response",
    ) -> pd.DataFrame:
        """Estimate a smooth function of the predictions at the rows, by the delta method.

        Parameters
        ----------
        {X}
        fn : callable
            Maps the array of predictions to one number or several.
        resample : bool, default=False
            Whether to add the variance of sampling the rows, which are otherwise treated as
            fixed. It requires that `fn` does not depend on their order.
        {confidence}
        scale : {"response", "link"}, default="response"
            The scale of the predictions that `fn` receives.

        Returns
        -------
        {interval_table}
        """
        encoded = self._encode_table(X)
        confidence = ConfidenceSpec(level, simultaneous)
        return compute_functional_intervals(
            self._model, encoded, fn, confidence, scale, resample, self.inference_config
        )
