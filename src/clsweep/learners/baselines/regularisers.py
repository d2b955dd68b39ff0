"""Two guards against forgetting, for an extractor with one layer on it."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from clsweep.learners.devices import cuda_arithmetic
from clsweep.learners.kiera import layer
from clsweep.learners.kiera.extractor import Extractor, minibatches
from clsweep.learners.kiera.layer import Layer
from clsweep.learners.optimisers import Sgd, Weights, moved, zeros_like

DAMPING = 1e-3
"""The paper's xi for Split MNIST."""


class SynapticSgd(Sgd):
    """Synaptic Intelligence (Zenke, Poole and Ganguli, 2017).

    Adds sum of importance * (weight - anchor)^2 to any loss. A weight's importance is how much its
    moves lowered the loss in earlier tasks, for how far it went.
    """

    def __init__(self, weights: Weights, *rest: Any) -> None:
        super().__init__(weights, *rest)
        self.anchor = {name: weight.clone() for name, weight in weights.items()}
        self.importance, self.path = zeros_like(weights), zeros_like(weights)

    def step(self, gradients: Weights) -> None:
        before = {name: self.weights[name].clone() for name in gradients}
        super().step(
            {
                name: g.float()
                .addcmul(self.importance[name], before[name] - self.anchor[name], value=2)
                .to(g.dtype)
                for name, g in gradients.items()
            }
        )
        for name, gradient in gradients.items():
            self.path[name].addcmul_(gradient, before[name].sub_(self.weights[name]))

    def end_task(self, strength: float) -> None:
        for name, weight in self.weights.items():
            travelled = (weight - self.anchor[name]).square() + DAMPING
            self.importance[name] += strength * self.path[name].clamp(min=0) / travelled
            self.anchor[name].copy_(weight)
            self.path[name].zero_()

    def tensors(self) -> Iterator[Tensor]:
        yield from super().tensors()
        for group in (self.anchor, self.importance, self.path):
            yield from group.values()

    def synapses(self) -> list[Tensor]:
        return [
            tensor
            for group in (self.anchor, self.importance, self.path)
            for tensor in group.values()
        ]


def reconstruct(extractor: Extractor, outer: Weights, inner: Weights, images: Tensor) -> Tensor:
    """Down through the extractor and the layer, with these weights for each, and up again."""
    features = extractor.network.encode(outer, images).float()
    return extractor.network.decode(outer, layer.decode(inner, layer.encode(inner, features)))


def distil(
    extractor: Extractor,
    top: Layer,
    teachers: list[tuple[Weights, Weights]],
    strength: float,
    images: Tensor,
    epochs: int,
    random: torch.Generator,
) -> int:
    """Learning without Forgetting (Li and Hoiem, 2016). Gives the number of updates.

    Lowers the cross-entropy between the present reconstruction and that of each earlier task's
    frozen network. It is linear in its target, so the targets are blended once beforehand.
    """
    shares = [1 - 1 / (task + 2) for task in range(len(teachers))]
    optimisers, updates = (extractor.sgd, top.sgd), 0
    with cuda_arithmetic(extractor.precision):
        blend = torch.zeros_like(images)
        for share, (outer, inner) in zip(shares, teachers, strict=True):
            blend += share * reconstruct(extractor, moved(outer, images.device), inner, images)
        pairs = torch.stack([images, (blend / sum(shares)).clamp(0, 1)], dim=1)
        for sgd in optimisers:
            sgd.forget_momentum()
        for _ in range(epochs):
            for pair in minibatches(pairs, extractor.settings.minibatch, random):
                output = reconstruct(extractor, extractor.sgd.working, top.sgd.working, pair[:, 0])
                # A diverged network is caught by its reconstruction error, and must not crash here.
                loss = (
                    strength * sum(shares) * F.binary_cross_entropy(output.nan_to_num(), pair[:, 1])
                )
                weights = [weight for sgd in optimisers for weight in sgd.working.values()]
                gradients = iter(torch.autograd.grad(loss, weights))
                for sgd in optimisers:
                    sgd.step({name: next(gradients) for name in sgd.working})
                updates += 1
    return updates
