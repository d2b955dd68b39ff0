"""Estimate the distances from 16 queries to a few references, in 16-bit integers.

A CPU multiplies twice as many 16-bit integers as floats in the same time, but neither torch nor
NumPy has such a matrix product. So this one tile of it is written in LLVM's own language.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")

QUERIES = 16
"""In a tile: one in each lane of a vector."""
REFERENCES = 12 if "+avx512bw" in _FEATURES else 6
"""In a tile: as many as there are registers for their sums."""

_INT16 = ir.IntType(16)
_INT32 = ir.IntType(32)
_SUMS = ir.VectorType(_INT32, QUERIES)
_FLOATS = ir.VectorType(ir.FloatType(), QUERIES)


@intrinsic
def estimate_tile(
    _: Any, panel: Any, scales: Any, limits: Any, references: Any, terms: Any, first: Any, out: Any
) -> Any:
    """Fill `out` for the references from row `first`. Bit q of the result is set if any of
    query q's estimates is within its limit.

    out[r, q] = terms[first + r, 0] + terms[first + r, 1] * scales[q] * (query q . reference r)

    panel: int32 (D / 2, QUERIES), and references: int32 (M, D / 2). Each number is two coordinates.
    scales, limits: float32 (QUERIES,). terms: float32 (M, 2). out: float32 (REFERENCES, QUERIES).
    All are in C order.
    """
    signature = types.int32(panel, scales, limits, references, terms, types.intp, out)
    return signature, _emit_tile


def _emit_tile(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    def fields(argument: int) -> Any:
        return context.make_array(signature.args[argument])(context, builder, values[argument])

    def number(value: int) -> Any:
        return context.get_constant(types.intp, value)

    def address(argument: int, row: Any, columns: Any, column: Any) -> Any:
        offset = builder.add(builder.mul(row, columns), column)
        return builder.gep(fields(argument).data, [offset])

    def load_vector(pointer: Any, kind: Any) -> Any:
        return builder.load(builder.bitcast(pointer, kind.as_pointer()), align=4)

    panel, scales, limits, references, terms, first, out = range(7)
    pairs = builder.extract_value(fields(panel).shape, 0)
    rows = [builder.add(values[first], number(row)) for row in range(REFERENCES)]
    sums = [cgutils.alloca_once_value(builder, _SUMS(None)) for _ in rows]
    with cgutils.for_range(builder, pairs) as loop:
        queries = load_vector(address(panel, loop.index, number(QUERIES), number(0)), _SUMS)
        for row, total in zip(rows, sums, strict=True):
            pair = _spread(builder, builder.load(address(references, row, pairs, loop.index)))
            products = _multiply_pairs(builder, queries, pair)
            builder.store(builder.add(builder.load(total), products), total)

    scale, limit = (load_vector(fields(one).data, _FLOATS) for one in (scales, limits))
    within = ir.VectorType(ir.IntType(1), QUERIES)(None)
    for place, (row, total) in enumerate(zip(rows, sums, strict=True)):
        offset, factor = (
            _spread(builder, builder.load(address(terms, row, number(2), number(column))))
            for column in range(2)
        )
        product = builder.fmul(builder.sitofp(builder.load(total), _FLOATS), scale)
        estimate = builder.fadd(builder.fmul(product, factor), offset)
        target = address(out, number(place), number(QUERIES), number(0))
        builder.store(estimate, builder.bitcast(target, _FLOATS.as_pointer()), align=4)
        within = builder.or_(within, builder.fcmp_ordered("<=", estimate, limit))
    return builder.zext(builder.bitcast(within, ir.IntType(QUERIES)), _INT32)


def _spread(builder: Any, value: Any) -> Any:
    """The value in every lane."""
    first = builder.insert_element(ir.VectorType(value.type, QUERIES)(None), value, _INT32(0))
    return builder.shuffle_vector(first, first, _SUMS(None))


def _multiply_pairs(builder: Any, a: Any, b: Any) -> Any:
    """In each lane, the dot product of two pairs of 16-bit integers. x86 has it as `pmaddwd`."""
    if "+avx512bw" in _FEATURES:
        return _call(builder, "llvm.x86.avx512.pmaddw.d.512", a, b)
    if "+avx2" in _FEATURES:
        halves = [
            _call(builder, "llvm.x86.avx2.pmadd.wd", *(_lanes(builder, x, half) for x in (a, b)))
            for half in (range(8), range(8, 16))
        ]
        return builder.shuffle_vector(*halves, _SUMS(list(range(QUERIES))))

    def coordinate(pairs: Any, which: int) -> Any:
        numbers = builder.bitcast(pairs, ir.VectorType(_INT16, 2 * QUERIES))
        return builder.sext(_lanes(builder, numbers, range(which, 2 * QUERIES, 2)), _SUMS)

    return builder.add(*(builder.mul(coordinate(a, i), coordinate(b, i)) for i in range(2)))


def _lanes(builder: Any, vector: Any, lanes: range) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INT32, len(lanes))(list(lanes)))


def _call(builder: Any, instruction: str, a: Any, b: Any) -> Any:
    narrow = ir.VectorType(_INT16, 2 * a.type.count)
    kind = ir.FunctionType(a.type, [narrow, narrow])
    function = cgutils.get_or_insert_function(builder.module, kind, instruction)
    return builder.call(function, [builder.bitcast(a, narrow), builder.bitcast(b, narrow)])
