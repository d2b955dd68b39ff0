"""Adam's step for all weights of one format in one kernel, which also rounds the working copies.

torch's own gives a program 65,536 numbers, so a network of three million keeps only a third of an
H100 busy.
"""

import math
from collections.abc import Collection, Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from clsweep.learners.optimisers import Adam, Weights

BLOCK = 1024
"""Numbers that a program moves."""


class FusedAdam(Adam):
    def __init__(
        self,
        weights: Weights,
        lr: float,
        bfloat16: Collection[str] = (),
        moments: Sequence[Weights] | None = None,
        steps: int = 0,
    ) -> None:
        super().__init__(weights, lr, bfloat16, moments)
        self.steps = self.steps.new_tensor(steps, dtype=torch.int64)
        self._parts: dict[tuple[str, ...], Tensor] = {}

    def step(self, gradients: Weights) -> None:
        self.steps += 1
        gradients = {name: gradient.contiguous() for name, gradient in gradients.items()}
        for dtype in dict.fromkeys(gradient.dtype for gradient in gradients.values()):
            names = tuple(name for name in gradients if gradients[name].dtype == dtype)
            groups = (gradients, self.working, self.weights, *self.moments)
            tensors = [tuple(group[name] for name in names) for group in groups]
            parts, constants = self._parts_of(names), (*self.BETAS, self.EPSILON, BLOCK)
            _step[(len(parts),)](*tensors, parts, self.steps, float(self.lr), *constants)

    def _parts_of(self, names: tuple[str, ...]) -> Tensor:
        """(programs, 3): a weight's place in `names`, a block's number in it, and its numbers."""
        if names not in self._parts:
            parts = [
                (which, block, min(BLOCK, size - block * BLOCK))
                for which, size in enumerate(self.weights[name].numel() for name in names)
                for block in range(math.ceil(size / BLOCK))
            ]
            self._parts[names] = self.steps.new_tensor(parts, dtype=torch.int32)
        return self._parts[names]


@triton.jit
def _pick(tensors: tl.tuple, which: tl.tensor) -> tl.tensor:
    """`tensors[which]`, where `which` is not known to the compiler."""
    chosen = tensors[0]
    for number in tl.static_range(1, len(tensors)):
        chosen = tl.where(which == number, tensors[number], chosen)
    return chosen


@triton.jit
def _step(
    gradients: tl.tuple,
    working: tl.tuple,
    weights: tl.tuple,
    means: tl.tuple,
    squares: tl.tuple,
    parts: tl.tensor,
    steps: tl.tensor,
    lr: tl.tensor,
    BETA1: tl.constexpr,
    BETA2: tl.constexpr,
    EPSILON: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    part = parts + 3 * tl.program_id(0)
    which, places = tl.load(part), tl.load(part + 1).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = tl.arange(0, BLOCK) < tl.load(part + 2)
    at_weight = _pick(weights, which) + places
    at_mean, at_square = _pick(means, which) + places, _pick(squares, which) + places
    gradient = tl.load(_pick(gradients, which) + places, inside, 0).to(tl.float32)
    mean = BETA1 * tl.load(at_mean, inside, 0) + (1 - BETA1) * gradient
    square = BETA2 * tl.load(at_square, inside, 0) + (1 - BETA2) * gradient * gradient
    weight = tl.load(at_weight, inside, 0)
    step = tl.load(steps).to(tl.float32)
    correction1 = 1 - tl.exp(step * tl.log(BETA1))
    correction2 = 1 - tl.exp(step * tl.log(BETA2))
    weight -= lr / correction1 * mean / (tl.sqrt(square / correction2) + EPSILON)
    tl.store(at_mean, mean, inside)
    tl.store(at_square, square, inside)
    tl.store(at_weight, weight, inside)
    tl.store(_pick(working, which) + places, weight, inside)
