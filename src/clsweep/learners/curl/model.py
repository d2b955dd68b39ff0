"""CURL's networks and losses (section 2 of the paper), as functions of named weights.

- x is an image, as a row of P pixels. There are N of them.
- y is its component, one of K.
- z is its latent vector, of Z numbers.
- p(x|z) is Bernoulli. With `gaussian` it is a unit Gaussian, for which the learner has scaled x.
- Any other Gaussian is a row of 2Z numbers: the means, then the variances before their softplus.

On a GPU, kernels of `fused` stand in for the layers and for the element-wise parts of the ELBO.
"""

import math
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from clsweep.learners import fused
from clsweep.learners.curl.settings import CurlSettings
from clsweep.learners.optimisers import Weights

PER_COMPONENT = ("y.weight", "y.bias", "z.weight", "z.bias", "prior.weight")
"""The weights with one slice for each component along their first axis."""
HEADS = (*PER_COMPONENT, "prior.bias")
"""The weights that train while a new component is fitted, as in the authors' program."""
PRIOR_FAN_IN = 30
"""The authors' prior is a linear layer on a one-hot vector of this size."""


def initial_weights(
    settings: CurlSettings, pixels: int, components: int, random: torch.Generator
) -> Weights:
    encoder = (pixels, *settings.encoder)
    decoder = (settings.latent, *settings.decoder, pixels)
    weights = {"prior.bias": torch.zeros(2 * settings.latent)}
    for network, widths in (("encoder", encoder), ("decoder", decoder)):
        for depth, (inputs, outputs) in enumerate(pairwise(widths)):
            weights[f"{network}.{depth}.weight"] = _normal((outputs, inputs), inputs, random)
            weights[f"{network}.{depth}.bias"] = torch.zeros(outputs)
    return weights | initial_components(settings, components, random)


def initial_components(settings: CurlSettings, count: int, random: torch.Generator) -> Weights:
    """The weights in PER_COMPONENT, for `count` new components."""
    hidden, gaussian = settings.encoder[-1], 2 * settings.latent
    return {
        "y.weight": _normal((count, hidden), hidden, random),
        "y.bias": torch.zeros(count),
        "z.weight": _normal((count, gaussian, hidden), hidden, random),
        "z.bias": torch.zeros(count, gaussian),
        "prior.weight": _normal((count, gaussian), PRIOR_FAN_IN, random),
    }


def _normal(shape: tuple[int, ...], fan_in: int, random: torch.Generator) -> Tensor:
    """The authors' initialisation: a normal cut off at two deviations, over sqrt(fan_in)."""
    return torch.nn.init.trunc_normal_(torch.empty(shape), generator=random) / math.sqrt(fan_in)


def _is_fused(w: Weights) -> bool:
    return fused.serves(w["decoder.0.weight"])


def _layers(w: Weights, rows: Tensor, parameters: list[Tensor]) -> Tensor:
    """Linear layers with a ReLU between them, from each one's weight and bias in turn."""
    rows = rows.to(parameters[0].dtype)
    if _is_fused(w):
        from clsweep.learners.fused.perceptron import Perceptron

        return Perceptron.apply(rows, *parameters)
    rows = F.linear(rows, *parameters[:2])
    for weight, bias in zip(parameters[2::2], parameters[3::2], strict=True):
        rows = F.linear(rows.relu_(), weight, bias)
    return rows


def _mlp(w: Weights, network: str, rows: Tensor) -> Tensor:
    """The encoder or the decoder: (N, inputs) to (N, outputs)."""
    parameters, depth = [], 0
    while f"{network}.{depth}.weight" in w:
        parameters += [w[f"{network}.{depth}.weight"], w[f"{network}.{depth}.bias"]]
        depth += 1
    return _layers(w, rows, parameters)


def encode(w: Weights, x: Tensor) -> tuple[Tensor, Tensor]:
    """(N, P) to log q(y|x) as (N, K), and the shared representation as (N, hidden)."""
    hidden = _mlp(w, "encoder", x).relu_()
    logits = F.linear(hidden.to(w["y.weight"].dtype), w["y.weight"], w["y.bias"])
    return logits.log_softmax(1), hidden


def infer(w: Weights, x: Tensor) -> tuple[Tensor, Tensor]:
    """(N, P) to log q(y|x) as (N, K), and the Gaussians q(z|x, y) as (N, K, 2Z)."""
    log_q, hidden = encode(w, x)
    heads = _layers(w, hidden, [w["z.weight"].flatten(0, 1), w["z.bias"].flatten()])
    return log_q, heads.unflatten(1, w["z.bias"].shape)


def priors(w: Weights) -> Tensor:
    """The Gaussians p(z|y) as (K, 2Z)."""
    return w["prior.weight"] + w["prior.bias"]


def mean_and_variance(gaussian: Tensor) -> tuple[Tensor, Tensor]:
    """(..., 2Z) to two of (..., Z)."""
    mean, raw_variance = gaussian.chunk(2, dim=-1)
    return mean, F.softplus(raw_variance)


