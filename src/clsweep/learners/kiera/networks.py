"""KIERA's three feature extractors, as functions of named weights, for images of any size."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional as F

from clsweep.learners import fused
from clsweep.learners.base import Shape
from clsweep.learners.kernels import convolutions
from clsweep.learners.optimisers import Weights


def xavier(shape: tuple[int, ...], random: torch.Generator) -> Tensor:
    return torch.nn.init.xavier_uniform_(torch.empty(shape), generator=random)


def _initial_bias(size: int, fan_in: int, random: torch.Generator) -> Tensor:
    """torch's default for a convolution, which the authors keep."""
    bound = 1 / math.sqrt(fan_in)
    return torch.empty(size).uniform_(-bound, bound, generator=random)


class Network(ABC):
    """An autoencoder for images of one shape."""

    features: int
    """F, the length of an encoded image."""

    def __init__(self, shape: Shape) -> None:
        self.shape = shape

    @abstractmethod
    def initial_weights(self, random: torch.Generator) -> Weights: ...

    @abstractmethod
    def encode(self, w: Weights, images: Tensor) -> Tensor:
        """(N, C, H, W) to (N, F)."""

    @abstractmethod
    def decode(self, w: Weights, features: Tensor) -> Tensor:
        """(N, F) to (N, C, H, W) in [0, 1], or to vectors (N, D) of any value."""


class Convolutional(Network):
    """Each layer of the encoder halves the sides, and each of the decoder doubles them.

    Images are padded with black until their sides divide evenly, and cropped again when decoded.
    """

    channels: tuple[int, ...]
    """After each layer of the encoder."""
    down_kernel: int
    """The side of the encoder's kernels."""
    up_kernel: int
    """The side of the decoder's."""

    def __init__(self, shape: Shape) -> None:
        super().__init__(shape)
        self.depth = len(self.channels)
        _, height, width = shape
        stride = 2**self.depth
        self.padding = (0, -width % stride, 0, -height % stride)
        self.grid = (math.ceil(height / stride), math.ceil(width / stride))
        """The height and width of the innermost maps."""
        self.features = self.channels[-1] * math.prod(self.grid)

    def initial_weights(self, random: torch.Generator) -> Weights:
        weights = {}
        down, up = self.down_kernel, self.up_kernel
        for depth, (outer, inner) in enumerate(pairwise((self.shape[0], *self.channels))):
            weights[f"down.{depth}"] = xavier((inner, outer, down, down), random)
            weights[f"down.{depth}.bias"] = _initial_bias(inner, outer * down**2, random)
            weights[f"up.{depth}"] = xavier((inner, outer, up, up), random)
            weights[f"up.{depth}.bias"] = _initial_bias(outer, outer * up**2, random)
        return weights

    def encode(self, w: Weights, images: Tensor) -> Tensor:
        if any(self.padding):
            images = F.pad(images, self.padding)
        maps = self.pack(images)
        for depth in range(self.depth):
            maps = self.down(maps, w[f"down.{depth}"], w[f"down.{depth}.bias"])
        return self.unpack(maps, len(images)).flatten(1)

    def decode(self, w: Weights, features: Tensor) -> Tensor:
        maps = self.pack(features.unflatten(1, (self.channels[-1], *self.grid)))
        for depth in reversed(range(self.depth)):
            maps = self.up(maps, w[f"up.{depth}"], w[f"up.{depth}.bias"])
            maps = maps.relu_() if depth else maps.sigmoid_()
        return self.unpack(maps, len(features))[:, :, : self.shape[1], : self.shape[2]]

    def pack(self, maps: Tensor) -> Tensor:
        """(N, C, H, W) in the layout in which `down` and `up` are fastest."""
        return maps.contiguous(memory_format=torch.channels_last)

    def unpack(self, maps: Tensor, count: int) -> Tensor:
        """Undo `pack`, to (count, C, H, W)."""
        return maps

    @abstractmethod
    def down(self, maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """Packed maps (N, I, H, W) to (N, O, H/2, W/2), after a ReLU. `weight` is (O, I, k, k)."""

    @abstractmethod
    def up(self, maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        """Packed maps (N, I, H, W) to (N, O, 2H, 2W). `weight` is (I, O, k, k)."""


class Pooling(Convolutional):
    """The authors' network for MNIST: convolutions, each followed by max-pooling."""

    channels = (16, 4)
    down_kernel = 3
    up_kernel = 2

    def down(self, maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return F.max_pool2d(F.conv2d(maps, weight, bias, padding=1), 2).relu_()

    def up(self, maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return F.conv_transpose2d(maps, weight, bias, stride=2)


class CompiledPooling(Pooling):
    """The same network on CPU kernels of our own."""

    def pack(self, maps: Tensor) -> Tensor:
        return convolutions.pack(maps)

    def unpack(self, maps: Tensor, count: int) -> Tensor:
        return convolutions.unpack(maps, count)

    def down(self, maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return convolutions.ConvPoolRelu.apply(maps, weight, bias)

    def up(self, maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return convolutions.ConvTranspose.apply(maps, weight, bias)


class FusedPooling(Pooling):
    """The same network on GPU kernels of our own."""

    def pack(self, maps: Tensor) -> Tensor:
        return maps

    def down(self, maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        from clsweep.learners.fused.convolutions import ConvPoolRelu

        return ConvPoolRelu.apply(maps, weight, bias)

    def up(self, maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        from clsweep.learners.fused.convolutions import ConvTranspose

        return ConvTranspose.apply(maps, weight, bias)


class Strided(Convolutional):
    """The authors' network for CIFAR-10: convolutions of stride 2."""

    channels = (12, 24, 48)
    down_kernel = 4
    up_kernel = 4

    def down(self, maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return F.conv2d(maps, weight, bias, stride=2, padding=1).relu_()

    def up(self, maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        return F.conv_transpose2d(maps, weight, bias, stride=2, padding=1)


class Dense(Network):
    """The authors' network for Permuted MNIST: fully connected, with tied weights."""

    widths = (1000, 500)
    features = widths[-1]

    def initial_weights(self, random: torch.Generator) -> Weights:
        weights = {}
        for depth, (outer, inner) in enumerate(pairwise((math.prod(self.shape), *self.widths))):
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
            rows = rows.relu_() if depth else rows.float()
        is_vector = len(self.shape) == 1
        return rows if is_vector else rows.sigmoid_().unflatten(1, self.shape)


def build(kind: str, shape: Shape, device: torch.device, exact: bool) -> Network:
    """The network that the `extractor` setting names, on our own kernels unless it is `exact`."""
    if kind == "pooling" and not exact and device.type == "cpu":
        return CompiledPooling(shape)
    if kind == "pooling" and not exact and fused.is_available(device):
        return FusedPooling(shape)
    kinds: dict[str, Callable[[Shape], Network]] = {
        "pooling": Pooling,
        "strided": Strided,
        "dense": Dense,
    }
    return kinds[kind](shape)
