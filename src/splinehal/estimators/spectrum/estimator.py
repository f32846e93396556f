"""The estimator of the spectral density of a stationary series."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from sklearn.utils.metadata_routing import UNUSED

from splinehal.data.frames import validate_numbers
from splinehal.data.schema import EncodedTable
from splinehal.display.labels import get_series_name
from splinehal.display.plots.plottable import ChartBuilders
from splinehal.display.summary import Summary
from splinehal.estimators.base import HALEstimator
from splinehal.estimators.context import FitArguments, FitContext
from splinehal.estimators.docstrings import insert_shared_docs
from splinehal.estimators.fit_result import FitResult
from splinehal.estimators.inputs import FitInputs
from splinehal.estimators.model_builder import build_fitted_model
from splinehal.estimators.spectrum.inference import add_spectrum_error_profile
from splinehal.estimators.spectrum.periodogram import (
    MIN_SERIES_LENGTH,
    Periodogram,
    compute_periodogram,
)
from splinehal.estimators.spectrum.plots import build_spectrum_plots
from splinehal.estimators.spectrum.predict import (
    add_line_density,
    compute_line_density,
    convert_to_log_scale,
    validate_frequencies,
    widen_band_for_resonances,
)
from splinehal.estimators.spectrum.risk import WhittleRisk
from splinehal.estimators.spectrum.summary import build_spectrum_summary
from splinehal.estimators.training import TrainingData
from splinehal.exceptions import InputError, Parameter
from splinehal.inference.intervals import ConfidenceSpec
from splinehal.inference.local_errors import needs_error_profile
from splinehal.inference.pointwise import compute_mean_intervals
from splinehal.inference.validation import is_response_scale
from splinehal.model.details import SpectrumDetails
from splinehal.risks.links import clipped_exp

FREQUENCY = "frequency"


class _SpectrumInputs(NamedTuple):
    periodogram: Periodogram
    details: SpectrumDetails


class _FrequencyQuery(NamedTuple):
    """Frequencies, their encoding, and the density that the spectral lines add at each."""

    frequencies: np.ndarray
    encoded: EncodedTable
    line_density: np.ndarray


@insert_shared_docs
@dataclass(kw_only=True, eq=False, repr=False)
class HALSpectrum(HALEstimator):
    """The log spectral density as a spline in "frequency", fitted by the Whittle likelihood.

    Sinusoids whose power is far above that of the neighboring frequencies are fitted first, and
    are listed in `lines_`.

    Parameters
    ----------
    fs : float, default=1.0
        The sampling frequency: the number of observations per unit of time.
    {shared_parameters}

    Attributes
    ----------
    lines_ : DataFrame
        The frequency, period, amplitude and power of each sinusoid.
    {shared_attributes}

    Examples
    --------
    >>> import numpy as np
    >>> from splinehal import HALSpectrum
    >>> noise = np.random.default_rng(0).normal(size=240)
    >>> series = 3 * np.sin(2 * np.pi * np.arange(240) / 12) + noise
    >>> model = HALSpectrum().fit(series)
    >>> model.lines_["period"].round().tolist()
    [12.0]
    """

    fs: float = 1.0

    # scikit-learn treats every argument other than X and y as metadata.
    __metadata_request__fit = {"series": UNUSED}
    __metadata_request__predict = {"frequencies": UNUSED}

    @insert_shared_docs
    def fit(self, series: Any, y: Any = None) -> Self:
        """Fit the spectral density.

        Parameters
        ----------
        series : array-like of shape (n_observations,)
            Evenly spaced values, with none missing.
        y : None
            Ignored.

        Returns
        -------
        {fitted_self}
        """
        return self._run_fit_pipeline(FitArguments(series))

    def _validate_parameters(self, arguments: FitArguments) -> None:
        super()._validate_parameters(arguments)
        if not (isinstance(self.fs, Real) and 0 < self.fs < np.inf):
            raise InputError((Parameter("fs"), f" must be a positive number, not {self.fs!r}."))

    def _create_context(self) -> FitContext:
        # The likelihood determines the variance of a periodogram, whose rows count ordinates.
        return super()._create_context().with_params(variance="model", weight_type="frequency")

    def _read_inputs(self, context: FitContext, arguments: FitArguments) -> _SpectrumInputs:
        series = arguments.X
        if np.ndim(series) == 0 or len(series) < MIN_SERIES_LENGTH:
            raise InputError(f"A spectrum needs a series of at least {MIN_SERIES_LENGTH} values.")
        values = validate_numbers(series, "The series", len(series))
        periodogram = compute_periodogram(values, float(self.fs))
        details = SpectrumDetails(
            outcome_name=get_series_name(series),
            sampling_frequency=float(self.fs),
            series_length=len(series),
            lines=periodogram.lines,
        )
        return _SpectrumInputs(periodogram, details)

    def _build_model(self, context: FitContext, data: _SpectrumInputs) -> FitResult:
        periodogram, details = data
        inputs = FitInputs.from_frame(
            pd.DataFrame({FREQUENCY: periodogram.frequencies}),
            has_column_names=True,
            y=None,
            sample_weight=periodogram.counts,
            groups=None,
        )
        inputs = inputs.with_allocation(replace(inputs.allocation, counts=periodogram.counts))
        training = TrainingData(context, inputs)
        problem = training.build_problem(WhittleRisk(periodogram.power), periodogram.frequencies)
        selection = training.select_fit(problem)
        model = build_fitted_model(training, problem, selection, "log", details)
        if needs_error_profile(model):
            model = add_spectrum_error_profile(model, periodogram, context.inference_config)
        return FitResult(model, (selection,))

    def _build_summary(self, outcome: str) -> Summary:
        return build_spectrum_summary(self, outcome)

    def _get_chart_builders(self) -> ChartBuilders:
        self._check_fitted()
        return build_spectrum_plots(self)

    @property
    def lines_(self) -> pd.DataFrame:
        """The frequency, period, amplitude and power of each sinusoid, the strongest first."""
        return self._model.get_details(SpectrumDetails).lines.copy()

    def _make_query(self, frequencies: Any, includes_lines: bool) -> _FrequencyQuery:
        model = self._model
        details = model.get_details(SpectrumDetails)
        frequencies = validate_frequencies(frequencies, details)
        line_density = np.zeros(len(frequencies))
        if includes_lines:
            line_density = compute_line_density(frequencies, details)
        encoded = model.schema.encode(pd.DataFrame({FREQUENCY: frequencies}))
        return _FrequencyQuery(frequencies, encoded, line_density)

    @insert_shared_docs
    def predict(self, frequencies: Any = None, *, lines: bool = True) -> np.ndarray:
        """Evaluate the one-sided spectral density.

        Parameters
        ----------
        {frequencies}

        Returns
        -------
        ndarray of shape (n_frequencies,)
            The density at each frequency.
        """
        query = self._make_query(frequencies, lines)
        return clipped_exp(self._model.compute_eta(query.encoded)[0]) + query.line_density

    @insert_shared_docs
    def confint(
        self,
        frequencies: Any = None,
        *,
        lines: bool = True,
        level: float = 0.95,
        simultaneous: bool | str = False,
        scale: str = "response",
    ) -> pd.DataFrame:
        """Compute confidence intervals for the spectral density at each frequency.

        Parameters
        ----------
        {frequencies}
        {confidence}
        {scale}

        Returns
        -------
        {prediction_table}
        """
        query = self._make_query(frequencies, lines)
        confidence = ConfidenceSpec(level, simultaneous)
        table = compute_mean_intervals(
            self._model, query.encoded, confidence, "response", self.inference_config
        )
        add_line_density(table, query.line_density)
        details = self._model.get_details(SpectrumDetails)
        if lines and simultaneous and len(details.lines):
            backgrounds = self.predict(details.lines["frequency"], lines=False)
            widen_band_for_resonances(table, query.frequencies, details, backgrounds, level)
        if not is_response_scale(scale):
            convert_to_log_scale(table)
        table.insert(0, FREQUENCY, query.frequencies)
        return table.drop(columns="extrapolated")
