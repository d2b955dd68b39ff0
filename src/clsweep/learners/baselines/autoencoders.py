"""DCN (Yang et al., 2017) and AE+KMeans, in KIERA's protocol and from KIERA's parts.

Both have its extractor, one layer of fixed width, its openings and its read-out, and no memory.
"""

from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from clsweep.learners.base import Learner, Shape, State
from clsweep.learners.baselines.regularisers import SynapticSgd, distil
from clsweep.learners.distances import NearestNeighbours
from clsweep.learners.kiera.chunks import Chunk, Chunks
from clsweep.learners.kiera.extractor import Extractor, minibatches, reconstructions
from clsweep.learners.kiera.layer import Layer, initial_weights
from clsweep.learners.kiera.readout import layer_scores
from clsweep.learners.kiera.settings import AutoencoderSettings
from clsweep.learners.optimisers import Sgd, Weights, moved

LLOYD_ROUNDS = 10
CPU = torch.device("cpu")


class AeKmeansSettings(AutoencoderSettings):
    clusters: int = Field(500, ge=1, le=100_000)
    """They start on the codes of the first images."""
    regulariser: Literal["none", "lwf", "si"] = "none"
    """Learning without Forgetting, Synaptic Intelligence, or neither."""
    lwf_strength: float = Field(5, ge=0)
    """Earlier task i, from 0, is weighted by this times 1 - 1 / (i + 2)."""
    si_strength: tuple[float, float] = (0.2, 0.8)
    """For the importance gathered in the first task, and in each later one."""


class DcnSettings(AeKmeansSettings):
    clustering_weight: float = Field(0.01, ge=0)
    """As KIERA's."""


