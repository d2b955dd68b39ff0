"""A layer's growing clusters. They learn one code at a time, so the loop is compiled."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from clsweep.learners.distances import least_rows, measure, side_by_side
from clsweep.learners.lanes import WIDTH, empty

FIRST_CLUSTERS = 10
COUNT, MEAN, VARIANCE = range(3)
LONELY, CROWDED, NUDGE = 2, 50, 0.007


@dataclass
class Clusters:
    centroids: Tensor
    statistics: Tensor
    """For each cluster: its count, and the running mean and variance of its codes' distances."""

    @staticmethod
    def starting_at(codes: Tensor) -> Clusters:
        first = codes[:FIRST_CLUSTERS].clone()
        return Clusters(first, torch.tensor([1, 1, 0], dtype=torch.float64).repeat(len(first), 1))

    def __len__(self) -> int:
        return len(self.centroids)

    def fit(
        self, codes: Tensor, epochs: int, limit: int, random: np.random.Generator
    ) -> np.ndarray:
        """Learn `codes`, founding clusters up to `limit` in all. Tells which codes founded one."""
        founders = np.zeros(len(codes), bool)
        if not len(codes):
            return founders
        size, room = len(self), max(0, min(limit - len(self), epochs * len(codes)))
        centroids = np.pad(self.centroids.numpy(), ((0, room), (0, 0)))
        statistics = np.pad(self.statistics.numpy(), ((0, room), (0, 0)))
        points = codes.contiguous().numpy()
        for epoch in range(epochs):
            order = random.permutation(len(codes))
            size = _epoch(centroids, statistics, size, points, order, epoch == 0, founders)
        _move_lonely(centroids[:size], statistics[:size, COUNT], random)
        self.centroids, self.statistics = (
            torch.tensor(centroids[:size]),
            torch.tensor(statistics[:size]),
        )
        return founders


def _move_lonely(centroids: np.ndarray, counts: np.ndarray, random: np.random.Generator) -> None:
    lonely, crowded = counts <= LONELY, np.flatnonzero(counts > CROWDED)
    if counts.min() == 1 and len(crowded):
        centroids[lonely] = centroids[random.choice(crowded, lonely.sum())] + NUDGE


@numba.njit(cache=True)
def _epoch(
    centroids: Any, statistics: Any, size: int, codes: Any, order: Any, counts: bool, founders: Any
) -> int:
    """Measures WIDTH codes at once, and measures again only the centroids that then change."""
    squares = empty(len(centroids))
    for start in range(0, len(order), WIDTH):
        rows = order[start : start + WIDTH]
        packed = side_by_side(codes[rows])
        measure(packed, centroids, 0, size, squares)
        at_first, changed = least_rows(squares, size), [size][:0]
        for lane, row in enumerate(rows):
            nearest = squares[:size, lane].argmin() if at_first[lane] in changed else at_first[lane]
            for other in changed:
                nearest = other if squares[other, lane] < squares[nearest, lane] else nearest
            distance = np.sqrt(squares[nearest, lane])
            distance, is_novel = _absorb(
                centroids[nearest], statistics[nearest], codes[row], distance, counts
            )
            measure(packed, centroids, nearest, nearest + 1, squares)
            changed.append(nearest)
            if is_novel and size < len(centroids):
                _found(centroids[size], statistics[size], codes[row], distance)
                measure(packed, centroids, size, size + 1, squares)
                changed.append(size)
                founders[row], size = True, size + 1
    return size


@numba.njit(cache=True)
def _absorb(
    centroid: Any, own: Any, code: Any, distance: float, counts: bool
) -> tuple[float, bool]:
    """Move a cluster towards a code. Gives their distance then, and whether equation 7 holds."""
    own[COUNT] += counts
    rate = 1 / own[COUNT]
    for i in range(len(code)):
        centroid[i] += rate * (code[i] - centroid[i])
    distance *= 1 - rate
    offset = distance - own[MEAN]
    own[MEAN] += rate * offset
    own[VARIANCE] = (1 - rate) * (own[VARIANCE] + rate * offset**2)
    # The left side is distance - mean, written so that at a count of 1 it is exactly 0.
    return distance, (1 - rate) * offset > (2 * np.exp(-distance) + 2) * np.sqrt(own[VARIANCE])


@numba.njit(cache=True)
def _found(centroid: Any, own: Any, code: Any, distance: float) -> None:
    for i in range(len(code)):
        centroid[i] = code[i]
    own[COUNT], own[MEAN], own[VARIANCE] = 1, distance, 0
