"""CURL's networks and losses (section 2 of the paper), as functions of named weights.

x is an image as a row of pixels, y its component and z its latent vector. A Gaussian is a row
that holds its means and then the numbers whose softplus are its variances.
"""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from clsweep.learners.curl.settings import CurlSettings
from clsweep.learners.optimisers import Weights

PER_COMPONENT = ("y.weight", "y.bias", "z.weight", "z.bias", "prior.weight")
"""The weights with one slice for each component along their first axis."""
HEADS = (*PER_COMPONENT, "prior.bias")
PRIOR_FAN_IN = 30
"""The authors' prior is a linear layer on a one-hot vector of this size."""


def initial_weights(
    settings: CurlSettings, pixels: int, components: int, random: torch.Generator
) -> Weights:
    encoder, decoder = (pixels, *settings.encoder), (settings.latent, *settings.decoder, pixels)
    weights = {"prior.bias": torch.zeros(2 * settings.latent)}
    for network, widths in (("encoder", encoder), ("decoder", decoder)):
        for depth, (inputs, outputs) in enumerate(pairwise(widths)):
            weights[f"{network}.{depth}.weight"] = _normal((outputs, inputs), inputs, random)
            weights[f"{network}.{depth}.bias"] = torch.zeros(outputs)
    return weights | fresh_components(settings, components, random)


def fresh_components(settings: CurlSettings, count: int, random: torch.Generator) -> Weights:
    hidden, gaussian = settings.encoder[-1], 2 * settings.latent
    return {
        "y.weight": _normal((count, hidden), hidden, random),
        "y.bias": torch.zeros(count),
        "z.weight": _normal((count, gaussian, hidden), hidden, random),
        "z.bias": torch.zeros(count, gaussian),
        "prior.weight": _normal((count, gaussian), PRIOR_FAN_IN, random),
    }


def _normal(shape: tuple[int, ...], fan_in: int, random: torch.Generator) -> Tensor:
    return torch.nn.init.trunc_normal_(torch.empty(shape), generator=random) / math.sqrt(fan_in)


def _perceptron(w: Weights, network: str, rows: Tensor) -> Tensor:
    """A ReLU follows every layer but the last."""
    depth = 0
    while (weight := w.get(f"{network}.{depth}.weight")) is not None:
        inputs = rows.relu_() if depth else rows.to(weight.dtype)
        rows = F.linear(inputs, weight, w[f"{network}.{depth}.bias"])
        depth += 1
    return rows


def categorise(w: Weights, x: Tensor) -> tuple[Tensor, Tensor]:
    """log q(y|x) as (N, K), and the shared representation."""
    hidden = _perceptron(w, "encoder", x).relu_()
    logits = F.linear(hidden.to(w["y.weight"].dtype), w["y.weight"], w["y.bias"])
    return logits.log_softmax(1), hidden


def infer(w: Weights, x: Tensor) -> tuple[Tensor, Tensor]:
    """log q(y|x) as (N, K), and the Gaussians q(z|x, y) as (N, K, 2Z)."""
    log_q, hidden = categorise(w, x)
    heads = F.linear(hidden, w["z.weight"].flatten(0, 1), w["z.bias"].flatten())
    return log_q, heads.unflatten(1, w["z.bias"].shape)


def priors(w: Weights) -> Tensor:
    """The Gaussians p(z|y) as (K, 2Z)."""
    return w["prior.weight"] + w["prior.bias"]


def mean_and_variance(gaussian: Tensor) -> tuple[Tensor, Tensor]:
    mean, spread = gaussian.chunk(2, dim=-1)
    return mean, F.softplus(spread)


def sample(mean: Tensor, variance: Tensor, noise: Tensor) -> Tensor:
    return torch.addcmul(mean, variance.sqrt(), noise)


def generate(w: Weights, y: Tensor, noise: Tensor) -> Tensor:
    """Equation 6: the mean of p(x|z) for z drawn from p(z|y)."""
    z = sample(*mean_and_variance(priors(w)[y]), noise)
    return _perceptron(w, "decoder", z).float().sigmoid()


class _Bernoulli(torch.autograd.Function):
    """log p(x|logits), summed over pixels. Autograd would pass over them three times as often."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, x: Tensor) -> Tensor:
        logits = logits.to(x.dtype)
        mean = logits.sigmoid()
        ctx.save_for_backward(x - mean)
        if x.is_cuda:
            softplus = F.softplus(logits)
        else:  # On a CPU torch's softplus takes four times as long as all of this.
            softplus = logits.relu().sub_(mean.sub_(0.5).abs_().add_(0.5).log_())
        return -softplus.addcmul_(logits, x, value=-1).sum(-1)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return ctx.saved_tensors[0] * gradients[0].unsqueeze(-1), None


def component_elbo(
    w: Weights, x: Tensor, posterior: Tensor, prior: Tensor, noise: Tensor
) -> Tensor:
    """The bracket of equation 3: log p(x|z) - KL(q(z|x, y) || p(z|y)), for one draw of z."""
    mean, variance = mean_and_variance(posterior.to(prior.dtype))
    prior_mean, prior_variance = mean_and_variance(prior)
    ratio = variance / prior_variance
    kl = (ratio - ratio.log() + (mean - prior_mean).square() / prior_variance).sum(-1)
    z = sample(mean, variance, noise)
    logits = _perceptron(w, "decoder", z.flatten(0, -2)).unflatten(0, z.shape[:-1])
    return _Bernoulli.apply(logits, x) - (kl - z.shape[-1]) / 2


def categorical_kl(log_q: Tensor, q: Tensor) -> Tensor:
    """KL(q(y|x) || p(y)), with p(y) uniform."""
    return (q * log_q).sum(1) + math.log(q.shape[1])


def elbo(w: Weights, x: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Equation 3 for each image, and q(y|x). `noise` is (N, K, Z)."""
    log_q, posteriors = infer(w, x)
    q = log_q.exp()
    by_component = component_elbo(w, x[:, None], posteriors, priors(w), noise)
    return (q * by_component).sum(1) - categorical_kl(log_q, q), q


def constrained_elbo(w: Weights, x: Tensor, y: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """Equation 4 for each image, and q(y|x). `noise` is (N, Z)."""
    log_q, posteriors = infer(w, x)
    # Products with a one-hot matrix, unlike indexing, have repeatable gradients on CUDA.
    chosen = (y[:, None] == torch.arange(log_q.shape[1], device=y.device)).to(log_q.dtype)
    posterior = (chosen[:, :, None] * posteriors).sum(1)
    own = component_elbo(w, x, posterior, chosen @ priors(w), noise)
    return own + (chosen * log_q).sum(1), log_q.exp()
