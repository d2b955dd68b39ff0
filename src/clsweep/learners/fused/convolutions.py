"""The two layers of KIERA's pooling extractor. Each is one kernel forwards, and one backwards.

cuDNN is built for many channels, and takes several kernels for each. Maps here are contiguous
float32 (N, C, H, W). I and O, or IN and OUT, count the input and output channels. H and W are the
sides of the smaller maps. A program makes a few numbers of its result, and adds up the terms of
each side by side.
"""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

TERMS = tl.constexpr(1024)
"""That a program holds at a time."""
NO_WINNER = tl.constexpr(-1)
"""In place of a pooling window's corner where the ReLU gave 0, so that no gradient passes."""


def _columns(terms: int) -> int:
    return triton.next_power_of_2(terms)


def _programs(result: Tensor, columns: int) -> int:
    return math.ceil(result.numel() * columns / TERMS.value)


class ConvPoolRelu(torch.autograd.Function):
    """`relu(max_pool2d(conv2d(maps, weight, bias, padding=1), 2))`.

    (N, I, 2H, 2W) to (N, O, H, W). `weight` is (O, I, 3, 3) and `bias` is (O,).
    """

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        maps, (count, inputs, height, width) = maps.contiguous(), maps.shape
        ctx.sizes = count, inputs, len(weight), height // 2, width // 2
        pooled = maps.new_empty(count, *ctx.sizes[2:])
        winners, columns = torch.empty_like(pooled, dtype=torch.int8), _columns(9 * inputs)
        grid = (_programs(pooled, columns),)
        _conv_pool[grid](maps, weight, bias, pooled, winners, *ctx.sizes, columns)
        ctx.save_for_backward(maps, weight, winners)
        return pooled

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor, Tensor]:
        maps, weight, winners = ctx.saved_tensors
        found = torch.empty_like(maps), torch.empty_like(weight), maps.new_empty(len(weight))
        programs, columns = weight.numel() + len(weight), _columns(9 * len(weight))
        if ctx.needs_input_grad[0]:
            programs += _programs(maps, columns)
        given = maps, weight, winners, gradients[0].contiguous()
        _conv_pool_backward[(programs,)](given, found, *ctx.sizes, columns)
        return (found[0] if ctx.needs_input_grad[0] else None), found[1], found[2]


