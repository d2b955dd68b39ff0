"""Euclidean distances from many points to many references."""

from functools import cached_property

import torch
from torch import Tensor

from clsweep.learners.kernels import distances as kernel

CPU_DISTANCES = 1 << 19
"""How many distances to hold at once: enough for a fast product, few enough to stay in cache."""
GPU_DISTANCES = 1 << 25
"""The same on a GPU, which needs larger products to be busy."""
MIN_POINTS = 64
"""In a piece, however many references there are, so that the product stays fast."""


def pieces(points: Tensor, references: Tensor) -> tuple[Tensor, ...]:
    """Split `points` (N, D) so that each piece's distances to `references` (R, D) fit in memory."""
    distances = GPU_DISTANCES if points.is_cuda else CPU_DISTANCES
    return points.split(max(MIN_POINTS, distances // max(1, len(references))))


class NearestNeighbours:
    """Brute-force search among fixed `references`, (R, D)."""

    def __init__(self, references: Tensor) -> None:
        self.references = references

    def nearest(self, points: Tensor) -> Tensor:
        """The index of each point's nearest reference: (N, D) to (N,)."""
        if points.is_cuda:
            found = [self.ranks(piece).argmin(1) for piece in pieces(points, self.references)]
            return torch.cat(found)
        arrays = points.contiguous().numpy(), self.references.contiguous().numpy()
        return torch.from_numpy(kernel.nearest(*arrays))

    def distance_to_nearest(self, points: Tensor) -> Tensor:
        """(N, D) to (N,)."""
        return (points - self.references[self.nearest(points)]).norm(dim=1)

    def distances(self, points: Tensor) -> Tensor:
        """From each point to each reference: (N, D) to (N, R)."""
        origin, _, _ = self._centred
        squared_norms = (points - origin).square().sum(1, keepdim=True)
        return self.ranks(points).add_(squared_norms).clamp_(min=0).sqrt_()

    def ranks(self, points: Tensor, out: Tensor | None = None) -> Tensor:
        """Numbers that rank each point's references as the distances do: (N, D) to (N, R).

        They are |a - b|^2 = |a|^2 - 2ab + |b|^2 without the point's own |a|^2.
        """
        origin, centred, squared_norms = self._centred
        return torch.addmm(squared_norms, points - origin, centred.T, alpha=-2, out=out)

    @cached_property
    def _centred(self) -> tuple[Tensor, Tensor, Tensor]:
        """The references' mean (D,), the references less it (R, D), and their squared norms (R,).

        Far from the origin, |a|^2 - 2ab + |b|^2 would lose the digits that tell points apart.
        """
        origin = self.references.mean(0)
        centred = self.references - origin
        return origin, centred, centred.square().sum(1)
