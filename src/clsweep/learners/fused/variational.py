"""The element-wise parts of CURL's ELBO. `curl.model` has each in plain torch."""

import math
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

BLOCK = 1024
"""Numbers that a program takes at a time."""


def normal(shape: tuple[int, ...], seed: int, step: Tensor) -> Tensor:
    """Standard normal noise that follows from `seed` and the scalar int64 `step`.

    The step is read on the device, so each launch of one CUDA graph gives other noise.
    """
    noise = torch.empty(shape, device=step.device)
    _normal[(math.ceil(noise.numel() / BLOCK),)](noise, noise.numel(), seed, step, BLOCK)
    return noise


@triton.jit(do_not_specialize=["count", "seed"])
def _normal(
    noise: tl.tensor, count: tl.tensor, seed: tl.tensor, step: tl.tensor, BLOCK: tl.constexpr
) -> None:
    places = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(noise + places, tl.randn(seed ^ tl.load(step), places), places < count)


class Draw(torch.autograd.Function):
    """`apply(posterior, prior, noise)` gives z (..., Z) and KL(posterior || prior) (...).

    `posterior` is (..., M, 2Z), `prior` (M, 2Z) and `noise` (..., M, Z).
    """

    @staticmethod
    def forward(ctx: Any, posterior: Tensor, prior: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        inputs = posterior.contiguous(), prior.contiguous(), noise.contiguous()
        z, kl = posterior.new_empty(noise.shape), prior.new_empty(noise.shape[:-1])
        _over_gaussians(_draw, inputs, (z, kl))
        ctx.save_for_backward(*inputs)
        return z, kl

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, Tensor, None]:
        posterior, prior, _ = inputs = ctx.saved_tensors
        d_posterior, d_priors = torch.empty_like(posterior), prior.new_empty(posterior.shape)
        given = tuple(gradient.contiguous() for gradient in gradients)
        _over_gaussians(_draw_backward, inputs, (*given, d_posterior, d_priors))
        return d_posterior, d_priors.sum_to_size(prior.shape), None


