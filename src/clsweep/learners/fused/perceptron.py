"""Linear layers with a ReLU between them. A layer is one kernel forwards, and one backwards.

x is (count, inputs), a weight (outputs, inputs), and y = x @ weight.T + bias is (count, outputs).
All are contiguous. Products are summed in float32.
"""

import math
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor


class Tile(NamedTuple):
    """The part of a product that one program makes, and how deep it reads at a time."""

    rows: int
    columns: int
    depth: int
    warps: int
    stages: int


SMALL = Tile(64, 32, 128, warps=4, stages=3)
"""For a minibatch, whose product must be cut fine to give every multiprocessor a part."""
LARGE = Tile(128, 64, 64, warps=4, stages=3)
LARGE_FROM = 512
"""Rows."""
WIDEST_READ = 4
"""Numbers that a thread reads at once, if the widths allow. Each case is compiled by itself."""
BIAS_ROWS, BIAS_COLUMNS = tl.constexpr(256), tl.constexpr(16)
"""The part of y's gradient that a program adds up at a time, for the bias's."""


class Perceptron(torch.autograd.Function):
    """`apply(rows, weight, bias, weight, bias, ...)`: (N, inputs) to (N, outputs)."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, *parameters: Tensor) -> Tensor:
        weights, biases = parameters[0::2], parameters[1::2]
        values = [rows.contiguous()]
        for depth, (weight, bias) in enumerate(zip(weights, biases, strict=True), start=1):
            values.append(_forward(values[-1], weight, bias, relu=depth < len(weights)))
        ctx.save_for_backward(*values[:-1], *weights)
        return values[-1]

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        saved, gradient = ctx.saved_tensors, gradients[0].contiguous()
        layers = len(saved) // 2
        of_parameters: list[Tensor] = []
        for depth in reversed(range(layers)):
            x, weight, is_hidden = saved[depth], saved[layers + depth], depth > 0
            is_wanted = is_hidden or ctx.needs_input_grad[0]
            gradient, *of_layer = _backward(x, weight, gradient, is_hidden, is_wanted)
            of_parameters = of_layer + of_parameters
        return (gradient if ctx.needs_input_grad[0] else None), *of_parameters


def _forward(x: Tensor, weight: Tensor, bias: Tensor, relu: bool) -> Tensor:
    y, tile = x.new_empty(len(x), len(weight)), _tile_for(x)
    _forward_kernel[(_count_tiles(y, tile),)](x, weight, bias, y, int(relu), **_sizes(x, y, tile))
    return y


def _backward(
    x: Tensor, weight: Tensor, d_y: Tensor, after_relu: bool, wants_d_x: bool
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of x, the weight and the bias. `after_relu`, x's is that before its ReLU."""
    d_x, d_weight, d_bias = torch.empty_like(x), torch.empty_like(weight), x.new_empty(len(weight))
    tile = _tile_for(x)
    programs = _count_tiles(d_weight, tile) + math.ceil(len(d_bias) / BIAS_COLUMNS.value)
    if wants_d_x:
        programs += _count_tiles(d_x, tile)
    _backward_kernel[(programs,)](
        x, weight, d_y, d_x, d_weight, d_bias, int(after_relu), **_sizes(x, d_y, tile)
    )
    return d_x, d_weight, d_bias


def _tile_for(x: Tensor) -> Tile:
    return LARGE if len(x) >= LARGE_FROM else SMALL


def _count_tiles(product: Tensor, tile: Tile) -> int:
    return math.ceil(product.shape[0] / tile.rows) * math.ceil(product.shape[1] / tile.columns)


def _sizes(x: Tensor, y: Tensor, tile: Tile) -> dict[str, int]:
    """Widths are given in units of READ, which tells the compiler that rows are aligned."""
    read = math.gcd(x.shape[1], y.shape[1], WIDEST_READ)
    return {
        "count": len(x),
        "input_reads": x.shape[1] // read,
        "output_reads": y.shape[1] // read,
        "READ": read,
        "ROWS": tile.rows,
        "COLUMNS": tile.columns,
        "DEPTH": tile.depth,
        "num_warps": tile.warps,
        "num_stages": tile.stages,
    }