class AeKmeans(Learner):
    """Trains on reconstruction alone, and runs k-means on each chunk's codes afterwards."""

    Settings: ClassVar[type[AeKmeansSettings]] = AeKmeansSettings
    settings: AeKmeansSettings

    def __init__(self, settings: AeKmeansSettings, shape: Shape, seed: int, device: torch.device):
        super().__init__(settings, shape, seed, device)
        self.optimiser = SynapticSgd if settings.regulariser == "si" else Sgd
        self.chunks = Chunks(settings.chunk)
        self.extractor = Extractor(settings, shape, seed, device, self.optimiser)
        self.precision = self.extractor.precision
        weights = initial_weights(
            self.extractor.network.features, settings.nodes, self.generator("layer")
        )
        self.layer = Layer(weights, settings, self.optimiser)
        self.centroids, self.counts = torch.zeros(0, settings.nodes), torch.zeros(0)
        self.teachers: list[tuple[Weights, Weights]] = []
        self.shown = torch.zeros(0, *shape, device=device)
        self.updates = self.tasks_ended = 0

    def begin_task(self, batches: int, images: int) -> None:
        self.chunks.begin_task(images)

    def learn(self, images: Tensor) -> dict[str, float]:
        errors = [self._learn_chunk(chunk) for chunk in self.chunks.add(images)]
        return {"reconstruction_error": errors[-1]} if errors else {}

    def _learn_chunk(self, chunk: Chunk) -> float:
        settings, images = self.settings, chunk.images
        epochs = settings.opening_epochs if chunk.opens_task else 1
        error = self.extractor.train(images, epochs)
        features = self.extractor.encode(images).cpu()
        self.layer.sgd.forget_momentum()
        for epoch in range(epochs):
            for x in minibatches(
                features, settings.minibatch, self.generator("order", self.updates)
            ):
                self._step(x, is_new=epoch == 0)
                self.updates += 1
        if self.teachers:
            random, strength = self.generator("distil", self.updates), settings.lwf_strength
            self.updates += distil(
                self.extractor, self.layer, self.teachers, strength, images, epochs, random
            )
        self._place_centroids(self.embed(images).cpu())
        if chunk.opens_task:
            self.shown = torch.cat([self.shown, images[:4]])[-24:]
        if chunk.ends_task:
            self._end_task()
        return error

    def _step(self, x: Tensor, is_new: bool) -> None:
        self.layer.step(x)

    def _place_centroids(self, codes: Tensor) -> None:
        """Lloyd's rounds, in which each centroid also stands for the codes that it had before."""
        self._add_centroids(codes)
        placed = self.centroids
        for _ in range(LLOYD_ROUNDS):
            placed, counts = self._pulled(codes, NearestNeighbours(placed).nearest(codes))
        self.centroids, self.counts = placed, counts

    def _add_centroids(self, codes: Tensor) -> None:
        new = codes[: self.settings.clusters - len(self.centroids)]
        self.centroids = torch.cat([self.centroids, new])
        self.counts = torch.cat([self.counts, torch.ones(len(new))])

    def _pulled(self, codes: Tensor, nearest: Tensor) -> tuple[Tensor, Tensor]:
        """The centroids and counts after each takes its codes into its running mean."""
        counts = self.counts + torch.bincount(nearest, minlength=len(self.counts))
        moves = (codes - self.centroids[nearest]) / counts[nearest, None]
        return self.centroids.index_add(0, nearest, moves), counts

    def _end_task(self) -> None:
        if self.settings.regulariser == "lwf":
            outer = {name: weight.detach() for name, weight in self.extractor.sgd.working.items()}
            self.teachers.append((moved(outer, CPU), moved(self.layer.weights, CPU)))
        for sgd in self._synaptic():
            sgd.end_task(self.settings.si_strength[self.tasks_ended > 0])
        self.tasks_ended += 1

    def _synaptic(self) -> list[SynapticSgd]:
        return [sgd for sgd in (self.extractor.sgd, self.layer.sgd) if isinstance(sgd, SynapticSgd)]

    def embed(self, images: Tensor) -> Tensor:
        return self.layer.encode(self.extractor.encode(images))

    def cluster(self, images: Tensor) -> Tensor | None:
        if not len(self.centroids):
            return None
        return NearestNeighbours(self.centroids.to(self.device)).nearest(self.embed(images))

    def class_scores(self, images: Tensor, labelled: Tensor, labels: Tensor) -> Tensor | None:
        if not len(self.centroids):
            return None
        sharpness = self.settings.sharpness_for(self.shape)
        return layer_scores(
            self.centroids, self.embed(images), self.embed(labelled), labels, sharpness
        )

    def sizes(self) -> dict[str, float]:
        updates = self.updates + self.extractor.updates
        return {"clusters": len(self.centroids), "updates": updates, "stored_images": 0}

    def pictures(self) -> dict[str, Tensor]:
        return reconstructions(self.extractor, self.shown)

    def state_dict(self) -> State:
        return {
            "chunks": self.chunks.state_dict(),
            "extractor": self.extractor.state_dict(),
            "layer": self.layer.weights,
            "synapses": [sgd.synapses() for sgd in self._synaptic()],
            "teachers": self.teachers,
            "clusters": (self.centroids, self.counts),
            "shown": self.shown,
            "counts": (self.updates, self.tasks_ended),
        }

    def load_state_dict(self, state: State) -> None:
        self.chunks.load_state_dict(state["chunks"], self.device)
        self.extractor.load_state_dict(state["extractor"])
        self.layer = Layer(moved(state["layer"], CPU), self.settings, self.optimiser)
        for sgd, saved in zip(self._synaptic(), state["synapses"], strict=True):
            for tensor, value in zip(sgd.synapses(), saved, strict=True):
                tensor.copy_(value)
        self.teachers, self.shown = state["teachers"], state["shown"].to(self.device)
        self.centroids, self.counts = state["clusters"]
        self.updates, self.tasks_ended = state["counts"]


class Dcn(AeKmeans):
    """Adds the clustering loss, and moves the centroids with each minibatch."""

    Settings = DcnSettings
    settings: DcnSettings

    def _step(self, x: Tensor, is_new: bool) -> None:
        if not len(self.centroids):  # The first opening is the paper's pre-training.
            return self.layer.step(x)
        centroids = NearestNeighbours(self.centroids)
        self.layer.step(x, centroids, self.settings.clustering_weight)
        codes = self.layer.encode(x)
        self.centroids, counts = self._pulled(codes, centroids.nearest(codes))
        self.counts = counts if is_new else self.counts
        return None

    def _place_centroids(self, codes: Tensor) -> None:
        if len(self.centroids):
            self._add_centroids(codes)
        else:
            super()._place_centroids(codes)
