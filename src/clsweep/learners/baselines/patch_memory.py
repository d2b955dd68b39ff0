"""One layer of STAM: a short-term and a long-term memory of centroids for patches of one size.

In the shapes, P counts patches and D is a patch's length: channels * size * size.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from clsweep.learners.base import State
from clsweep.learners.kernels.short_term_memory import NONE, update_slots

DRAWS = 10
"""Patches or distances drawn from each image, as in the authors' program."""
WINDOW = 1000
"""Recent distances kept for the novelty threshold, as in the authors' program."""
BLANK = 1e-4
"""A patch with a lower deviation is blank. One grey level in one pixel of 400 gives twice this."""


class Rules(NamedTuple):
    """The settings of these names."""

    rate: float
    novelty: float
    consolidation: int


def extract_patches(images: Tensor, size: int, stride: int) -> Tensor:
    """(N, C, H, W) to (N, P, D). A patch has mean 0 and deviation 1, or is all 0 if blank."""
    windows = images.unfold(2, size, stride).unfold(3, size, stride).permute(0, 2, 3, 1, 4, 5)
    rows = windows.flatten(3).flatten(1, 2)
    centred = rows - rows.mean(2, keepdim=True)
    deviation = torch.linalg.vector_norm(centred, dim=2, keepdim=True) / rows.shape[2] ** 0.5
    return centred.mul_(torch.where(deviation > BLANK, 1 / deviation, 0))


class PatchMemory:
    """Both memories in one `pool`, (centroids, D): the short-term slots, then the long-term."""

    def __init__(
        self, slots: int, pixels: int, rules: Rules, device: torch.device, dtype: torch.dtype
    ):
        """`dtype` is that of the search for the nearest centroid. All else is float32."""
        self.slots, self.rules, self.dtype = slots, rules, dtype
        self.filled = 0
        """Slots in use. The first images do nothing but fill them."""
        self.recent_distances = np.zeros(0)
        self.slot_table = np.tile([0, 0, NONE], (slots, 1))
        """(slots, 3), with the columns that `kernels.short_term_memory` names."""
        self._set_pool(torch.zeros(slots, pixels, device=device))

    def _set_pool(self, pool: Tensor) -> None:
        self.pool = pool
        self._search_pool = pool.to(self.dtype)
        self._search_norms = self._squared_norms(pool)

    def _squared_norms(self, centroids: Tensor) -> Tensor:
        """|centroid|^2 + |patch|^2, of which the second is D: (K, D) to (K,).

        With that term a good match comes out near 0, where bfloat16 is finest. It is wrong for a
        blank patch, but shifts all of that patch's distances alike.
        """
        return (centroids.square().sum(1) + centroids.shape[1]).to(self.dtype)

    @property
    def long_term(self) -> slice:
        """The pool's rows for a read-out: the long-term memory or, if empty, the short-term."""
        if len(self.pool) > self.slots:
            return slice(self.slots, len(self.pool))
        return slice(0, max(1, self.filled))

    def nearest(self, patches: Tensor, among: slice) -> Tensor:
        """Each patch's nearest centroid, as an index into `pool[among]`: (P, D) to (P,)."""
        squares = torch.addmm(
            self._search_norms[among], patches.to(self.dtype), self._search_pool[among].T, alpha=-2
        )
        if squares.is_cuda:
            return squares.argmin(1)
        # NumPy's argmin is vectorised and torch's is not, but NumPy has no bfloat16. Positive
        # floats sort as their bits do, and any that rounding made negative come first.
        if self.dtype == torch.bfloat16:
            squares = squares.view(torch.int16)
        return torch.from_numpy(squares.numpy().argmin(1))

    def distances(self, patches: Tensor, nearest: Tensor, among: slice) -> Tensor:
        """From `patches` (P, D) to the centroids that `nearest` (P,) found for them: (P,)."""
        differences = self.pool[among].index_select(0, nearest).sub_(patches)
        return torch.linalg.vector_norm(differences, dim=1)

    def learn(self, patches: Tensor, draws: np.ndarray) -> int:
        """Learn one image's `patches` (P, D), and return how many were novel.

        `draws` (DRAWS,) are random numbers in [0, 1).
        """
        drawn = (draws * len(patches)).astype(np.int64)
        if self.filled < self.slots:
            self._fill(patches[torch.from_numpy(drawn)])
            return 0
        everything = slice(None)
        nearest = self.nearest(patches, everything)
        distances = self.distances(patches, nearest, everything).cpu().numpy()
        *moves, consolidated = update_slots(
            nearest.cpu().numpy(),
            distances,
            self.recent_distances,
            self.slot_table,
            len(self.pool),
            *self.rules,
        )
        self.recent_distances = np.concatenate([self.recent_distances, distances[drawn]])[-WINDOW:]
        slots, targets, rates = (torch.from_numpy(array).to(patches.device) for array in moves)
        self._move(slots, patches.index_select(0, targets), rates)
        if len(consolidated):
            self._set_pool(torch.cat([self.pool, self.pool[torch.from_numpy(consolidated)]]))
        return int((rates == 1).sum())

    def _move(self, slots: Tensor, targets: Tensor, rates: Tensor) -> None:
        """Move the centroids in `slots` (M,) towards `targets` (M, D) by `rates` (M,)."""
        moved = self.pool.index_select(0, slots).lerp_(targets, rates[:, None])
        self.pool.index_copy_(0, slots, moved)
        self._search_pool.index_copy_(0, slots, moved.to(self.dtype))
        self._search_norms.index_copy_(0, slots, self._squared_norms(moved))

    def _fill(self, patches: Tensor) -> None:
        """Put `patches` (M, D) in empty slots. Once all are full, start the recent distances."""
        new = patches[: self.slots - self.filled]
        self.pool[self.filled : self.filled + len(new)] = new
        self.filled += len(new)
        self._set_pool(self.pool)
        if self.filled == self.slots:
            # The slots were filled at random, so the first of them are a random sample.
            distances = torch.cdist(self.pool[:WINDOW], self.pool).fill_diagonal_(torch.inf)
            self.recent_distances = distances.amin(1).double().cpu().numpy()

    def state_dict(self) -> State:
        return {
            "window": torch.from_numpy(self.recent_distances),
            "ledger": torch.from_numpy(self.slot_table),
            "pool": self.pool,
            "filled": self.filled,
        }

    def load_state_dict(self, state: State) -> None:
        self.recent_distances = state["window"].numpy()
        self.slot_table = state["ledger"].numpy()
        self.filled = state["filled"]
        self._set_pool(state["pool"].to(self.pool.device))
