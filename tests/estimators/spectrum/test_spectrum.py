"""Spectra match closed forms and scipy's periodogram."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from scipy import signal

import splinehal as sh

SERIES_LENGTH = 1500
FREQUENCIES = np.arange(1, SERIES_LENGTH // 2 + 1) / SERIES_LENGTH
NOISE = np.random.default_rng(0).normal(size=SERIES_LENGTH)
AR_POLYNOMIAL = [1, -0.9, 0.6]
SERIES = signal.lfilter([1], AR_POLYNOMIAL, NOISE)


def compute_ar_spectrum(polynomial):
    """Compute the one-sided spectrum of an autoregression with unit innovation variance."""
    _, response = signal.freqz([1], polynomial, FREQUENCIES, fs=1)
    return 2 * np.abs(response) ** 2


TRUE_SPECTRUM = compute_ar_spectrum(AR_POLYNOMIAL)


@pytest.mark.parametrize("params", [{}, {"order": 1}, {"method": "sieve", "order": 3}], ids=str)
def test_estimate_and_band_match_autoregressive_spectrum(params):
    model = sh.HALSpectrum(**params).fit(SERIES)
    band = model.confint(simultaneous=True)
    assert np.sqrt(np.mean(np.log(model.predict() / TRUE_SPECTRUM) ** 2)) < 0.17
    assert band["conf_low"].le(TRUE_SPECTRUM).all()
    assert band["conf_high"].ge(TRUE_SPECTRUM).all()
    assert np.median(band["conf_high"] / band["conf_low"]) < 4
    assert model.lines_.empty


def test_constant_spectrum_equals_mean_of_periodogram():
    model = sh.HALSpectrum(fs=12, terms="1").fit(NOISE)
    power = signal.periodogram(NOISE, 12)[1][1:-1]
    table = model.confint([2.0], scale="link")
    assert_allclose(table[["estimate", "std_error"]], [[np.log(power.mean()), len(power) ** -0.5]])


@pytest.mark.parametrize(
    "amplitudes_by_frequency", [{0.2: 2}, {0.31234: 1e4}, {0.1003: 30, 0.1031: 20, 0.5: 1}]
)
def test_spectral_lines_are_recovered_without_leakage(amplitudes_by_frequency):
    frequencies = list(amplitudes_by_frequency)
    amplitudes = list(amplitudes_by_frequency.values())
    series = SERIES + sum(
        amplitude * np.cos(2 * np.pi * frequency * np.arange(SERIES_LENGTH))
        for frequency, amplitude in amplitudes_by_frequency.items()
    )
    model = sh.HALSpectrum().fit(series)
    assert_allclose(model.lines_["frequency"], frequencies, atol=0.1 / SERIES_LENGTH)
    assert_allclose(model.lines_["amplitude"], amplitudes, atol=0.3)
    differs_from_background = np.abs(np.log(model.predict() / TRUE_SPECTRUM)) > 0.7
    assert differs_from_background.sum() == len(frequencies)
    total_power = model.predict(np.r_[0, FREQUENCIES]).sum() / SERIES_LENGTH
    assert total_power == pytest.approx(np.var(series), rel=0.05)


@pytest.mark.parametrize(("amplitude", "is_weak"), [(1.5, True), (50, False)])
def test_band_allows_only_a_weak_line_to_be_a_resonance(amplitude, is_weak):
    series = NOISE[:256] + amplitude * np.cos(2 * np.pi * 0.25 * np.arange(256))
    model = sh.HALSpectrum(order=1, n_knots=4).fit(series)
    band = model.confint(0.25 + np.array([0, 1, 10]) / 256, simultaneous=True)
    height = band["estimate"][0]
    assert (band["conf_low"][0] < height / 5) == is_weak
    assert (band["conf_high"][1] > height / 5) == is_weak
    assert band["conf_high"][2] < 5 * band["estimate"][2]


@pytest.mark.parametrize("angular_frequency", [0.7, np.pi])
def test_noiseless_sinusoid_has_a_line_and_finite_intervals(angular_frequency):
    model = sh.HALSpectrum().fit(np.cos(angular_frequency * np.arange(200)))
    assert model.lines_["frequency"][0] == pytest.approx(angular_frequency / (2 * np.pi))
    assert np.isfinite(model.confint()).all(axis=None)


def test_spectrum_with_high_dynamic_range_has_no_leakage():
    polynomial = [1, -2.7607, 3.8106, -2.6535, 0.9238]
    model = sh.HALSpectrum(inference=False).fit(signal.lfilter([1], polynomial, NOISE))
    log_ratios = np.log(model.predict() / compute_ar_spectrum(polynomial))
    assert abs(log_ratios[FREQUENCIES > 0.3].mean()) < 0.3


def test_spectrum_is_equivariant_to_units_and_round_trips(tmp_path):
    model = sh.HALSpectrum().fit(SERIES)
    scaled_model = sh.HALSpectrum(fs=50).fit(7 + 100 * SERIES)
    expected = 200 * model.predict(FREQUENCIES)
    assert_allclose(scaled_model.predict(50 * FREQUENCIES), expected, rtol=1e-5)
    scaled_model.save(tmp_path / "model.npz")
    assert_frame_equal(sh.load(tmp_path / "model.npz").confint(), scaled_model.confint())
    with pytest.raises(sh.InputError, match="fs / 2"):
        scaled_model.predict([26])


@pytest.mark.parametrize(
    ("series", "message"),
    [(np.ones(50), "throughout"), (NOISE[:9], "at least 16"), (np.r_[NOISE, np.nan], "row 1500")],
)
def test_invalid_series_raises_input_error(series, message):
    with pytest.raises(sh.InputError, match=message):
        sh.HALSpectrum().fit(series)


@pytest.mark.slow
def test_band_widens_at_peaks_narrower_than_the_knot_spacing():
    polynomial = [1, -2.7607, 3.8106, -2.6535, 0.9238]
    truth = np.log(compute_ar_spectrum(polynomial))
    model = sh.HALSpectrum(order=1).fit(signal.lfilter([1], polynomial, NOISE))
    band = model.confint(simultaneous=True, scale="link")
    assert (band["conf_low"].le(truth) & band["conf_high"].ge(truth)).all()
    widths = band["conf_high"] - band["conf_low"]
    assert widths[truth.argmax()] > 1.5 * widths.median()
