"""Averages over rows and contrasts of averages. Their variance includes that of the covariates."""

import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from splinehal.data.imputation import Completions
from splinehal.data.schema import resolve_column_name
from splinehal.exceptions import InputError, Parameter
from splinehal.inference.boosted import smooth_trees
from splinehal.inference.config import DEFAULT_CONFIG, InferenceConfig
from splinehal.inference.intervals import ConfidenceSpec, compute_interval_table
from splinehal.inference.linearization import LinearizedEstimate, compute_remainder_errors
from splinehal.inference.mixtures import compute_completion_std
from splinehal.inference.numerics import MAX_FINITE_ERROR, MIN_LINK_SLOPE
from splinehal.inference.rowwise import Quantity
from splinehal.inference.sampling import SamplingDesign
from splinehal.inference.tables import concat_label_columns, repeat_labels_by_output
from splinehal.inference.validation import get_effect_inference
from splinehal.model.fitted_model import FittedModel
from splinehal.model.working_model import WorkingModel
from splinehal.risks.links import LINKS, Link
from splinehal.selection.settings import check_option

# Values, by column name, that replace the observed values in every row.
Assignment = dict[str, Any]
# For each `scale` of a contrast, the link on whose scale the two averages are subtracted.
CONTRAST_LINKS = {
    "difference": "identity",
    "link": "identity",
    "ratio": "log",
    "odds_ratio": "logit",
}


@dataclass(frozen=True)
class Population:
    """The rows to average over.

    Attributes
    ----------
    completions : Completions
        The rows, with unknown covariate values expanded into weighted completions.
    sampling : SamplingDesign
        The weights and clusters of the completed rows.
    subgroups : DataFrame
        The labels of the subgroups, with one row for each.
    subgroup_indices : ndarray of shape (n_rows,)
        The position in `subgroups` of each completed row.
    """

    completions: Completions
    sampling: SamplingDesign
    subgroups: pd.DataFrame
    subgroup_indices: np.ndarray

    @cached_property
    def mean_weights(self) -> np.ndarray:
        """The weights of the rows, scaled to sum to one in each subgroup."""
        weights = self.sampling.weights
        return weights / np.bincount(self.subgroup_indices, weights)[self.subgroup_indices]

    def build_mean_matrix(self, rows: np.ndarray) -> np.ndarray:
        """Return the weight of `rows` in each subgroup's mean, of shape (n_subgroups, n_rows)."""
        is_member = self.subgroup_indices[rows] == np.arange(len(self.subgroups))[:, None]
        return is_member * self.mean_weights[rows]


@dataclass(frozen=True)
class _SubgroupMeans:
    """The mean of a quantity for each subgroup and output.

    `gradient` has shape (n_subgroups, n_outputs, n_terms). `deviations` has shape
    (n_outputs, n_rows), and holds the weighted deviation of each row from its subgroup's mean. The
    other arrays have shape (n_subgroups, n_outputs).
    """

    values: np.ndarray
    gradient: np.ndarray
    extrapolation_error: np.ndarray
    deviations: np.ndarray
    is_extrapolated: np.ndarray
    remainder_variance: np.ndarray

    def apply_link(self, link: Link, subgroup_indices: np.ndarray) -> "_SubgroupMeans":
        """Transform the means to the scale of `link` by the delta method."""
        values = link.forward(self.values)
        link_derivatives = 1 / link.inverse_derivative(values).clip(MIN_LINK_SLOPE)
        return _SubgroupMeans(
            values,
            self.gradient * link_derivatives[..., None],
            self.extrapolation_error * link_derivatives,
            self.deviations * link_derivatives[subgroup_indices].T,
            self.is_extrapolated,
            self.remainder_variance * link_derivatives**2,
        )

    def __sub__(self, other: "_SubgroupMeans") -> "_SubgroupMeans":
        return _SubgroupMeans(
            self.values - other.values,
            self.gradient - other.gradient,
            self.extrapolation_error + other.extrapolation_error,
            self.deviations - other.deviations,
            self.is_extrapolated | other.is_extrapolated,
            self.remainder_variance + other.remainder_variance,
        )


