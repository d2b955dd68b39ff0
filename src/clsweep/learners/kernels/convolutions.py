"""The two layers of KIERA's pooling extractor, with their gradients.

torch's convolutions are built for many channels, and with 1, 4 and 16 they are slow. These take
packed maps, (blocks, C, H, W, WIDTH) with one image in each lane, and loop over pixels.

In the loops, n is a block, i an input channel and o an output channel. `d_x` is the gradient of
the loss with respect to x, and has its shape.
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from clsweep.learners.kernels import simd
from clsweep.learners.kernels.compiling import compiled
from clsweep.learners.kernels.simd import WIDTH, broadcast, fma, load, store

NO_ARGMAX = -1
"""In place of a pooling window's argmax where the ReLU gave 0, so that no gradient passes."""


def pack(maps: Tensor) -> Tensor:
    """(N, C, H, W) to (blocks, C, H, W, WIDTH). Black images fill the last block."""
    spare = -len(maps) % WIDTH
    if spare:
        maps = F.pad(maps, (0, 0, 0, 0, 0, 0, 0, spare))
    return maps.unflatten(0, (-1, WIDTH)).movedim(1, -1)


def unpack(packed: Tensor, count: int) -> Tensor:
    """(blocks, C, H, W, WIDTH) to (count, C, H, W)."""
    maps = packed.movedim(-1, 1).flatten(0, 1)
    return maps if len(maps) == count else maps[:count]


class ConvPoolRelu(torch.autograd.Function):
    """`relu(max_pool2d(conv2d(maps, weight, bias, padding=1), 2))`.

    Maps go from (blocks, I, H, W, WIDTH) to (blocks, O, H/2, W/2, WIDTH).
    `weight` is (O, I, 3, 3) and `bias` is (O,).
    """

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        padded, kernel = _pad(_array(maps)), _array(weight)
        pooled, argmax = _conv_pool_forward(padded, kernel, _array(bias))
        ctx.arrays = padded, kernel, argmax
        return torch.from_numpy(pooled)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        needs_d_maps = ctx.needs_input_grad[0]
        arrays = _conv_pool_backward(*ctx.arrays, _array(gradients[0]), needs_d_maps)
        d_maps, d_weight, d_bias = map(torch.from_numpy, arrays)
        return d_maps if needs_d_maps else None, d_weight, d_bias


class ConvTranspose(torch.autograd.Function):
    """`conv_transpose2d(maps, weight, bias, stride=2)`.

    Maps go from (blocks, I, H, W, WIDTH) to (blocks, O, 2H, 2W, WIDTH).
    `weight` is (I, O, 2, 2) and `bias` is (O,).
    """

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.arrays = _array(maps), _array(weight)
        return torch.from_numpy(_conv_transpose_forward(*ctx.arrays, _array(bias)))

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, ...]:
        arrays = _conv_transpose_backward(*ctx.arrays, _array(gradients[0]))
        return tuple(map(torch.from_numpy, arrays))


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()


@compiled()
def _pad(maps: np.ndarray) -> np.ndarray:
    """Add a border of one black pixel."""
    blocks, channels, height, width, _ = maps.shape
    padded = simd.zeros(blocks, channels, height + 2, width + 2)
    for n, i, y in np.ndindex(blocks, channels, height):
        for x in range(width):
            store(padded, (n, i, y + 1, x + 1), load(maps, (n, i, y, x)))
    return padded


