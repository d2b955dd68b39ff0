"""KIERA's stack of layers, each with its own clusters, and how they reshape together."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from clsweep.learners.base import State, seeded
from clsweep.learners.distances import NearestNeighbours
from clsweep.learners.kiera.clusters import Clusters
from clsweep.learners.kiera.extractor import minibatches
from clsweep.learners.kiera.layer import INPUTS, NODES, Layer, initial_weights, without
from clsweep.learners.kiera.nodes import NodeRule
from clsweep.learners.kiera.settings import KieraSettings
from clsweep.learners.optimisers import moved
from clsweep.randomness import generator


@dataclass
class Level:
    layer: Layer
    rule: NodeRule
    clusters: Clusters


class Stack:
    """Takes the extractor's features, on the CPU."""

    def __init__(self, settings: KieraSettings, seed: int) -> None:
        self.settings, self.seed = settings, seed
        self.levels: list[Level] = []
        self.updates = 0
        self.bounds_reached: list[str] = []

    def reach(self, bound: str) -> None:
        if bound not in self.bounds_reached:
            self.bounds_reached.append(bound)

    def codes(self, features: Tensor) -> list[Tensor]:
        """Each layer's codes, on the features' device."""
        codes = [features]
        for level in self.levels:
            codes.append(level.layer.encode(codes[-1]))
        return codes[1:]

    def deepen(self, features: Tensor) -> None:
        """Add a layer, train it on reconstruction alone, and start its clusters."""
        settings, depth = self.settings, len(self.levels)
        x = [features, *self.codes(features)][-1]
        nodes = max(1, x.shape[1] // 2) if depth else settings.nodes
        weights = initial_weights(x.shape[1], nodes, seeded(self.seed, "layer", depth))
        no_clusters = Clusters.starting_at(torch.zeros(0, nodes))
        level = Level(Layer(weights, settings), NodeRule(depth + 1), no_clusters)
        self.levels.append(level)
        self._train(depth, x, settings.opening_epochs)
        codes = level.layer.encode(x)
        level.clusters = Clusters.starting_at(codes)
        self._fit(level, codes, settings.opening_epochs, may_found=True)

    def learn(self, features: Tensor, fresh: int, epochs: int) -> np.ndarray:
        """Rows after the first `fresh` are memories. Tells which fresh ones founded a cluster."""
        founders, x = np.zeros(fresh, bool), features
        for depth, level in enumerate(self.levels):
            self._train(depth, x, epochs)
            x = level.layer.encode(x)
            founders |= self._fit(level, x[:fresh], epochs, may_found=True)
            self._fit(level, x[fresh:], epochs, may_found=False)
        return founders

    def _fit(self, level: Level, codes: Tensor, epochs: int, may_found: bool) -> np.ndarray:
        random = generator(self.seed, "clusters", self.updates, may_found)
        limit = self.settings.max_clusters
        founders = level.clusters.fit(codes, epochs, limit if may_found else 0, random)
        if len(level.clusters) >= limit:
            self.reach("max_clusters")
        return founders

    def _train(self, depth: int, x: Tensor, epochs: int) -> None:
        settings, level = self.settings, self.levels[depth]
        level.layer.sgd.forget_momentum()
        centroids = _ruler(level.clusters)
        for epoch in range(epochs):
            random = seeded(self.seed, "layer order", self.updates)
            for minibatch in minibatches(x, settings.minibatch, random):
                if settings.grow_nodes:
                    if epoch == 0:
                        level.rule.observe_input(minibatch)
                    if self._reshape(depth):
                        centroids = _ruler(level.clusters)
                level.layer.step(minibatch, centroids, settings.clustering_weight)
                self.updates += 1

    def _reshape(self, depth: int) -> bool:
        """Grow or prune a node if the rule says so. The next layer and the centroids follow."""
        level, above = self.levels[depth], self.levels[depth + 1 : depth + 2]
        layer, rule, clusters = level.layer, level.rule, level.clusters
        decision = rule.decide(*rule.measure(layer.weights), layer.nodes)
        if decision == "grow" and layer.nodes >= self.settings.max_nodes:
            self.reach("max_nodes")
            return False
        if decision == "grow":
            random = seeded(self.seed, "node", self.updates)
            layer.add(NODES, random)
            value = layer.encode(rule.mean_input)[:, -1:]
            clusters.centroids = torch.cat([clusters.centroids, value.expand(len(clusters), 1)], 1)
            for upper in above:
                upper.layer.add(INPUTS, random)
                upper.rule.forget_input()
        elif decision == "prune":
            weakest = int(layer.encode(rule.mean_input).argmin())
            layer.remove(NODES, weakest)
            clusters.centroids = without(clusters.centroids, weakest, 1)
            for upper in above:
                upper.layer.remove(INPUTS, weakest)
                upper.rule.forget_input()
        return decision is not None

    def least_covered(self, features: Tensor) -> Tensor:
        """A mask of the rows whose coverage is under the mean in any layer."""
        mask = torch.zeros(len(features), dtype=torch.bool, device=features.device)
        for level, codes in zip(self.levels, self.codes(features), strict=True):
            gaps = NearestNeighbours(level.clusters.centroids.to(codes.device)).distance_to_nearest(
                codes
            )
            coverage = (gaps.min() - gaps).exp()  # exp(-distance), scaled so as not to underflow
            mask |= coverage < coverage.mean()
        return mask

    def state_dict(self) -> State:
        levels = [
            (level.layer.weights, level.rule.state_dict(), vars(level.clusters))
            for level in self.levels
        ]
        return {"levels": levels, "updates": self.updates, "bounds": self.bounds_reached}

    def load_state_dict(self, state: State) -> None:
        self.levels, self.updates, self.bounds_reached = [], state["updates"], state["bounds"]
        for depth, (weights, rule, clusters) in enumerate(state["levels"], start=1):
            layer = Layer(moved(weights, torch.device("cpu")), self.settings)
            self.levels.append(Level(layer, NodeRule(depth), Clusters(**clusters)))
            self.levels[-1].rule.load_state_dict(rule)


def _ruler(clusters: Clusters) -> NearestNeighbours | None:
    return NearestNeighbours(clusters.centroids) if len(clusters) else None
