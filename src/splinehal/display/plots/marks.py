"""Drawing primitives for one Axes. They render every label literally, without math parsing.

A table has one row per point, with a `prediction` or an `estimate` column, and optionally the
columns in `INTERVAL_COLUMNS`. The parameter `axis_name` is "x" or "y".
"""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from splinehal.display.text import escape_unprintable

if TYPE_CHECKING:
    from matplotlib.axes import Axes

INTERVAL_COLUMNS = ["conf_low", "conf_high"]
REFERENCE_COLOR = "0.75"
_LITERAL_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
# Larger samples are thinned to these sizes.
_MAX_RUG_MARKS = 500
_MAX_SCATTER_POINTS = 4000
# A scatter plot with more points is rasterized, which bounds the size of an SVG file.
_MAX_VECTOR_POINTS = 500
# The line style changes each time that matplotlib's color cycle repeats.
_LINE_STYLES = ("-", "--", ":", "-.")
_COLOR_CYCLE_LENGTH = 10
# Lengths in characters. An axis label has at most two lines.
_LABEL_LINE_LENGTH = 38
_MAX_LEGEND_LENGTH = 44
_MAX_TICK_LENGTHS = {"x": 24, "y": 40}
# Tick labels get a small font above this count, and are rotated above this total length.
_MAX_FULL_SIZE_TICKS = 8
_MAX_UNROTATED_LENGTH = 32
# An infinite interval limit is drawn at this multiple of the largest finite magnitude.
_INFINITE_LIMIT_FACTOR = 1e3
# The padding of an axis, as a fraction of its range or, for a constant, of its magnitude.
_RANGE_PADDING = 0.05
_CONSTANT_PADDING = 0.1
# The relative range below which the values on an axis count as constant.
_CONSTANT_TOLERANCE = 1e-9
# The maximum ratio of the upper axis limit to the maximum of a positive curve.
_MAX_UPPER_LIMIT_RATIO = 2.5


def set_axis_labels(ax: "Axes", x_label: object, y_label: object, title: object = "") -> None:
    ax.set_xlabel(_wrap_label(x_label), **_LITERAL_TEXT)
    ax.set_ylabel(_wrap_label(y_label), **_LITERAL_TEXT)
    if title:
        ax.set_title(_wrap_label(title), fontsize="medium", **_LITERAL_TEXT)


def set_category_ticks(ax: "Axes", axis_name: str, labels: Sequence[object]) -> None:
    """Put `labels` at the coordinates 0, 1, 2 and so on."""
    texts = [_truncate_label(label, _MAX_TICK_LENGTHS[axis_name]) for label in labels]
    style: dict[str, Any] = {"fontsize": "small"} if len(texts) > _MAX_FULL_SIZE_TICKS else {}
    if axis_name == "x" and len(texts) * max(map(len, texts)) > _MAX_UNROTATED_LENGTH:
        style |= {"rotation": 35, "ha": "right", "rotation_mode": "anchor"}
    axis = ax.xaxis if axis_name == "x" else ax.yaxis
    axis.set_ticks(range(len(texts)), texts, **style, **_LITERAL_TEXT)
    set_limits = ax.set_xlim if axis_name == "x" else ax.set_ylim
    set_limits(-0.5, len(texts) - 0.5)


def set_date_ticks(ax: "Axes", axis_name: str, values: Any) -> None:
    """Use a few concise ticks if `values` are dates. Other values leave the ticks unchanged."""
    if np.asarray(values).dtype.kind != "M":
        return
    from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

    axis = ax.xaxis if axis_name == "x" else ax.yaxis
    locator = AutoDateLocator(minticks=3, maxticks=6)
    axis.set_major_locator(locator)
    axis.set_major_formatter(ConciseDateFormatter(locator))


def add_legend(ax: "Axes", handles: Sequence[Any], labels: Sequence[object]) -> None:
    # The labels are set afterward, since matplotlib hides one that starts with an underscore.
    artist = ax.legend(handles, ["label"] * len(handles), fontsize="small", framealpha=0.6)
    for text, label in zip(artist.get_texts(), labels, strict=True):
        text.set(text=_truncate_label(label, _MAX_LEGEND_LENGTH), **_LITERAL_TEXT)


def add_colorbar(ax: "Axes", mappable: Any, label: str) -> None:
    ax.figure.colorbar(mappable, ax=ax).set_label(_wrap_label(label), **_LITERAL_TEXT)


def get_point_estimates(table: pd.DataFrame) -> np.ndarray:
    """Return the cross-validated `prediction` if `table` has it, and otherwise the `estimate`."""
    return table["prediction" if "prediction" in table else "estimate"].to_numpy(float)


