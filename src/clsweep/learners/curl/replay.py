"""Mixture generative replay (section 2.4)."""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from clsweep.learners.base import State, seeded
from clsweep.learners.curl import model
from clsweep.learners.curl.settings import CurlSettings
from clsweep.learners.devices import cuda_arithmetic
from clsweep.learners.optimisers import Weights, copy_to
from clsweep.randomness import generator

BLOCK = 16
"""Minibatches generated at a time, which costs less than one by one."""
FUSED_BLOCK = 64
"""The same where a step is so short that the host's work counts."""


class _Block(NamedTuple):
    """Generated minibatches. They follow from the snapshot and the key, so no state holds them."""

    key: tuple[int, int, int]
    """The snapshot's number, the block's number since then, and the size of a minibatch."""
    x: Sequence[Tensor]
    y: Sequence[Tensor]


class Replay:
    """Keeps a snapshot of the decoder and the priors, and generates minibatches from it."""

    def __init__(
        self,
        settings: CurlSettings,
        seed: int,
        device: torch.device,
        precision: str,
        gaussian: bool,
    ):
        self.settings, self.seed, self.device, self.precision = settings, seed, device, precision
        self.gaussian = gaussian
        self.snapshot: Weights = {}
        self.shares = np.zeros(0)
        """How often to draw each component, (K,)."""
        self.snapshots = 0
        self.drawn = 0
        """Minibatches generated since the last snapshot."""
        self.task = -1
        self.task_batches = 1
        self.batch = 0
        """Stream batches seen of the present task's `task_batches`."""
        # Exact, so that ten periods of 0.1 end with the task.
        self._period = Fraction(str(settings.replay_period)).as_integer_ratio()
        self._block_size = (
            FUSED_BLOCK if device.type == "cuda" and precision == "bfloat16" else BLOCK
        )
        self._block: _Block | None = None

    def begin_task(self, batches: int) -> None:
        self.task += 1
        self.task_batches = batches
        self.batch = 0

    def count_batch(self) -> bool:
        """Count a stream batch, and tell whether a fixed-period snapshot is due before it."""
        batches = self.task * self.task_batches + self.batch  # As if all tasks were this long.
        self.batch += 1
        tasks, periods = self._period
        return batches * periods >= (self.snapshots + 1) * tasks * self.task_batches

    def take_snapshot(self, weights: Weights, usage: np.ndarray) -> None:
        """From now on, replay these weights and draw components in proportion to `usage` (K,)."""
        kept = [name for name in weights if name.startswith(("decoder", "prior"))]
        self.snapshot = {name: weights[name].detach().clone() for name in kept}
        self.shares = usage / usage.sum()
        self.snapshots += 1
        self.drawn = 0

    def draw(self, size: int, binarise: bool) -> tuple[Tensor, Tensor]:
        """The next generated minibatch, (size, P), and the components that made it, (size,)."""
        block, minibatch = divmod(self.drawn, self._block_size)
        self.drawn += 1
        key = (self.snapshots, block, size)
        if self._block is None or self._block.key != key:
            x, y = self._generate(key, self._block_size * size, binarise)
            self._block = _Block(key, x.split(size), y.split(size))
        return self._block.x[minibatch], self._block.y[minibatch]

    def _generate(
        self, key: tuple[int, int, int], count: int, binarise: bool
    ) -> tuple[Tensor, Tensor]:
        random_y = generator(self.seed, "replay y", *key)
        components = random_y.choice(len(self.shares), count, p=self.shares)
        y = torch.from_numpy(components).to(self.device, non_blocking=True)
        random_z = seeded(self.seed, "replay z", *key, device=self.device)
        noise = torch.randn(count, self.settings.latent, generator=random_z, device=self.device)
        with cuda_arithmetic(self.precision):
            x = model.generate(self.snapshot, y, noise, self.gaussian)
        if binarise:
            x.round_()
        return x, y

    def state_dict(self) -> State:
        counts = (self.snapshots, self.drawn, self.task, self.task_batches, self.batch)
        return {"snapshot": self.snapshot, "shares": self.shares.tolist(), "counts": counts}

    def load_state_dict(self, state: State, like: Weights) -> None:
        """`like` gives the dtypes, which differ if the state comes from another device."""
        snapshot = copy_to(state["snapshot"], self.device)
        self.snapshot = {name: weight.to(like[name].dtype) for name, weight in snapshot.items()}
        self.shares = np.array(state["shares"])
        self.snapshots, self.drawn, self.task, self.task_batches, self.batch = state["counts"]
