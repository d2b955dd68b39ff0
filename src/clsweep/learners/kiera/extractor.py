"""A feature extractor and its training."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn import functional as F

from clsweep.learners.base import Shape, State, seeded
from clsweep.learners.devices import Graphs, choose_precision, cuda_arithmetic
from clsweep.learners.kiera import networks
from clsweep.learners.kiera.settings import AutoencoderSettings
from clsweep.learners.optimisers import Sgd, moved


def minibatches(rows: Tensor, size: int, random: torch.Generator) -> Iterator[Tensor]:
    """One pass in random order."""
    order = torch.randperm(len(rows), generator=random).to(rows.device)
    return iter(rows.index_select(0, order).split(size))


class Extractor:
    def __init__(
        self,
        settings: AutoencoderSettings,
        shape: Shape,
        seed: int,
        device: torch.device,
        optimiser: type[Sgd] = Sgd,
    ) -> None:
        self.settings, self.seed, self.device, self.optimiser = settings, seed, device, optimiser
        compiled = device.type == "cpu" and not settings.exact
        kind = settings.extractor_for(shape)
        self.network = networks.build(kind, shape, compiled)
        # The convolutions are too small to gain from fewer bits.
        self.precision = choose_precision(device, settings.exact or kind != "dense")
        weights = self.network.initial_weights(seeded(seed, "extractor"))
        self.load_state_dict({"weights": weights, "updates": 0})

    def train(self, images: Tensor, epochs: int) -> float:
        """Minimise the reconstruction error, and give its mean over the last epoch."""
        self.sgd.forget_momentum()
        for _ in range(epochs):
            self._error.zero_()
            random = seeded(self.seed, "extractor order", self.updates)
            for minibatch in minibatches(images, self.settings.minibatch, random):
                self.graphs.run(self._step, minibatch)
                self.updates += 1
        return self._error.item() / len(images)

    def _step(self, images: Tensor) -> Tensor:
        w = self.sgd.working
        error = F.mse_loss(self.network.decode(w, self.network.encode(w, images)), images)
        self.sgd.minimise(error)
        return self._error.add_(error.detach(), alpha=len(images))

    def encode(self, images: Tensor) -> Tensor:
        runs = images.split(2048 if images.is_cuda else 64)  # On a CPU, what stays in cache.
        with torch.no_grad(), cuda_arithmetic(self.precision):
            return torch.cat([self.network.encode(self.sgd.working, run) for run in runs]).float()

    def state_dict(self) -> State:
        return {"weights": self.sgd.weights, "updates": self.updates}

    def load_state_dict(self, state: State) -> None:
        s, weights = self.settings, moved(state["weights"], self.device)
        rounded = list(weights) if self.precision == "bfloat16" else []
        self.sgd = self.optimiser(weights, s.lr, s.momentum, s.weight_decay, rounded)
        self.updates: int = state["updates"]
        self._error = error = torch.zeros((), device=self.device)
        sgd = self.sgd
        self.graphs = Graphs(lambda: (*sgd.tensors(), error), self.precision)


def reconstructions(extractor: Extractor, images: Tensor, count: int = 24) -> dict[str, Tensor]:
    """A picture of some of `images` over what the extractor makes of them."""
    if not len(images):
        return {}
    shown = images[:: -(-len(images) // count)]
    with torch.no_grad():
        decoded = extractor.network.decode(extractor.sgd.working, extractor.encode(shown))
    return {"images and their reconstructions": torch.stack([shown, decoded])}
