"""A tied-weight ReLU autoencoder layer whose width can change. Its hidden values h are the codes.

It learns on the CPU whatever the device: KIERA decides before every minibatch whether to reshape
it, and one such step takes less time than the round trip to a GPU.
"""

import torch
from torch import Tensor

from clsweep.learners.distances import NearestNeighbours
from clsweep.learners.kiera.networks import xavier
from clsweep.learners.kiera.settings import AutoencoderSettings
from clsweep.learners.optimisers import Sgd, Weights, zeros_like

NODE_AXES = {"weight": 0, "bias": 0}
"""The weights that run over the layer's nodes, and along which axis."""
INPUT_AXES = {"weight": 1, "decoder_bias": 0}
"""The same for its inputs."""
MIN_DISTANCE = 1e-12
"""Keeps the gradient finite for a code that lies on its centroid."""


def initial_weights(inputs: int, nodes: int, random: torch.Generator) -> Weights:
    weight = xavier((nodes, inputs), random)
    return {"weight": weight, "bias": torch.zeros(nodes), "decoder_bias": torch.zeros(inputs)}


def encode(w: Weights, x: Tensor) -> Tensor:
    """(N, inputs) to (N, nodes), on the device of `x`."""
    return torch.addmm(w["bias"].to(x.device), x, w["weight"].to(x.device).T).relu_()


def decode(w: Weights, h: Tensor) -> Tensor:
    """(N, nodes) to (N, inputs), on the device of `h`."""
    return torch.addmm(w["decoder_bias"].to(h.device), h, w["weight"].to(h.device)).relu_()


def gradients(
    w: Weights, x: Tensor, centroids: NearestNeighbours | None, clustering_weight: float
) -> Weights:
    """The gradient of the layer's loss on `x` (N, inputs), for each weight.

        loss = mean((decode(h) - x)^2) + clustering_weight / 2 * mean |h - nearest centroid|

    Written out because at this size autograd's bookkeeping takes longer than the arithmetic.
    The sign of a ReLU's output is its derivative.
    """
    h = encode(w, x)
    output = decode(w, h)
    d_output = (output - x).mul_(output.sign_()).mul_(2 / x.numel())
    d_h = d_output @ w["weight"].T
    if centroids is not None:
        offset = h - centroids.references.index_select(0, centroids.nearest(h))
        distance = torch.linalg.vector_norm(offset, dim=1, keepdim=True).clamp_(min=MIN_DISTANCE)
        d_h.addcdiv_(offset, distance, value=clustering_weight / 2 / len(x))
    d_h *= h.sign()
    d_weight = (h.T @ d_output).addmm_(d_h.T, x)  # The decoder's part plus the encoder's.
    return {"weight": d_weight, "bias": d_h.sum(0), "decoder_bias": d_output.sum(0)}


class Layer:
    """The weights and their optimiser, which change shape together."""

    def __init__(self, weights: Weights, settings: AutoencoderSettings, optimiser: type[Sgd] = Sgd):
        self.sgd = optimiser(weights, settings.lr, settings.momentum, settings.weight_decay)

    @property
    def weights(self) -> Weights:
        return self.sgd.weights

    @property
    def nodes(self) -> int:
        return len(self.weights["bias"])

    @property
    def inputs(self) -> int:
        return len(self.weights["decoder_bias"])

    def encode(self, x: Tensor) -> Tensor:
        """(N, inputs) to (N, nodes)."""
        return encode(self.weights, x)

    def step(
        self, x: Tensor, centroids: NearestNeighbours | None = None, clustering_weight: float = 0
    ) -> None:
        """Learn a minibatch (N, inputs). Without `centroids`, there is no clustering loss."""
        self.sgd.step(gradients(self.weights, x, centroids, clustering_weight))

    def add_node(self, random: torch.Generator) -> None:
        self._append(NODE_AXES, initial_weights(self.inputs, 1, random))

    def add_input(self, random: torch.Generator) -> None:
        self._append(INPUT_AXES, initial_weights(1, self.nodes, random))

    def remove_node(self, index: int) -> None:
        self._remove(NODE_AXES, index)

    def remove_input(self, index: int) -> None:
        self._remove(INPUT_AXES, index)

    def _append(self, axes: dict[str, int], new: Weights) -> None:
        weights, velocities = dict(self.weights), dict(self.sgd.moments[0])
        at_rest = zeros_like(new)
        for name, axis in axes.items():
            weights[name] = torch.cat([weights[name], new[name]], axis)
            velocities[name] = torch.cat([velocities[name], at_rest[name]], axis)
        self._set_weights(weights, velocities)

    def _remove(self, axes: dict[str, int], index: int) -> None:
        weights, velocities = dict(self.weights), dict(self.sgd.moments[0])
        for name, axis in axes.items():
            weights[name] = without(weights[name], index, axis)
            velocities[name] = without(velocities[name], index, axis)
        self._set_weights(weights, velocities)

    def _set_weights(self, weights: Weights, velocities: Weights) -> None:
        self.sgd = Sgd(weights, self.sgd.lr, self.sgd.momentum, self.sgd.weight_decay)
        self.sgd.moments = [velocities]


def without(tensor: Tensor, index: int, axis: int) -> Tensor:
    """A copy of `tensor` that lacks one slice along `axis`, like `np.delete`."""
    before, _, after = tensor.tensor_split([index, index + 1], axis)
    return torch.cat([before, after], axis)
