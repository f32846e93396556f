"""A SIMD vector type for numba kernels, which compiles to the widest available instructions.

A vector has `SIMD_WIDTH` float64 lanes. `load` and `store` access a flat float64 array at an index
that counts vectors, not elements. The operators +, -, * and / take a vector on the left, and a
vector or a float on the right.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba as nb
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

SIMD_WIDTH = 8

_LLVM_VECTOR = ir.VectorType(ir.DoubleType(), SIMD_WIDTH)
# LLVM flags that permit fused multiply-add, but no reassociation.
_FMA_FLAGS = ["contract"]


class _VectorType(nb.types.Type):
    def __init__(self) -> None:
        super().__init__("splinehal.vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR)


_vector_type = _VectorType()


def allocate_vectors(n_vectors: int) -> np.ndarray:
    """Return a flat zero array for at least `n_vectors` vectors, aligned to a cache line.

    A kernel can call this function after wrapping it in `inline_helper`.
    """
    buffer = np.zeros((n_vectors + 1) * SIMD_WIDTH)
    return buffer[(SIMD_WIDTH - np.int64(buffer.ctypes.data) // 8 % SIMD_WIDTH) % SIMD_WIDTH :]


def _emit_broadcast(builder: Any, value: Any) -> Any:
    if value.type == _LLVM_VECTOR:
        return value
    first = builder.insert_element(_LLVM_VECTOR(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), SIMD_WIDTH)(None))


def _emit_call(builder: Any, name: str, return_type: Any, *arguments: Any, **options: Any) -> Any:
    function_type = ir.FunctionType(return_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(
        builder.module, function_type, f"{name}.v{SIMD_WIDTH}f64"
    )
    return builder.call(function, arguments, **options)


def _register_operator(function: Callable[..., Any], emit: Callable[[Any, Any, Any], Any]) -> None:
    @type_callable(function)
    def _(context: Any) -> Any:
        return lambda a, b: (
            _vector_type if a == _vector_type and b in (_vector_type, nb.float64) else None
        )

    for right_type in _VectorType, nb.types.Float:

        @lower_builtin(function, _VectorType, right_type)
        def _(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            return emit(builder, arguments[0], _emit_broadcast(builder, arguments[1]))


_register_operator(operator.add, lambda builder, a, b: builder.fadd(a, b, flags=_FMA_FLAGS))
_register_operator(operator.sub, lambda builder, a, b: builder.fsub(a, b, flags=_FMA_FLAGS))
_register_operator(operator.mul, lambda builder, a, b: builder.fmul(a, b, flags=_FMA_FLAGS))
_register_operator(operator.truediv, lambda builder, a, b: builder.fdiv(a, b))


def _emit_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(builder.bitcast(data, _LLVM_VECTOR.as_pointer()), [arguments[1]])


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """Read the vector at `index` of a flat array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_emit_address(context, builder, signature, arguments), align=8)

    return _vector_type(array, nb.int64), generate


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """Write `vector` at `index` of a flat array."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _emit_address(context, builder, signature, arguments), align=8)

    return nb.void(array, nb.int64, _vector_type), generate


@intrinsic
def broadcast(_: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_broadcast(builder, arguments[0])

    return _vector_type(nb.float64), generate


@intrinsic
def select_less(_: Any, vector: Any, limit: Any, if_less: Any, otherwise: Any) -> Any:
    """Return `if_less` in the lanes where `vector < limit`, and `otherwise` in the others."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector, limit, if_less, otherwise = (_emit_broadcast(builder, value) for value in arguments)
        return builder.select(builder.fcmp_ordered("<", vector, limit), if_less, otherwise)

    return _vector_type(_vector_type, limit, if_less, otherwise), generate


@intrinsic
def any_greater(_: Any, vector: Any, limits: Any) -> Any:
    """Return whether `vector > limits` in any lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        mask = builder.bitcast(builder.fcmp_ordered(">", *arguments), ir.IntType(SIMD_WIDTH))
        return builder.icmp_unsigned("!=", mask, ir.IntType(SIMD_WIDTH)(0))

    return nb.boolean(_vector_type, _vector_type), generate


@intrinsic
def absolute(_: Any, vector: Any) -> Any:
    """Return the absolute value of each lane."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_call(builder, "llvm.fabs", _LLVM_VECTOR, *arguments)

    return _vector_type(_vector_type), generate


@intrinsic
def extract_bits(_: Any, mask: Any, positions: Any) -> Any:
    """Return the bit of the integer `mask` at each of `positions`, or 0 outside of its 63 bits."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        integers = ir.VectorType(ir.IntType(64), SIMD_WIDTH)
        mask = builder.fptosi(_emit_broadcast(builder, arguments[0]), integers)
        positions = builder.fptosi(arguments[1], integers)
        sign_position = integers([63] * SIMD_WIDTH)
        is_in_range = builder.icmp_unsigned("<", positions, sign_position)
        shifted = builder.lshr(mask, builder.select(is_in_range, positions, sign_position))
        return builder.sitofp(builder.and_(shifted, integers([1] * SIMD_WIDTH)), _LLVM_VECTOR)

    return _vector_type(nb.float64, _vector_type), generate


@intrinsic
def reduce_add(_: Any, vector: Any) -> Any:
    """Return the sum of the lanes, in an unspecified order."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        double = ir.DoubleType()
        return _emit_call(
            builder, "llvm.vector.reduce.fadd", double, double(0), *arguments, fastmath=["reassoc"]
        )

    return nb.float64(_vector_type), generate
