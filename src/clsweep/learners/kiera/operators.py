"""CPU kernels for the two operators of the pooling extractor, with their gradients.

torch's convolutions are built for many channels. With 1, 4 and 16 they spend nine tenths of their
time on layout. These keep 16 images side by side, as (blocks, C, H, W, 16), and loop plainly.
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from clsweep.learners.lanes import (
    WIDTH,
    add,
    empty,
    fma,
    load,
    spread,
    store,
    where_equal,
    where_greater,
    zeros,
)

NO_WINNER = -1


def pack(maps: Tensor) -> Tensor:
    if spare := -len(maps) % WIDTH:
        maps = F.pad(maps, (0, 0, 0, 0, 0, 0, 0, spare))
    return maps.unflatten(0, (-1, WIDTH)).movedim(1, -1)


def unpack(packed: Tensor, count: int) -> Tensor:
    maps = packed.movedim(-1, 1).flatten(0, 1)
    return maps if len(maps) == count else maps[:count]


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


class ConvolvePool(torch.autograd.Function):
    """A padded 3x3 convolution, 2x2 max-pooling and a ReLU."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        padded, kernel = _pad(_array(maps)), _array(weight)
        pooled, winners = _convolve_pool(padded, kernel, _array(bias))
        ctx.arrays = padded, kernel, winners
        return torch.from_numpy(pooled)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        wanted = ctx.needs_input_grad[0]
        d_maps, *rest = _convolve_pool_back(*ctx.arrays, _array(gradients[0]), wanted)
        return torch.from_numpy(d_maps) if wanted else None, *map(torch.from_numpy, rest)


class Double(torch.autograd.Function):
    """A 2x2 transposed convolution of stride 2."""

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.arrays = _array(maps), _array(weight)
        return torch.from_numpy(_double(*ctx.arrays, _array(bias)))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        return tuple(map(torch.from_numpy, _double_back(*ctx.arrays, _array(gradients[0]))))


@numba.njit(cache=True)
def _pad(maps: Any) -> np.ndarray:
    blocks, channels, height, width, _ = maps.shape
    padded = zeros(blocks, channels, height + 2, width + 2)
    for n, c, y in np.ndindex(blocks, channels, height):
        for x in range(width):
            store(padded, (n, c, y + 1, x + 1), load(maps, (n, c, y, x)))
    return padded


