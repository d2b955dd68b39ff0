"""KIERA's three feature extractors, as functions of named weights, for images of any size."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

from clsweep.learners.base import Shape
from clsweep.learners.kernels import convolutions
from clsweep.learners.optimisers import Weights


def xavier(shape: tuple[int, ...], random: torch.Generator) -> Tensor:
    return torch.nn.init.xavier_uniform_(torch.empty(shape), generator=random)


class Network(ABC):
    features: int

    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    @abstractmethod
    def initial_weights(self, random: torch.Generator) -> Weights: ...

    @abstractmethod
    def encode(self, w: Weights, images: Tensor) -> Tensor: ...

    @abstractmethod
    def decode(self, w: Weights, features: Tensor) -> Tensor: ...


class Convolutional(Network):
    """Images are padded with black to a multiple of `shrink`, and cropped again when decoded."""

    channels: tuple[int, ...]
    kernels: tuple[int, int]
    """Of the encoder and of the decoder."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.depth = len(self.channels)
        self.shrink = 2**self.depth
        self.grid = (-(-shape[1] // self.shrink), -(-shape[2] // self.shrink))
        self.features = self.channels[-1] * math.prod(self.grid)

    def initial_weights(self, random: torch.Generator) -> Weights:
        weights = {}
        for depth, inner in enumerate(self.channels):
            outer = (self.shape[0], *self.channels)[depth]
            for side, kernel, outputs in zip(
                ("down", "up"), self.kernels, (inner, outer), strict=True
            ):
                weights[f"{side}.{depth}"] = xavier((inner, outer, kernel, kernel), random)
                bound = 1 / math.sqrt(outer * kernel**2)  # torch's default, which the authors keep
                bias = torch.empty(outputs).uniform_(-bound, bound, generator=random)
                weights[f"{side}.{depth}.bias"] = bias
        return weights

    def encode(self, w: Weights, images: Tensor) -> Tensor:
        if any(extra := [-side % self.shrink for side in self.shape[1:]]):
            images = F.pad(images, (0, extra[1], 0, extra[0]))
        maps = self.arrange(images)
        for depth in range(self.depth):
            maps = self.down(maps, w[f"down.{depth}"], w[f"down.{depth}.bias"])
        return self.restore(maps, len(images)).flatten(1)

    def decode(self, w: Weights, features: Tensor) -> Tensor:
        maps = self.arrange(features.unflatten(1, (self.channels[-1], *self.grid)))
        for depth in reversed(range(self.depth)):
            maps = self.up(maps, w[f"up.{depth}"], w[f"up.{depth}.bias"])
            maps = maps.relu_() if depth else maps.sigmoid_()
        return self.restore(maps, len(features))[:, :, : self.shape[1], : self.shape[2]]

    def arrange(self, maps: Tensor) -> Tensor:
        """(N, C, H, W) in the layout in which `down` and `up` are fastest."""
        return maps.contiguous(memory_format=torch.channels_last)

    def restore(self, maps: Tensor, count: int) -> Tensor:
        return maps

    @abstractmethod
    def down(self, maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """Halve the sides, ending in a ReLU."""

    @abstractmethod
    def up(self, maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """Double the sides."""


class Pooling(Convolutional):
    channels, kernels = (16, 4), (3, 2)

    def down(self, maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return F.max_pool2d(F.conv2d(maps, weight, bias, padding=1), 2).relu_()

    def up(self, maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return F.conv_transpose2d(maps, weight, bias, stride=2)


class CompiledPooling(Pooling):
    """The same network on CPU kernels of our own."""

    def arrange(self, maps: Tensor) -> Tensor:
        return convolutions.pack(maps)

    def restore(self, maps: Tensor, count: int) -> Tensor:
        return convolutions.unpack(maps, count)

    def down(self, maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return convolutions.ConvPoolRelu.apply(maps, weight, bias)

    def up(self, maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return convolutions.ConvTranspose.apply(maps, weight, bias)


class Strided(Convolutional):
    channels, kernels = (12, 24, 48), (4, 4)

    def down(self, maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return F.conv2d(maps, weight, bias, stride=2, padding=1).relu_()

    def up(self, maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return F.conv_transpose2d(maps, weight, bias, stride=2, padding=1)


class Dense(Network):
    """Fully connected, with the decoder's weights tied to the encoder's."""

    widths, features = (1000, 500), 500

    def initial_weights(self, random: torch.Generator) -> Weights:
        weights = {}
        for depth, inner in enumerate(self.widths):
            outer = (math.prod(self.shape), *self.widths)[depth]
            weights[f"tied.{depth}"] = xavier((inner, outer), random)
            weights[f"down.{depth}.bias"] = torch.zeros(inner)
            weights[f"up.{depth}.bias"] = torch.zeros(outer)
        return weights

    def encode(self, w: Weights, images: Tensor) -> Tensor:
        rows = images.flatten(1).to(w["tied.0"].dtype)
        for depth in range(len(self.widths)):
            rows = F.linear(rows, w[f"tied.{depth}"], w[f"down.{depth}.bias"]).relu_()
        return rows

    def decode(self, w: Weights, features: Tensor) -> Tensor:
        rows = features.to(w["tied.0"].dtype)
        for depth in reversed(range(len(self.widths))):
            rows = torch.addmm(w[f"up.{depth}.bias"], rows, w[f"tied.{depth}"])
            rows = rows.relu_() if depth else rows.float().sigmoid_()
        return rows.unflatten(1, self.shape)


def build(kind: str, shape: Shape, compiled: bool) -> Network:
    pooling = CompiledPooling if compiled else Pooling
    kinds: dict[str, Callable[[Shape], Network]] = {
        "pooling": pooling,
        "strided": Strided,
        "dense": Dense,
    }
    return kinds[kind](shape)
