"""A layer's growing clusters. They learn one code at a time, so the loop is compiled."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from clsweep.learners.kernels.clusters import COUNT, fit_epoch

FIRST_CLUSTERS = 10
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
            size = fit_epoch(centroids, statistics, size, points, order, epoch == 0, founders)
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
