"""The design matrix as a linear operator, which materializes only a chunk of rows at a time."""

from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from splinehal.basis.evaluation import CUBIC_DTYPE, MATERIALIZE, MATVEC, RMATVEC, evaluate_terms
from splinehal.basis.terms import Spline, Terms
from splinehal.utils.linalg import SINGLE_PRECISION_DAMPING, TINY
from splinehal.utils.parallel import thread_map, thread_sum

# A chunk with this many elements stays in the CPU cache between evaluation and multiplication.
_CHUNK_ELEMENTS = 2**16
MIN_CHUNK_ROWS = 256
# A chunk for a matrix product has at least this many rows per row of the result, up to the limit,
# to amortize the accumulation of that result.
_CHUNK_ROWS_PER_RESULT_ROW = 4
_MAX_PRODUCT_CHUNK_ROWS = 2048
# Each task allocates a partial sum, so the number of tasks is limited.
_MIN_ROWS_PER_TASK = 2048
_MAX_TASKS = 8
# The number of multiplications that BLAS performs in the time of one evaluation of a term.
_BLAS_SPEEDUP = 8
_NO_SCALES = np.empty((0, 0))
# The value of `wrt` ("with respect to") that requests the function and not a derivative.
NO_DERIVATIVE = -1


class PiecewiseCubics(NamedTuple):
    """Derived variables, which are evaluated on demand and indexed after the stored variables.

    Each record of `variables` has dtype `CUBIC_DTYPE`, and indexes `breakpoints` and `coef`.
    """

    variables: np.ndarray = np.zeros(0, CUBIC_DTYPE)
    breakpoints: np.ndarray = np.zeros(0)
    coef: np.ndarray = np.zeros(0)


NO_CUBICS = PiecewiseCubics()


