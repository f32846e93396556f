"""Charts of the functional ANOVA: main effects as curves, and interactions as surfaces.

The parameter `output_labels` has one label per output of the model, or none for a single output.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import sparse

from splinehal.basis.terms import Spline
from splinehal.display.evaluation_rows import DEFAULT_GRID_SIZE
from splinehal.display.labels import get_link_scale_name, get_outcome_name
from splinehal.display.plots import marks
from splinehal.display.plots.chart import DEFAULT_CONFIDENCE, Chart, NothingToPlotError
from splinehal.display.plots.columns import (
    MAX_PANELS,
    FeatureGrid,
    build_feature_panels,
    describe_truncation,
    resolve_columns,
)
from splinehal.exceptions import Parameter, format_list
from splinehal.inference.anova import build_product_measure, compute_anova
from splinehal.inference.anova_support import find_supported_points
from splinehal.inference.anova_table import cross_axes, evaluate_component, tabulate_component
from splinehal.inference.config import DEFAULT_CONFIG
from splinehal.inference.intervals import ConfidenceSpec
from splinehal.model.fitted_model import Anova, AnovaComponent, FittedModel
from splinehal.model.working_model import WorkingModel

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Without `columns`, at most this many interactions are drawn, and none with a smaller fraction.
_MAX_DEFAULT_INTERACTIONS = 6
_MIN_VARIANCE_FRACTION = 0.002
_SURFACE_GRID_SIZE = 40
# An interaction with a discrete column of at most this many levels is drawn as a curve per level.
_MAX_CURVE_LEVELS = 6
_FIT_CAPTION = "They are of the fit itself, with the columns treated as independent."
_WORKING_MODEL_CAPTION = "They are of the working model, which is less smooth than the predictions."
_TITLE_CAPTION = "A title gives the component's share of the variance of all components."


def build_effects_chart(
    model: FittedModel,
    output_labels: Sequence[object],
    X: Any = None,
    columns: Any = None,
    confidence: ConfidenceSpec = DEFAULT_CONFIDENCE,
    outcome: str | None = None,
) -> Chart:
    """Chart the main effects of the working model or, without inference, those of the fit."""
    model, anova = _resolve_anova(model)
    main_effects = _rank_components(anova, degree=1)
    selected = _select_main_effects(model, main_effects, columns)
    grids = [_build_grid(model, effect.variables[0], X) for effect in selected]
    tables = [
        _tabulate_on_grids(model, effect, [grid], confidence)
        for effect, grid in zip(selected, grids, strict=True)
    ]
    scale_name = get_link_scale_name(model, get_outcome_name(model, outcome))
    panels, interval_caption = build_feature_panels(
        grids,
        tables,
        output_labels,
        f"effect on {scale_name}",
        confidence,
        titles=[_format_title(effect) for effect in selected],
        reference_value=0.0,
    )
    caption = f"The centered main effects of the columns on {scale_name}. {_describe_source(model)}"
    caption += interval_caption + describe_truncation(len(selected), len(main_effects), "effects")
    return Chart("Effects", caption, panels)


def build_interactions_chart(
    model: FittedModel,
    output_labels: Sequence[object],
    columns: Any = None,
    outcome: str | None = None,
) -> Chart:
    """Chart the pairwise interactions of the working model or, without inference, of the fit."""
    model, anova = _resolve_anova(model)
    interactions = _rank_components(anova, degree=2)
    selected = _select_interactions(model, interactions, columns)
    scale_name = get_link_scale_name(model, get_outcome_name(model, outcome))
    caption = f"What each pair of columns adds to {scale_name} beyond the main effects. "
    caption += _describe_source(model)
    if any(pair.support is not None for pair in selected) and model.inference:
        caption += " Combinations of values with few or no observations are blank."
    else:
        caption += " A combination of values that the data lack is an extrapolation."
    caption += describe_truncation(len(selected), len(interactions), "pairs")
    if model.n_outputs > 1:
        caption += " Each is shown for the label on which it is largest."
    draw_panel = partial(_draw_interaction, model, output_labels, f"effect on {scale_name}")
    return Chart("Interactions", caption, [partial(draw_panel, pair) for pair in selected])


def _resolve_anova(model: FittedModel) -> tuple[FittedModel, Anova]:
    """Return the ANOVA to draw, and `model` without its inference if that ANOVA has no bands."""
    # `variance="density"` gives components no band.
    if model.inference is not None and model.inference.variance_profile is None:
        return model, model.inference.anova
    return replace(model, inference=None), _compute_fit_anova(model)


def _compute_fit_anova(model: FittedModel) -> Anova:
    """Compute the ANOVA of the cross-validated fit, as a working model with zero covariance."""
    terms, coef = model.spline.terms, model.spline.coef
    working_model = WorkingModel(
        base=Spline(terms[:0], coef[:0]),
        terms=terms,
        coef=coef,
        debiased_coef=coef,
        loadings=sparse.csr_array((len(coef), 1)),
        covariance_factor=np.zeros((1, 1)),
        model_based_factor=None,
        degrees_of_freedom=np.inf,
        n_effective_parameters=len(coef),
    )
    return compute_anova(working_model, model, build_product_measure(model.marginals))


def _rank_components(anova: Anova, degree: int) -> list[AnovaComponent]:
    """Return the components of `degree` variables, by descending variance fraction."""
    components = [component for component in anova.components if len(component.variables) == degree]
    return sorted(components, key=lambda component: -component.variance_fraction)


def _select_main_effects(
    model: FittedModel, main_effects: list[AnovaComponent], columns: Any
) -> list[AnovaComponent]:
    if columns is None:
        if not main_effects:
            raise NothingToPlotError("The fit is a constant, so it has no effects to draw.")
        return main_effects[:MAX_PANELS]
    effect_by_variable = {effect.variables[0]: effect for effect in main_effects}
    variables = resolve_columns(model, columns)
    unused_names = [
        model.schema.variables[variable].name
        for variable in variables
        if variable not in effect_by_variable
    ]
    if unused_names:
        raise NothingToPlotError(
            f"The model has no term in {format_list(unused_names)}.",
            ("Drop it from ", Parameter("columns"), "."),
        )
    return [effect_by_variable[variable] for variable in variables]


def _select_interactions(
    model: FittedModel, interactions: list[AnovaComponent], columns: Any
) -> list[AnovaComponent]:
    if columns is None:
        selected = [
            pair
            for pair in interactions
            if pair.variance_fraction >= _MIN_VARIANCE_FRACTION and _exceeds_noise(model, pair)
        ]
        if not selected:
            raise NothingToPlotError(
                f"The model has no interaction with {_MIN_VARIANCE_FRACTION:.1%} of the variance "
                "or more and a band that excludes zero.",
                ("Set ", Parameter("columns"), " to draw smaller ones."),
            )
        return selected[:_MAX_DEFAULT_INTERACTIONS]
    variables = set(resolve_columns(model, columns))
    # A single column selects all of its interactions, and several select the pairs among them.
    n_required = min(len(variables), 2)
    selected = [pair for pair in interactions if len(variables & set(pair.variables)) == n_required]
    if not selected:
        raise NothingToPlotError(
            "The model has no interaction of those columns.", "See joined_with in its summary."
        )
    return selected[:MAX_PANELS]


def _exceeds_noise(model: FittedModel, pair: AnovaComponent) -> bool:
    """Return whether the band of `pair` excludes zero somewhere, or True if it has no band."""
    if model.inference is None:
        return True
    grids = _build_pair_grids(model, pair, DEFAULT_CONFIG.anova_grid_sizes[1])
    table = _tabulate_on_grids(model, pair, grids, DEFAULT_CONFIDENCE)
    return bool(((table["conf_low"] > 0) | (table["conf_high"] < 0)).any())


def _format_title(component: AnovaComponent) -> str:
    return f"{component.variance_fraction:z.1%} of variance"


def _describe_source(model: FittedModel) -> str:
    return f"{_WORKING_MODEL_CAPTION if model.inference else _FIT_CAPTION} {_TITLE_CAPTION}"


def _build_grid(
    model: FittedModel, variable: int, X: Any = None, size: int = DEFAULT_GRID_SIZE
) -> FeatureGrid:
    """Build the grid of `variable` without a missing level, which has a component of its own."""
    grid = FeatureGrid.from_marginal(model, variable, X, size)
    return replace(grid, scaled_values=grid.scaled_values[grid.scaled_values >= 0])


def _build_pair_grids(model: FittedModel, pair: AnovaComponent, size: int) -> list[FeatureGrid]:
    """Build the grid of each variable of `pair`, with a continuous variable first."""
    grids = [_build_grid(model, variable, size=size) for variable in pair.variables]
    return sorted(grids, key=lambda grid: not grid.is_continuous)


def _tabulate_on_grids(
    model: FittedModel,
    component: AnovaComponent,
    grids: list[FeatureGrid],
    confidence: ConfidenceSpec | None,
) -> pd.DataFrame:
    """Tabulate `component` for each point of the product of `grids` and each output.

    Points without data are NaN. There are no intervals if `confidence` is None.
    """
    variables = [grid.variable for grid in grids]
    values = cross_axes(model, variables, [grid.scaled_values for grid in grids])
    is_supported = find_supported_points(model, component, values, DEFAULT_CONFIG)
    values = values[:, is_supported]
    if model.inference is None or confidence is None:
        table = pd.DataFrame({"estimate": evaluate_component(model, component, values).T.ravel()})
    else:
        table = tabulate_component(model, component, values, confidence)
    is_supported = is_supported.repeat(model.n_outputs)
    return table.set_axis(np.flatnonzero(is_supported)).reindex(range(len(is_supported)))


def _draw_interaction(
    model: FittedModel,
    output_labels: Sequence[object],
    quantity: str,
    component: AnovaComponent,
    ax: "Axes",
) -> None:
    """Draw `component` for the output in which it has the largest sum of squares."""
    x_grid, y_grid = grids = _build_pair_grids(model, component, _SURFACE_GRID_SIZE)
    estimates = _tabulate_on_grids(model, component, grids, None)["estimate"].to_numpy()
    surfaces = estimates.reshape(len(x_grid), len(y_grid), model.n_outputs)
    output_index = int(np.nansum(surfaces**2, axis=(0, 1)).argmax())
    surface = surfaces[:, :, output_index]
    title = _format_title(component)
    if output_labels:
        title += f", for {output_labels[output_index]}"

    if x_grid.is_continuous and not y_grid.is_continuous and len(y_grid) <= _MAX_CURVE_LEVELS:
        tables = [pd.DataFrame({"estimate": curve}) for curve in surface.T]
        marks.draw_reference_line(ax, 0)
        x_grid.draw_estimates(ax, tables, y_grid.legend_labels)
        marks.set_axis_labels(ax, x_grid.name, quantity, title)
    else:
        _draw_heatmap(ax, x_grid, y_grid, surface, quantity)
        marks.set_axis_labels(ax, x_grid.name, y_grid.name, title)


def _draw_heatmap(
    ax: "Axes", x_grid: FeatureGrid, y_grid: FeatureGrid, surface: np.ndarray, quantity: str
) -> None:
    """Draw `surface`, of shape `(len(x_grid), len(y_grid))`, in colors that are centered on 0."""
    max_magnitude = np.nanmax(np.abs(surface), initial=0) or 1.0
    mesh = ax.pcolormesh(
        x_grid.coordinates,
        y_grid.coordinates,
        surface.T,
        rasterized=True,
        cmap="RdBu_r",
        vmin=-max_magnitude,
        vmax=max_magnitude,
    )
    for axis_name, grid in (("x", x_grid), ("y", y_grid)):
        if grid.is_continuous:
            marks.set_date_ticks(ax, axis_name, grid.coordinates)
        else:
            marks.set_category_ticks(ax, axis_name, grid.tick_labels)
    marks.add_colorbar(ax, mesh, quantity)
