"""The migration from format 1 to format 2.

In format 1, a model has untyped dictionaries `facts` and `tables`, and a list of nested `parts`
whose meaning depends on the estimator. Keys with a default value may be absent. Other values are
encoded as in format 2, and the arrays are unchanged.
"""

from dataclasses import dataclass, field
from typing import Any

Node = Any

_EMPTY_TUPLE: Node = ["tuple", []]
# The model kind of format 2, by the estimator name of format 1.
_MODEL_KINDS = {
    "HALRegressor": "regression",
    "HALClassifier": "classification",
    "HALDensity": "density",
    "HALConditionalDensity": "conditional_density",
    "HALHazard": "hazard",
    "HALSpectrum": "spectrum",
}


@dataclass(frozen=True)
class _RecordMigration:
    """The new tag of a record, its new keys by old key, and defaults by new key."""

    tag: str
    renamed_keys: dict[str, str] = field(default_factory=dict)
    defaults: dict[str, Node] = field(default_factory=dict)


_COVARIANCE_KEYS = {"root": "covariance_factor", "floor": "model_based_factor"}
# By the tag of format 1. Models are migrated by `_migrate_model`.
_RECORD_MIGRATIONS = {
    "Column": _RecordMigration(
        "column",
        {"fill": "fill_value", "bends": "breakpoints"},
        {"breakpoints": _EMPTY_TUPLE, "time_zone": None},
    ),
    "Schema": _RecordMigration(
        "schema",
        {
            "inputs": "input_names",
            "named": "has_feature_names",
            "offset": "offset_name",
            "ignored": "ignored_names",
        },
        {"linear_indices": _EMPTY_TUPLE},
    ),
    "Axis": _RecordMigration(
        "axis",
        {"places": "scaled_edges", "tails": "tail_lengths"},
        {"point_mass_widths": ["tuple", [0.0, 0.0]]},
    ),
    "Marginal": _RecordMigration(
        "marginal",
        {"mass": "probabilities"},
        {"is_axis": False, "is_outcome": False, "is_group_mean": None},
    ),
    "Terms": _RecordMigration("terms", {"inner": "output_indices"}),
    "Spline": _RecordMigration("spline"),
    "Certificate": _RecordMigration("certificate", {"covers": "description"}),
    "Inference": _RecordMigration(
        "inference",
        {"ladder": "working_models", "n_free": "n_unpenalized", "noise": "variance_profile"},
        {"imputed": None, "error_profile": None},
    ),
    "WorkingModel": _RecordMigration(
        "working_model",
        {
            "debiased": "debiased_coef",
            "freedom": "degrees_of_freedom",
            "size": "n_effective_parameters",
            **_COVARIANCE_KEYS,
        },
        {"loadings": None, "shrinkage": None, "remainder_variance": 0.0, "trees": None},
    ),
    "Anova": _RecordMigration(
        "anova",
        {
            "effects": "components",
            "rest": "residual_variables",
            "rest_share": "residual_fraction",
        },
    ),
    "Effect": _RecordMigration(
        "anova_component",
        {"share": "variance_fraction", **_COVARIANCE_KEYS},
        {"support": None, "exact_spline": None},
    ),
    "Gaussian": _RecordMigration("gaussian"),
    "Binomial": _RecordMigration("binomial"),
    "Probit": _RecordMigration("probit"),
    "Poisson": _RecordMigration("poisson"),
    "Gamma": _RecordMigration("gamma"),
    "NegativeBinomial": _RecordMigration("negative_binomial"),
    "Huber": _RecordMigration("huber"),
    "Quantile": _RecordMigration("quantile", {"q": "level"}),
}


def migrate_format_1(header: dict[str, Any]) -> dict[str, Any]:
    """Return the format 2 header that is equivalent to the format 1 `header`."""
    if header["kind"] not in _MODEL_KINDS:
        raise ValueError(f"the estimator {header['kind']!r} is unknown")
    kind = _MODEL_KINDS[header["kind"]]
    return header | {
        "version": 2,
        "kind": kind,
        "parameters": _migrate_node(header["parameters"]),
        "model": _migrate_model(header["model"], kind),
    }


def _migrate_node(node: Node) -> Node:
    """Replace the tags and keys of all records in `node`, other than models."""
    match node:
        case ["record", str(tag), dict(stored)] if tag in _RECORD_MIGRATIONS:
            migration = _RECORD_MIGRATIONS[tag]
            migrated = {
                migration.renamed_keys.get(key, key): _migrate_node(item)
                for key, item in stored.items()
            }
            return ["record", migration.tag, migration.defaults | migrated]
        case list():
            return [_migrate_node(item) for item in node]
    return node