class ConvTranspose(torch.autograd.Function):
    """`conv_transpose2d(maps, weight, bias, stride=2)`.

    (N, I, H, W) to (N, O, 2H, 2W). `weight` is (I, O, 2, 2) and `bias` is (O,).
    """

    @staticmethod
    def forward(ctx: Any, maps: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        maps, (count, inputs, height, width) = maps.contiguous(), maps.shape
        ctx.sizes = count, inputs, len(bias), height, width
        larger, columns = maps.new_empty(count, len(bias), 2 * height, 2 * width), _columns(inputs)
        _transposed[(_programs(larger, columns),)](maps, weight, bias, larger, *ctx.sizes, columns)
        ctx.save_for_backward(maps, weight)
        return larger

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        (maps, weight), outputs = ctx.saved_tensors, ctx.sizes[2]
        found = torch.empty_like(maps), torch.empty_like(weight), maps.new_empty(outputs)
        columns = _columns(4 * outputs)
        programs = weight.numel() + outputs + _programs(maps, columns)
        given = maps, weight, gradients[0].contiguous()
        _transposed_backward[(programs,)](given, found, *ctx.sizes, columns)
        return found


@triton.jit
def _place(index: tl.tensor, C: tl.constexpr, H: tl.constexpr, W: tl.constexpr) -> tl.tuple:
    """A flat index into (N, C, H, W) as its image, channel, row and column."""
    return index // (C * H * W), index // (H * W) % C, index // W % H, index % W


@triton.jit
def _read(
    maps: tl.tensor,
    place: tl.tuple,
    is_wanted: tl.tensor,
    C: tl.constexpr,
    H: tl.constexpr,
    W: tl.constexpr,
) -> tl.tensor:
    """The numbers at a place in (N, C, H, W), or 0 beyond a map's edge."""
    image, channel, row, column = place
    channel, row = tl.broadcast(channel, row)
    inside = is_wanted & (channel < C) & (row >= 0) & (row < H) & (column >= 0) & (column < W)
    return tl.load(maps + ((image.to(tl.int64) * C + channel) * H + row) * W + column, inside, 0)


@triton.jit
def _results(program: tl.tensor, COLUMNS: tl.constexpr) -> tl.tuple:
    """The flat indices of a program's results as a column, and their terms' numbers as a row."""
    index = program.to(tl.int64) * (TERMS // COLUMNS) + tl.arange(0, TERMS // COLUMNS)
    return index[:, None], tl.arange(0, COLUMNS)[None, :]


@triton.jit(do_not_specialize=["count"])
def _conv_pool(
    maps: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    pooled: tl.tensor,
    winners: tl.tensor,
    count: tl.tensor,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    H: tl.constexpr,
    W: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    index, term = _results(tl.program_id(0), COLUMNS)
    n, o, row, column = _place(index, OUT, H, W)
    taps = tl.load(weight + o * IN * 9 + term, term < IN * 9, 0)
    best, winner = tl.zeros(index.shape, tl.float32), tl.full(index.shape, NO_WINNER, tl.int32)
    for corner in tl.static_range(4):
        y, x = 2 * row + corner // 2 + term // 3 % 3 - 1, 2 * column + corner % 2 + term % 3 - 1
        window = _read(maps, (n, term // 9, y, x), n < count, IN, 2 * H, 2 * W)
        value = tl.sum(window * taps, 1, keep_dims=True) + tl.load(bias + o)
        winner = tl.where(value > best, corner, winner)
        best = tl.maximum(best, value, propagate_nan=tl.PropagateNan.ALL)
    tl.store(pooled + index, best, n < count)
    tl.store(winners + index, winner, n < count)


@triton.jit(do_not_specialize=["count"])
def _conv_pool_backward(
    given: tl.tuple,
    found: tl.tuple,
    count: tl.tensor,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    H: tl.constexpr,
    W: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A program for each number of the weight and of the bias. The rest are for the maps."""
    maps, weight, winners, d_pooled = given
    d_maps, d_weight, d_bias = found
    program = tl.program_id(0)
    if program < OUT * (IN * 9 + 1):
        channel, tap = program // (IN * 9 + 1), program % (IN * 9 + 1)
        is_bias = tap == IN * 9
        total = tl.zeros((TERMS,), tl.float32)
        for start in range(0, count * H * W, TERMS):
            n, _, row, column = _place(start + tl.arange(0, TERMS), 1, H, W)
            corner = _read(winners, (n, channel, row, column), n < count, OUT, H, W).to(tl.int32)
            gradient = _read(d_pooled, (n, channel, row, column), n < count, OUT, H, W)
            y, x = 2 * row + corner // 2 + tap // 3 % 3 - 1, 2 * column + corner % 2 + tap % 3 - 1
            seen = _read(maps, (n, tap // 9, y, x), n < count, IN, 2 * H, 2 * W)
            total += tl.where(corner == NO_WINNER, 0, gradient) * tl.where(is_bias, 1, seen)
        tl.store(tl.where(is_bias, d_bias + channel, d_weight + program - channel), tl.sum(total))
    else:
        index, term = _results(program - OUT * (IN * 9 + 1), COLUMNS)
        image, i, down, across = _place(index, IN, 2 * H, 2 * W)
        # Each term is an output of the convolution that saw this pixel, counted from -2.
        at_y, at_x = down + 3 - term // 3 % 3, across + 3 - term % 3
        window = (image, term // 9, at_y // 2 - 1, at_x // 2 - 1)
        has_won = _read(winners, window, image < count, OUT, H, W) == at_y % 2 * 2 + at_x % 2
        passed = _read(d_pooled, window, has_won & (image < count), OUT, H, W)
        taps = tl.load(weight + (term // 9 * IN + i) * 9 + term % 9, term < OUT * 9, 0)
        tl.store(d_maps + index, tl.sum(passed * taps, 1, keep_dims=True), image < count)


@triton.jit(do_not_specialize=["count"])
def _transposed(
    maps: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    larger: tl.tensor,
    count: tl.tensor,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    H: tl.constexpr,
    W: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    index, i = _results(tl.program_id(0), COLUMNS)
    n, o, row, column = _place(index, OUT, 2 * H, 2 * W)
    seen = _read(maps, (n, i, row // 2, column // 2), n < count, IN, H, W)
    taps = tl.load(weight + (i * OUT + o) * 4 + row % 2 * 2 + column % 2, i < IN, 0)
    tl.store(larger + index, tl.sum(seen * taps, 1, keep_dims=True) + tl.load(bias + o), n < count)


@triton.jit(do_not_specialize=["count"])
def _transposed_backward(
    given: tl.tuple,
    found: tl.tuple,
    count: tl.tensor,
    IN: tl.constexpr,
    OUT: tl.constexpr,
    H: tl.constexpr,
    W: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    """A program for each number of the weight and of the bias. The rest are for the maps."""
    maps, weight, d_larger = given
    d_maps, d_weight, d_bias = found
    program = tl.program_id(0)
    if program < IN * OUT * 4:
        i, o, corner = program // (OUT * 4), program // 4 % OUT, program % 4
        total = tl.zeros((TERMS,), tl.float32)
        for start in range(0, count * H * W, TERMS):
            n, _, row, column = _place(start + tl.arange(0, TERMS), 1, H, W)
            above = (n, o, 2 * row + corner // 2, 2 * column + corner % 2)
            gradient = _read(d_larger, above, n < count, OUT, 2 * H, 2 * W)
            total += gradient * _read(maps, (n, i, row, column), n < count, IN, H, W)
        tl.store(d_weight + program, tl.sum(total))
    elif program < IN * OUT * 4 + OUT:
        o = program - IN * OUT * 4
        totals = tl.zeros((4 * TERMS,), tl.float32)
        for start in range(0, count * 4 * H * W, 4 * TERMS):
            place = _place(start + tl.arange(0, 4 * TERMS), 1, 2 * H, 2 * W)
            totals += _read(
                d_larger, (place[0], o, place[2], place[3]), place[0] < count, OUT, 2 * H, 2 * W
            )
        tl.store(d_bias + o, tl.sum(totals))
    else:
        index, term = _results(program - IN * OUT * 4 - OUT, COLUMNS)
        image, channel, down, across = _place(index, IN, H, W)
        made = (image, term // 4, 2 * down + term // 2 % 2, 2 * across + term % 2)
        passed = _read(d_larger, made, image < count, OUT, 2 * H, 2 * W)
        taps = tl.load(weight + channel * OUT * 4 + term, term < OUT * 4, 0)
        tl.store(d_maps + index, tl.sum(passed * taps, 1, keep_dims=True), image < count)
