"""A layer's growing clusters. They learn one code at a time, so the loop is compiled."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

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


@numba.njit(cache=True, fastmath={"reassoc", "contract"})
def _squared_distance(centroids: Any, number: int, code: Any) -> Any:
    total = np.float32(0)
    for i in range(len(code)):
        total += (centroids[number, i] - code[i]) ** 2
    return total


@numba.njit(cache=True)
def _epoch(
    centroids: Any, statistics: Any, size: int, codes: Any, order: Any, counts: bool, founders: Any
) -> int:
    for row in order:
        code = codes[row]
        nearest, least = 0, np.inf
        for number in range(size):
            squared = _squared_distance(centroids, number, code)
            if squared < least:
                nearest, least = number, squared

        own = statistics[nearest]
        own[COUNT] += counts
        rate = 1 / own[COUNT]
        for i in range(len(code)):
            centroids[nearest, i] += rate * (code[i] - centroids[nearest, i])
        distance = np.sqrt(least) * (1 - rate)
        offset = distance - own[MEAN]
        own[MEAN] += rate * offset
        own[VARIANCE] = (1 - rate) * (own[VARIANCE] + rate * offset**2)

        # At a count of 1 the mean is the distance, and rounding must not make it seem less.
        sigmas = 2 * np.exp(-distance) + 2
        is_novel = (1 - rate) * offset > sigmas * np.sqrt(own[VARIANCE])
        if is_novel and size < len(centroids):
            centroids[size] = code
            statistics[size] = 1.0, distance, 0.0
            founders[row] = True
            size += 1
    return size