def compute_average_intervals(
    model: FittedModel,
    quantity: Quantity,
    population: Population,
    at: Any,
    confidence: ConfidenceSpec,
    link: Link,
    config: InferenceConfig = DEFAULT_CONFIG,
) -> pd.DataFrame:
    """Compute the average of `quantity` for each combination of values in `at` and each subgroup.

    The interval is computed on the scale of `link`, which keeps it within the quantity's range.
    """

    def compute_means(working_model: WorkingModel, assignment: Assignment) -> _SubgroupMeans:
        means = _compute_subgroup_means(
            model, working_model, quantity, population, assignment, config
        )
        return means.apply_link(link, population.subgroup_indices)

    assignments = _parse_assignments(model, at, "at")
    return _build_table(
        model, quantity, population, assignments, compute_means, confidence, link, config
    )


def compute_contrast_intervals(
    model: FittedModel,
    quantity: Quantity,
    population: Population,
    at: Any,
    reference: Any,
    confidence: ConfidenceSpec,
    scale: str,
    config: InferenceConfig = DEFAULT_CONFIG,
    compare_groups: bool = False,
) -> pd.DataFrame:
    """Compare the averages of `quantity` at the values in `at` with that at `reference`.

    A column that is in `at` but not in `reference` has the same value on both sides. With no
    `reference`, the comparison is with the observed rows. With `compare_groups`, the comparison in
    the first subgroup is subtracted from that in each other subgroup.
    """
    check_option("compare_groups", compare_groups, (False, True))
    if compare_groups and len(population.subgroups) < 2:
        raise InputError(
            (Parameter("compare_groups"), " needs at least two subgroups."),
            ("Set ", Parameter("by"), " to a column with several values."),
        )
    link_name = CONTRAST_LINKS[check_option("scale", scale, CONTRAST_LINKS)]
    if scale == "odds_ratio" and not quantity.is_probability:
        raise InputError(
            (Parameter("scale", "odds_ratio"), " needs a model of a probability."),
            "Use 'ratio' or 'difference'.",
        )
    references = _parse_assignments(model, reference, "reference")
    if len(references) > 1 or not at:
        raise InputError(
            (
                "A contrast needs values in ",
                Parameter("at"),
                ", and at most one value for each column in ",
                Parameter("reference"),
                ".",
            )
        )
    (reference_values,) = references
    cache: dict[tuple[int, str], _SubgroupMeans] = {}

    def compute_means(working_model: WorkingModel, assignment: Assignment) -> _SubgroupMeans:
        key = (id(working_model), repr(assignment))
        if key not in cache:
            cache[key] = _compute_subgroup_means(
                model, working_model, quantity, population, assignment, config
            )
        means = cache[key]
        if scale == "ratio" and (means.values <= 0).any():
            raise InputError(
                (Parameter("scale", "ratio"), " needs positive means, and one is not."),
                "Use 'difference'.",
            )
        return means.apply_link(LINKS[link_name], population.subgroup_indices)

    def compute_difference(working_model: WorkingModel, assignment: Assignment) -> _SubgroupMeans:
        reference_assignment = assignment | reference_values if reference_values else {}
        return compute_means(working_model, assignment) - compute_means(
            working_model, reference_assignment
        )

    # A difference of logs or of logits is reported as a ratio.
    table_link = LINKS["identity" if link_name == "identity" else "log"]
    assignments = _parse_assignments(model, at, "at")
    return _build_table(
        model,
        quantity,
        population,
        assignments,
        compute_difference,
        confidence,
        table_link,
        config,
        compare_groups,
    )


