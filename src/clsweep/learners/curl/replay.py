"""Mixture generative replay (section 2.4)."""

from fractions import Fraction

import numpy as np
import torch
from torch import Tensor

from clsweep.learners.base import State, seeded
from clsweep.learners.curl import model
from clsweep.learners.curl.settings import CurlSettings
from clsweep.learners.devices import cuda_arithmetic
from clsweep.learners.optimisers import Weights, moved
from clsweep.randomness import generator

BLOCK = 16
"""Minibatches generated at a time, which costs less than one by one."""


class Replay:
    def __init__(self, settings: CurlSettings, seed: int, device: torch.device, precision: str):
        self.settings, self.seed, self.device, self.precision = settings, seed, device, precision
        self.snapshot: Weights = {}
        self.shares = np.zeros(0)
        """How often to draw each component."""
        self.snapshots = self.drawn = 0
        self.task, self.task_batches, self.batch = -1, 1, 0
        self._period = Fraction(str(settings.replay_period))
        self._block: tuple[tuple[int, int, int], Tensor, Tensor] | None = None

    def begin_task(self, batches: int) -> None:
        self.task, self.task_batches, self.batch = self.task + 1, batches, 0

    def period_begins(self) -> bool:
        """Count a stream batch, and tell whether a fixed snapshot is due before it."""
        now = (self.task * self.task_batches + self.batch) * self._period.denominator
        self.batch += 1
        return now >= (self.snapshots + 1) * self._period.numerator * self.task_batches

    def take_snapshot(self, weights: Weights, usage: np.ndarray) -> None:
        kept = [name for name in weights if name.startswith(("decoder", "prior"))]
        self.snapshot = {name: weights[name].detach().clone() for name in kept}
        self.shares = usage / usage.sum()
        self.snapshots, self.drawn = self.snapshots + 1, 0

    def draw(self, size: int, binarise: bool) -> tuple[Tensor, Tensor]:
        """The next generated minibatch, and its components."""
        block, place = divmod(self.drawn, BLOCK)
        self.drawn += 1
        key = (self.snapshots, block, size)
        if not self._block or self._block[0] != key:
            x, y = self._generate(key, BLOCK * size)
            self._block = key, x.round_() if binarise else x, y
        span = slice(place * size, (place + 1) * size)
        return self._block[1][span], self._block[2][span]

    def _generate(self, key: tuple[int, ...], count: int) -> tuple[Tensor, Tensor]:
        drawn = generator(self.seed, "replay y", *key).choice(
            len(self.shares), count, p=self.shares
        )
        y = torch.from_numpy(drawn).to(self.device, non_blocking=True)
        random = seeded(self.seed, "replay z", *key, device=self.device)
        noise = torch.randn(count, self.settings.latent, generator=random, device=self.device)
        with cuda_arithmetic(self.precision):
            return model.generate(self.snapshot, y, noise), y

    def state_dict(self) -> State:
        counts = (self.snapshots, self.drawn, self.task, self.task_batches, self.batch)
        return {"snapshot": self.snapshot, "shares": self.shares.tolist(), "counts": counts}

    def load_state_dict(self, state: State, like: Weights) -> None:
        """`like` gives the formats, which differ if the state comes from another device."""
        snapshot = moved(state["snapshot"], self.device)
        self.snapshot = {name: weight.to(like[name].dtype) for name, weight in snapshot.items()}
        self.shares = np.array(state["shares"])
        self.snapshots, self.drawn, self.task, self.task_batches, self.batch = state["counts"]
