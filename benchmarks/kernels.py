"""Throughput of the main kernels relative to one core's memory bandwidth and matrix product.

    python benchmarks/kernels.py

It also recompiles each kernel and counts its SIMD and scalar arithmetic instructions.
"""

import re
from collections import Counter

import numba
import numpy as np
from threadpoolctl import threadpool_limits
from timing.measurement import measure_call

from splinehal.basis import evaluation
from splinehal.basis.design import nodes
from splinehal.basis.design.base import Design
from splinehal.basis.marginals import Marginal
from splinehal.basis.scan import kernels
from splinehal.basis.scan.dictionary import Dictionary
from splinehal.basis.space import SmoothTermSpec, Space
from splinehal.basis.terms import Terms
from splinehal.solver import active_set
from splinehal.utils import exponential, jit

N_ROWS = 200_000
N_COLUMNS = 10
N_TERMS = 400
N_FOLDS = 8
KERNELS = [
    evaluation.evaluate_terms,
    kernels.accumulate_moments,
    kernels.select_top_scores,
    active_set.minimize_quadratic,
    nodes._add_products,
    exponential._exponentiate,
]


def measure_throughput(count: float, call) -> float:
    """Return billions of units per second, where `call` processes `count` units."""
    return count / measure_call("", call).seconds / 1e9


def print_throughputs() -> None:
    rng = np.random.default_rng(0)
    matrix = rng.random((2000, 2000))
    vector = np.ones(10**8)
    matmul_gflops = measure_throughput(2 * 2000**3, lambda: matrix @ matrix.T.copy())
    bandwidth = measure_throughput(8e8, lambda: vector @ vector)
    print(f"Matrix product {matmul_gflops:.1f} GFLOP/s, memory bandwidth {bandwidth:.1f} GB/s")

    design = Design(rng.random((N_COLUMNS, N_ROWS)))
    weights = np.ones(N_ROWS)
    marginals = tuple(Marginal.from_values(column, weights, False) for column in design.values)
    spec = SmoothTermSpec(
        (), tuple(range(N_COLUMNS)), 2, dict.fromkeys(range(N_COLUMNS), 1), (32, 16)
    )
    dictionary = Dictionary(Space(Terms.from_tensor_product([]), (spec,), marginals), design)
    terms = dictionary.make_terms(
        rng.integers(len(dictionary.atoms), size=(N_TERMS, 2), dtype=np.int32)
    )
    residuals = rng.normal(size=(N_FOLDS, 1, N_ROWS))
    coef = rng.normal(size=(1, N_TERMS))

    for name, call in (
        ("matvec", lambda: design.matvec(terms, coef)),
        ("rmatvec", lambda: design.rmatvec(terms, residuals[:1])),
    ):
        equivalent_bandwidth = measure_throughput(8 * N_ROWS * N_TERMS, call)
        fraction = equivalent_bandwidth / bandwidth
        print(f"{name}: equivalent bandwidth {equivalent_bandwidth:.1f} GB/s, {fraction:.0%}")
    # For each row and fold, the scan accumulates four moments per pair and two per main effect.
    n_additions = N_FOLDS * N_ROWS * (4 * N_COLUMNS * (N_COLUMNS - 1) / 2 + 2 * N_COLUMNS)
    for name, count, call in (
        ("gram", N_ROWS * N_TERMS**2, lambda: design.compute_gram(terms, 0, weights)),
        ("scan", 2 * n_additions, lambda: dictionary.find_violators(residuals, 0.0, 10)),
    ):
        gflops = measure_throughput(count, call)
        print(f"{name}: {gflops:.1f} GFLOP/s, {gflops / matmul_gflops:.0%}")
    addition_ratio = N_FOLDS * N_ROWS * dictionary.n_terms_per_output / n_additions
    print(f"An explicit design matrix needs {addition_ratio:.0f} times as many additions")
    values = rng.normal(size=10**5)
    splinehal_throughput = measure_throughput(
        1e5, lambda: exponential.compute_fast_exp(values.copy())
    )
    numpy_throughput = measure_throughput(1e5, lambda: np.exp(values.copy()))
    print(f"exponential: {splinehal_throughput / numpy_throughput:.1f} times as fast as NumPy's")


def print_instruction_counts(signatures: dict) -> None:
    for kernel in KERNELS:
        function = kernel.__wrapped__
        compiled = numba.njit(
            signatures[function], fastmath=jit.FAST_MATH_FLAGS, error_model="numpy"
        )(function)
        assembly = "".join(compiled.inspect_asm().values())
        matches = re.findall(r"\bv(?:fn?m\w+?|mul|add|sub)([ps])d\s.*%([xyz]mm)\d+", assembly)
        counts = Counter(register if kind == "p" else "scalar" for kind, register in matches)
        print(f"{function.__name__}: {dict(counts)}")


if __name__ == "__main__":
    kernel_signatures = {
        dispatcher.py_func: signature for dispatcher, signature in jit.pending_kernels
    }
    with threadpool_limits(1):
        print_throughputs()
    print_instruction_counts(kernel_signatures)