def draw_curves(
    ax: "Axes", x: Any, tables: Sequence[pd.DataFrame], labels: Sequence[object] = ()
) -> list[Any]:
    """Draw and return a line for each table, with any band, and a legend of any `labels`."""
    band_opacity = 0.22 if len(tables) < 3 else 0.12
    lines = []
    for index, table in enumerate(tables):
        line_style = _LINE_STYLES[index // _COLOR_CYCLE_LENGTH % len(_LINE_STYLES)]
        (line,) = ax.plot(x, get_point_estimates(table), linestyle=line_style)
        lines.append(line)
        if "conf_low" in table:
            low, high = _clip_intervals(table)
            ax.fill_between(x, low, high, color=line.get_color(), alpha=band_opacity, linewidth=0)
    set_date_ticks(ax, "x", x)
    if len(labels):
        add_legend(ax, lines, labels)
    return lines


def draw_dots(
    ax: "Axes",
    levels: Sequence[object],
    tables: Sequence[pd.DataFrame],
    labels: Sequence[object] = (),
    axis_name: str = "x",
) -> None:
    """Draw a dot and any interval for each level and table, with `levels` along `axis_name`."""
    is_vertical = axis_name == "x"
    draw_bars = ax.vlines if is_vertical else ax.hlines
    offset_step = 0.5 / len(tables)
    lines = []
    for index, table in enumerate(tables):
        positions = np.arange(len(levels)) + offset_step * (index - (len(tables) - 1) / 2)
        estimates = get_point_estimates(table)
        x, y = (positions, estimates) if is_vertical else (estimates, positions)
        (line,) = ax.plot(x, y, "o", markersize=5)
        lines.append(line)
        if "conf_low" in table:
            draw_bars(positions, *_clip_intervals(table), color=line.get_color())
    set_category_ticks(ax, axis_name, levels)
    if not is_vertical:
        ax.invert_yaxis()
    if len(labels):
        add_legend(ax, lines, labels)


def draw_reference_line(ax: "Axes", value: float, axis_name: str = "y") -> None:
    """Draw a gray line on which the coordinate `axis_name` equals `value`."""
    draw_line = ax.axhline if axis_name == "y" else ax.axvline
    draw_line(value, color=REFERENCE_COLOR, linewidth=0.8, zorder=0)


def draw_rug(ax: "Axes", values: Any) -> None:
    """Mark `values` along the bottom edge, without changing the axis limits."""
    x_limits = ax.get_xlim()
    distinct = np.unique(values)
    indices = np.unique(np.linspace(0, len(distinct) - 1, _MAX_RUG_MARKS).round().astype(int))
    ax.plot(
        distinct[indices],
        np.full(len(indices), 0.015),
        "|",
        color="0.2",
        alpha=0.4,
        transform=ax.get_xaxis_transform(),
        scaley=False,
        gid="rug",
    )
    ax.set_xlim(x_limits)


def draw_scatter(ax: "Axes", x: Any, y: Any, color: str = "0.55") -> Any:
    """Draw at most `_MAX_SCATTER_POINTS` evenly strided points, and return their collection."""
    stride = math.ceil(len(x) / _MAX_SCATTER_POINTS)
    return ax.scatter(
        np.asarray(x)[::stride],
        np.asarray(y)[::stride],
        s=9,
        color=color,
        alpha=0.5,
        linewidths=0,
        rasterized=len(x) > _MAX_VECTOR_POINTS,
    )


def draw_histograms(ax: "Axes", samples: Mapping[Any, np.ndarray], edges: np.ndarray) -> None:
    """Draw the outline of each sample's histogram. The keys of `samples` label a legend."""
    outlines = [
        ax.stairs(compute_histogram_density(values, edges), edges, linewidth=1.5)
        for values in samples.values()
    ]
    if len(samples) > 1:
        add_legend(ax, outlines, list(samples))


def compute_histogram_density(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Compute the density in each bin. Values outside `edges` count in the denominator."""
    return np.histogram(values, edges)[0] / (max(len(values), 1) * np.diff(edges))


def compute_axis_limits(
    tables: Sequence[pd.DataFrame], *included_values: float, clip_fraction: float = 0.1
) -> tuple[float, float]:
    """Compute padded axis limits for the point estimates of `tables` and `included_values`.

    Intervals can be far wider. On each side, up to `clip_fraction` of a table's interval limits are
    cut off, but none that lies within half of the estimates' range from that range.
    """
    values = np.concatenate([included_values, *map(get_point_estimates, tables)])
    low, high = np.nanmin(values), np.nanmax(values)
    unclipped_low = low - (high - low) / 2
    unclipped_high = high + (high - low) / 2
    for table in tables:
        if "conf_low" not in table:
            continue
        intervals = table[INTERVAL_COLUMNS][np.isfinite(table["conf_high"])]
        if intervals.empty:
            continue
        lows, highs = intervals["conf_low"], intervals["conf_high"]
        low = min(low, lows.quantile(clip_fraction, "lower"), max(lows.min(), unclipped_low))
        high = max(
            high, highs.quantile(1 - clip_fraction, "higher"), min(highs.max(), unclipped_high)
        )
    if high - low > _CONSTANT_TOLERANCE * abs(high):
        padding = _RANGE_PADDING * (high - low)
    else:
        padding = _CONSTANT_PADDING * abs(high) or 1.0
    return low - padding, high + padding


def compute_upper_limit(tables: Sequence[pd.DataFrame]) -> float:
    """Compute the upper axis limit of positive curves, whose log-scale bands can be far higher."""
    max_estimate = max(get_point_estimates(table).max() for table in tables)
    return min(compute_axis_limits(tables, 0.0)[1], _MAX_UPPER_LIMIT_RATIO * max_estimate)


def _clip_intervals(table: pd.DataFrame) -> np.ndarray:
    """Return the interval limits as `(2, n_rows)`, with infinite ones moved far off the axes."""
    intervals = table[INTERVAL_COLUMNS].to_numpy(float).T
    values = np.r_[intervals.ravel(), get_point_estimates(table)]
    max_magnitude = np.abs(values[np.isfinite(values)]).max(initial=0) or 1
    bound = _INFINITE_LIMIT_FACTOR * max_magnitude
    return intervals.clip(-bound, bound)


def _truncate_label(label: object, max_length: int) -> str:
    """Replace the middle of `label` by an ellipsis if it is longer than `max_length`."""
    text = escape_unprintable(label)
    if len(text) <= max_length:
        return text
    return text[: max_length // 2] + "…" + text[-max_length // 2 + 1 :]


def _wrap_label(label: object) -> str:
    return textwrap.fill(_truncate_label(label, 2 * _LABEL_LINE_LENGTH), _LABEL_LINE_LENGTH)
