"""A layer's growing clusters. The rule for each code is in `kernels.clusters`."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from clsweep.learners.kernels.clusters import COUNT, fit_epoch

# All from the authors' program.
INITIAL_CLUSTERS = 10
"""A new layer starts with a cluster on each of its first codes."""
INITIAL_STATISTICS = (1, 1, 0)
"""The count, mean and variance of each of those."""
SMALL_COUNT = 2
"""A cluster of this many codes or fewer is small, and may be moved."""
LARGE_COUNT = 50
"""A cluster of more codes than this is large, and small ones are moved beside it."""
MOVE_OFFSET = 0.007
"""How far beside, in each coordinate."""


@dataclass
class Clusters:
    centroids: Tensor
    """(K, D)."""
    statistics: Tensor
    """(K, 3): a cluster's count, and the running mean and variance of its codes' distances."""

    @staticmethod
    def starting_at(codes: Tensor) -> Clusters:
        """A cluster on each of the first of `codes` (N, D)."""
        centroids = codes[:INITIAL_CLUSTERS].clone()
        statistics = torch.tensor(INITIAL_STATISTICS, dtype=torch.float64)
        return Clusters(centroids, statistics.repeat(len(centroids), 1))

    def __len__(self) -> int:
        return len(self.centroids)

    def fit(
        self, codes: Tensor, epochs: int, limit: int, random: np.random.Generator
    ) -> np.ndarray:
        """Learn `codes` (N, D), adding clusters while there are fewer than `limit`.

        Returns a mask (N,) of the codes that started a cluster: the paper's focal points.
        """
        is_focal = np.zeros(len(codes), bool)
        if not len(codes):
            return is_focal
        size = len(self)
        spare_rows = max(0, min(limit - size, epochs * len(codes)))
        centroids = np.pad(self.centroids.numpy(), ((0, spare_rows), (0, 0)))
        statistics = np.pad(self.statistics.numpy(), ((0, spare_rows), (0, 0)))
        points = codes.contiguous().numpy()
        for epoch in range(epochs):
            order = random.permutation(len(codes))
            size = fit_epoch(centroids, statistics, size, points, order, epoch == 0, is_focal)
        _move_small_clusters(centroids[:size], statistics[:size, COUNT], random)
        self.centroids = torch.tensor(centroids[:size])
        self.statistics = torch.tensor(statistics[:size])
        return is_focal


def _move_small_clusters(
    centroids: np.ndarray, counts: np.ndarray, random: np.random.Generator
) -> None:
    """If any of `counts` (K,) is 1, move each small cluster beside a random large one.

    `centroids` (K, D) changes in place.
    """
    is_small = counts <= SMALL_COUNT
    large = np.flatnonzero(counts > LARGE_COUNT)
    if counts.min() == 1 and len(large):
        centroids[is_small] = centroids[random.choice(large, is_small.sum())] + MOVE_OFFSET