@compiled()
def _conv_pool_forward(
    padded: np.ndarray, kernel: np.ndarray, bias: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The pooled maps, and in the same shape each window's argmax.

    A window's four values are a, b in its upper row and c, d in its lower: positions 0 to 3.
    """
    blocks, inputs, height, width, _ = padded.shape
    outputs, rows, columns = len(kernel), height // 2 - 1, width // 2 - 1
    pooled = simd.empty(blocks, outputs, rows, columns)
    argmax = simd.empty(blocks, outputs, rows, columns)
    for n, row, o in np.ndindex(blocks, rows, outputs):
        for column in range(columns):
            a = b = c = d = broadcast(bias[o])
            for i in range(inputs):
                for dy in range(3):
                    for dx in range(3):
                        w = broadcast(kernel[o, i, dy, dx])
                        y, x = 2 * row + dy, 2 * column + dx
                        a = fma(w, load(padded, (n, i, y, x)), a)
                        b = fma(w, load(padded, (n, i, y, x + 1)), b)
                        c = fma(w, load(padded, (n, i, y + 1, x)), c)
                        d = fma(w, load(padded, (n, i, y + 1, x + 1)), d)
            best = broadcast(0)  # Starting the maximum at 0 is the ReLU.
            best_position = broadcast(NO_ARGMAX)
            for position, value in ((0, a), (1, b), (2, c), (3, d)):
                best_position = simd.where_greater(value, best, broadcast(position), best_position)
                best = simd.where_greater(value, best, value, best)
            store(pooled, (n, o, row, column), best)
            store(argmax, (n, o, row, column), best_position)
    return pooled, argmax


@compiled()
def _conv_pool_backward(
    padded: np.ndarray,
    kernel: np.ndarray,
    argmax: np.ndarray,
    d_pooled: np.ndarray,
    needs_d_maps: bool,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The gradients of the maps (empty unless needed), the kernel and the bias."""
    blocks, outputs, rows, columns, _ = d_pooled.shape
    inputs = padded.shape[1]
    d_kernel, d_bias = simd.zeros(outputs, inputs, 3, 3), simd.zeros(outputs)
    d_padded = simd.zeros(blocks if needs_d_maps else 0, inputs, 2 * rows + 2, 2 * columns + 2)
    zero = broadcast(0)
    for n, row, o in np.ndindex(blocks, rows, outputs):
        for column in range(columns):
            gradient = load(d_pooled, (n, o, row, column))
            position = load(argmax, (n, o, row, column))
            d_a = simd.where_equal(position, broadcast(0), gradient, zero)
            d_b = simd.where_equal(position, broadcast(1), gradient, zero)
            d_c = simd.where_equal(position, broadcast(2), gradient, zero)
            d_d = simd.where_equal(position, broadcast(3), gradient, zero)
            _add(d_bias, (o,), simd.add(simd.add(d_a, d_b), simd.add(d_c, d_d)))
            for i in range(inputs):
                for dy in range(3):
                    for dx in range(3):
                        y, x = 2 * row + dy, 2 * column + dx
                        total = fma(d_a, load(padded, (n, i, y, x)), zero)
                        total = fma(d_b, load(padded, (n, i, y, x + 1)), total)
                        total = fma(d_c, load(padded, (n, i, y + 1, x)), total)
                        total = fma(d_d, load(padded, (n, i, y + 1, x + 1)), total)
                        _add(d_kernel, (o, i, dy, dx), total)
            if not needs_d_maps:
                continue
            for i in range(inputs):
                for dy in range(3):
                    for dx in range(3):
                        w = broadcast(kernel[o, i, dy, dx])
                        y, x = 2 * row + dy, 2 * column + dx
                        _add_product(d_padded, (n, i, y, x), w, d_a)
                        _add_product(d_padded, (n, i, y, x + 1), w, d_b)
                        _add_product(d_padded, (n, i, y + 1, x), w, d_c)
                        _add_product(d_padded, (n, i, y + 1, x + 1), w, d_d)
    return d_padded[:, :, 1:-1, 1:-1], _sum_lanes(d_kernel), _sum_lanes(d_bias)


@compiled()
def _conv_transpose_forward(maps: np.ndarray, kernel: np.ndarray, bias: np.ndarray) -> np.ndarray:
    """Each input pixel makes a left and a right pixel in each of two output rows."""
    blocks, inputs, height, width, _ = maps.shape
    result = simd.empty(blocks, len(bias), 2 * height, 2 * width)
    for n, y, o in np.ndindex(blocks, 2 * height, len(bias)):
        for column in range(width):
            left = right = broadcast(bias[o])
            for i in range(inputs):
                value = load(maps, (n, i, y // 2, column))
                left = fma(broadcast(kernel[i, o, y % 2, 0]), value, left)
                right = fma(broadcast(kernel[i, o, y % 2, 1]), value, right)
            store(result, (n, o, y, 2 * column), left)
            store(result, (n, o, y, 2 * column + 1), right)
    return result


@compiled()
def _conv_transpose_backward(
    maps: np.ndarray, kernel: np.ndarray, d_result: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The gradients of the maps, the kernel and the bias."""
    blocks, inputs, height, width, _ = maps.shape
    outputs = kernel.shape[1]
    d_maps = simd.zeros(blocks, inputs, height, width)
    d_kernel, d_bias = simd.zeros(inputs, outputs, 2, 2), simd.zeros(outputs)
    for n, y, o in np.ndindex(blocks, 2 * height, outputs):
        for column in range(width):
            d_left = load(d_result, (n, o, y, 2 * column))
            d_right = load(d_result, (n, o, y, 2 * column + 1))
            _add(d_bias, (o,), simd.add(d_left, d_right))
            for i in range(inputs):
                pixel = (n, i, y // 2, column)
                value = load(maps, pixel)
                total = fma(broadcast(kernel[i, o, y % 2, 0]), d_left, load(d_maps, pixel))
                store(d_maps, pixel, fma(broadcast(kernel[i, o, y % 2, 1]), d_right, total))
                _add_product(d_kernel, (i, o, y % 2, 0), value, d_left)
                _add_product(d_kernel, (i, o, y % 2, 1), value, d_right)
    return d_maps, _sum_lanes(d_kernel), _sum_lanes(d_bias)


@numba.njit(inline="always")
def _add(array: np.ndarray, index: tuple[int, ...], vector: Any) -> None:
    """`array[index] += vector`."""
    store(array, index, simd.add(vector, load(array, index)))


@numba.njit(inline="always")
def _add_product(array: np.ndarray, index: tuple[int, ...], a: Any, b: Any) -> None:
    """`array[index] += a * b`."""
    store(array, index, fma(a, b, load(array, index)))


@compiled()
def _sum_lanes(array: np.ndarray) -> np.ndarray:
    """Sum over the images: (..., WIDTH) to (...)."""
    rows = array.reshape(-1, WIDTH)
    sums = np.zeros(len(rows), np.float32)
    for row, lane in np.ndindex(rows.shape):
        sums[row] += rows[row, lane]
    return sums.reshape(array.shape[:-1])
