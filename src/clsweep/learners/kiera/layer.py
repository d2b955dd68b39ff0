"""A tied-weight ReLU autoencoder layer whose width can change.

It learns on the CPU whatever the device: KIERA decides before every minibatch whether to reshape
it, and one such step takes less time than the round trip to a GPU.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from clsweep.learners.distances import NearestNeighbours
from clsweep.learners.kiera.networks import xavier
from clsweep.learners.kiera.settings import AutoencoderSettings
from clsweep.learners.optimisers import Sgd, Weights, zeros_like

NODES = {"weight": 0, "bias": 0}
INPUTS = {"weight": 1, "decoder_bias": 0}
"""The axis along which each weight runs over the layer's nodes, or over its inputs."""


def initial_weights(inputs: int, nodes: int, random: torch.Generator) -> Weights:
    weight = xavier((nodes, inputs), random)
    return {"weight": weight, "bias": torch.zeros(nodes), "decoder_bias": torch.zeros(inputs)}


def encode(w: Weights, x: Tensor) -> Tensor:
    return torch.addmm(w["bias"].to(x.device), x, w["weight"].to(x.device).T).relu_()


def decode(w: Weights, h: Tensor) -> Tensor:
    return torch.addmm(w["decoder_bias"].to(h.device), h, w["weight"].to(h.device)).relu_()


def gradients(
    w: Weights, x: Tensor, centroids: NearestNeighbours | None, clustering_weight: float
) -> Weights:
    """Of mean((decode(h) - x)^2) + clustering_weight / 2 * mean |h - nearest centroid|.

    Written out because at this size autograd's bookkeeping takes longer than the arithmetic.
    """
    h = encode(w, x)
    output = decode(w, h)
    d_output = (output - x).mul_(output.sign_()).mul_(2 / x.numel())
    d_h = d_output @ w["weight"].T
    if centroids is not None:
        away = h - centroids.references.index_select(0, centroids.nearest(h))
        distance = torch.linalg.vector_norm(away, dim=1, keepdim=True).clamp_(min=1e-12)
        d_h.addcdiv_(away, distance, value=clustering_weight / 2 / len(x))
    d_h *= h.sign()
    d_weight = (h.T @ d_output).addmm_(d_h.T, x)
    return {"weight": d_weight, "bias": d_h.sum(0), "decoder_bias": d_output.sum(0)}


class Layer:
    def __init__(self, weights: Weights, settings: AutoencoderSettings, optimiser: type[Sgd] = Sgd):
        self.sgd = optimiser(weights, settings.lr, settings.momentum, settings.weight_decay)

    @property
    def weights(self) -> Weights:
        return self.sgd.weights

    @property
    def nodes(self) -> int:
        return len(self.weights["bias"])

    def encode(self, x: Tensor) -> Tensor:
        return encode(self.weights, x)

    def step(
        self, x: Tensor, centroids: NearestNeighbours | None = None, clustering_weight: float = 0
    ) -> None:
        self.sgd.step(gradients(self.weights, x, centroids, clustering_weight))

    def add(self, axes: dict[str, int], random: torch.Generator) -> None:
        """Add a last node (`axes` is NODES) or a last input (INPUTS)."""
        nodes, inputs = self.weights["weight"].shape
        new = initial_weights(*((inputs, 1) if axes is NODES else (1, nodes)), random)
        self._reshape(axes, lambda old, extra, axis: torch.cat([old, extra], axis), new)

    def remove(self, axes: dict[str, int], number: int) -> None:
        self._reshape(axes, lambda old, _, axis: without(old, number, axis), self.weights)

    def _reshape(
        self, axes: dict[str, int], change: Callable[[Tensor, Tensor, int], Tensor], new: Weights
    ) -> None:
        old = self.sgd
        weights, velocities = (
            group | {name: change(group[name], extra[name], axis) for name, axis in axes.items()}
            for group, extra in ((old.weights, new), (old.moments[0], zeros_like(new)))
        )
        self.sgd = Sgd(weights, old.lr, old.momentum, old.weight_decay)
        self.sgd.moments = [velocities]


def without(tensor: Tensor, number: int, axis: int) -> Tensor:
    before, _, after = tensor.tensor_split([number, number + 1], axis)
    return torch.cat([before, after], axis)
