"""A vector of 16 floats for numba, so that a compiled loop can work on 16 images at a time.

numba vectorises only long inner loops. LLVM maps this type onto whatever registers the CPU has.
The arrays given to `load` and `store` are C-ordered float32, with a last axis of WIDTH.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

WIDTH = 16
_VECTOR = ir.VectorType(ir.FloatType(), WIDTH)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


Lanes = _LanesType()


def _address(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    array, place = signature.args[:2]
    numbers = zip(cgutils.unpack_tuple(builder, values[1]), place, strict=True)
    indices = [context.cast(builder, number, kind, types.intp) for number, kind in numbers]
    indices.append(context.get_constant(types.intp, 0))
    fields = context.make_array(array)(context, builder, values[0])
    first = cgutils.get_item_pointer(context, builder, array, fields, indices)
    return builder.bitcast(first, _VECTOR.as_pointer())


def _fits(array: Any, place: Any) -> bool:
    return array.dtype == types.float32 and array.layout == "C" and array.ndim == len(place) + 1


@intrinsic
def load(_: Any, array: Any, place: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_address(context, builder, signature, values), align=4)

    return (Lanes(array, place), emit) if _fits(array, place) else None


@intrinsic
def store(_: Any, array: Any, place: Any, lanes: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _address(context, builder, signature, values), align=4)

    return (types.void(array, place, Lanes), emit) if _fits(array, place) else None


@intrinsic
def spread(_: Any, number: Any) -> Any:
    """The number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.insert_element(_VECTOR(None), values[0], ir.IntType(32)(0))
        return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))

    return Lanes(types.float32), emit


@intrinsic
def add(_: Any, a: Any, b: Any) -> Any:
    return Lanes(Lanes, Lanes), lambda context, builder, signature, values: builder.fadd(*values)


@intrinsic
def subtract(_: Any, a: Any, b: Any) -> Any:
    return Lanes(Lanes, Lanes), lambda context, builder, signature, values: builder.fsub(*values)


@intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        product = builder.fmul(values[0], values[1], flags=["contract"])
        return builder.fadd(product, values[2], flags=["contract"])

    return Lanes(Lanes, Lanes, Lanes), emit


def _where(comparison: str) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # Unordered: a NaN passes the test, and so is not lost in a maximum.
        return builder.select(builder.fcmp_unordered(comparison, *values[:2]), *values[2:])

    def typed(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
        return Lanes(Lanes, Lanes, Lanes, Lanes), emit

    return intrinsic(typed)


where_greater, where_equal = _where(">"), _where("==")


@numba.njit(cache=True)
def empty(*shape: int) -> np.ndarray:
    """Aligned, since a vector that straddles two cache lines takes twice as long to load."""
    size = WIDTH
    for side in shape:
        size *= side
    flat = np.empty(size + WIDTH, np.float32)
    start = -np.intp(flat.ctypes.data // 4) % WIDTH
    return flat[start : start + size].reshape((*shape, WIDTH))


@numba.njit(cache=True)
def zeros(*shape: int) -> np.ndarray:
    array = empty(*shape)
    array.ravel()[:] = 0
    return array
