"""STAM: Smith, Taylor, Baer and Dovrolis, IJCAI 2021. Online clustering of patches."""

from collections.abc import Iterator
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional as F

from clsweep.learners.base import Learner, LearnerSettings, Shape, State
from clsweep.learners.baselines.patch_memory import DRAWS, PatchMemory, Rules, patches
from clsweep.learners.devices import choose_precision
from clsweep.randomness import generator


class StamSettings(LearnerSettings):
    patch_sizes: tuple[Annotated[int, Field(ge=2)], ...] | None = Field(None, min_length=1)
    """One layer for each. Unset: the authors' for MNIST, or if in colour for CIFAR-10, scaled."""
    stride: int | None = Field(None, ge=1)
    """Unset: 1 for MNIST and 2 for CIFAR-10, scaled."""
    short_term: int | None = Field(None, ge=2, le=20_000)
    """Slots in each layer's short-term memory: the paper's Delta. Unset: 400, or 2500 in colour."""
    rate: float = Field(0.1, gt=0, lt=1)
    """How far a matched centroid moves: alpha."""
    novelty: float = Field(0.95, gt=0, le=1)
    """The quantile of recent distances past which a patch is novel: beta."""
    consolidation: int = Field(30, ge=1)
    """Images that must match a centroid before it lasts: theta."""
    margin: float = Field(0.15, ge=0, le=1)
    """How far over chance a centroid's best class must be for it to vote: gamma."""
    exact: bool = False
    """Look for the nearest centroid in float32."""

    def check(self, shape: Shape) -> None:
        if max(self.geometry(shape)[0]) > min(shape[1:]):
            raise ValueError(
                f"its patches are larger than {shape[1]}x{shape[2]}. Lower learner.patch_sizes"
            )

    def geometry(self, shape: Shape) -> tuple[tuple[int, ...], int, int]:
        """Patch sizes, stride and short-term slots."""
        side, sizes, stride, slots = (
            (28, (8, 13, 20), 1, 400) if shape[0] == 1 else (32, (12, 18, 22), 2, 2500)
        )
        scale = min(shape[1:]) / side
        scaled = tuple(max(3, round(size * scale)) for size in sizes)
        return (
            self.patch_sizes or scaled,
            self.stride or max(1, round(stride * scale)),
            self.short_term or slots,
        )


class Stam(Learner):
    Settings = StamSettings
    settings: StamSettings

    def __init__(self, settings: StamSettings, shape: Shape, seed: int, device: torch.device):
        super().__init__(settings, shape, seed, device)
        self.patch_sizes, self.stride, slots = settings.geometry(shape)
        self.precision = choose_precision(device, settings.exact or device.type == "cuda")
        dtype = getattr(torch, self.precision)
        rules = Rules(settings.rate, settings.novelty, settings.consolidation)
        self.layers = [
            PatchMemory(slots, shape[0] * size**2, rules, device, dtype)
            for size in self.patch_sizes
        ]
        self.seen = 0

    def _patches(self, depth: int, images: Tensor) -> Iterator[Tensor]:
        for run in images.split(128 if images.is_cuda else 4):  # On a CPU, what stays in cache.
            yield patches(run, self.patch_sizes[depth], self.stride)

    def learn(self, images: Tensor) -> dict[str, float]:
        novel = 0
        for depth, layer in enumerate(self.layers):  # The layers know nothing of each other.
            each_image = (rows for run in self._patches(depth, images) for rows in run)
            for number, rows in enumerate(each_image, start=self.seen):
                novel += layer.learn(
                    rows, generator(self.seed, "draws", depth, number).random(DRAWS)
                )
        self.seen += len(images)
        return {"novel_patches": novel / len(images)}

    def _matches(self, depth: int, images: Tensor) -> Tensor:
        """The lasting centroid nearest to each patch of each image."""
        layer = self.layers[depth]
        found = [
            layer.nearest(run.flatten(0, 1), layer.lasting) for run in self._patches(depth, images)
        ]
        return torch.cat(found).view(len(images), -1)

    def embed(self, images: Tensor) -> Tensor:
        """The set of last-layer centroids that an image's patches match, at length 1."""
        count = len(self.layers[-1].pool[self.layers[-1].lasting])
        return F.normalize(
            images.new_zeros(len(images), count).scatter_(1, self._matches(-1, images), 1)
        )

    def cluster(self, images: Tensor) -> Tensor:
        """The last-layer centroid that matches the middle of the image."""
        size, layer = self.patch_sizes[-1], self.layers[-1]
        top, left = ((side - size) // 2 for side in self.shape[1:])
        middle = images[:, :, top : top + size, left : left + size]
        return layer.nearest(patches(middle, size, 1)[:, 0], layer.lasting)

    def class_scores(self, images: Tensor, labelled: Tensor, labels: Tensor) -> Tensor:
        scores = images.new_zeros(len(images), int(labels.max()) + 1)
        for depth in range(len(self.layers)):
            votes = self._votes(depth, labelled, labels)
            scores += F.embedding_bag(self._matches(depth, images), votes, mode="mean")
        return scores

    def _votes(self, depth: int, labelled: Tensor, labels: Tensor) -> Tensor:
        """What each centroid adds to each class's score: nothing, unless it is informative."""
        layer, nearest = self.layers[depth], self._matches(depth, labelled)
        runs = zip(
            self._patches(depth, labelled),
            nearest.split(128 if labelled.is_cuda else 4),
            strict=True,
        )
        distances = torch.cat(
            [
                layer.distances(run.flatten(0, 1), found.flatten(), layer.lasting)
                for run, found in runs
            ]
        ).view(nearest.shape)
        closeness = (-distances / distances.mean().clamp(min=1e-12)).exp()
        best = labelled.new_zeros(len(labelled), len(layer.pool[layer.lasting]))
        best.scatter_reduce_(1, nearest, closeness, "amax")
        sums = best.T @ F.one_hot(labels).float()
        share, best_class = (sums / (sums.sum(1, keepdim=True) + 1e-5)).max(1, keepdim=True)
        is_informative = share >= 1 / len(labels.unique()) + self.settings.margin
        return torch.zeros_like(sums).scatter_(1, best_class, share * is_informative)

    def sizes(self) -> dict[str, float]:
        lasting = [len(layer.pool[layer.lasting]) for layer in self.layers]
        return {
            "clusters": lasting[-1],
            "centroids": sum(lasting),
            "updates": 0,
            "stored_images": 0,
        }

    def pictures(self) -> dict[str, Tensor]:
        sheets = {}
        for size, layer in zip(self.patch_sizes, self.layers, strict=True):
            centroids = layer.pool[layer.lasting]
            shown = centroids[:: -(-len(centroids) // 32)].view(1, -1, self.shape[0], size, size)
            sheets[f"some {size}x{size} centroids, oldest first"] = shown / 4 + 0.5
        return sheets

    def state_dict(self) -> State:
        return {"layers": [layer.state_dict() for layer in self.layers], "seen": self.seen}

    def load_state_dict(self, state: State) -> None:
        self.seen = state["seen"]
        for layer, saved in zip(self.layers, state["layers"], strict=True):
            layer.load_state_dict(saved)