def partition_rows(rows: np.ndarray) -> list[np.ndarray]:
    """Split `rows` into an even number of tasks for threads, or into one task if they are few."""
    n_tasks = min(len(rows) // (2 * _MIN_ROWS_PER_TASK) * 2, _MAX_TASKS)
    return np.array_split(rows, n_tasks) if n_tasks else [rows]


def iter_batches(rows: np.ndarray, batch_size: int) -> Iterator[np.ndarray]:
    """Yield consecutive slices of `rows` with at most `batch_size` entries."""
    return (rows[start : start + batch_size] for start in range(0, len(rows), batch_size))


class Design:
    """Evaluates terms at the rows of `values`, which has shape (n_variables, n_rows).

    Coefficients have shape (n_folds, n_terms). Linear predictors and residuals have shape
    (n_folds, n_outputs, n_rows). A `rows` argument holds row indices, and None means all rows.
    """

    # The values at the quadrature nodes of each variable that the risk integrates over.
    nodes: Mapping[int, np.ndarray] = {}
    n_nodes = 1
    # The type of the products in Gram matrices. Single precision suits only well-conditioned terms.
    gram_dtype: type = np.float64

    def __init__(self, values: np.ndarray, cubics: PiecewiseCubics = NO_CUBICS) -> None:
        self.values = _as_kernel_array(values, float)
        self._cubics = cubics
        self.n_rows = values.shape[1]
        self.all_rows = np.arange(self.n_rows)

    def with_values(
        self,
        values: np.ndarray,
        cubics: PiecewiseCubics = NO_CUBICS,
        nodes: Mapping[int, np.ndarray] | None = None,
    ) -> "Design":
        """Return a design of the same class for other rows, or with additional variables.

        `nodes` holds the values of the additional variables at the quadrature nodes, if any.
        """
        return Design(values, cubics)

    def _run_kernel(
        self,
        operation: int,
        terms: Terms,
        rows: np.ndarray,
        operand: np.ndarray,
        out: np.ndarray,
        row_offset: int = 0,
        wrt: int = NO_DERIVATIVE,
    ) -> None:
        evaluate_terms(
            operation,
            self.values,
            *self._cubics,
            rows,
            _as_kernel_array(terms.atoms),
            _as_kernel_array(terms.factors),
            _as_kernel_array(terms.output_indices, np.int32),
            wrt,
            _as_kernel_array(operand, float),
            out,
            row_offset,
        )

    def build_matrix(
        self,
        terms: Terms,
        rows: np.ndarray | None = None,
        wrt: int = NO_DERIVATIVE,
        scales: np.ndarray | None = None,
    ) -> np.ndarray:
        """Return the values of `terms` at `rows`, with shape (n_terms, n_rows).

        If `wrt` is a variable index, return the derivatives with respect to that variable.
        `scales` has a multiplier for each of `rows`.
        """
        rows = self.all_rows if rows is None else rows
        out = np.empty((len(terms), len(rows)))
        operand = _NO_SCALES if scales is None else scales[None]
        self._run_kernel(MATERIALIZE, terms, rows, operand, out, wrt=wrt)
        if wrt >= 0:
            out[~terms.has_variable(wrt)] = 0
        return out

    def iter_row_chunks(
        self, terms: Terms, rows: np.ndarray, n_result_rows: int = 0
    ) -> Iterator[np.ndarray]:
        """Yield chunks of `rows` whose matrix of `terms` fits in the CPU cache.

        Chunks are larger if they accumulate into a matrix product with `n_result_rows` rows.
        """
        cache_rows = _CHUNK_ELEMENTS // max(len(terms), 1)
        product_rows = min(_CHUNK_ROWS_PER_RESULT_ROW * n_result_rows, _MAX_PRODUCT_CHUNK_ROWS)
        return iter_batches(rows, max(cache_rows, product_rows, MIN_CHUNK_ROWS))

    def iter_matrix_chunks(
        self, terms: Terms, rows: np.ndarray | None = None, wrt: int = NO_DERIVATIVE
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each chunk of `rows` with its result of `build_matrix`."""
        for chunk in self.iter_row_chunks(terms, self.all_rows if rows is None else rows):
            yield chunk, self.build_matrix(terms, chunk, wrt)

    def sum_over_rows(
        self,
        function: Callable[[np.ndarray], np.ndarray],
        rows: np.ndarray | None,
        operations_per_row: float,
    ) -> np.ndarray:
        """Apply `function` to a partition of `rows` in parallel, and sum the results."""
        rows = self.all_rows if rows is None else rows
        return thread_sum(function, partition_rows(rows), len(rows) * operations_per_row)

    def matvec(self, terms: Terms, coef: np.ndarray, n_outputs: int = 1) -> np.ndarray:
        """Return the linear predictor X @ coef, with shape (n_folds, n_outputs, n_rows)."""
        out = np.empty((len(coef) * n_outputs, self.n_rows))

        def fill_rows(rows: np.ndarray) -> None:
            row_offset = rows[0] if len(rows) else 0
            self._run_kernel(MATVEC, terms, rows, coef, out, row_offset)

        thread_map(fill_rows, partition_rows(self.all_rows), self.n_rows * coef.size)
        return out.reshape(len(coef), n_outputs, self.n_rows)

    def evaluate(self, spline: Spline, n_outputs: int = 1) -> np.ndarray:
        """Return the values of `spline`, with shape (n_outputs, n_rows)."""
        return self.matvec(spline.terms, spline.coef[None], n_outputs)[0]

    def compute_term_std(self, spline: Spline, weights: np.ndarray) -> np.ndarray:
        """Return the standard deviation of each term times its coefficient.

        `weights` has shape (n_rows,) and sums to one.
        """
        terms = spline.terms
        squared_terms = Terms.from_factors(terms.atoms, np.tile(terms.factors, 2))
        # The base implementation evaluates at `values`, even if a subclass has quadrature nodes.
        means = Design.rmatvec(self, terms, weights[None, None])[0]
        second_moments = Design.rmatvec(self, squared_terms, weights[None, None])[0]
        return np.abs(spline.coef) * np.sqrt((second_moments - means**2).clip(0))

    def rmatvec(self, terms: Terms, residuals: np.ndarray) -> np.ndarray:
        """Return Xᵀ @ residuals, with shape (n_folds, n_terms).

        Each term is paired with the residuals of its output.
        """
        flat_residuals = _as_kernel_array(residuals.reshape(-1, self.n_rows), float)

        def compute_partial_sum(rows: np.ndarray) -> np.ndarray:
            sums = np.zeros((len(residuals), len(terms)))
            self._run_kernel(RMATVEC, terms, rows, flat_residuals, sums, rows[0])
            return sums

        return self.sum_over_rows(compute_partial_sum, None, len(residuals) * len(terms))

    def compute_row_gradients(
        self, terms: Terms, residuals: np.ndarray, rows: np.ndarray | None = None
    ) -> np.ndarray:
        """Return each row's contribution to `rmatvec`, with shape (n_folds, n_terms, n_rows).

        The last axis of `residuals` corresponds to `rows`.
        """
        if residuals.shape[:2] == (1, 1):
            return self.build_matrix(terms, rows, scales=residuals[0, 0])[None]
        term_residuals = residuals[:, terms.output_indices] if residuals.shape[1] > 1 else residuals
        return self.build_matrix(terms, rows) * term_residuals

    def compute_gram(
        self, terms: Terms, start: int, weights: np.ndarray, rows: np.ndarray | None = None
    ) -> np.ndarray:
        """Return rows `start:` of Xᵀ diag(weights) X, with shape (n_terms - start, n_terms).

        `weights` has a nonnegative entry for every row of the design.
        """
        n_result_rows = len(terms) - start
        is_single = self.gram_dtype is np.float32
        # Scaling keeps the products within the range of single precision.
        max_weight = weights.max(initial=TINY) if is_single else 1.0

        def compute_partial_sum(task_rows: np.ndarray) -> np.ndarray:
            sums = np.zeros((n_result_rows, len(terms)))
            for chunk in self.iter_row_chunks(terms, task_rows, n_result_rows):
                scales = np.sqrt(weights[chunk] / max_weight)
                matrix = self.build_matrix(terms, chunk, scales=scales)
                matrix = matrix.astype(self.gram_dtype, copy=False)
                if start < n_result_rows:  # BLAS computes only one triangle of a symmetric block.
                    sums[:, start:] += matrix[start:] @ matrix[start:].T
                    sums[:, :start] += matrix[start:] @ matrix[:start].T
                else:
                    sums += matrix[start:] @ matrix.T
            return sums

        operations_per_row = len(terms) * (1 + n_result_rows / _BLAS_SPEEDUP)
        gram = self.sum_over_rows(compute_partial_sum, rows, operations_per_row)
        if is_single:
            gram *= max_weight
            gram.flat[start :: len(terms) + 1] *= 1 + SINGLE_PRECISION_DAMPING
        return gram


def evaluate_atoms(atoms: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Evaluate `atoms` of one variable at its `values`, with shape (n_atoms, n_values)."""
    reindexed_atoms = atoms.copy()
    reindexed_atoms["variable"] = 0
    return Design(values[None]).build_matrix(Terms.from_tensor_product([reindexed_atoms]))


def _as_kernel_array(array: np.ndarray, dtype: type | None = None) -> np.ndarray:
    """Return a contiguous writable array. Kernels reject arrays unpickled as read-only."""
    array = np.ascontiguousarray(array, dtype)
    return array if array.flags.writeable else array.copy()
