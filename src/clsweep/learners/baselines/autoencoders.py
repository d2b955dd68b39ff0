"""DCN (Yang et al., 2017) and AE+KMeans, in KIERA's protocol and from KIERA's parts.

Both have its extractor, one layer of fixed width, its openings and its read-out, and no memory.
"""

from typing import ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor

from clsweep.learners.base import Learner, Shape, State
from clsweep.learners.baselines.regularisers import SynapticSgd, Teacher, distil
from clsweep.learners.distances import NearestNeighbours
from clsweep.learners.kiera.chunks import Chunk, Chunks
from clsweep.learners.kiera.extractor import IMAGES_SHOWN, Extractor, minibatches, reconstructions
from clsweep.learners.kiera.layer import Layer, initial_weights
from clsweep.learners.kiera.readout import layer_scores
from clsweep.learners.kiera.settings import AutoencoderSettings
from clsweep.learners.optimisers import Sgd, copy_to

KMEANS_ROUNDS = 10
"""Of Lloyd's algorithm on each chunk. Our choice: the KIERA paper gives none."""
SHOWN_PER_TASK = 4
"""Images kept from each task for the report's picture. They are never learnt from again."""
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
    """An autoencoder trained on reconstruction alone, with k-means on each chunk's codes.

    The AE+KMeans baseline of Pratama, Ashfahani and Lughofer, "Unsupervised Continual Learning via
    Self-Adaptive Deep Clustering Approach", arXiv 2106.14563, 2021.
    """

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
        self.centroids = torch.zeros(0, settings.nodes)
        self.counts = torch.zeros(0)
        """How many codes each centroid is the mean of, (K,)."""
        self.teachers: list[Teacher] = []
        self.shown = torch.zeros(0, *shape, device=device)
        self.updates = self.tasks_ended = 0

    def begin_task(self, batches: int, images: int) -> None:
        self.chunks.begin_task(images)

    def learn(self, images: Tensor) -> dict[str, float]:
        """Take a batch (N, C, H, W), and learn the chunks that it completes."""
        errors = [self._learn_chunk(chunk) for chunk in self.chunks.add(images)]
        return {"reconstruction_error": errors[-1]} if errors else {}

    def _learn_chunk(self, chunk: Chunk) -> float:
        """Train the extractor, the layer, then the centroids. Returns the reconstruction error."""
        settings, images = self.settings, chunk.images
        epochs = settings.opening_epochs if chunk.opens_task else 1
        error = self.extractor.train(images, epochs)
        features = self.extractor.encode(images).cpu()
        self.layer.sgd.reset_momentum()
        for epoch in range(epochs):
            random = self.generator("order", self.updates)
            for x in minibatches(features, settings.minibatch, random):
                self._step(x, is_first_epoch=epoch == 0)
                self.updates += 1
        if self.teachers:
            random, strength = self.generator("distil", self.updates), settings.lwf_strength
            self.updates += distil(
                self.extractor, self.layer, self.teachers, strength, images, epochs, random
            )
        self._update_centroids(self.embed(images).cpu())
        if chunk.opens_task:
            self.shown = torch.cat([self.shown, images[:SHOWN_PER_TASK]])[-IMAGES_SHOWN:]
        if chunk.ends_task:
            self._end_task()
        return error

    def _step(self, x: Tensor, is_first_epoch: bool) -> None:
        """Train the layer on a minibatch of features, (N, F)."""
        self.layer.step(x)

    def _update_centroids(self, codes: Tensor) -> None:
        """k-means on `codes` (N, nodes), in which a centroid keeps the weight of its old codes."""
        self._add_centroids(codes)
        centroids = self.centroids
        for _ in range(KMEANS_ROUNDS):
            nearest = NearestNeighbours(centroids).nearest(codes)
            centroids, counts = self._running_means(codes, nearest)
        self.centroids, self.counts = centroids, counts

    def _add_centroids(self, codes: Tensor) -> None:
        """Start centroids on the first `codes` (N, nodes), until there are enough."""
        new = codes[: self.settings.clusters - len(self.centroids)]
        self.centroids = torch.cat([self.centroids, new])
        self.counts = torch.cat([self.counts, torch.ones(len(new))])

    def _running_means(self, codes: Tensor, nearest: Tensor) -> tuple[Tensor, Tensor]:
        """What the centroids (K, nodes) and counts (K,) would be with `codes` (N, nodes) added.

        `nearest` (N,) is the centroid that each code joins.
        """
        counts = self.counts + torch.bincount(nearest, minlength=len(self.counts))
        moves = (codes - self.centroids[nearest]) / counts[nearest, None]
        return self.centroids.index_add(0, nearest, moves), counts

    def _end_task(self) -> None:
        if self.settings.regulariser == "lwf":
            frozen = {name: weight.detach() for name, weight in self.extractor.sgd.working.items()}
            self.teachers.append((copy_to(frozen, CPU), copy_to(self.layer.weights, CPU)))
        first_strength, later_strength = self.settings.si_strength
        for sgd in self._si_optimisers():
            sgd.end_task(later_strength if self.tasks_ended else first_strength)
        self.tasks_ended += 1

    def _si_optimisers(self) -> list[SynapticSgd]:
        return [sgd for sgd in (self.extractor.sgd, self.layer.sgd) if isinstance(sgd, SynapticSgd)]

    def embed(self, images: Tensor) -> Tensor:
        """The layer's codes: (N, C, H, W) to (N, nodes)."""
        return self.layer.encode(self.extractor.encode(images))

    def cluster(self, images: Tensor) -> Tensor | None:
        """The nearest centroid: (N, C, H, W) to (N,)."""
        if not len(self.centroids):
            return None
        return NearestNeighbours(self.centroids.to(self.device)).nearest(self.embed(images))

    def class_scores(self, images: Tensor, labelled: Tensor, labels: Tensor) -> Tensor | None:
        """KIERA's read-out: (N, C, H, W) to (N, labels.max() + 1).

        `labelled` is (M, C, H, W) and `labels` is (M,).
        """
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
            "synapses": [sgd.penalty_state() for sgd in self._si_optimisers()],
            "teachers": self.teachers,
            "clusters": (self.centroids, self.counts),
            "shown": self.shown,
            "counts": (self.updates, self.tasks_ended),
        }

    def load_state_dict(self, state: State) -> None:
        self.chunks.load_state_dict(state["chunks"], self.device)
        self.extractor.load_state_dict(state["extractor"])
        self.layer = Layer(copy_to(state["layer"], CPU), self.settings, self.optimiser)
        for sgd, saved in zip(self._si_optimisers(), state["synapses"], strict=True):
            for tensor, value in zip(sgd.penalty_state(), saved, strict=True):
                tensor.copy_(value)
        self.teachers, self.shown = state["teachers"], state["shown"].to(self.device)
        self.centroids, self.counts = state["clusters"]
        self.updates, self.tasks_ended = state["counts"]


class Dcn(AeKmeans):
    """The Deep Clustering Network: adds a clustering loss, and moves centroids at every step.

    Yang et al., 2017, as a baseline in the protocol of the KIERA paper (see `AeKmeans`).
    """

    Settings = DcnSettings
    settings: DcnSettings

    def _step(self, x: Tensor, is_first_epoch: bool) -> None:
        if not len(self.centroids):  # The first opening is the paper's pre-training.
            self.layer.step(x)
            return
        centroids = NearestNeighbours(self.centroids)
        self.layer.step(x, centroids, self.settings.clustering_weight)
        codes = self.layer.encode(x)
        self.centroids, counts = self._running_means(codes, centroids.nearest(codes))
        if is_first_epoch:  # An image counts once, however often it is seen.
            self.counts = counts

    def _update_centroids(self, codes: Tensor) -> None:
        """Only the first opening runs k-means. From then on `_step` moves the centroids."""
        if len(self.centroids):
            self._add_centroids(codes)
        else:
            super()._update_centroids(codes)
