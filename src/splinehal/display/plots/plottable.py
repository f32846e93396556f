"""The mixin that gives estimators and treatment effects their `plot` method."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from inspect import signature
from typing import TYPE_CHECKING, Any

from splinehal.display.plots.chart import DEFAULT_CONFIDENCE, Chart, NothingToPlotError
from splinehal.exceptions import InputError, Parameter, format_list
from splinehal.inference.intervals import ConfidenceSpec

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The function that builds each kind of chart. Its signature declares which of the keyword options
# `X`, `columns`, `rows`, `confidence` and `outcome` it supports.
ChartBuilders = Mapping[str, Callable[..., Chart]]


class Plottable:
    """Mixin that implements `plot` for a class that defines `_get_chart_builders`."""

    def _get_chart_builders(self) -> ChartBuilders:
        """Return the builder of each kind of chart, with the default kind first."""
        raise NotImplementedError

    def plot(
        self,
        kind: str | None = None,
        X: Any = None,
        *,
        columns: Any = None,
        rows: Any = None,
        level: float | None = None,
        simultaneous: bool | str | None = None,
        outcome: str | None = None,
        ax: Any = None,
    ) -> "Figure":
        """Draw the result with matplotlib.

        Parameters
        ----------
        kind : str, default=None
            The kind of plot. None is the first that is listed for the result:

            - Regression and classification: "predictions", "effects", "interactions",
              "calibration" and "path".
            - Density: "density", "margins" for several columns, and "path".
            - Conditional density: "density", "quantiles" and "path".
            - Hazard: "survival", "incidence" for several causes, "hazard", "effects",
              "interactions" and "path".
            - Spectrum: "spectrum" and "path".
            - Treatment effect: "effect" if it has contrasts or a rule, "means", "slope" for a
              dose, "overlap" and "balance".
        X : array-like or DataFrame, default=None
            Data to overlay on the fit, as a rug, a histogram, points or a periodogram.
        columns : str, int or list of these, default=None
            The columns to draw. None selects the most important ones.
        rows : array-like or DataFrame of shape (n_rows, n_features), default=None
            Up to ten rows of covariates, with a density or an event curve for each. None varies
            one column at a time from the typical row.
        level : float, default=None
            The confidence level of the intervals. None is 0.95.
        simultaneous : bool or "log", default=None
            As for `confint`. None is True, which draws a simultaneous band for each curve.
        outcome : str, default=None
            The name to display for the outcome. None is the name that it had in `fit`.
        ax : matplotlib.axes.Axes or array-like of Axes, default=None
            One Axes for each panel. None creates a pyplot figure.

        Returns
        -------
        matplotlib.figure.Figure
            The figure that contains the panels.

        Raises
        ------
        InputError
            If `kind` is unknown, if it does not support an argument that is not None, or if the
            result has nothing of that kind to draw.
        """
        builders = self._get_chart_builders()
        if kind is None:
            kind = next(iter(builders))
        _check_kind(kind, builders)
        options = {"X": X, "columns": columns, "rows": rows, "outcome": outcome}
        if level is not None or simultaneous is not None:
            options["confidence"] = ConfidenceSpec(
                DEFAULT_CONFIDENCE.level if level is None else level,
                DEFAULT_CONFIDENCE.simultaneous if simultaneous is None else simultaneous,
            )
        build_chart = builders[kind]
        supported_options = _select_supported_options(build_chart, options)
        for name, value in options.items():
            # Every kind accepts `outcome`, even if it does not display the outcome's name.
            if value is not None and name != "outcome" and name not in supported_options:
                raise _build_unsupported_option_error(kind, name)
        return build_chart(**supported_options).draw(ax)


def iter_charts(result: Plottable, **options: Any) -> Iterator[Chart]:
    """Yield each kind of chart that has something to draw, with the `options` that it supports."""
    for build_chart in result._get_chart_builders().values():
        with suppress(NothingToPlotError):
            yield build_chart(**_select_supported_options(build_chart, options))


def _check_kind(kind: object, builders: ChartBuilders) -> None:
    choices = format_list(builders, len(builders))
    if not isinstance(kind, str):
        raise InputError(
            (Parameter("kind"), f" is the first argument, and must be one of {choices}."),
            ("Pass data as ", Parameter("X"), "=."),
        )
    if kind not in builders:
        raise InputError((Parameter("kind"), f" must be one of {choices}, not {kind!r}."))


def _select_supported_options(
    build_chart: Callable[..., Chart], options: dict[str, Any]
) -> dict[str, Any]:
    """Return the `options` that are not None and are parameters of `build_chart`."""
    parameters = signature(build_chart).parameters
    return {
        name: value for name, value in options.items() if name in parameters and value is not None
    }


def _build_unsupported_option_error(kind: str, option_name: str) -> InputError:
    prefix = f"The {kind!r} plot does not use "
    if option_name == "confidence":
        return InputError(
            (prefix, Parameter("level"), " or ", Parameter("simultaneous"), "."), "Omit both."
        )
    return InputError((prefix, Parameter(option_name), "."), "Omit it.")
