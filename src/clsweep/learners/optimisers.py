"""Adam and SGD over named float32 weights, with mixed precision.

The learners change the shapes of their weights as they grow, so they keep them in plain dicts and
not in modules.

The float32 steps call torch's fused kernels by their private names. `torch.optim`'s public
functions take two to three times as long on weights as small as KIERA's.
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
    """Holds three things under each weight's name, all of its shape.

    - `weights`: the float32 weights, which a state saves.
    - `working`: what to compute a loss from. It is the weight itself, or a bfloat16 copy that each
      step refreshes if the name is in `bfloat16`.
    - `moments`: the running averages, as one dict for each kind.
    """

    def __init__(self, weights: Weights, moments: Sequence[Weights], bfloat16: Collection[str]):
        self.weights, self.moments = weights, moments
        self.working = {
            name: (weight.bfloat16() if name in bfloat16 else weight.detach()).requires_grad_()
            for name, weight in weights.items()
        }
        self._kernel_arrays = {
            name: [_flat_view(group[name]) for group in (self.working, weights, *moments)]
            for name in bfloat16
            if not weights[name].is_cuda
        }

    def minimise(self, loss: Tensor, names: Sequence[str] | None = None) -> None:
        """Take one step down the scalar `loss`, moving the named weights or else all."""
        names = names or list(self.weights)
        gradients = torch.autograd.grad(loss, [self.working[name] for name in names])
        self.step(dict(zip(names, gradients, strict=True)))

    def step(self, gradients: Weights) -> None:
        """Move the weights that have a gradient."""
        float32 = [name for name in gradients if name not in self._kernel_arrays]
        if float32:
            groups = (self.weights, gradients, *self.moments)
            lists = [[group[name].contiguous() for name in float32] for group in groups]
            self._step_float32(*lists)
        for name, arrays in self._kernel_arrays.items():
            if name in gradients:
                self._step_bfloat16(_flat_view(gradients[name].contiguous()), *arrays)

    def tensors(self) -> Iterator[Tensor]:
        """All that a step changes."""
        for group in (self.weights, *self.moments):
            yield from group.values()
        yield from (one.detach() for one in self.working.values() if one.dtype == torch.bfloat16)

    @abstractmethod
    def _step_float32(self, *lists: list[Tensor]) -> None:
        """Step many weights, given as lists: the weights, their gradients, and each moment."""

    @abstractmethod
    def _step_bfloat16(self, *arrays: np.ndarray) -> None:
        """Step one weight, given flat: its gradient, its working copy, itself, and each moment."""


class Adam(Optimiser):
    """One step count serves all weights, also those that join late or sit a step out."""

    BETAS = (0.9, 0.999)
    """The decay of the two moments: torch's default."""
    EPSILON = 1e-8
    """Added to the denominator: torch's default."""

    def __init__(
        self,
        weights: Weights,
        lr: float,
        bfloat16: Collection[str] = (),
        moments: Sequence[Weights] | None = None,
        steps: int = 0,
    ) -> None:
        super().__init__(weights, moments or [zeros_like(weights), zeros_like(weights)], bfloat16)
        self.lr = lr
        # A tensor on the weights' device, so that a CUDA graph can advance it.
        self.steps = next(iter(weights.values())).new_tensor(steps)

    def step(self, gradients: Weights) -> None:
        self.steps += 1
        super().step(gradients)

    def tensors(self) -> Iterator[Tensor]:
        yield from super().tensors()
        yield self.steps

    def _step_float32(self, *lists: Any) -> None:
        weights, gradients, means, squares = lists
        torch._fused_adam_(
            weights,
            gradients,
            means,
            squares,
            max_exp_avg_sqs=[],
            state_steps=[self.steps] * len(weights),
            lr=self.lr,
            beta1=self.BETAS[0],
            beta2=self.BETAS[1],
            eps=self.EPSILON,
            weight_decay=0.0,
            amsgrad=False,
            maximize=False,
        )

    def _step_bfloat16(self, *arrays: np.ndarray) -> None:
        correction1, correction2 = (1 - beta ** self.steps.item() for beta in self.BETAS)
        scale = math.sqrt(correction2)
        adam_step(*arrays, *self.BETAS, self.lr * scale / correction1, self.EPSILON * scale)


class Sgd(Optimiser):
    """SGD with momentum and weight decay, as in torch. Its one moment is the velocity."""

    def __init__(
        self,
        weights: Weights,
        lr: float,
        momentum: float,
        weight_decay: float,
        bfloat16: Collection[str] = (),
    ) -> None:
        super().__init__(weights, [zeros_like(weights)], bfloat16)
        self.lr, self.momentum, self.weight_decay = lr, momentum, weight_decay

    def reset_momentum(self) -> None:
        for velocity in self.moments[0].values():
            velocity.zero_()

    def _step_float32(self, *lists: Any) -> None:
        weights, gradients, velocities = lists
        torch._fused_sgd_(
            weights,
            gradients,
            velocities if self.momentum else [],
            lr=self.lr,
            momentum=self.momentum,
            weight_decay=self.weight_decay,
            dampening=0.0,
            nesterov=False,
            maximize=False,
            is_first_step=False,
        )

    def _step_bfloat16(self, *arrays: np.ndarray) -> None:
        sgd_step(*arrays, self.lr, self.momentum, self.weight_decay)


def zeros_like(weights: Weights) -> Weights:
    return {name: torch.zeros_like(weight) for name, weight in weights.items()}


def copy_to(weights: Weights, device: torch.device) -> Weights:
    return {name: weight.to(device, copy=True) for name, weight in weights.items()}


def _flat_view(tensor: Tensor) -> np.ndarray:
    """The tensor's own memory, flat. NumPy has no bfloat16, so that comes as its bits."""
    flat = tensor.detach().view(-1)
    if flat.dtype == torch.bfloat16:
        flat = flat.view(torch.uint16)
    return flat.numpy()
