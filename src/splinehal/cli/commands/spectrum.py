"""`splinehal spectrum`: fits the spectral density of a series that is evenly spaced in time."""

import pandas as pd

from splinehal.cli.commands.base import FitCommand
from splinehal.estimators.spectrum.estimator import HALSpectrum
from splinehal.exceptions import InputError, format_list
from splinehal.utils.validation import raise_for_invalid_rows


def fit_spectrum(command: FitCommand, outcome: str | None, fs: float) -> None:
    name = _select_series_column(command, outcome)
    with command.translate_diagnostics():
        _check_no_interior_gaps(command.file.parse_numbers(name))
    command.drop_missing_rows([name], "outcome")
    estimator = HALSpectrum(fs=fs, **command.estimator_params)
    with command.translate_diagnostics():
        series = command.file.parse_numbers(name)
        command.fit_estimator(estimator, series)
    command.write_outputs(estimator, name, series)


def _select_series_column(command: FitCommand, outcome: str | None) -> str:
    if outcome is not None:
        return command.assign_column_role("--outcome", outcome)
    names = command.get_default_outcomes()
    if len(names) > 1:
        raise InputError(
            f"{command.file.source} has the columns {format_list(names, 12)}. "
            "Name the series in --outcome."
        )
    return names[0]


def _check_no_interior_gaps(series: pd.Series) -> None:
    """Raise for missing values between observed ones, since dropping them would shift time."""
    is_observed = series.notna()
    is_interior = is_observed.cummax() & is_observed[::-1].cummax()[::-1]
    raise_for_invalid_rows(
        (is_interior & ~is_observed).to_numpy(),
        f"The series {series.name!r} is missing",
        "A spectrum needs evenly spaced values: fill the gaps in.",
    )
