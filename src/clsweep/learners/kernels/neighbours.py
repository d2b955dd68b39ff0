"""The compiled passes of the exact nearest-neighbour search in `scoring/neighbours.py`.

A vector's sketch is what its distances are estimated from: itself, or its principal components.
"""

from typing import Any

import numpy as np

from clsweep.learners.kernels.compiling import compiled
from clsweep.learners.kernels.tiles import QUERIES, REFERENCES, estimate_tile

FLOAT_ERROR = 2.0**-20
"""More than the relative error of the few float32 operations behind an estimate."""
UNDERFLOW = 1e-30
"""More than an estimate loses where its terms are too small for float32."""


@compiled()
def rounded_length(width: int) -> float:
    """In steps. So a rounded sketch's coordinates fit int16, and its products int32."""
    return 32767 - np.sqrt(width)


@compiled(fastmath={"reassoc", "contract"})
def round_sketches(sketches: Any, origin: Any, out: Any, steps: Any, squares: Any) -> None:
    """Centre (N, P) sketches, and round each to 16-bit integers in steps of its own size.

    Fills the first N rows of `out`, of `steps`, and of `squares` with the rounded squared lengths.
    """
    count, width = sketches.shape
    for row in range(count):
        square = 0.0
        for i in range(width):
            square += np.float64(sketches[row, i] - origin[i]) ** 2
        step = max(np.sqrt(square) / rounded_length(width), UNDERFLOW)
        inverse, total = np.float32(1 / step), np.int32(0)
        for i in range(width):
            whole = np.int32(np.rint((sketches[row, i] - origin[i]) * inverse))
            out[row, i] = whole
            total = np.int32(total + np.int32(whole * whole))
        steps[row], squares[row] = step, total * step**2


@compiled()
def _highest_estimate(square: float, own_square: float, length: float, error: float) -> float:
    """The highest estimate that a reference can have, if its squared distance is within `square`.

    An estimate is the rounded sketches' squared distance, less the query's `own_square`. A rounded
    sketch is off by at most `error` times its vector's length, and their distance by both together.
    """
    distance = np.sqrt(square)
    both_lengths = 2 * length + distance
    highest = (distance + error * both_lengths) ** 2 - own_square
    return highest + FLOAT_ERROR * both_lengths**2 + UNDERFLOW


@compiled(fastmath={"reassoc", "contract"})
def _squared_distance(queries: Any, query: int, references: Any, reference: int) -> float:
    total = 0.0
    for i in range(queries.shape[1]):
        total += (np.float64(queries[query, i]) - np.float64(references[reference, i])) ** 2
    return total


@compiled()
def _insert(squares: Any, found: Any, query: int, square: float, identity: int) -> None:
    """Put a reference in its place among a query's nearest, if it has one."""
    for place in range(squares.shape[1] - 1, -1, -1):
        other, other_identity = squares[query, place], found[query, place]
        if square > other or (square == other and identity >= other_identity):
            return
        if place + 1 < squares.shape[1]:
            squares[query, place + 1], found[query, place + 1] = other, other_identity
        squares[query, place], found[query, place] = square, identity


@compiled()
def update_nearest(
    of_queries: Any, of_references: Any, error: float, run: int, squares: Any, found: Any
) -> None:
    """Estimate all distances, and measure in float64 those that may be among a query's nearest.

    of_queries: the vectors (N, D), their centred lengths, and their rounded sketches as panels
        (N / QUERIES, P / 2, QUERIES), with their steps and squared lengths.
    of_references: the vectors (M, D), their ids, and their rounded sketches (M, P / 2) with the
        terms that `estimate_tile` takes.
    run: how many references are compared with all the queries before the next are read.
    squares, found: (N, k) squared distances and ids of the nearest so far, nearest first.
    """
    queries, lengths, panels, steps, own_squares = of_queries
    references, ids, rounded, terms = of_references
    last = squares.shape[1] - 1
    limits = np.full(len(steps), -np.inf, np.float32)
    for query in range(len(queries)):
        limits[query] = _highest_estimate(
            squares[query, last], own_squares[query], lengths[query], error
        )
    estimates = np.empty((REFERENCES, QUERIES), np.float32)
    for start in range(0, len(references), run):
        for number in range(len(panels)):
            panel, offset = panels[number], number * QUERIES
            own_steps, own_limits = steps[offset:], limits[offset:]
            for first in range(start, min(start + run, len(references)), REFERENCES):
                lanes = estimate_tile(
                    panel, own_steps, own_limits, rounded, terms, first, estimates
                )
                for lane in range(QUERIES if lanes else 0):
                    if not lanes >> lane & 1:
                        continue
                    query = offset + lane
                    for reference in range(first, min(first + REFERENCES, len(references))):
                        if estimates[reference - first, lane] > own_limits[lane]:
                            continue
                        if squares[query, last] == 0 and ids[reference] >= found[query, last]:
                            continue  # Or collapsed embeddings would have every pair measured.
                        square = _squared_distance(queries, query, references, reference)
                        _insert(squares, found, query, square, ids[reference])
                        own_limits[lane] = _highest_estimate(
                            squares[query, last], own_squares[query], lengths[query], error
                        )
