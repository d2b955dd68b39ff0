"""When a layer grows or prunes a node: statistical process control on its bias and variance."""

import math
from dataclasses import astuple, dataclass
from typing import Literal

import torch
from torch import Tensor

from clsweep.learners.base import State
from clsweep.learners.kiera import layer
from clsweep.learners.optimisers import Weights

MIN_NODES = 10
PRUNE_AFTER = 20


@dataclass
class Chart:
    """A quantity's running mean and deviation, and the least that each has been since a reset."""

    count: int = 0
    mean: float = 0
    squares: float = 0
    least_mean: float = math.inf
    least_deviation: float = math.inf

    @property
    def deviation(self) -> float:
        return math.sqrt(self.squares / self.count)

    def observe(self, value: float) -> None:
        self.count += 1
        offset = value - self.mean
        self.mean += offset / self.count
        self.squares += offset * (value - self.mean)
        self.least_mean = min(self.least_mean, self.mean)
        self.least_deviation = min(self.least_deviation, self.deviation)

    def exceeds(self, sigmas: float) -> bool:
        return self.mean + self.deviation > self.least_mean + sigmas * self.least_deviation

    def reset(self) -> None:
        self.least_mean = self.least_deviation = math.inf


class NodeRule:
    def __init__(self, depth: int) -> None:
        """`depth` counts layers from 1."""
        self.depth = depth
        self.bias, self.variance = Chart(), Chart()
        self.forget_input()

    def forget_input(self) -> None:
        self.mean_input, self.minibatches = torch.zeros(1, 1), 0

    def observe_input(self, x: Tensor) -> None:
        self.minibatches += 1
        self.mean_input = self.mean_input.lerp(x.mean(0, keepdim=True), 1 / self.minibatches)

    def measure(self, w: Weights) -> tuple[float, float]:
        """The network's bias and variance at the mean input."""
        m = self.mean_input
        h = layer.encode(w, m)
        decoded, of_squares = layer.decode(w, torch.cat([h, h * h])).numpy()
        mean = m.numpy()[0]
        error = decoded - mean
        return float(error @ error) / len(mean), float(of_squares.sum() - mean @ mean) / len(mean)

    def decide(self, bias: float, variance: float, nodes: int) -> Literal["grow", "prune"] | None:
        self.bias.observe(bias)
        if self.variance.count < PRUNE_AFTER:
            self.variance.reset()
        self.variance.observe(variance)
        if self.bias.exceeds(self._sigmas(bias)):
            self.bias.reset()
            return "grow"
        may_prune = self.variance.count >= PRUNE_AFTER and nodes > MIN_NODES
        if may_prune and self.variance.exceeds(2 * self._sigmas(variance)):
            self.variance.reset()
            return "prune"
        return None

    def _sigmas(self, value: float) -> float:
        return (math.log(self.depth) + 1) * (1.3 * math.exp(min(-value, 700)) + 0.7)

    def state_dict(self) -> State:
        charts = {"bias": astuple(self.bias), "variance": astuple(self.variance)}
        return charts | {"input": (self.mean_input, self.minibatches)}

    def load_state_dict(self, state: State) -> None:
        self.bias, self.variance = Chart(*state["bias"]), Chart(*state["variance"])
        self.mean_input, self.minibatches = state["input"]
