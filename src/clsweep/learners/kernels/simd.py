"""A SIMD vector of 16 floats for numba, so that a compiled loop can work on 16 images at a time.

numba vectorises only long inner loops, and ours are short. So the kernels keep one image in each
lane of a vector, and LLVM maps the vector onto whatever registers the CPU has.

Vectors live in C-ordered float32 arrays whose last axis is WIDTH long. The operations are numba
intrinsics, which only compiled code can call: each returns its signature and a function that
emits its LLVM instructions.
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from clsweep.learners.kernels.compiling import compiled

WIDTH = 16
"""Lanes in a vector: one AVX-512 register, one cache line, and one of KIERA's minibatches."""
_FLOAT_BYTES = 4
_LLVM_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)


class _VectorType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Vector")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _LLVM_VECTOR)


Vector = _VectorType()


# Memory


@compiled()
def empty(*shape: int) -> np.ndarray:
    """An array of (*shape, WIDTH) floats that starts on a cache line.

    A vector that straddles two cache lines takes twice as long to load.
    """
    size = WIDTH
    for side in shape:
        size *= side
    flat = np.empty(size + WIDTH, np.float32)
    start = -np.intp(flat.ctypes.data // _FLOAT_BYTES) % WIDTH
    return flat[start : start + size].reshape((*shape, WIDTH))


@compiled()
def zeros(*shape: int) -> np.ndarray:
    """Like `empty`, filled with 0."""
    array = empty(*shape)
    array.ravel()[:] = 0
    return array


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """`array[index]` as a vector. `index` is a tuple over all axes but the last."""
    if not _holds_vectors(array, index):
        return None  # numba reports this as a typing error.

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=_FLOAT_BYTES)

    return Vector(array, index), emit


@intrinsic
def store(_: Any, array: Any, index: Any, vector: Any) -> Any:
    """`array[index] = vector`."""
    if not _holds_vectors(array, index):
        return None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=_FLOAT_BYTES)

    return types.void(array, index, Vector), emit


def _holds_vectors(array: Any, index: Any) -> bool:
    return array.dtype == types.float32 and array.layout == "C" and array.ndim == len(index) + 1


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    """A pointer to the vector at `array[index]`, which are the call's first two arguments."""
    array_type, index_type = signature.args[:2]
    numbers = zip(cgutils.unpack_tuple(builder, values[1]), index_type, strict=True)
    indices = [context.cast(builder, number, kind, types.intp) for number, kind in numbers]
    indices.append(context.get_constant(types.intp, 0))
    array = context.make_array(array_type)(context, builder, values[0])
    first_lane = cgutils.get_item_pointer(context, builder, array_type, array, indices)
    return builder.bitcast(first_lane, _LLVM_VECTOR.as_pointer())


# Arithmetic, lane by lane


@intrinsic
def broadcast(_: Any, number: Any) -> Any:
    """A vector with `number` in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vector = builder.insert_element(_LLVM_VECTOR(None), values[0], ir.IntType(32)(0))
        all_from_lane_0 = ir.VectorType(ir.IntType(32), WIDTH)(None)
        return builder.shuffle_vector(vector, vector, all_from_lane_0)

    return Vector(types.float32), emit


@intrinsic
def add(_: Any, a: Any, b: Any) -> Any:
    return Vector(Vector, Vector), lambda context, builder, signature, values: builder.fadd(*values)


@intrinsic
def subtract(_: Any, a: Any, b: Any) -> Any:
    return Vector(Vector, Vector), lambda context, builder, signature, values: builder.fsub(*values)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c, as one fused multiply-add where the CPU has one."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        product = builder.fmul(values[0], values[1], flags=["contract"])
        return builder.fadd(product, values[2], flags=["contract"])

    return Vector(Vector, Vector, Vector), emit


def _where(comparison: str) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        a, b, then, otherwise = values
        # Unordered: a NaN passes the test, and so is not lost in a maximum.
        return builder.select(builder.fcmp_unordered(comparison, a, b), then, otherwise)

    def where(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return Vector(Vector, Vector, Vector, Vector), emit

    return intrinsic(where)


where_greater = _where(">")
"""Called with (a, b, then, otherwise), it is `np.where(a > b, then, otherwise)`."""
where_equal = _where("==")
"""The same for `a == b`."""
