"""KIERA's training procedure: openings, drift, selective replay and the episodic memory."""

import torch
from torch import Tensor

from clsweep.learners.base import Learner, Shape, State
from clsweep.learners.distances import NearestNeighbours
from clsweep.learners.kiera import drift
from clsweep.learners.kiera.chunks import Chunk, Chunks
from clsweep.learners.kiera.extractor import Extractor, reconstructions
from clsweep.learners.kiera.readout import layer_scores
from clsweep.learners.kiera.settings import KieraSettings
from clsweep.learners.kiera.stack import Stack

KEPT_IMAGES = ("memory", "opening", "previous", "before_previous", "postponed")


class Kiera(Learner):
    Settings = KieraSettings
    settings: KieraSettings

    def __init__(self, settings: KieraSettings, shape: Shape, seed: int, device: torch.device):
        super().__init__(settings, shape, seed, device)
        self.chunks = Chunks(settings.chunk)
        self.extractor = Extractor(settings, shape, seed, device)
        self.stack = Stack(settings, seed)
        self.precision = self.extractor.precision
        self.verdict: drift.Verdict = "stable"
        self.earlier = 0
        """How many memories are from earlier tasks."""
        self.replayed = 0
        none = torch.zeros(0, *shape, device=device)
        self.memory = self.opening = self.previous = self.before_previous = self.postponed = none

    # Learning

    def begin_task(self, batches: int, images: int) -> None:
        self.chunks.begin_task(images)
        self.earlier = len(self.memory)

    def learn(self, images: Tensor) -> dict[str, float]:
        scalars: dict[str, float] = {}
        for chunk in self.chunks.add(images):
            scalars |= self._open(chunk.images) if chunk.opens_task else self._continue(chunk)
        return scalars

    def _open(self, images: Tensor) -> dict[str, float]:
        self.opening, epochs = images, self.settings.opening_epochs
        if self.stack.levels:
            return self._fit(images, epochs)[0]
        error = self.extractor.train(images, epochs)
        self.stack.deepen(self.extractor.encode(images).cpu())
        return {"reconstruction_error": error}

    def _continue(self, chunk: Chunk) -> dict[str, float]:
        self._look_for_drift(chunk.images)
        if self.verdict == "drift" and len(self.stack.levels) >= self.settings.max_layers:
            self.stack.reach("max_layers")
        elif self.verdict == "drift":
            start = torch.cat([self.opening, self.memory[: self.earlier]])
            self.stack.deepen(self.extractor.encode(start).cpu())
        # A chunk under a warning waits for the next, unless its task has no next.
        if self.verdict == "warning" and not chunk.ends_task:
            self.postponed = chunk.images
            return {}
        images, self.postponed = (
            torch.cat([self.postponed, chunk.images]),
            self.postponed[:0].clone(),
        )
        scalars, founders = self._fit(images, epochs=1)
        if self.settings.replay:
            self._remember(founders)
        return scalars

    def _look_for_drift(self, images: Tensor) -> None:
        warned = self.verdict == "warning"
        if self.verdict == "drift" or not len(self.previous):
            self.verdict = "stable"
        else:
            past = [self.previous, self.before_previous] if warned else [self.previous]
            verdict = drift.judge(self.extractor.encode(torch.cat([*past, images])))
            self.verdict = "stable" if warned and verdict == "warning" else verdict
        self.before_previous = self.previous if self.verdict == "warning" else images[:0].clone()
        self.previous = images

    def _fit(self, images: Tensor, epochs: int) -> tuple[dict[str, float], Tensor]:
        """Learn `images` beside the memories chosen now, and give those that founded a cluster."""
        memories = self.memory[: self.earlier]
        if len(memories):
            memories = memories[self.stack.least_covered(self.extractor.encode(memories))]
        self.replayed = len(memories)
        joined = torch.cat([images, memories])
        error = self.extractor.train(joined, epochs)
        founders = self.stack.learn(self.extractor.encode(joined).cpu(), len(images), epochs)
        return {"reconstruction_error": error}, images[torch.from_numpy(founders)]

    def _remember(self, images: Tensor) -> None:
        room = self.settings.max_memory - len(self.memory)
        if len(images) > room:
            self.stack.reach("max_memory")
        self.memory = torch.cat([self.memory, images[:room]])

    # Reading. Until the first opening is complete there are no layers.

    def _codes(self, images: Tensor) -> list[Tensor]:
        features = self.extractor.encode(images)
        return self.stack.codes(features) or [features]

    def embed(self, images: Tensor) -> Tensor:
        return torch.cat(self._codes(images), dim=1)

    def cluster(self, images: Tensor) -> Tensor | None:
        if not self.stack.levels:
            return None
        centroids = self.stack.levels[0].clusters.centroids.to(self.device)
        return NearestNeighbours(centroids).nearest(self._codes(images)[0])

    def class_scores(self, images: Tensor, labelled: Tensor, labels: Tensor) -> Tensor | None:
        if not self.stack.levels:
            return None
        layers = zip(self.stack.levels, self._codes(images), self._codes(labelled), strict=True)
        sharpness = self.settings.sharpness_for(self.shape)
        votes = [
            layer_scores(level.clusters.centroids, codes, known, labels, sharpness)
            for level, codes, known in layers
        ]
        return torch.stack(votes).sum(0)

    def sizes(self) -> dict[str, float]:
        levels = self.stack.levels
        return {
            "clusters": sum(len(level.clusters) for level in levels),
            "layers": len(levels),
            "nodes": sum(level.layer.nodes for level in levels),
            "updates": self.extractor.updates + self.stack.updates,
            "stored_images": len(self.memory),
            "replayed_images": self.replayed,
        }

    def pictures(self) -> dict[str, Tensor]:
        return reconstructions(self.extractor, self.memory if len(self.memory) else self.opening)

    def notes(self) -> list[str]:
        return [
            f"reached {name} ({getattr(self.settings, name)})" for name in self.stack.bounds_reached
        ]

    # Saving

    def state_dict(self) -> State:
        return {name: getattr(self, name) for name in KEPT_IMAGES} | {
            "chunks": self.chunks.state_dict(),
            "extractor": self.extractor.state_dict(),
            "stack": self.stack.state_dict(),
            "counts": (self.verdict, self.earlier, self.replayed),
        }

    def load_state_dict(self, state: State) -> None:
        for name in KEPT_IMAGES:
            setattr(self, name, state[name].to(self.device))
        self.chunks.load_state_dict(state["chunks"], self.device)
        self.extractor.load_state_dict(state["extractor"])
        self.stack.load_state_dict(state["stack"])
        self.verdict, self.earlier, self.replayed = state["counts"]
