"""KIERA's stack of layers, each with its own clusters, and how they change shape together."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from clsweep.learners.base import State, seeded
from clsweep.learners.distances import NearestNeighbours
from clsweep.learners.kiera.clusters import Clusters
from clsweep.learners.kiera.extractor import minibatches
from clsweep.learners.kiera.layer import Layer, initial_weights, without
from clsweep.learners.kiera.nodes import NodeRule
from clsweep.learners.kiera.settings import KieraSettings
from clsweep.learners.optimisers import copy_to
from clsweep.randomness import generator


@dataclass
class Level:
    """A layer, the rule for its width, and the clusters of its codes."""

    layer: Layer
    rule: NodeRule
    clusters: Clusters


class Stack:
    """A stacked autoencoder on the extractor's features, trained layer by layer on the CPU."""

    def __init__(self, settings: KieraSettings, seed: int) -> None:
        self.settings, self.seed = settings, seed
        self.levels: list[Level] = []
        self.updates = 0
        self.bounds_reached: list[str] = []
        """The names of the `max_*` settings that have held the learner back."""

    def note_bound(self, setting: str) -> None:
        if setting not in self.bounds_reached:
            self.bounds_reached.append(setting)

    def codes(self, features: Tensor) -> list[Tensor]:
        """(N, F) to each layer's (N, nodes), on the features' device."""
        codes, x = [], features
        for level in self.levels:
            x = level.layer.encode(x)
            codes.append(x)
        return codes

    def add_layer(self, features: Tensor) -> None:
        """Add a layer, train it to reconstruct `features` (N, F), and start its clusters."""
        settings, depth = self.settings, len(self.levels)
        if self.levels:
            x = self.codes(features)[-1]
            nodes = max(1, x.shape[1] // 2)
        else:
            x = features
            nodes = settings.nodes
        weights = initial_weights(x.shape[1], nodes, seeded(self.seed, "layer", depth))
        no_clusters = Clusters.starting_at(torch.zeros(0, nodes))
        level = Level(Layer(weights, settings), NodeRule(depth + 1), no_clusters)
        self.levels.append(level)
        self._train_layer(depth, x, settings.opening_epochs)
        codes = level.layer.encode(x)
        level.clusters = Clusters.starting_at(codes)
        self._update_clusters(level, codes, settings.opening_epochs, may_grow=True)

    def learn(self, features: Tensor, new: int, epochs: int) -> np.ndarray:
        """Train each layer in turn on `features` (N, F), and then update its clusters.

        The first `new` rows are from the stream. The rest are replayed, and start no clusters.
        Returns a mask (new,) of the focal points: the rows that started a cluster in any layer.
        """
        is_focal, x = np.zeros(new, bool), features
        for depth, level in enumerate(self.levels):
            self._train_layer(depth, x, epochs)
            x = level.layer.encode(x)
            is_focal |= self._update_clusters(level, x[:new], epochs, may_grow=True)
            self._update_clusters(level, x[new:], epochs, may_grow=False)
        return is_focal

    def least_covered(self, features: Tensor) -> Tensor:
        """The most forgotten of `features` (N, F), as a mask (N,).

        - A row's coverage in a layer is exp(-distance to the nearest centroid).
        - It is chosen if its coverage is under the mean in any layer.
        """
        mask = torch.zeros(len(features), dtype=torch.bool, device=features.device)
        for level, codes in zip(self.levels, self.codes(features), strict=True):
            centroids = NearestNeighbours(level.clusters.centroids.to(codes.device))
            distances = centroids.distance_to_nearest(codes)
            coverage = (distances.min() - distances).exp()  # Scaled so as not to underflow.
            mask |= coverage < coverage.mean()
        return mask

    def _update_clusters(
        self, level: Level, codes: Tensor, epochs: int, may_grow: bool
    ) -> np.ndarray:
        """Fit the clusters to `codes` (N, nodes). Returns a mask (N,) of those that started one."""
        random = generator(self.seed, "clusters", self.updates, may_grow)
        limit = self.settings.max_clusters
        is_focal = level.clusters.fit(codes, epochs, limit if may_grow else 0, random)
        if len(level.clusters) >= limit:
            self.note_bound("max_clusters")
        return is_focal

    def _train_layer(self, depth: int, x: Tensor, epochs: int) -> None:
        """Train on `x` (N, inputs). Before each minibatch, a node may be added or pruned."""
        settings, level = self.settings, self.levels[depth]
        level.layer.sgd.reset_momentum()
        for epoch in range(epochs):
            random = seeded(self.seed, "layer order", self.updates)
            for minibatch in minibatches(x, settings.minibatch, random):
                if settings.grow_nodes:
                    if epoch == 0:
                        level.rule.observe_input(minibatch)
                    self._grow_or_prune(depth)
                centroids = None
                if len(level.clusters):
                    centroids = NearestNeighbours(level.clusters.centroids)
                level.layer.step(minibatch, centroids, settings.clustering_weight)
                self.updates += 1

    def _grow_or_prune(self, depth: int) -> None:
        level = self.levels[depth]
        bias, variance = level.rule.bias_and_variance(level.layer.weights)
        decision = level.rule.decide(bias, variance, level.layer.nodes)
        above = self.levels[depth + 1] if depth + 1 < len(self.levels) else None
        if decision == "grow" and level.layer.nodes >= self.settings.max_nodes:
            self.note_bound("max_nodes")
        elif decision == "grow":
            _add_node(level, above, seeded(self.seed, "node", self.updates))
        elif decision == "prune":
            _prune_node(level, above)

    def state_dict(self) -> State:
        levels = [
            (level.layer.weights, level.rule.state_dict(), vars(level.clusters))
            for level in self.levels
        ]
        return {"levels": levels, "updates": self.updates, "bounds": self.bounds_reached}

    def load_state_dict(self, state: State) -> None:
        self.updates, self.bounds_reached = state["updates"], state["bounds"]
        self.levels = []
        for depth, (weights, rule_state, clusters) in enumerate(state["levels"], start=1):
            layer = Layer(copy_to(weights, torch.device("cpu")), self.settings)
            rule = NodeRule(depth)
            rule.load_state_dict(rule_state)
            self.levels.append(Level(layer, rule, Clusters(**clusters)))


def _add_node(level: Level, above: Level | None, random: torch.Generator) -> None:
    """Every centroid's new coordinate is the new node's value at the mean input."""
    level.layer.add_node(random)
    value = level.layer.encode(level.rule.mean_input)[:, -1:]
    clusters = level.clusters
    clusters.centroids = torch.cat([clusters.centroids, value.expand(len(clusters), 1)], 1)
    if above is not None:
        above.layer.add_input(random)
        above.rule.reset_input()


def _prune_node(level: Level, above: Level | None) -> None:
    """Remove the node that is least active at the mean input."""
    weakest = int(level.layer.encode(level.rule.mean_input).argmin())
    level.layer.remove_node(weakest)
    level.clusters.centroids = without(level.clusters.centroids, weakest, 1)
    if above is not None:
        above.layer.remove_input(weakest)
        above.rule.reset_input()