def sample(mean: Tensor, variance: Tensor, noise: Tensor) -> Tensor:
    """The reparameterised draw, from standard normal `noise`. All are (..., Z)."""
    return torch.addcmul(mean, variance.sqrt(), noise)


def generate(w: Weights, y: Tensor, noise: Tensor, gaussian: bool = False) -> Tensor:
    """Equation 6: the mean of p(x|z) for z drawn from p(z|y).

    `y` (N,) and `noise` (N, Z) to (N, P).
    """
    z = sample(*mean_and_variance(priors(w)[y]), noise)
    output = _mlp(w, "decoder", z).float()
    return output if gaussian else output.sigmoid()


class _Bernoulli(torch.autograd.Function):
    """log p(x|z) = sum over pixels of x * logit - softplus(logit): (..., P) to (...).

    The gradient is written out, since autograd would pass over the pixels three times as often.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, x: Tensor) -> Tensor:
        logits = logits.to(x.dtype)
        mean = logits.sigmoid()
        ctx.save_for_backward(x - mean)
        if x.is_cuda:
            softplus = F.softplus(logits)
        else:
            # softplus(l) = relu(l) - log sigmoid(|l|), and sigmoid(|l|) = 0.5 + |sigmoid(l) - 0.5|.
            # On a CPU torch's softplus takes four times as long as all of this.
            sigmoid_of_abs = mean.sub_(0.5).abs_().add_(0.5)
            softplus = logits.relu().sub_(sigmoid_of_abs.log_())
        return -softplus.addcmul_(logits, x, value=-1).sum(-1)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return ctx.saved_tensors[0] * gradients[0].unsqueeze(-1), None


def _draw(posterior: Tensor, prior: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
    """z (..., Z) from the posterior, and the posterior's KL from the prior, (...)."""
    mean, variance = mean_and_variance(posterior.to(prior.dtype))
    prior_mean, prior_variance = mean_and_variance(prior)
    ratio = variance / prior_variance
    kl_terms = ratio - ratio.log() + (mean - prior_mean).square() / prior_variance
    kl = (kl_terms.sum(-1) - mean.shape[-1]) / 2
    return sample(mean, variance, noise), kl


def component_elbo(
    w: Weights, x: Tensor, posterior: Tensor, prior: Tensor, noise: Tensor, gaussian: bool = False
) -> Tensor:
    """The bracket of equation 3: log p(x|z) - KL(q(z|x, y) || p(z|y)), for one draw of z.

    `posterior` (..., 2Z) and `noise` (..., Z) to (...). `x` (..., P) and `prior` (..., 2Z) are
    broadcast to them.
    """
    draw, bernoulli = _draw, _Bernoulli.apply
    if _is_fused(w):
        from clsweep.learners.fused.variational import Bernoulli, Draw

        draw, bernoulli = Draw.apply, Bernoulli.apply
    z, kl = draw(posterior, prior, noise)
    output = _mlp(w, "decoder", z.flatten(0, -2)).unflatten(0, z.shape[:-1])
    if gaussian:
        squares = (output.to(x.dtype) - x).square().sum(-1)
        return -(squares + x.shape[-1] * math.log(2 * math.pi)) / 2 - kl
    return bernoulli(output, x) - kl


def categorical_kl(log_q: Tensor, q: Tensor) -> Tensor:
    """KL(q(y|x) || p(y)), with p(y) uniform: (N, K) to (N,)."""
    return (q * log_q).sum(1) + math.log(q.shape[1])


def elbo(w: Weights, x: Tensor, noise: Tensor, gaussian: bool = False) -> tuple[Tensor, Tensor]:
    """Equation 3: `x` (N, P) and `noise` (N, K, Z) to the ELBO (N,) and q(y|x) (N, K)."""
    log_q, posteriors = infer(w, x)
    q = log_q.exp()
    by_component = component_elbo(w, x[:, None], posteriors, priors(w), noise, gaussian)
    return (q * by_component).sum(1) - categorical_kl(log_q, q), q


def constrained_elbo(
    w: Weights, x: Tensor, y: Tensor, noise: Tensor, gaussian: bool = False
) -> tuple[Tensor, Tensor]:
    """Equation 4: `x` (N, P), `y` (N,) and `noise` (N, Z) to the bound (N,) and q(y|x) (N, K)."""
    log_q, posteriors = infer(w, x)
    # Products with a one-hot matrix, unlike indexing, have repeatable gradients on CUDA.
    one_hot = (y[:, None] == torch.arange(log_q.shape[1], device=y.device)).to(log_q.dtype)
    posterior = (one_hot[:, :, None] * posteriors).sum(1)
    bracket = component_elbo(w, x, posterior, one_hot @ priors(w), noise, gaussian)
    return bracket + (one_hot * log_q).sum(1), log_q.exp()
