"""One layer of STAM: a short-term and a long-term memory of centroids for patches of one size."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from clsweep.learners.base import State
from clsweep.learners.kernels.short_term_memory import NONE, update_slots

DRAWS, WINDOW = 10, 1000
"""Patches or distances drawn from each image, and distances kept for the novelty threshold."""
BLANK = 1e-4
"""A patch that varies less is blank. One grey level in one pixel of 400 is twice this."""


class Rules(NamedTuple):
    rate: float
    novelty: float
    consolidation: int


def patches(images: Tensor, size: int, stride: int) -> Tensor:
    """(N, patches, pixels), each patch with mean 0 and deviation 1, or all 0 if it is blank."""
    windows = images.unfold(2, size, stride).unfold(3, size, stride).permute(0, 2, 3, 1, 4, 5)
    rows = windows.flatten(3).flatten(1, 2)
    centred = rows - rows.mean(2, keepdim=True)
    deviation = torch.linalg.vector_norm(centred, dim=2, keepdim=True) / rows.shape[2] ** 0.5
    return centred.mul_(torch.where(deviation > BLANK, 1 / deviation, 0))


class PatchMemory:
    """`pool` holds the short-term slots and then the long-term centroids."""

    def __init__(
        self, slots: int, pixels: int, rules: Rules, device: torch.device, dtype: torch.dtype
    ):
        self.slots, self.rules, self.dtype = slots, rules, dtype
        self.filled = 0
        self.window = np.zeros(0)
        self.ledger = np.tile([0, 0, NONE], (slots, 1))
        """For each slot: images matched, images since then, and its copy's place in the pool."""
        self._set_pool(torch.zeros(slots, pixels, device=device))

    def _set_pool(self, pool: Tensor) -> None:
        self.pool, self._rounded, self._squares = pool, pool.to(self.dtype), self._lengths(pool)

    def _lengths(self, centroids: Tensor) -> Tensor:
        # With a patch's own squared length added, a good match comes out near 0, where bfloat16
        # is finest. A blank patch has none, which shifts all of its distances alike.
        return (centroids.square().sum(1) + centroids.shape[1]).to(self.dtype)

    @property
    def lasting(self) -> slice:
        """The long-term memory, or the short-term one while that is empty."""
        return (
            slice(self.slots, len(self.pool))
            if len(self.pool) > self.slots
            else slice(0, max(1, self.filled))
        )

    def nearest(self, rows: Tensor, among: slice) -> Tensor:
        squares = torch.addmm(
            self._squares[among], rows.to(self.dtype), self._rounded[among].T, alpha=-2
        )
        if squares.is_cuda:
            return squares.argmin(1)
        # NumPy's argmin is vectorised and torch's is not, but NumPy has no bfloat16. Positive
        # floats sort as their bits do, and any that rounding made negative come first.
        bits = squares.view(torch.int16) if self.dtype == torch.bfloat16 else squares
        return torch.from_numpy(bits.numpy().argmin(1))

    def distances(self, rows: Tensor, nearest: Tensor, among: slice) -> Tensor:
        return torch.linalg.vector_norm(self.pool[among].index_select(0, nearest).sub_(rows), dim=1)

    def learn(self, rows: Tensor, draws: np.ndarray) -> int:
        """Learn one image's patches, and give how many were novel. `draws` are DRAWS in [0, 1)."""
        picks = (draws * len(rows)).astype(np.int64)
        if self.filled < self.slots:
            self._fill(rows, picks)
            return 0
        nearest = self.nearest(rows, slice(None))
        distances = self.distances(rows, nearest, slice(None)).cpu().numpy()
        slots, sources, rates, ripe = update_slots(
            nearest.cpu().numpy(), distances, self.window, self.ledger, len(self.pool), *self.rules
        )
        self.window = np.concatenate([self.window, distances[picks]])[-WINDOW:]
        slots, sources, rates = (
            torch.from_numpy(one).to(rows.device) for one in (slots, sources, rates)
        )
        moved = self.pool.index_select(0, slots).lerp_(
            rows.index_select(0, sources), rates[:, None]
        )
        self.pool.index_copy_(0, slots, moved)
        self._rounded.index_copy_(0, slots, moved.to(self.dtype))
        self._squares.index_copy_(0, slots, self._lengths(moved))
        if len(ripe):
            self._set_pool(torch.cat([self.pool, self.pool[torch.from_numpy(ripe)]]))
        return int((rates == 1).sum())

    def _fill(self, rows: Tensor, picks: np.ndarray) -> None:
        new = rows[torch.from_numpy(picks)][: self.slots - self.filled]
        self.pool[self.filled : self.filled + len(new)] = new
        self.filled += len(new)
        self._set_pool(self.pool)
        if self.filled == self.slots:  # The slots are a random draw, so the first will do as one.
            apart = torch.cdist(self.pool[:WINDOW], self.pool).fill_diagonal_(torch.inf)
            self.window = apart.amin(1).double().cpu().numpy()

    def state_dict(self) -> State:
        arrays = {"window": torch.from_numpy(self.window), "ledger": torch.from_numpy(self.ledger)}
        return arrays | {"pool": self.pool, "filled": self.filled}

    def load_state_dict(self, state: State) -> None:
        self.window, self.ledger = state["window"].numpy(), state["ledger"].numpy()
        self.filled = state["filled"]
        self._set_pool(state["pool"].to(self.pool.device))
