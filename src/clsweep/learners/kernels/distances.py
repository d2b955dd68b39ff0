"""Squared distances from 16 points at a time to many references: `torch.cdist` and `argmin`."""

from typing import Any

import numba
import numpy as np

from clsweep.learners.kernels import simd
from clsweep.learners.kernels.compiling import compiled
from clsweep.learners.kernels.simd import WIDTH


@compiled()
def nearest(points: np.ndarray, references: np.ndarray) -> np.ndarray:
    """The index of each point's nearest reference: (N, D) and (R, D) to (N,)."""
    indices = np.empty(len(points), np.int64)
    squares = simd.empty(len(references))
    for start in range(0, len(points), WIDTH):
        block = points[start : start + WIDTH]
        squared_distances(pack(block), references, 0, len(references), squares)
        found = argmin(squares, len(references))
        for lane in range(len(block)):
            indices[start + lane] = found[lane]
    return indices


@compiled()
def pack(points: np.ndarray) -> np.ndarray:
    """Put each point in a lane: (at most WIDTH, D) to (D, WIDTH). Spare lanes hold 0."""
    packed = simd.zeros(points.shape[1])
    for lane, i in np.ndindex(points.shape):
        packed[i, lane] = points[lane, i]
    return packed


@compiled()
def squared_distances(
    packed: np.ndarray, references: np.ndarray, start: int, stop: int, out: np.ndarray
) -> None:
    """Fill rows `start` to `stop` of `out` with the squared distances to those references.

    `packed` is (D, WIDTH), `references` is (R, D) and `out` is (R, WIDTH).
    """
    last = stop - 1
    # Six references at a time, so that no sum waits for its previous term.
    # At the end of the range, the last reference fills the spare places.
    for r0 in range(start, stop, 6):
        r1, r2, r3 = min(r0 + 1, last), min(r0 + 2, last), min(r0 + 3, last)
        r4, r5 = min(r0 + 4, last), min(r0 + 5, last)
        sum0 = sum1 = sum2 = sum3 = sum4 = sum5 = simd.broadcast(0)
        for i in range(len(packed)):
            x = simd.load(packed, (i,))
            sum0 = _add_squared_difference(sum0, x, references[r0, i])
            sum1 = _add_squared_difference(sum1, x, references[r1, i])
            sum2 = _add_squared_difference(sum2, x, references[r2, i])
            sum3 = _add_squared_difference(sum3, x, references[r3, i])
            sum4 = _add_squared_difference(sum4, x, references[r4, i])
            sum5 = _add_squared_difference(sum5, x, references[r5, i])
        for row, total in ((r0, sum0), (r1, sum1), (r2, sum2), (r3, sum3), (r4, sum4), (r5, sum5)):
            simd.store(out, (row,), total)


@numba.njit(inline="always")
def _add_squared_difference(total: Any, x: Any, coordinate: float) -> Any:
    difference = simd.subtract(x, simd.broadcast(coordinate))
    return simd.fma(difference, difference, total)


@compiled()
def argmin(squares: np.ndarray, count: int) -> np.ndarray:
    """`squares[:count].argmin(0)`: (R, WIDTH) to (WIDTH,). A tie goes to the first row."""
    least = simd.load(squares, (0,))
    best_row = simd.broadcast(0)
    for row in range(1, count):
        value = simd.load(squares, (row,))
        best_row = simd.where_greater(least, value, simd.broadcast(row), best_row)
        least = simd.where_greater(least, value, value, least)
    result = simd.empty(1)
    simd.store(result, (0,), best_row)
    return result[0].astype(np.int64)
