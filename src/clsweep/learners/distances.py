"""Euclidean distances between many vectors."""

from functools import cached_property
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from clsweep.learners.lanes import (
    WIDTH,
    empty,
    fma,
    load,
    spread,
    store,
    subtract,
    where_greater,
    zeros,
)

CELLS = 1 << 19
"""How many distances to hold at once: enough for a fast product, few enough to stay in cache."""


def pieces(points: Tensor, references: Tensor) -> tuple[Tensor, ...]:
    """`points` in runs whose distances to `references` fit in bounded memory."""
    cells = CELLS * 64 if points.is_cuda else CELLS
    return points.split(max(64, cells // max(1, len(references))))


class Ruler:
    """Measures from any points to fixed references."""

    def __init__(self, references: Tensor) -> None:
        self.references = references

    @cached_property
    def _centred(self) -> tuple[Tensor, Tensor, Tensor]:
        # Far from the origin, |a|^2 - 2ab + |b|^2 would lose the digits that tell points apart.
        origin = self.references.mean(0)
        centred = self.references - origin
        return origin, centred, centred.square().sum(1)

    def ranks(self, points: Tensor, out: Tensor | None = None) -> Tensor:
        """Squared distances less a constant for each point: enough to compare them."""
        origin, centred, squares = self._centred
        return torch.addmm(squares, points - origin, centred.T, alpha=-2, out=out)

    def distances(self, points: Tensor) -> Tensor:
        squares = (points - self._centred[0]).square().sum(1, keepdim=True)
        return self.ranks(points).add_(squares).clamp_(min=0).sqrt_()

    def nearest(self, points: Tensor) -> Tensor:
        """The number of each point's nearest reference."""
        if points.is_cuda:
            return torch.cat([self.ranks(run).argmin(1) for run in pieces(points, self.references)])
        arrays = (tensor.contiguous().numpy() for tensor in (points, self.references))
        return torch.from_numpy(_nearest(*arrays))

    def gaps(self, points: Tensor) -> Tensor:
        """Each point's distance to its nearest reference."""
        return (points - self.references[self.nearest(points)]).norm(dim=1)


@numba.njit(cache=True)
def side_by_side(points: Any) -> np.ndarray:
    """Up to WIDTH points, one in each lane."""
    packed = zeros(points.shape[1])
    for lane, i in np.ndindex(points.shape):
        packed[i, lane] = points[lane, i]
    return packed


@numba.njit(cache=True)
def measure(packed: Any, references: Any, start: int, stop: int, squares: Any) -> None:
    """For references `start` to `stop`, put each lane's squared distance in `squares`."""
    for first in range(start, stop, 6):  # Six sums at a time, so that none waits for its last term.
        a = b = c = d = e = f = spread(0)
        last = stop - 1
        second, third, fourth = min(first + 1, last), min(first + 2, last), min(first + 3, last)
        fifth, sixth = min(first + 4, last), min(first + 5, last)
        for i in range(len(packed)):
            x = load(packed, (i,))
            a, b = _gather(a, x, references[first, i]), _gather(b, x, references[second, i])
            c, d = _gather(c, x, references[third, i]), _gather(d, x, references[fourth, i])
            e, f = _gather(e, x, references[fifth, i]), _gather(f, x, references[sixth, i])
        for row, total in (
            (first, a),
            (second, b),
            (third, c),
            (fourth, d),
            (fifth, e),
            (sixth, f),
        ):
            store(squares, (row,), total)


@numba.njit(inline="always")
def _gather(total: Any, x: Any, coordinate: Any) -> Any:
    difference = subtract(x, spread(coordinate))
    return fma(difference, difference, total)


@numba.njit(cache=True)
def least_rows(squares: Any, count: int) -> np.ndarray:
    """For each lane, the first of the `count` rows in which it is least."""
    least, rows = load(squares, (0,)), spread(0)
    for row in range(1, count):
        value = load(squares, (row,))
        rows = where_greater(least, value, spread(row), rows)
        least = where_greater(least, value, value, least)
    found = empty(1)
    store(found, (0,), rows)
    return found[0].astype(np.int64)


@numba.njit(cache=True)
def _nearest(points: Any, references: Any) -> np.ndarray:
    """With few points and few coordinates, this is three times as fast as a matrix product."""
    nearest, squares = np.empty(len(points), np.int64), empty(len(references))
    for start in range(0, len(points), WIDTH):
        run = points[start : start + WIDTH]
        measure(side_by_side(run), references, 0, len(references), squares)
        for lane, row in enumerate(least_rows(squares, len(references))[: len(run)]):
            nearest[start + lane] = row
    return nearest
