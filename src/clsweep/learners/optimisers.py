"""Adam and SGD over named float32 weights.

A loss is computed from `working`: the weights themselves, or bfloat16 copies of those named in
`rounded`. For the latter one compiled pass reads the bfloat16 gradient, moves the weight and
rounds it again; as separate torch calls, the two casts cost more than the step.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clsweep.learners.kernels.optimisers import adam_step, sgd_step

Weights = dict[str, Tensor]


class Optimiser(ABC):
    def __init__(self, weights: Weights, moments: Sequence[Weights], rounded: Collection[str]):
        self.weights, self.moments = weights, moments
        self.working = {
            name: (weight.bfloat16() if name in rounded else weight.detach()).requires_grad_()
            for name, weight in weights.items()
        }
        self._flat = {
            name: [_flat(group[name]) for group in (self.working, weights, *moments)]
            for name in rounded
        }

    def minimise(self, loss: Tensor, names: Sequence[str] | None = None) -> None:
        """Take one step down `loss`, moving the named weights or else all."""
        names = names or list(self.weights)
        gradients = torch.autograd.grad(loss, [self.working[name] for name in names])
        self.step(dict(zip(names, gradients, strict=True)))

    def step(self, gradients: Weights) -> None:
        plain = [name for name in gradients if name not in self._flat]
        if plain:
            groups = (self.weights, gradients, *self.moments)
            self._step(*([group[name].contiguous() for name in plain] for group in groups))
        for name, arrays in self._flat.items():
            if name in gradients:
                self._step_rounded(_flat(gradients[name].contiguous()), *arrays)

    def tensors(self) -> Iterator[Tensor]:
        """All that a step changes."""
        for group in (self.weights, *self.moments):
            yield from group.values()

    @abstractmethod
    def _step(self, *groups: list[Tensor]) -> None: ...

    @abstractmethod
    def _step_rounded(self, *arrays: np.ndarray) -> None: ...


class Adam(Optimiser):
    """One step count serves all weights, also those that join late or sit a step out."""

    BETAS, EPSILON = (0.9, 0.999), 1e-8

    def __init__(
        self,
        weights: Weights,
        lr: float,
        rounded: Collection[str] = (),
        moments: Sequence[Weights] | None = None,
        steps: int = 0,
    ) -> None:
        super().__init__(weights, moments or [zeros_like(weights), zeros_like(weights)], rounded)
        self.lr = lr
        self._steps = next(iter(weights.values())).new_tensor(steps)

    def step(self, gradients: Weights) -> None:
        self._steps += 1
        super().step(gradients)

    def tensors(self) -> Iterator[Tensor]:
        yield from super().tensors()
        yield self._steps

    def _step(self, *groups: Any) -> None:
        weights, gradients, means, squares = groups
        torch._fused_adam_(
            *(weights, gradients, means, squares, [], [self._steps] * len(weights)),
            lr=self.lr,
            beta1=self.BETAS[0],
            beta2=self.BETAS[1],
            eps=self.EPSILON,
            weight_decay=0.0,
            amsgrad=False,
            maximize=False,
        )

    def _step_rounded(self, *arrays: np.ndarray) -> None:
        first, second = (1 - beta ** self._steps.item() for beta in self.BETAS)
        scale = math.sqrt(second)
        adam_step(*arrays, *self.BETAS, self.lr * scale / first, self.EPSILON * scale)


class Sgd(Optimiser):
    def __init__(
        self,
        weights: Weights,
        lr: float,
        momentum: float,
        weight_decay: float,
        rounded: Collection[str] = (),
    ) -> None:
        super().__init__(weights, [zeros_like(weights)], rounded)
        self.lr, self.momentum, self.weight_decay = lr, momentum, weight_decay

    def forget_momentum(self) -> None:
        for velocity in self.moments[0].values():
            velocity.zero_()

    def _step(self, *groups: Any) -> None:
        weights, gradients, velocities = groups
        torch._fused_sgd_(
            *(weights, gradients, velocities if self.momentum else []),
            lr=self.lr,
            momentum=self.momentum,
            weight_decay=self.weight_decay,
            dampening=0.0,
            nesterov=False,
            maximize=False,
            is_first_step=False,
        )

    def _step_rounded(self, *arrays: np.ndarray) -> None:
        sgd_step(*arrays, self.lr, self.momentum, self.weight_decay)


def zeros_like(weights: Weights) -> Weights:
    return {name: torch.zeros_like(weight) for name, weight in weights.items()}


def moved(weights: Weights, device: torch.device) -> Weights:
    return {name: weight.to(device, copy=True) for name, weight in weights.items()}


def _flat(tensor: Tensor) -> np.ndarray:
    """The tensor's own memory. NumPy has no bfloat16, so that comes as its bits."""
    flat = tensor.detach().view(-1)
    return (flat.view(torch.uint16) if flat.dtype == torch.bfloat16 else flat).numpy()