@triton.jit(do_not_specialize=["relu", "count", "input_reads", "output_reads"])
def _forward_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    y: tl.tensor,
    relu: tl.tensor,
    count: tl.tensor,
    input_reads: tl.tensor,
    output_reads: tl.tensor,
    READ: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    inputs, outputs = input_reads * READ, output_reads * READ
    rows, columns, inside = _tile(tl.program_id(0), count, outputs, ROWS, COLUMNS)
    left = (x + rows * inputs, rows < count, 1)
    right = (weight + columns * inputs, columns < outputs, 1)
    total = _product(left, right, inputs, ROWS, COLUMNS, DEPTH)
    total += tl.load(bias + columns, columns < outputs, 0).to(tl.float32)
    total = tl.where((total < 0) & (relu != 0), 0, total)
    tl.store(y + rows * outputs + columns, total, inside)


@triton.jit(do_not_specialize=["after_relu", "count", "input_reads", "output_reads"])
def _backward_kernel(
    x: tl.tensor,
    weight: tl.tensor,
    d_y: tl.tensor,
    d_x: tl.tensor,
    d_weight: tl.tensor,
    d_bias: tl.tensor,
    after_relu: tl.tensor,
    count: tl.tensor,
    input_reads: tl.tensor,
    output_reads: tl.tensor,
    READ: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """The first programs make the weight's gradient, the next the bias's, and the rest x's."""
    inputs, outputs, program = input_reads * READ, output_reads * READ, tl.program_id(0)
    first_of_bias = tl.cdiv(outputs, ROWS) * tl.cdiv(inputs, COLUMNS)
    first_of_x = first_of_bias + tl.cdiv(outputs, BIAS_COLUMNS)
    if program < first_of_bias:  # d_y.T @ x
        rows, columns, inside = _tile(program, outputs, inputs, ROWS, COLUMNS)
        left, right = (d_y + rows, rows < outputs, outputs), (x + columns, columns < inputs, inputs)
        total = _product(left, right, count, ROWS, COLUMNS, DEPTH)
        tl.store(d_weight + rows * inputs + columns, total, inside)
    elif program < first_of_x:
        _sum_columns(d_y, d_bias, program - first_of_bias, count, outputs)
    else:  # d_y @ weight
        rows, columns, inside = _tile(program - first_of_x, count, inputs, ROWS, COLUMNS)
        left = (d_y + rows * outputs, rows < count, 1)
        right = (weight + columns, columns < inputs, inputs)
        total = _product(left, right, outputs, ROWS, COLUMNS, DEPTH)
        is_off = (tl.load(x + rows * inputs + columns, inside) <= 0) & (after_relu != 0)
        tl.store(d_x + rows * inputs + columns, tl.where(is_off, 0, total), inside)


@triton.jit
def _tile(
    number: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tl.tuple:
    """A tile's rows (ROWS, 1) and columns (1, COLUMNS), and which places are inside the matrix."""
    across = tl.cdiv(width, COLUMNS)
    rows = ((number // across) * ROWS + tl.arange(0, ROWS)).to(tl.int64)[:, None]
    columns = ((number % across) * COLUMNS + tl.arange(0, COLUMNS)).to(tl.int64)[None, :]
    return rows, columns, (rows < height) & (columns < width)


@triton.jit
def _product(
    left: tl.tuple,
    right: tl.tuple,
    length: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
) -> tl.tensor:
    """(ROWS, length) times (length, COLUMNS).

    `left` is where each row starts, whether it exists, and the stride along it. `right` is the same
    for the columns.
    """
    steps = tl.arange(0, DEPTH)
    in_left = left[0] + steps[None, :] * left[2]
    in_right = right[0] + steps[:, None] * right[2]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, length, DEPTH):
        of_left = tl.load(in_left, left[1] & (steps[None, :] < length - start), 0)
        of_right = tl.load(in_right, right[1] & (steps[:, None] < length - start), 0)
        total = tl.dot(of_left, of_right, total)
        in_left += DEPTH * left[2]
        in_right += DEPTH * right[2]
    return total


@triton.jit
def _sum_columns(
    matrix: tl.tensor, sums: tl.tensor, number: tl.tensor, height: tl.tensor, width: tl.tensor
) -> None:
    columns = number * BIAS_COLUMNS + tl.arange(0, BIAS_COLUMNS)
    total = tl.zeros((BIAS_ROWS, BIAS_COLUMNS), tl.float32)
    for start in range(0, height, BIAS_ROWS):
        rows = (start + tl.arange(0, BIAS_ROWS)).to(tl.int64)[:, None]
        inside = (rows < height) & (columns[None, :] < width)
        total += tl.load(matrix + rows * width + columns[None, :], inside, 0).to(tl.float32)
    tl.store(sums + columns, tl.sum(total, 0), columns < width)
