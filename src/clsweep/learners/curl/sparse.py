"""An unbiased estimate of equation 3 that decodes three components per image, not all K.

Let s(k) be the bracket of equation 3, plus log p(k) - log q(k). With t the likeliest component,

    ELBO  =  sum over k of q(k) s(k)  =  s(t) + sum over k != t of q(k) (s(k) - s(t)).

- Every image's s(t) is decoded.
- The second sum is importance-sampled over the whole minibatch: 2N of its (image, component)
  pairs are drawn, with probabilities in proportion to q but at most 1.
- An image's decodes share one draw of noise, with alternating signs: antithetic sampling.

Components start as copies, so about three share each image, and equation 3 averages over as many
draws of z. A noisier gradient than that gives more poor images, and so more components. Opposite
noise keeps the encoder's gradient as steady as equation 3's, and the third decode that of q(y|x)
nearly so.
"""

import math

import torch
from torch import Tensor

from clsweep.learners.curl import model
from clsweep.learners.kernels.sampling import choose_pairs
from clsweep.learners.optimisers import Weights

DECODES = 3
"""Components decoded per image, on average. A fixed count keeps the matrix products at one size."""
MARGIN = 20
"""Nats by which a poor image's estimate may be over the threshold, but at most a tenth of that."""


def sparse_elbo(
    w: Weights, x: Tensor, noise: Tensor, offset: float, gaussian: bool = False
) -> tuple[Tensor, Tensor]:
    """Estimate equation 3: `x` (N, P) and `noise` (N, Z) to the ELBO (N,) and q(y|x) (N, K).

    `offset` in [0, 1) decides which pairs are drawn.
    """
    log_q, posteriors = model.infer(w, x)
    q = log_q.exp()
    count, components = q.shape
    chosen = choose_pairs(q.detach().numpy(), (DECODES - 1) * count, offset)
    pairs, importance, signs = map(torch.from_numpy, chosen)
    image, component = pairs // components, pairs % components
    bracket = model.component_elbo(
        w,
        x.index_select(0, image),
        posteriors.flatten(0, 1).index_select(0, pairs),
        model.priors(w).index_select(0, component),
        noise.index_select(0, image) * signs[:, None],
        gaussian,
    )
    log_q_of_pairs = log_q.flatten().index_select(0, pairs)
    s = bracket - math.log(components) - log_q_of_pairs
    # The first `count` pairs are the likeliest, in the images' order. The rest were drawn.
    drawn_image = image[count:]
    weighted_q = log_q_of_pairs[count:].exp() * importance
    corrections = weighted_q * (s[count:] - s.index_select(0, drawn_image))
    return s[:count].index_add(0, drawn_image, corrections), q


@torch.no_grad()
def exact_where_poor(
    w: Weights, x: Tensor, estimate: Tensor, threshold: float, noise: Tensor, gaussian: bool = False
) -> Tensor:
    """`estimate` (N,), but with equation 3 itself for each image that may be under `threshold`.

    So the luck of the draw does not decide what is poor. `x` is (N, P), and `noise` (1, K, Z).
    """
    elbo = estimate.clone()
    may_be_poor = estimate < threshold + min(MARGIN, abs(threshold) / 10)
    # One at a time keeps the products at one size. They are few: a hundred poor ones start a wait.
    for image in may_be_poor.nonzero():
        elbo[image], _ = model.elbo(w, x[image], noise, gaussian)
    return elbo