def _parse_assignments(
    model: FittedModel, values_by_column: Any, parameter: str
) -> list[Assignment]:
    """Return every combination of `values_by_column`, the value of the argument `parameter`."""
    if values_by_column is None:
        return [{}]
    if not isinstance(values_by_column, Mapping):
        raise InputError(
            (
                Parameter(parameter),
                " must give values by column, such as {'dose': [0, 1]}, ",
                f"not {values_by_column!r}.",
            )
        )
    names = [resolve_column_name(name, model.schema.input_names) for name in values_by_column]
    value_lists = [
        list(values) if pd.api.types.is_list_like(values) else [values]
        for values in values_by_column.values()
    ]
    for name, values in zip(names, value_lists, strict=True):
        if not values:
            raise InputError((Parameter(parameter), f" gives no values for {name!r}."))
        if name != model.schema.offset_name:
            # Scaling raises InputError for a value that the column cannot have.
            model.schema.scale_argument(name, values, parameter)
            if pd.Series(values).isna().any() and get_effect_inference(model).imputed:
                raise InputError(
                    (Parameter(parameter), f" sets {name!r} to a missing value."),
                    "Missing values are imputed in averages, so give an observed value.",
                )
    return [dict(zip(names, values, strict=True)) for values in itertools.product(*value_lists)]


def _compute_subgroup_means(
    model: FittedModel,
    working_model: WorkingModel,
    quantity: Quantity,
    population: Population,
    assignment: Assignment,
    config: InferenceConfig,
) -> _SubgroupMeans:
    encoded = model.schema.encode(population.completions.frame, assignment)
    variables = [
        index for index, column in enumerate(model.schema.columns) if column.name in assignment
    ]
    working_model, encoded = smooth_trees(model, working_model, encoded, variables, config)
    subgroup_indices = population.subgroup_indices
    n_subgroups = len(population.subgroups)
    n_outputs = len(quantity.labels)
    weights = population.mean_weights
    frequencies = population.sampling.frequency_weights

    row_values = np.empty((n_outputs, len(weights)))
    means, errors, extrapolated_fractions, remainder_variance = np.zeros(
        (4, n_subgroups, n_outputs)
    )
    gradient = np.zeros((n_subgroups, n_outputs, len(working_model.terms)))
    for batch in quantity.linearize(working_model, encoded, config, debiased=True):
        batch_weights = population.build_mean_matrix(batch.rows)
        row_values[:, batch.rows] = batch.values
        means += batch_weights @ batch.values.T
        errors += batch_weights @ batch.extrapolation_error.T.clip(max=MAX_FINITE_ERROR)
        extrapolated_fractions += batch_weights @ batch.is_extrapolated.T
        gradient += (batch.gradient @ batch_weights.T).transpose(2, 0, 1)
        remainder_errors = compute_remainder_errors(
            working_model, batch.gradient.transpose(2, 0, 1)
        )
        remainder_variance += (
            batch_weights**2 / frequencies[batch.rows].clip(1) @ remainder_errors**2
        )
    deviations = (row_values - means[subgroup_indices].T) * weights
    return _SubgroupMeans(
        means, gradient, errors, deviations, extrapolated_fractions > 0, remainder_variance
    )


def _sum_completion_errors(population: Population, means: _SubgroupMeans) -> np.ndarray:
    """Sum the standard deviations that are due to unknown covariate values, within subgroups.

    Rows with the same unseen level have the same error, so standard deviations add, not variances.
    """
    completions = population.completions
    totals = np.zeros(means.values.shape)
    if completions.repeat_indices.any():
        errors = compute_completion_std(means.deviations, completions)
        np.add.at(totals, population.subgroup_indices[completions.starts], errors.T)
    return totals.ravel()


