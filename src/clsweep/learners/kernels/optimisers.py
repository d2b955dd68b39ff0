"""Adam and SGD steps for float32 weights that have a bfloat16 working copy.

One pass reads the bfloat16 gradient, moves the weight and rounds it into the copy. As separate
torch calls, the two casts cost more than the step.

All arrays are flat, of one length, and change in place. NumPy has no bfloat16, so `gradient` and
`working` are uint16 bits: the upper half of a float32's.
"""

from typing import Any

import numba
import numpy as np

from clsweep.learners.kernels.compiling import compiled

SMALLEST_MOMENT = 1e-30
"""Less counts as 0. A dead unit's moments would decay into subnormals, on which many CPUs crawl."""


@compiled(error_model="numpy")
def adam_step(
    gradient: np.ndarray,
    working: np.ndarray,
    weight: np.ndarray,
    mean: np.ndarray,
    square: np.ndarray,
    beta1: float,
    beta2: float,
    lr: float,
    epsilon: float,
) -> None:
    """`mean` and `square` are the moments. `lr` and `epsilon` include the bias correction."""
    mean_rate, square_rate = np.float32(1 - beta1), np.float32(1 - beta2)
    lr32, epsilon32 = np.float32(lr), np.float32(epsilon)
    for i in range(len(weight)):
        g = _from_bfloat16(gradient[i])
        m = _flush_to_zero(mean[i] + mean_rate * (g - mean[i]))
        v = _flush_to_zero(square[i] + square_rate * (g * g - square[i]))
        w = weight[i] - lr32 * m / (np.sqrt(v) + epsilon32)
        mean[i] = m
        square[i] = v
        weight[i] = w
        working[i] = _to_bfloat16(w)


@compiled(error_model="numpy")
def sgd_step(
    gradient: np.ndarray,
    working: np.ndarray,
    weight: np.ndarray,
    velocity: np.ndarray,
    lr: float,
    momentum: float,
    weight_decay: float,
) -> None:
    lr32, momentum32, decay32 = np.float32(lr), np.float32(momentum), np.float32(weight_decay)
    for i in range(len(weight)):
        g = _from_bfloat16(gradient[i]) + decay32 * weight[i]
        v = _flush_to_zero(momentum32 * velocity[i] + g)
        w = weight[i] - lr32 * v
        velocity[i] = v
        weight[i] = w
        working[i] = _to_bfloat16(w)


@numba.njit(inline="always")
def _from_bfloat16(bits: Any) -> Any:
    return np.uint32(np.uint32(bits) << np.uint32(16)).view(np.float32)


@numba.njit(inline="always")
def _to_bfloat16(value: Any) -> Any:
    """Round to the nearest, with ties to even, as torch does."""
    bits = np.float32(value).view(np.uint32)
    is_odd = np.uint32(bits >> np.uint32(16)) & np.uint32(1)
    return np.uint16(np.uint32(bits + np.uint32(0x7FFF) + is_odd) >> np.uint32(16))


@numba.njit(inline="always")
def _flush_to_zero(value: Any) -> Any:
    return np.float32(0) if abs(value) < np.float32(SMALLEST_MOMENT) else value
