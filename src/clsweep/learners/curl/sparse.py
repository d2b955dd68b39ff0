"""An unbiased estimate of equation 3 that decodes two components per image, not all K.

With s(k) the bracket of equation 3 and t the likeliest component,

    sum over k of q(k) s(k)  =  s(t) + sum over k != t of q(k) (s(k) - s(t)).

Every s(t) is decoded. Of a minibatch's other (image, component) pairs, as many as there are images
are drawn, each with a chance in proportion to its q but at most 1, and divided by that chance.
"""

import torch
from torch import Tensor

from clsweep.learners.curl import model
from clsweep.learners.kernels.sampling import choose_pairs
from clsweep.learners.optimisers import Weights

DECODES = 2
"""Per image. A fixed count also keeps the matrix products at one size."""


def sparse_elbo(
    w: Weights, x: Tensor, noise: Tensor, offset: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The estimate, a steady one to judge images by, and q(y|x).

    `noise` is (DECODES * N, Z), and `offset` in [0, 1) decides the draw. The steady estimate takes
    only the pairs that were certain to be drawn, so it does not depend on `offset`.
    """
    log_q, posteriors = model.infer(w, x)
    q, count = log_q.exp(), len(x)
    *arrays, certain = choose_pairs(q.detach().numpy(), (DECODES - 1) * count, offset)
    pairs, boost = map(torch.from_numpy, arrays)
    image, component = pairs // q.shape[1], pairs % q.shape[1]
    s = model.component_elbo(
        w,
        x.index_select(0, image),
        posteriors.flatten(0, 1).index_select(0, pairs),
        model.priors(w).index_select(0, component),
        noise,
    )
    others = image[count:]
    terms = q.flatten().index_select(0, pairs[count:]) * boost
    terms = terms * (s[count:] - s.index_select(0, others))
    base = s[:count] - model.categorical_kl(log_q, q)
    steady = base.detach().index_add(0, others[:certain], terms.detach()[:certain])
    return base.index_add(0, others, terms), steady, q
