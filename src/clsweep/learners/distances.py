"""Euclidean distances between many vectors, by matrix products."""

import torch
from torch import Tensor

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
        # Far from the origin, |a|^2 - 2ab + |b|^2 would lose the digits that tell points apart.
        self._origin = references.mean(0)
        self._centred = references - self._origin
        self._squares = self._centred.square().sum(1)

    def ranks(self, points: Tensor) -> Tensor:
        """Squared distances less a constant for each point: enough to compare them."""
        return torch.addmm(self._squares, points - self._origin, self._centred.T, alpha=-2)

    def distances(self, points: Tensor) -> Tensor:
        squares = (points - self._origin).square().sum(1, keepdim=True)
        return self.ranks(points).add_(squares).clamp_(min=0).sqrt_()

    def nearest(self, points: Tensor) -> Tensor:
        """The number of each point's nearest reference."""
        return torch.cat([argmin(self.ranks(run)) for run in pieces(points, self.references)])

    def gaps(self, points: Tensor) -> Tensor:
        """Each point's distance to its nearest reference."""
        return (points - self.references[self.nearest(points)]).norm(dim=1)


def argmin(rows: Tensor) -> Tensor:
    # On a CPU NumPy's is vectorised and torch's is not, which makes it ten times as fast.
    return rows.argmin(1) if rows.is_cuda else torch.from_numpy(rows.numpy().argmin(1))