def _migrate_model(node: Node, kind: str) -> Node:
    match node:
        case ["record", "Model", dict(stored)]:
            facts = _unpack_dict(stored["facts"])
            tables = _unpack_dict(stored["tables"])
        case _:
            raise ValueError("its header does not describe a model")
    parts = _unpack_sequence(stored.get("parts", _EMPTY_TUPLE))
    details = _build_details(kind, facts, tables, stored["classes"], parts)
    migrated = {
        key: _migrate_node(stored[key])
        for key in ("schema", "marginals", "link", "spline", "certificate", "inference")
    }
    migrated["axes"] = _migrate_node(stored.get("axes", _EMPTY_TUPLE))
    migrated["metadata"] = ["record", "metadata", _build_metadata(facts, tables)]
    migrated["details"] = ["record", kind, details]
    return ["record", "model", migrated]


def _build_metadata(facts: dict[str, Node], tables: dict[str, Node]) -> dict[str, Node]:
    return {
        "n_rows": facts["n_rows"],
        # Only densities use the effective sample size, and they always stored it.
        "n_observations": facts.get("n_observations", facts["n_rows"]),
        # Format 1 did not record whether there were sample weights.
        "is_weighted": False,
        "n_unpenalized": facts["n_free"],
        "alpha": facts["alpha"],
        "order": facts["order"],
        "max_degree": facts["max_degree"],
        "is_parametric": facts["is_parametric"],
        "step_columns": ["tuple", _unpack_sequence(facts["stepped"])],
        "penalized_norm": facts["penalised_norm"],
        "cv_risk": facts["cv_risk"],
        "cv_errors": _convert_dict_to_pairs(facts.get("cv_errors")),
        "cv_results": tables["cv_results"],
        "cv_path": tables["cv_path"],
        "importances": tables.get("importances"),
    }


def _build_details(
    kind: str, facts: dict[str, Node], tables: dict[str, Node], classes: Node, parts: list[Node]
) -> dict[str, Node]:
    if classes is not None and kind not in ("classification", "hazard"):
        raise ValueError(f"a model of kind {kind!r} cannot have classes")
    if parts and kind not in ("density", "conditional_density", "hazard"):
        raise ValueError(f"a model of kind {kind!r} cannot have nested models")
    details = {"outcome_name": facts.get("outcome_name")}
    match kind:
        case "regression":
            # The location model of a conditional density is Gaussian, and stored no family.
            details["family_name"] = facts.get("family", "gaussian")
            details["family_parameters"] = _convert_dict_to_pairs(facts.get("family_parameters"))
            details["calibration"] = tables.get("calibration")
        case "classification":
            details["family_name"] = facts["family"]
            details["classes"] = classes
            details["calibration"] = tables.get("calibration")
        case "density":
            factors = [
                _migrate_model(part, "density" if index == 0 else "conditional_density")
                for index, part in enumerate(parts)
            ]
            details["conditional_factors"] = ["tuple", factors]
        case "conditional_density":
            details["outcome_name"] = facts["outcome"]
            details["location_model"] = _migrate_optional_model(parts, "regression")
            details["scale_model"] = None
        case "hazard":
            details["time_origin"] = facts["origin"]
            details["n_events"] = facts["n_events"]
            details["is_proportional"] = facts["proportional"]
            details["causes"] = classes
            # A file that does not say whether events recur is read as having single events.
            recurrence = facts.get("recurrence")
            details["is_recurrent"] = (
                None if recurrence is None else ["tuple", _unpack_sequence(recurrence)]
            )
            details["proportionality"] = tables.get("proportionality")
            details["mark_model"] = _migrate_optional_model(parts, "conditional_density")
        case "spectrum":
            details["sampling_frequency"] = facts["fs"]
            details["series_length"] = facts["length"]
            details["lines"] = tables["lines"]
    return details


def _migrate_optional_model(parts: list[Node], kind: str) -> Node:
    if len(parts) > 1:
        raise ValueError(f"it has {len(parts)} nested models, where at most one is allowed")
    return _migrate_model(parts[0], kind) if parts else None


def _convert_dict_to_pairs(node: Node) -> Node:
    """Convert a dictionary node, or None for an empty one, to a tuple of (key, value) tuples."""
    items = {} if node is None else _unpack_dict(node)
    return ["tuple", [["tuple", [key, item]] for key, item in items.items()]]


def _unpack_dict(node: Node) -> dict[str, Node]:
    match node:
        case ["dict", list(keys), list(items)]:
            return dict(zip(keys, items, strict=True))
    raise ValueError("a value that must be a dictionary has the wrong type")


def _unpack_sequence(node: Node) -> list[Node]:
    match node:
        case ["list" | "tuple", list(items)]:
            return items
    raise ValueError("a value that must be a sequence has the wrong type")
