"""A feature extractor and its training."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from clsweep.learners.base import Shape, State, seeded
from clsweep.learners.devices import choose_precision, cuda_arithmetic
from clsweep.learners.graphs import Graphs
from clsweep.learners.kiera import networks
from clsweep.learners.kiera.settings import AutoencoderSettings
from clsweep.learners.optimisers import Sgd, copy_to
from clsweep.learners.standardising import Standardiser

CPU_BATCH = 64
"""Images encoded at a time on a CPU: as many as stay in cache."""
GPU_BATCH = 2048
"""The same on a GPU: enough to keep it busy."""
IMAGES_SHOWN = 24
"""The most columns in the report's picture."""
VECTOR_DEVIATION = 0.3
"""Vectors are scaled to this, which is about that of MNIST's pixels."""


def minibatches(rows: Tensor, size: int, random: torch.Generator) -> Iterator[Tensor]:
    """One pass over `rows` (N, ...) in random order, as (at most size, ...)."""
    order = torch.randperm(len(rows), generator=random).to(rows.device)
    return iter(rows.index_select(0, order).split(size))


class Extractor:
    """One of the `networks`, with its weights and their optimiser."""

    def __init__(
        self,
        settings: AutoencoderSettings,
        shape: Shape,
        seed: int,
        device: torch.device,
        optimiser: type[Sgd] = Sgd,
    ) -> None:
        self.settings, self.seed, self.device, self.optimiser = settings, seed, device, optimiser
        self.takes_vectors = len(shape) == 1
        self.standardiser = Standardiser(VECTOR_DEVIATION)
        kind = settings.extractor_for(shape)
        self.network = networks.build(kind, shape, device, settings.exact)
        # The convolutions are too small to gain from fewer bits.
        self.precision = choose_precision(device, settings.exact or kind != "dense")
        if isinstance(self.network, networks.FusedPooling):
            self.precision = "float32 in Triton"  # Its sums have another order than cuDNN's.
        weights = self.network.initial_weights(seeded(seed, "extractor"))
        self.load_state_dict({"weights": weights, "updates": 0})

    def train(self, images: Tensor, epochs: int) -> float:
        """Learn to reconstruct `images` (N, C, H, W). Returns the last epoch's mean error."""
        if self.takes_vectors:
            self.standardiser.fit_once(images)
        images = self.standardiser(images)
        self.sgd.reset_momentum()
        for _ in range(epochs):
            self._error_sum.zero_()
            random = seeded(self.seed, "extractor order", self.updates)
            for minibatch in minibatches(images, self.settings.minibatch, random):
                self.graphs.run(self._step, minibatch)
                self.updates += 1
        return self._error_sum.item() / len(images)

    def _step(self, images: Tensor) -> Tensor:
        """Learn a minibatch (N, C, H, W), and add its error to the epoch's sum."""
        w = self.sgd.working
        error = F.mse_loss(self.network.decode(w, self.network.encode(w, images)), images)
        self.sgd.minimise(error)
        return self._error_sum.add_(error.detach(), alpha=len(images))

    def encode(self, images: Tensor) -> Tensor:
        """(N, C, H, W) to float32 features, (N, F)."""
        batches = self.standardiser(images).split(GPU_BATCH if images.is_cuda else CPU_BATCH)
        with torch.no_grad(), cuda_arithmetic(self.precision):
            features = [self.network.encode(self.sgd.working, batch) for batch in batches]
        return torch.cat(features).float()

    def state_dict(self) -> State:
        return {
            "weights": self.sgd.weights,
            "updates": self.updates,
        } | self.standardiser.state_dict()

    def load_state_dict(self, state: State) -> None:
        settings, weights = self.settings, copy_to(state["weights"], self.device)
        bfloat16 = list(weights) if self.precision == "bfloat16" else []
        sgd = self.optimiser(
            weights, settings.lr, settings.momentum, settings.weight_decay, bfloat16
        )
        error_sum = torch.zeros((), device=self.device)
        self.sgd, self._error_sum = sgd, error_sum
        self.standardiser.load_state_dict(state, self.device)
        self.updates: int = state["updates"]
        # Not through `self`: a reference cycle would keep the graphs' memory after a trial.
        self.graphs = Graphs(lambda: (*sgd.tensors(), error_sum), self.precision)


def reconstructions(extractor: Extractor, images: Tensor) -> dict[str, Tensor]:
    """Some of `images` (N, C, H, W) above their reconstructions, as (2, columns, C, H, W)."""
    if not len(images) or extractor.takes_vectors:
        return {}
    shown = images[:: math.ceil(len(images) / IMAGES_SHOWN)]
    with torch.no_grad():
        decoded = extractor.network.decode(extractor.sgd.working, extractor.encode(shown))
    return {"images and their reconstructions": torch.stack([shown, decoded])}
