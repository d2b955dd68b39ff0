"""When a layer grows or prunes a node: statistical process control on its bias and variance.

Bias and variance here are the two parts of the reconstruction error, and not weights.
"""

import math
from dataclasses import astuple, dataclass
from typing import Literal

import torch
from torch import Tensor

from clsweep.learners.base import State
from clsweep.learners.kiera import layer
from clsweep.learners.optimisers import Weights

MIN_NODES = 10
"""No layer is pruned to fewer, as in the authors' program."""
PRUNE_AFTER = 20
"""Observations before the variance's minima count and pruning may start, as in their program."""
MAX_EXPONENT = 700
"""Keeps `math.exp` from overflowing: the variance's estimate can be far below 0."""


@dataclass
class RunningStatistics:
    """A quantity's running mean and deviation (Welford's method), and the minimum of each."""

    count: int = 0
    mean: float = 0
    sum_of_squares: float = 0
    min_mean: float = math.inf
    min_deviation: float = math.inf

    @property
    def deviation(self) -> float:
        return math.sqrt(self.sum_of_squares / self.count)

    def observe(self, value: float) -> None:
        self.count += 1
        offset = value - self.mean
        self.mean += offset / self.count
        self.sum_of_squares += offset * (value - self.mean)
        self.min_mean = min(self.min_mean, self.mean)
        self.min_deviation = min(self.min_deviation, self.deviation)

    def has_risen(self, sigmas: float) -> bool:
        return self.mean + self.deviation > self.min_mean + sigmas * self.min_deviation

    def reset_minima(self) -> None:
        self.min_mean = self.min_deviation = math.inf


class NodeRule:
    """Grows a layer whose bias has risen (it underfits), and prunes one whose variance has."""

    def __init__(self, depth: int) -> None:
        """`depth` counts layers from 1."""
        self.depth = depth
        self.bias, self.variance = RunningStatistics(), RunningStatistics()
        self.reset_input()

    def reset_input(self) -> None:
        self.mean_input = torch.zeros(1, 1)
        """(1, inputs) from the first minibatch on. Until then it broadcasts to any width."""
        self.minibatches = 0

    def observe_input(self, x: Tensor) -> None:
        """Take a minibatch (N, inputs) into the running mean."""
        self.minibatches += 1
        self.mean_input = self.mean_input.lerp(x.mean(0, keepdim=True), 1 / self.minibatches)

    def bias_and_variance(self, w: Weights) -> tuple[float, float]:
        """Estimate both from the mean input m and its code h, averaging over the inputs.

        - bias = mean((decode(h) - m)^2)
        - variance = mean(decode(h^2) - m^2)
        """
        h = layer.encode(w, self.mean_input)
        decoded, decoded_squares = layer.decode(w, torch.cat([h, h * h])).numpy()
        m = self.mean_input.numpy()[0]
        error = decoded - m
        bias = float(error @ error) / len(m)
        variance = float(decoded_squares.sum() - m @ m) / len(m)
        return bias, variance

    def decide(self, bias: float, variance: float, nodes: int) -> Literal["grow", "prune"] | None:
        """Observe one bias and variance, and say what a layer of `nodes` nodes should do."""
        self.bias.observe(bias)
        if self.variance.count < PRUNE_AFTER:
            self.variance.reset_minima()
        self.variance.observe(variance)
        if self.bias.has_risen(self._sigmas(bias)):
            self.bias.reset_minima()
            return "grow"
        may_prune = self.variance.count >= PRUNE_AFTER and nodes > MIN_NODES
        if may_prune and self.variance.has_risen(2 * self._sigmas(variance)):
            self.variance.reset_minima()
            return "prune"
        return None

    def _sigmas(self, value: float) -> float:
        """The authors' confidence factor, (ln depth + 1) (1.3 exp(-value) + 0.7)."""
        return (math.log(self.depth) + 1) * (1.3 * math.exp(min(-value, MAX_EXPONENT)) + 0.7)

    def state_dict(self) -> State:
        return {
            "bias": astuple(self.bias),
            "variance": astuple(self.variance),
            "input": (self.mean_input, self.minibatches),
        }

    def load_state_dict(self, state: State) -> None:
        self.bias = RunningStatistics(*state["bias"])
        self.variance = RunningStatistics(*state["variance"])
        self.mean_input, self.minibatches = state["input"]