def _compute_covariate_covariance(
    population: Population, means_by_assignment: list[_SubgroupMeans]
) -> np.ndarray:
    """Compute the covariance of the means that is due to the sampling of the rows."""
    sampling = population.sampling
    subgroup_indices = population.subgroup_indices
    if sampling.clusters is None:
        unit_counts = np.bincount(subgroup_indices, sampling.frequency_weights)
    else:
        unit_counts = np.bincount(np.unique([subgroup_indices, sampling.clusters], axis=1)[0])
    bessel_corrections = np.sqrt(unit_counts / (unit_counts - 1).clip(1))
    is_member = subgroup_indices == np.arange(len(population.subgroups))[:, None]
    row_scales = (is_member * bessel_corrections[:, None])[:, None]
    influence = np.concatenate(
        [
            (row_scales * means.deviations).reshape(means.values.size, -1)
            for means in means_by_assignment
        ]
    )
    influence = sampling.aggregate_by_unit(influence)
    return influence @ influence.T


def _linearize_means(
    working_model: WorkingModel,
    population: Population,
    means_by_assignment: list[_SubgroupMeans],
    combinations: sparse.csr_array,
    config: InferenceConfig,
) -> LinearizedEstimate:
    """Combine the errors of the coefficients and of the sampled rows, which are independent.

    Each row of `combinations` defines a quantity as a signed sum of the flattened means.
    """
    values = np.concatenate([means.values.ravel() for means in means_by_assignment])
    gradient = np.concatenate(
        [means.gradient.reshape(means.values.size, -1) for means in means_by_assignment]
    )
    errors = np.concatenate(
        [
            means.extrapolation_error.ravel() + _sum_completion_errors(population, means)
            for means in means_by_assignment
        ]
    )
    covariance = _compute_covariate_covariance(population, means_by_assignment)
    covariance += np.diag(np.ravel([means.remainder_variance for means in means_by_assignment]))
    linearized = LinearizedEstimate.from_debiased_gradient(
        working_model, values, gradient @ working_model.loadings, config, covariance, combinations
    )
    return replace(linearized, extrapolation_error=abs(combinations) @ errors)


def _build_subgroup_comparisons(subgroups: pd.DataFrame) -> tuple[np.ndarray, pd.DataFrame]:
    """Return the matrix that subtracts the first subgroup from each other one, and its labels."""
    identity = np.eye(len(subgroups))
    references = subgroups.iloc[np.zeros(len(subgroups) - 1, int)].add_suffix("_reference")
    labels = concat_label_columns(subgroups.iloc[1:], references.reset_index(drop=True))
    return identity[1:] - identity[0], labels


def _build_table(
    model: FittedModel,
    quantity: Quantity,
    population: Population,
    assignments: list[Assignment],
    compute_means: Callable[[WorkingModel, Assignment], _SubgroupMeans],
    confidence: ConfidenceSpec,
    link: Link,
    config: InferenceConfig,
    compare_groups: bool = False,
) -> pd.DataFrame:
    """Build the table of intervals, with a row for each assignment, subgroup and output."""
    subgroup_labels = population.subgroups
    comparisons = np.eye(len(subgroup_labels))
    if compare_groups:
        comparisons, subgroup_labels = _build_subgroup_comparisons(subgroup_labels)
    combinations = sparse.kron(
        sparse.eye_array(len(assignments)), sparse.csr_array(comparisons), "csr"
    )
    combinations = sparse.kron(combinations, sparse.eye_array(len(quantity.labels)), "csr")
    extrapolation_masks: list[np.ndarray] = []

    def linearize(working_model: WorkingModel) -> list[LinearizedEstimate]:
        nonlocal extrapolation_masks
        means_by_assignment = [
            compute_means(working_model, assignment) for assignment in assignments
        ]
        extrapolation_masks = [means.is_extrapolated for means in means_by_assignment]
        return [
            _linearize_means(working_model, population, means_by_assignment, combinations, config)
        ]

    inference = get_effect_inference(model)
    table = compute_interval_table(inference, linearize, confidence, link, config)
    table["extrapolated"] = abs(combinations) @ np.ravel(extrapolation_masks) > 0
    labels = pd.DataFrame(assignments, index=range(len(assignments)))
    labels = labels.merge(subgroup_labels, how="cross", suffixes=("", "_observed"))
    return concat_label_columns(
        repeat_labels_by_output(labels, quantity.labels), table
    ).reset_index(drop=True)
