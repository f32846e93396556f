"""Checks that the settings are compatible with the formula, and have an effect under it."""

from collections.abc import Mapping, Sequence

from splinehal.data.formula import Formula
from splinehal.data.schema import Schema
from splinehal.exceptions import InputError, Parameter, format_list
from splinehal.selection.settings import Settings
from splinehal.selection.submodel import Submodel, get_column_entries, get_smooth_columns


def check_setting_conflicts(
    submodels: Sequence[Submodel], settings: Settings, schema: Schema, n_outputs: int
) -> None:
    """Raise `InputError` if `settings` conflict with the formulas of `submodels`."""
    _check_column_settings(submodels, settings, schema)
    has_splines = any(submodel.formula.smooth_terms for submodel in submodels)
    if not has_splines and (settings.alpha or settings.norm_bound is not None):
        raise InputError(
            (
                *(Parameter("alpha"), " and ", Parameter("norm_bound")),
                *(" act only on terms inside h(), and ", Parameter("terms"), " has none."),
            )
        )
    options = set().union(*(submodel.options for submodel in submodels))
    lasso = Parameter("method", "lasso")
    if settings.is_unpenalized and (settings.drop_edges or "drop_edges" in options):
        raise InputError(
            (Parameter("drop_edges"), " needs a penalty: use ", lasso, " or 'relaxed'.")
        )
    if "monotone" in options:
        if settings.method != "lasso" or settings.alpha == 0:
            raise InputError(("A monotone term needs ", lasso, " and a penalty above zero."))
        if n_outputs > 1:
            raise InputError("A monotone term needs an outcome with at most two classes.")
        for submodel in submodels:
            _check_monotone_terms(submodel.formula, schema)


def _check_column_settings(
    submodels: Sequence[Submodel], settings: Settings, schema: Schema
) -> None:
    spline_variables = set().union(*(submodel.find_spline_variables() for submodel in submodels))
    arguments = [
        ("knots", settings.knots),
        *(("order", order) for order in settings.orders),
        *(("n_knots", get_column_entries(counts)) for counts in settings.knot_counts),
    ]
    for argument, value in arguments:
        if not isinstance(value, Mapping):
            continue
        for name in value:
            if schema.get_column_index(name, argument) not in spline_variables:
                cause = (
                    f" names {name!r}, which has no spline: it is a category, has fewer than "
                    "three values, or is not inside h() in "
                )
                raise InputError((Parameter(argument), cause, Parameter("terms"), "."))


def _check_monotone_terms(formula: Formula, schema: Schema) -> None:
    unconstrained_columns = {name for product in formula.linear_terms for name in product}
    monotone_columns: set[str] = set()
    for smooth in formula.smooth_terms:
        names = get_smooth_columns(smooth, formula)
        if "monotone" not in smooth.options:
            unconstrained_columns.update(names)
        elif len(smooth.columns) + int(smooth.has_wildcard) > 1:
            raise InputError(f"A monotone term takes one column, not {format_list(names)}.")
        else:
            monotone_columns.update(names)
    for name in sorted(monotone_columns):
        if schema.variables[schema.get_column_index(name, "terms")].is_category:
            raise InputError(
                f"{name!r} is a category, so it cannot be monotone.", "Code it as numbers."
            )
        if name in unconstrained_columns:
            raise InputError(f"{name!r} is monotone in one term but free in another.", "Drop one.")
