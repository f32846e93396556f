"""The functional ANOVA of a working model, by successive projections of its values at the data.

The main effects are the closest additive function. Pairs, and then triples, are the closest
approximation of what the lower orders leave. Only function values are projected, so the result does
not depend on how the model's terms cancel each other. Groups of variables that share no term are
decomposed separately. Given the prior variances, every step is linear in the coefficients, so each
component has a covariance.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.stats import qmc

from splinehal.basis.marginals import Marginal
from splinehal.basis.terms import Spline, Terms, compute_weighted_sum, merge_terms
from splinehal.inference.anova_basis import BasisBuilder, Subset
from splinehal.inference.anova_covariance import (
    CovariancePropagator,
    Functionals,
    compute_term_gradients,
)
from splinehal.inference.anova_projection import Projection, iter_projections
from splinehal.inference.anova_support import build_cell_support
from splinehal.inference.config import DEFAULT_CONFIG, InferenceConfig
from splinehal.inference.numerics import factorize_covariance
from splinehal.model.fitted_model import Anova, AnovaComponent, FittedModel
from splinehal.model.measure import Measure
from splinehal.model.working_model import WorkingModel
from splinehal.utils.linalg import TINY


def build_product_measure(
    marginals: Sequence[Marginal], config: InferenceConfig = DEFAULT_CONFIG
) -> Measure:
    """Build quasi-random points with independent columns from `marginals`."""
    n_points = config.anova_n_product_points
    points = qmc.Sobol(len(marginals), rng=config.random_seed).random(n_points).T
    values = [
        marginal.compute_quantiles(quantile_levels)
        for marginal, quantile_levels in zip(marginals, points, strict=True)
    ]
    return Measure.from_values(np.array(values), np.ones(n_points), np.ones(n_points))


def compute_anova(
    working_model: WorkingModel,
    model: FittedModel,
    measure: Measure,
    config: InferenceConfig = DEFAULT_CONFIG,
) -> Anova:
    """Compute the ANOVA of `working_model` in the inner product of `measure`.

    The variance fraction of a component is its variance divided by the sum of the variances of
    all components and of the residual.
    """
    return _Decomposer(working_model, model, measure, config).compute_anova()


class _Decomposer:
    """Holds the decomposed spline and the sample that all groups of variables share."""

    def __init__(
        self,
        working_model: WorkingModel,
        model: FittedModel,
        measure: Measure,
        config: InferenceConfig,
    ) -> None:
        # Boosted trees are too many to decompose. What their projection omits is residual.
        self._trees = working_model.trees
        self._working_model = working_model = working_model.project_trees()
        self._model = model
        self._measure = measure
        self._config = config
        self._propagator = CovariancePropagator(working_model, model, config)
        self._spline = spline = working_model.spline
        terms, indices = merge_terms([Terms.from_factors(spline.terms.atoms, spline.terms.factors)])
        self._term_means = measure.design.rmatvec(terms, measure.weights[None, None])[0, indices]
        n_points = np.clip(config.anova_max_elements / len(terms), *config.anova_subsample_bounds)
        self._sample = measure.draw_subsample(int(n_points), model.marginals)
        self._builder = BasisBuilder(
            spline, model.n_outputs, model.marginals, measure, self._sample, config
        )

        # The rows are the coefficients of `spline`, and then scaled draws of their error.
        factor = working_model.covariance_factor
        n_draws = math.ceil(config.anova_n_error_draws / model.n_outputs)
        draws = np.random.default_rng(config.random_seed).normal(size=(factor.shape[1], n_draws))
        errors = working_model.loadings @ (factor @ draws) / math.sqrt(n_draws)
        n_fixed = len(working_model.base.terms)
        self._target_coef = np.vstack([spline.coef, np.pad(errors.T, ((0, 0), (0, n_fixed)))])

    def compute_anova(self) -> Anova:
        is_varying = [not marginal.is_constant for marginal in self._model.marginals]
        subsets = [
            tuple(variable for variable in subset if is_varying[variable])
            for subset in self._spline.terms.get_variable_subsets()
        ]
        constant = self._build_constant()
        components = [constant]
        residual_variables: list[int] = []
        total_residual_variance = 0.0
        if self._trees:
            residual_variables += self._trees.spline.terms.atoms["variable"].tolist()
            total_residual_variance = self._trees.residual_variance
        first_variables = np.array([subset[0] if subset else -1 for subset in subsets])
        for group in _find_connected_groups({*subsets, *self._list_missing_level_pairs(subsets)}):
            indices = np.flatnonzero(np.isin(first_variables, list(group)))
            term_subsets = {subsets[index] for index in indices}
            group_components, residual_variance = self._decompose_group(indices, term_subsets)
            components += [self._add_constant_error(item, constant) for item in group_components]
            if max(map(len, term_subsets)) > 1:
                residual_variables += group
                total_residual_variance += residual_variance

        # Up to here, `variance_fraction` holds the variance itself.
        component_variance = sum(component.variance_fraction for component in components)
        total = max(component_variance + total_residual_variance, TINY)
        components = [
            replace(component, variance_fraction=component.variance_fraction / total)
            for component in components
        ]
        components.sort(key=lambda item: (len(item.variables), -item.variance_fraction))
        return Anova(
            tuple(components),
            tuple(sorted(set(residual_variables))),
            total_residual_variance / total,
        )

    def _list_missing_level_pairs(self, subsets: list[Subset]) -> list[Subset]:
        """Pair each category in `subsets` with its missing-value indicator, if that occurs too.

        The terms of both give the value at the missing level, so they are decomposed together.
        """
        variables = self._model.schema.variables
        indices = sorted(set().union(*subsets))
        categories = {variables[i].column.name: i for i in indices if variables[i].is_category}
        return [
            (categories[variables[index].column.name], index)
            for index in indices
            if variables[index].is_indicator and variables[index].column.name in categories
        ]

    def _build_constant(self) -> AnovaComponent:
        indices = np.arange(len(self._working_model.terms))
        mean = Functionals(indices, self._term_means[indices, None], [1])
        (covariances,) = self._propagator.compute_covariances(mean)
        factors = np.sqrt(covariances)
        coef = self._center_classes(self._compute_means(slice(None))[:, None])
        return AnovaComponent((), 0.0, Terms.from_tensor_product([]), coef, *factors)

    def _add_constant_error(
        self, component: AnovaComponent, constant: AnovaComponent
    ) -> AnovaComponent:
        """Add the variance of `constant` to `component` if that is a smoothed main effect.

        A centered curve that is smoothed to a line has no variance where it crosses zero, but it
        has bias there.
        """
        variable, *others = component.variables
        is_curve = not others and self._model.marginals[variable].is_continuous
        if not is_curve or self._model.metadata.is_parametric:
            return component
        is_constant_term = component.terms.degrees[:, None] == 0

        def append_column(factor: np.ndarray, std_error: np.ndarray) -> np.ndarray:
            return np.concatenate([factor, is_constant_term * std_error], axis=2, dtype=np.float32)

        factor = append_column(component.covariance_factor, constant.covariance_factor)
        lower_bound = component.model_based_factor
        if lower_bound is not None and constant.model_based_factor is not None:
            lower_bound = append_column(lower_bound, constant.model_based_factor)
        return replace(component, covariance_factor=factor, model_based_factor=lower_bound)

    def _decompose_group(
        self, indices: np.ndarray, term_subsets: set[Subset]
    ) -> tuple[list[AnovaComponent], float]:
        """Decompose the terms at `indices`. Return the components and the residual variance."""
        sample = self._sample
        values = sample.design.matvec(
            self._spline.terms[indices], self._target_coef[:, indices], self._model.n_outputs
        )
        targets = self._center_classes(sample.center_values(values))
        projections = list(
            iter_projections(self._builder, term_subsets, targets, sample, self._config)
        )
        residuals = estimate = targets[0]
        components = []
        for projection, covariances in zip(
            projections, self._propagate_covariances(projections, indices), strict=True
        ):
            coef = estimate @ projection.operator.T
            values = coef @ projection.basis.values
            residuals = residuals - values
            variance = sample.compute_variance(values)
            components.append(self._build_component(projection, coef, covariances, variance))
        if len(components) == 1:
            components[0] = replace(
                components[0],
                variance_fraction=sample.compute_variance(estimate),
                exact_spline=self._build_centered_spline(indices),
            )
        return components, sample.compute_variance(residuals)

    def _propagate_covariances(
        self, projections: list[Projection], indices: np.ndarray
    ) -> list[np.ndarray]:
        """Compute the covariance of each projection of the terms at `indices`."""
        working_model = self._working_model
        indices = indices[indices < len(working_model.terms)]
        operators = [projection.operator for projection in projections]
        gradients = compute_term_gradients(
            np.vstack(operators, dtype=working_model.covariance_factor.dtype),
            self._sample.design,
            working_model.terms[indices],
        )
        functionals = Functionals(indices, gradients, [len(operator) for operator in operators])
        covariances = self._propagator.compute_covariances(functionals)
        n_main_effects = sum(len(projection.basis.variables) == 1 for projection in projections)
        allowances = self._propagator.compute_bias_allowances(
            functionals.select_blocks(n_main_effects)
        )
        for covariance, allowance in zip(covariances, allowances, strict=False):
            covariance += allowance
        return covariances

    def _build_component(
        self, projection: Projection, coef: np.ndarray, covariances: np.ndarray, variance: float
    ) -> AnovaComponent:
        basis = projection.basis
        factors = [
            np.array(
                [basis.loadings @ factorize_covariance(matrix) for matrix in output_covariances],
                np.float32,
            )
            for output_covariances in covariances + projection.covariance
        ]
        return AnovaComponent(
            basis.variables,
            variance,
            basis.terms,
            coef @ basis.loadings.T,
            factors[0],
            factors[1] if len(factors) > 1 else None,
            build_cell_support(self._measure, self._model.marginals, basis.variables, self._config),
        )

    def _build_centered_spline(self, indices: np.ndarray) -> Spline:
        """Return the part of the spline in the terms at `indices`, less its mean."""
        spline = Spline(self._spline.terms[indices], self._spline.coef[indices])
        outputs = np.arange(self._model.n_outputs)
        constants = Terms.from_tensor_product([]).repeat_for_outputs(outputs)
        means = Spline(constants, self._compute_means(indices))
        return compute_weighted_sum([spline, means], [1, -1])

    def _compute_means(self, indices: np.ndarray | slice) -> np.ndarray:
        """Compute each output's mean of the part of the spline in the terms at `indices`."""
        return np.bincount(
            self._spline.terms.output_indices[indices],
            (self._spline.coef * self._term_means)[indices],
            self._model.n_outputs,
        )

    def _center_classes(self, values: np.ndarray) -> np.ndarray:
        """Center `values`, of shape (..., n_outputs, n_points), if the outputs are classes."""
        return values - values.mean(axis=-2, keepdims=True) if self._model.is_softmax else values


def _find_connected_groups(subsets: set[Subset]) -> list[set[int]]:
    """Partition the variables of `subsets` such that no subset spans two groups."""
    groups: list[set[int]] = []
    for subset in sorted(subsets - {()}):
        merged = set(subset).union(*(group for group in groups if not group.isdisjoint(subset)))
        groups = [*(group for group in groups if group.isdisjoint(subset)), merged]
    return groups
