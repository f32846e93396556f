"""The base class of all estimators: shared parameters, the fit pipeline and fitted attributes."""

import os
from contextlib import nullcontext
from dataclasses import dataclass, fields
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from splinehal.data.schema import EncodedTable
from splinehal.display.labels import get_outcome_name
from splinehal.display.plots.plottable import Plottable
from splinehal.display.progress import show_progress
from splinehal.display.summary import Summary
from splinehal.estimators.context import FitArguments, FitContext
from splinehal.estimators.docstrings import insert_shared_docs
from splinehal.estimators.fit_result import FitResult
from splinehal.estimators.unknown_values import UnknownValueHandler
from splinehal.exceptions import InputError, Parameter
from splinehal.inference.coefficients import build_coef_table
from splinehal.inference.config import InferenceConfig
from splinehal.inference.intervals import ConfidenceSpec
from splinehal.inference.undersmoothing import UNDERSMOOTHING_RULES
from splinehal.model.fitted_model import Certificate, FittedModel
from splinehal.selection.config import SearchConfig
from splinehal.selection.settings import check_option
from splinehal.selection.super_learner import emit_fit_warnings
from splinehal.store.model_file import write_model
from splinehal.utils.parallel import use_thread_pool
from splinehal.utils.progress import has_progress_listener
from splinehal.utils.time_limit import limit_time

_UNKNOWN_VALUE_OPTIONS = ("warn", "error")
# A fit shows a progress bar after this many seconds.
_PROGRESS_BAR_DELAY = 3.0


