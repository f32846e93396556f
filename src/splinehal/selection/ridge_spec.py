"""The terms and the prior of a ridge fit that combines ordinary terms and smooth components."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import sparse

from splinehal.basis.design.eigenbasis import EigenbasisDesign
from splinehal.basis.eigenbasis import SmoothComponent
from splinehal.basis.terms import Terms, concatenate_terms
from splinehal.selection.config import DEFAULT_SEARCH_CONFIG, SearchConfig
from splinehal.solver.ridge import RidgePrior


class RidgeModelSpec:
    """Ordinary terms, followed by each component's basis functions for each of `outputs`.

    The ordinary terms already have their output indices, and have fixed prior `variances`.

    Attributes
    ----------
    terms : Terms
        The terms of `component_design.design`, in which each basis function is a variable.
    prior : Prior
        Their prior, with a variance group for each part of each component.
    degrees : ndarray of shape (n_terms,)
        The number of variables in each term's component, or 0 for an ordinary term.
    is_nonlinear : ndarray of shape (n_terms,)
        Whether a term has a factor outside the null space of the roughness penalty.
    component_indices : ndarray of shape (n_terms,)
        The one-based index of each term's component, or 0 for an ordinary term.
    """

    def __init__(
        self,
        ordinary_terms: Terms,
        variances: np.ndarray,
        components: Sequence[SmoothComponent],
        component_design: EigenbasisDesign,
        outputs: np.ndarray,
        config: SearchConfig = DEFAULT_SEARCH_CONFIG,
    ) -> None:
        self._ordinary_terms = ordinary_terms
        self._components = components
        self._outputs = outputs
        blocks = [ordinary_terms]
        blocks += [
            component_design.make_terms(component).repeat_for_outputs(outputs)
            for component in components
        ]
        self.terms = concatenate_terms(blocks)
        block_sizes = [len(block) for block in blocks]
        self.component_indices = np.repeat(np.arange(len(blocks)), block_sizes)
        block_degrees = [0, *(len(component.eigenbases) for component in components)]
        self.degrees = np.repeat(block_degrees, block_sizes)

        prior_variances = [variances]
        groups = [np.full(len(ordinary_terms), -1)]
        is_nonlinear = [np.zeros(len(ordinary_terms), bool)]
        group_df_penalties: list[float] = []
        for component in components:
            parts, part_indices = np.unique(component.roughness_masks, return_inverse=True)
            prior_variances.append(component.variances.repeat(len(outputs)))
            groups.append((len(group_df_penalties) + part_indices).repeat(len(outputs)))
            is_nonlinear.append((component.roughness_masks > 0).repeat(len(outputs)))
            if len(component.eigenbases) == 1:
                group_df_penalties += [config.main_effect_df_penalty] * len(parts)
            else:
                group_df_penalties += [config.interaction_df_penalty] * len(parts)
        self.is_nonlinear = np.concatenate(is_nonlinear)
        self.prior = RidgePrior(
            np.concatenate(prior_variances),
            np.concatenate(groups),
            np.array(group_df_penalties),
            np.ones(len(self.terms)),
        )

    def fix_outcome_variances(self, variance: float) -> RidgePrior:
        """Return `prior` with a fixed `variance` for the normal part of a density's outcome.

        Empirical Bayes could drop those terms during its first steps, which are far from the fit.
        """
        is_outcome = [False] + [
            len(component.eigenbases) == 1 and component.eigenbases[0].is_outcome
            for component in self._components
        ]
        is_fixed = np.array(is_outcome)[self.component_indices] & ~self.is_nonlinear
        return replace(
            self.prior,
            relative_variances=np.where(is_fixed, variance, self.prior.relative_variances),
            groups=np.where(is_fixed, -1, self.prior.groups),
        )

    def extend_mask_to_all_outputs(self, mask: np.ndarray) -> np.ndarray:
        """Select every ordinary term, and each basis function that `mask` has for any output."""
        n_ordinary = len(self._ordinary_terms)
        n_outputs = len(self._outputs)
        is_selected = mask[n_ordinary:].reshape(-1, n_outputs).any(axis=1)
        return np.r_[np.ones(n_ordinary, bool), is_selected.repeat(n_outputs)]

    def expand_terms(self, mask: np.ndarray) -> tuple[Terms, sparse.csr_array]:
        """Express the terms in `mask` in the original variables.

        Return the new terms, and the matrix that maps coefficients to their coefficients.
        """
        n_outputs = len(self._outputs)
        block_sizes = [len(self._ordinary_terms)]
        block_sizes += [
            len(component.function_indices) * n_outputs for component in self._components
        ]
        ordinary_mask, *component_masks = np.split(mask, np.cumsum(block_sizes[:-1], dtype=int))
        term_blocks = [self._ordinary_terms[ordinary_mask]]
        loading_blocks = [sparse.eye_array(ordinary_mask.sum())]
        for component, component_mask in zip(self._components, component_masks, strict=True):
            if component_mask.any():
                terms, component_loadings = component.expand_to_atoms(component_mask[::n_outputs])
                term_blocks.append(terms.repeat_for_outputs(self._outputs))
                loading_blocks.append(np.kron(component_loadings, np.eye(n_outputs)))
        loadings = sparse.csr_array(sparse.block_diag(loading_blocks))
        loadings.eliminate_zeros()
        return concatenate_terms(term_blocks), loadings