@numba.njit(cache=True)
def _convolve_pool(padded: Any, kernel: Any, bias: Any) -> tuple[np.ndarray, np.ndarray]:
    """The result, and which of its four positions each cell came from."""
    blocks, inputs, height, width, _ = padded.shape
    shape = (blocks, len(kernel), height // 2 - 1, width // 2 - 1)
    pooled, winners = empty(*shape), empty(*shape)
    for n, row, o in np.ndindex(blocks, shape[2], len(kernel)):
        for column in range(shape[3]):
            a = b = c = d = spread(bias[o])
            for i in range(inputs):
                for down in range(3):
                    for across in range(3):
                        w, y, x = (
                            spread(kernel[o, i, down, across]),
                            2 * row + down,
                            2 * column + across,
                        )
                        a = fma(w, load(padded, (n, i, y, x)), a)
                        b = fma(w, load(padded, (n, i, y, x + 1)), b)
                        c = fma(w, load(padded, (n, i, y + 1, x)), c)
                        d = fma(w, load(padded, (n, i, y + 1, x + 1)), d)
            best, winner = spread(0), spread(NO_WINNER)
            for position, value in ((0, a), (1, b), (2, c), (3, d)):
                winner = where_greater(value, best, spread(position), winner)
                best = where_greater(value, best, value, best)
            store(pooled, (n, o, row, column), best)
            store(winners, (n, o, row, column), winner)
    return pooled, winners


@numba.njit(cache=True)
def _convolve_pool_back(
    padded: Any, kernel: Any, winners: Any, gradient: Any, to_maps: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    blocks, outputs, rows, columns, _ = gradient.shape
    inputs, zero = padded.shape[1], spread(0)
    d_kernel, d_bias = zeros(outputs, inputs, 3, 3), zeros(outputs)
    d_padded = zeros(blocks * to_maps, inputs, 2 * rows + 2, 2 * columns + 2)
    for n, row, o in np.ndindex(blocks, rows, outputs):
        for column in range(columns):
            g, winner = load(gradient, (n, o, row, column)), load(winners, (n, o, row, column))
            a, b = where_equal(winner, zero, g, zero), where_equal(winner, spread(1), g, zero)
            c, d = where_equal(winner, spread(2), g, zero), where_equal(winner, spread(3), g, zero)
            store(d_bias, (o,), add(load(d_bias, (o,)), add(add(a, b), add(c, d))))
            for i in range(inputs):
                for down in range(3):
                    for across in range(3):
                        y, x = 2 * row + down, 2 * column + across
                        total = fma(a, load(padded, (n, i, y, x)), zero)
                        total = fma(b, load(padded, (n, i, y, x + 1)), total)
                        total = fma(c, load(padded, (n, i, y + 1, x)), total)
                        total = fma(d, load(padded, (n, i, y + 1, x + 1)), total)
                        _add_to(d_kernel, (o, i, down, across), spread(1), total)
            for i in range(inputs * to_maps):
                for down in range(3):
                    for across in range(3):
                        w, y, x = (
                            spread(kernel[o, i, down, across]),
                            2 * row + down,
                            2 * column + across,
                        )
                        _add_to(d_padded, (n, i, y, x), w, a)
                        _add_to(d_padded, (n, i, y, x + 1), w, b)
                        _add_to(d_padded, (n, i, y + 1, x), w, c)
                        _add_to(d_padded, (n, i, y + 1, x + 1), w, d)
    return d_padded[:, :, 1:-1, 1:-1], _sum_lanes(d_kernel), _sum_lanes(d_bias)


@numba.njit(cache=True)
def _double(maps: Any, kernel: Any, bias: Any) -> np.ndarray:
    blocks, inputs, height, width, _ = maps.shape
    doubled = empty(blocks, len(bias), 2 * height, 2 * width)
    for n, y, o in np.ndindex(blocks, 2 * height, len(bias)):
        for column in range(width):
            left = right = spread(bias[o])
            for i in range(inputs):
                value = load(maps, (n, i, y // 2, column))
                left = fma(spread(kernel[i, o, y % 2, 0]), value, left)
                right = fma(spread(kernel[i, o, y % 2, 1]), value, right)
            store(doubled, (n, o, y, 2 * column), left)
            store(doubled, (n, o, y, 2 * column + 1), right)
    return doubled


@numba.njit(cache=True)
def _double_back(
    maps: Any, kernel: Any, gradient: Any
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    blocks, inputs, height, width, _ = maps.shape
    outputs = kernel.shape[1]
    d_maps = zeros(blocks, inputs, height, width)
    d_kernel, d_bias = zeros(inputs, outputs, 2, 2), zeros(outputs)
    for n, y, o in np.ndindex(blocks, 2 * height, outputs):
        for column in range(width):
            left, right = (
                load(gradient, (n, o, y, 2 * column)),
                load(gradient, (n, o, y, 2 * column + 1)),
            )
            _add_to(d_bias, (o,), spread(1), add(left, right))
            for i in range(inputs):
                place = (n, i, y // 2, column)
                value = load(maps, place)
                total = fma(spread(kernel[i, o, y % 2, 0]), left, load(d_maps, place))
                store(d_maps, place, fma(spread(kernel[i, o, y % 2, 1]), right, total))
                _add_to(d_kernel, (i, o, y % 2, 0), value, left)
                _add_to(d_kernel, (i, o, y % 2, 1), value, right)
    return d_maps, _sum_lanes(d_kernel), _sum_lanes(d_bias)


@numba.njit(inline="always")
def _add_to(array: Any, place: Any, a: Any, b: Any) -> None:
    store(array, place, fma(a, b, load(array, place)))


@numba.njit(cache=True)
def _sum_lanes(array: Any) -> np.ndarray:
    rows = array.reshape(-1, WIDTH)
    sums = np.zeros(len(rows), np.float32)
    for row, lane in np.ndindex(rows.shape):
        sums[row] += rows[row, lane]
    return sums.reshape(array.shape[:-1])