@insert_shared_docs
@dataclass(kw_only=True, eq=False, repr=False)
class HALEstimator(Plottable, BaseEstimator):
    """Base class of the spline Highly Adaptive Lasso estimators.

    Parameters
    ----------
    {shared_parameters}

    Attributes
    ----------
    {shared_attributes}
    """

    terms: Any = None
    order: Any = "auto"
    max_degree: Any = "auto"
    n_knots: Any = "auto"
    knots: Any = None
    drop_edges: int | None = None
    method: str = "lasso"
    alpha: float | None = None
    norm_bound: float | None = None
    relax_at: str = "own"
    sieve: str = "tensor"
    search: str = "auto"
    inference: bool | str = True
    variance: str = "sandwich"
    weight_type: str = "sampling"
    missing: str = "indicator"
    handle_unknown: str = "warn"
    cv: Any = None
    random_state: Any = 0
    n_jobs: int | None = None
    max_time: float | None = None
    verbose: bool = False

    # The heuristic constants, which a subclass or an instance may override. They have no
    # annotation, so they are not constructor parameters, and they are not saved.
    search_config = SearchConfig()
    inference_config = InferenceConfig()

    _VARIANCE_METHODS: ClassVar[tuple[str, ...]] = ("sandwich", "model")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing == "indicator"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_clone__(self) -> Self:
        cloned = super().__sklearn_clone__()
        for name in ("search_config", "inference_config"):
            if name in vars(self):
                setattr(cloned, name, getattr(self, name))
        return cloned

    # --- The fit pipeline ---

    def _run_fit_pipeline(self, arguments: FitArguments) -> Self:
        """Fit the estimator. The `fit` method of every subclass calls only this.

        A model family implements the hooks `_read_inputs` and `_build_model`, which run with the
        thread pool and the progress listener in effect. It may extend `_validate_parameters`,
        `_create_context` and `_set_fit_result`.
        """
        self._validate_parameters(arguments)
        context = self._create_context()
        progress = show_progress(delay=_PROGRESS_BAR_DELAY, prints_stages=self.verbose)
        with (
            use_thread_pool(self.n_jobs),
            limit_time(self.max_time),
            nullcontext() if has_progress_listener() else progress,
        ):
            inputs = self._read_inputs(context, arguments)
            result = self._build_model(context, inputs)
        self._set_fit_result(result)
        for selection in result.selections:
            emit_fit_warnings(selection)
        return self

    def _validate_parameters(self, arguments: FitArguments) -> None:
        """Check the parameters that would otherwise fail only after the search, or not at all."""
        check_option("inference", self.inference, (True, False, *UNDERSMOOTHING_RULES))
        check_option("handle_unknown", self.handle_unknown, _UNKNOWN_VALUE_OPTIONS)
        check_option("variance", self.variance, self._VARIANCE_METHODS)
        is_number = isinstance(self.max_time, Real) and not isinstance(self.max_time, bool)
        if self.max_time is not None and not (is_number and self.max_time > 0):
            expected = f" must be a positive number of seconds or None, not {self.max_time!r}."
            raise InputError((Parameter("max_time"), expected))
        if self.variance != "sandwich" and arguments.groups is not None:
            raise InputError(
                (Parameter("variance", self.variance), " takes rows as independent."),
                ("With ", Parameter("groups"), ", use 'sandwich'."),
            )

    def _create_context(self) -> FitContext:
        return FitContext(self.get_params(deep=False), self.search_config, self.inference_config)

    def _read_inputs(self, context: FitContext, arguments: FitArguments) -> Any:
        """Validate the data, and return it in the form that `_build_model` takes."""
        raise NotImplementedError

    def _build_model(self, context: FitContext, inputs: Any) -> FitResult:
        """Fit a model to the result of `_read_inputs`, without modifying the estimator."""
        raise NotImplementedError

    def _set_fit_result(self, result: FitResult) -> None:
        """Set the fitted attributes."""
        self.set_fitted_model(result.model)

    def set_fitted_model(self, model: FittedModel) -> None:
        """Set `model_` and the attributes derived from it, and keep the row-level results.

        :meta private:
        """
        for name in ("variation_norm_", "feature_names_in_"):
            self.__dict__.pop(name, None)
        self.model_ = model
        self.n_features_in_ = len(model.schema.input_names)
        if model.schema.has_column_names:
            self.feature_names_in_ = np.array(model.schema.input_names, dtype=object)

    def use_configs_of(self, source: "HALEstimator | FitContext") -> Self:
        """Use the heuristic constants of `source`, in which this estimator is nested.

        :meta private:
        """
        self.search_config = source.search_config
        self.inference_config = source.inference_config
        return self

    # --- Access to the fitted model ---

    def _check_fitted(self) -> None:
        # Calling `check_is_fitted` unconditionally would slow down a one-row prediction.
        if not self.__sklearn_is_fitted__():
            check_is_fitted(self)

    @property
    def _model(self) -> FittedModel:
        self._check_fitted()
        return self.model_

    @property
    def _unknown_value_handler(self) -> UnknownValueHandler:
        option = check_option("handle_unknown", self.handle_unknown, _UNKNOWN_VALUE_OPTIONS)
        return UnknownValueHandler(
            self._model, allows_unknown=option == "warn", allows_missing=self.missing != "error"
        )

    def _encode_table(self, X: Any) -> EncodedTable:
        schema = self._model.schema
        return schema.encode(schema.validate_table(X, type(self).__name__))

    @property
    def alpha_(self) -> float | None:
        """The penalty of the best single candidate, or None if it has no L1 penalty."""
        return self._model.metadata.alpha

    @property
    def order_(self) -> int:
        """The spline order of the best single candidate."""
        return self._model.metadata.order

    @property
    def max_degree_(self) -> int:
        """The maximum number of columns in a term of the best single candidate."""
        return self._model.metadata.max_degree

    @property
    def cv_risk_(self) -> float | None:
        """The cross-validated mean loss, or None if nothing was cross-validated."""
        return self._model.metadata.cv_risk

    @property
    def cv_results_(self) -> pd.DataFrame:
        """A row for each candidate, with its risk and its stacking weight."""
        return self._model.metadata.cv_results.copy()

    @property
    def cv_path_(self) -> pd.DataFrame:
        """The risk and the number of terms at each penalty, for the best lasso candidate."""
        return self._model.metadata.cv_path.copy()

    @property
    def certificate_(self) -> Certificate:
        """The largest violation of the optimality conditions, and the terms that were checked."""
        return self._model.certificate

    @property
    def converged_(self) -> bool:
        """Whether the fit satisfies its optimality conditions."""
        return self._model.certificate.converged

    @cached_property
    def variation_norm_(self) -> float:
        """The L1 norm of the penalized coefficients, in truncated powers of the scaled columns."""
        return self._model.compute_variation_norm()

    @insert_shared_docs
    def coef_table(
        self, exponentiate: bool = False, *, level: float = 0.95, simultaneous: bool | str = False
    ) -> pd.DataFrame:
        """Tabulate the coefficients of the unpenalized terms, per unit of their columns.

        Parameters
        ----------
        exponentiate : bool, default=False
            Whether to exponentiate the coefficients, which gives odds, rate or hazard ratios.
        {confidence}

        Returns
        -------
        {interval_table}
        """
        model = self._model
        confidence = ConfidenceSpec(level, simultaneous)
        return build_coef_table(model, confidence, exponentiate, self.inference_config)

    def summary(self, outcome: str | None = None) -> Summary:
        """Summarize the fit in text and tables.

        Parameters
        ----------
        outcome : str, default=None
            The name to show for the outcome. None is the name that it had in `fit`.

        Returns
        -------
        Summary
            An object that prints as text, and displays as HTML in a notebook.
        """
        return self._build_summary(get_outcome_name(self._model, outcome))

    def _build_summary(self, outcome: str) -> Summary:
        raise NotImplementedError

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model atomically to one npz file, which `splinehal.load` reads.

        Parameters
        ----------
        path : str or path-like
            The file to create or replace.
        """
        # `load` returns a built-in class, which would reject the parameters of a user's subclass.
        built_in_class = next(
            cls for cls in type(self).__mro__ if cls.__module__.startswith(__package__)
        )
        params = {field.name: getattr(self, field.name) for field in fields(built_in_class)}
        write_model(path, params, self._model)
