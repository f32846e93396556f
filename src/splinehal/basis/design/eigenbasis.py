"""A design with eigenbasis functions as derived variables, so that their product is one term."""

from collections.abc import Sequence

import numpy as np

from splinehal.basis.design.base import Design, PiecewiseCubics, evaluate_atoms
from splinehal.basis.eigenbasis import PenaltyEigenbasis, SmoothComponent
from splinehal.basis.evaluation import CUBIC_DTYPE, IDENTITY, LEVEL
from splinehal.basis.terms import Terms, make_atoms

# Above this n_variables * n_rows, derived variables are evaluated on demand instead of stored.
MAX_STORED_VALUES = 2**22
# Four interpolation points in [0, 1], and the map from a cubic's values there to its coefficients.
_CHEBYSHEV_POINTS = (1 - np.cos(np.pi * np.arange(0.5, 4) / 4)) / 2
_VALUES_TO_COEF = np.linalg.inv(np.vander(_CHEBYSHEV_POINTS, increasing=True)).T


def _evaluate_functions(
    basis: PenaltyEigenbasis, n_functions: int, values: np.ndarray
) -> np.ndarray:
    """Evaluate the first `n_functions` of `basis`, with shape (n_functions, n_values)."""
    return basis.loadings[:, :n_functions].T @ evaluate_atoms(basis.atoms, values)


def _convert_to_cubics(basis: PenaltyEigenbasis, n_functions: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the first `n_functions` of `basis` as piecewise cubics.

    Returns the breakpoints, and the coefficients with shape (n_functions, n_pieces, 4).
    """
    atoms = basis.atoms
    if atoms["kind"][0] == LEVEL:  # Each category code, from -1, has a constant piece.
        breakpoints = np.arange(-1, atoms["knots"].max() + 2)
        constants = _evaluate_functions(basis, n_functions, breakpoints[:-1])
        return breakpoints, constants[..., None] * [1, 0, 0, 0]
    breakpoints = np.union1d(atoms["knots"].clip(max=1), [0, 1])
    points = breakpoints[:-1, None] + np.diff(breakpoints)[:, None] * _CHEBYSHEV_POINTS
    values = _evaluate_functions(basis, n_functions, points.ravel())
    return breakpoints, values.reshape(n_functions, -1, 4) @ _VALUES_TO_COEF


def _make_identity_atoms(variables: np.ndarray) -> np.ndarray:
    return make_atoms(variables, IDENTITY, 1, np.zeros(len(variables)))


def _count_used_functions(
    components: Sequence[SmoothComponent],
) -> list[tuple[PenaltyEigenbasis, int]]:
    """Return each distinct eigenbasis, with the number of its leading functions that are used."""
    bases_by_id: dict[int, PenaltyEigenbasis] = {}
    counts_by_id: dict[int, int] = {}
    for component in components:
        for basis, indices in zip(component.eigenbases, component.function_indices.T, strict=True):
            bases_by_id[id(basis)] = basis
            n_functions = int(indices.max(initial=0)) + 1
            counts_by_id[id(basis)] = max(counts_by_id.get(id(basis), 0), n_functions)
    return [(basis, counts_by_id[basis_id]) for basis_id, basis in bases_by_id.items()]


class EigenbasisDesign:
    """Extends a design with one derived variable for each function that `components` use.

    The attribute `design` is the extension of the constructor's `design`.
    """

    def __init__(
        self, design: Design, components: Sequence[SmoothComponent], gram_dtype: type = np.float64
    ) -> None:
        self._gram_dtype = gram_dtype
        # The index of the first derived variable of each eigenbasis, by `id`.
        self._first_variables: dict[int, int] = {}
        self._nodes: dict[int, np.ndarray] = {}
        records: list[tuple[int, ...]] = []
        breakpoint_arrays = [np.zeros(0)]
        coef_arrays = [np.zeros(0)]
        first_breakpoint = 0
        first_piece = 0
        for basis, n_functions in _count_used_functions(components):
            first_variable = len(design.values) + len(records)
            self._first_variables[id(basis)] = first_variable
            variable = int(basis.atoms["variable"][0])
            if variable in design.nodes:
                node_values = _evaluate_functions(basis, n_functions, design.nodes[variable])
                self._nodes.update(enumerate(node_values, first_variable))
            breakpoints, coef = _convert_to_cubics(basis, n_functions)
            n_pieces = len(breakpoints) - 1
            for _ in range(n_functions):
                records.append((variable, first_breakpoint, n_pieces, first_piece))
                first_piece += n_pieces
            first_breakpoint += len(breakpoints)
            breakpoint_arrays.append(breakpoints)
            coef_arrays.append(coef.ravel())
        self._cubics = PiecewiseCubics(
            np.array(records, CUBIC_DTYPE),
            np.concatenate(breakpoint_arrays),
            np.concatenate(coef_arrays),
        )
        self.design = self.extend_design(design)

    def extend_design(self, design: Design) -> Design:
        """Add the derived variables to `design`, which has the same original variables."""
        extended = design.with_values(design.values, self._cubics, self._nodes)
        variables = np.arange(len(design.values) + len(self._cubics.variables))
        if len(variables) * design.n_rows <= MAX_STORED_VALUES:
            terms = Terms.from_tensor_product([_make_identity_atoms(variables)])
            extended = design.with_values(extended.build_matrix(terms), nodes=self._nodes)
        extended.gram_dtype = self._gram_dtype
        return extended

    def make_terms(self, component: SmoothComponent) -> Terms:
        """Return the products of `component` as terms in the derived variables."""
        first_variables = [self._first_variables[id(basis)] for basis in component.eigenbases]
        variables = component.function_indices + first_variables
        unique_variables, factors = np.unique(variables, return_inverse=True)
        atoms = np.concatenate([_make_identity_atoms(unique_variables), component.stratum])
        stratum_factors = np.tile(np.arange(len(unique_variables), len(atoms)), (len(variables), 1))
        return Terms.from_factors(
            atoms, np.hstack([factors.reshape(variables.shape), stratum_factors])
        )