def _over_gaussians(kernel: Any, inputs: tuple[Tensor, ...], others: tuple[Tensor, ...]) -> None:
    _, prior, noise = inputs
    latent = noise.shape[-1]
    count, columns = noise.numel() // latent, triton.next_power_of_2(latent)
    rows = max(1, BLOCK // 4 // columns)
    kernel[(math.ceil(count / rows),)](inputs, others, count, len(prior), latent, rows, columns)


@triton.jit
def _softplus(x: tl.tensor) -> tl.tensor:
    small = tl.exp(-tl.abs(x))
    # log(1 + small) would round a small variance to 0, so there its series is used.
    series = small * (1 - small * (1 / 2 - small / 3))
    return tl.maximum(x, 0) + tl.where(small < 0.01, series, tl.log(1 + small))


@triton.jit
def _read_gaussians(
    inputs: tl.tuple,
    count: tl.tensor,
    priors: tl.tensor,
    Z: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> tl.tuple:
    """This program's places, its posteriors and priors as (mean, raw variance), and its noise."""
    rows = (tl.program_id(0) * ROWS + tl.arange(0, ROWS)).to(tl.int64)[:, None]
    columns = tl.arange(0, COLUMNS)[None, :]
    inside = (rows < count) & (columns < Z)
    at_posterior = inputs[0] + rows * 2 * Z + columns
    at_prior = inputs[1] + (rows % priors) * 2 * Z + columns
    mean = tl.load(at_posterior, inside, 0).to(tl.float32)
    raw = tl.load(at_posterior + Z, inside, 0).to(tl.float32)
    prior = tl.load(at_prior, inside, 0), tl.load(at_prior + Z, inside, 0)
    noise = tl.load(inputs[2] + rows * Z + columns, inside, 0)
    return (rows, columns, inside), (mean, raw), prior, noise


@triton.jit(do_not_specialize=["count", "priors"])
def _draw(
    inputs: tl.tuple,
    outputs: tl.tuple,
    count: tl.tensor,
    priors: tl.tensor,
    Z: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    z, kl = outputs
    places, posterior, prior, noise = _read_gaussians(inputs, count, priors, Z, ROWS, COLUMNS)
    rows, columns, inside = places
    variance, prior_variance = _softplus(posterior[1]), _softplus(prior[1])
    ratio, gap = variance / prior_variance, posterior[0] - prior[0]
    terms = tl.where(inside, ratio - tl.log(ratio) + gap * gap / prior_variance - 1, 0)
    tl.store(z + rows * Z + columns, posterior[0] + tl.sqrt(variance) * noise, inside)
    tl.store(kl + rows, tl.sum(terms, 1, keep_dims=True) / 2, rows < count)


@triton.jit(do_not_specialize=["count", "priors"])
def _draw_backward(
    inputs: tl.tuple,
    gradients: tl.tuple,
    count: tl.tensor,
    priors: tl.tensor,
    Z: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
) -> None:
    of_z, of_kl, of_posterior, of_priors = gradients
    places, posterior, prior, noise = _read_gaussians(inputs, count, priors, Z, ROWS, COLUMNS)
    rows, columns, inside = places
    d_z = tl.load(of_z + rows * Z + columns, inside, 0).to(tl.float32)
    d_kl = tl.load(of_kl + rows, rows < count, 0)
    variance, prior_variance = _softplus(posterior[1]), _softplus(prior[1])
    gap = posterior[0] - prior[0]
    d_gap = d_kl * gap / prior_variance
    d_variance = (d_z * noise / tl.sqrt(variance) + d_kl * (1 / prior_variance - 1 / variance)) / 2
    d_prior_variance = d_kl * (1 - (variance + gap * gap) / prior_variance) / prior_variance / 2
    means = rows * 2 * Z + columns
    tl.store(of_posterior + means, d_z + d_gap, inside)
    tl.store(of_posterior + means + Z, d_variance * tl.sigmoid(posterior[1]), inside)
    tl.store(of_priors + means, -d_gap, inside)
    tl.store(of_priors + means + Z, d_prior_variance * tl.sigmoid(prior[1]), inside)


class Bernoulli(torch.autograd.Function):
    """`apply(logits, x)` gives log p(x|z). `logits` is (N, ..., P), and `x` has N rows of P."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, x: Tensor) -> Tensor:
        logits, x = logits.contiguous(), x.contiguous()
        log_p = x.new_empty(logits.shape[:-1])
        sizes = log_p.numel() // len(x), x.shape[-1], BLOCK
        _bernoulli[(log_p.numel(),)](logits, x, log_p, *sizes)
        ctx.save_for_backward(logits, x)
        return log_p

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        (logits, x), d_log_p = ctx.saved_tensors, gradients[0].contiguous()
        d_logits = torch.empty_like(logits)
        sizes = d_log_p.numel() // len(x), x.shape[-1], BLOCK
        _bernoulli_backward[(d_log_p.numel(),)](logits, x, d_log_p, d_logits, *sizes)
        return d_logits, None


@triton.jit(do_not_specialize=["per_image"])
def _bernoulli(
    logits: tl.tensor,
    x: tl.tensor,
    log_p: tl.tensor,
    per_image: tl.tensor,
    pixels: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    total = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, pixels, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        logit = tl.load(logits + row * pixels + columns, columns < pixels, 0).to(tl.float32)
        pixel = tl.load(x + row // per_image * pixels + columns, columns < pixels, 0)
        total += tl.where(columns < pixels, pixel * logit - _softplus(logit), 0)
    tl.store(log_p + row, tl.sum(total))


@triton.jit(do_not_specialize=["per_image"])
def _bernoulli_backward(
    logits: tl.tensor,
    x: tl.tensor,
    d_log_p: tl.tensor,
    d_logits: tl.tensor,
    per_image: tl.tensor,
    pixels: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    row = tl.program_id(0).to(tl.int64)
    scale = tl.load(d_log_p + row)
    for start in range(0, pixels, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        logit = tl.load(logits + row * pixels + columns, columns < pixels, 0).to(tl.float32)
        pixel = tl.load(x + row // per_image * pixels + columns, columns < pixels, 0)
        gradient = scale * (pixel - tl.sigmoid(logit))
        tl.store(d_logits + row * pixels + columns, gradient, columns < pixels)
