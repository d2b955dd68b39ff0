"""An unbiased estimate of equation 3 that decodes two components per image, not all K.

With s(k) the bracket of equation 3 and t the likeliest component,

    sum over k of q(k) s(k)  =  s(t) + sum over k != t of q(k) (s(k) - s(t)).

Every s(t) is decoded. Of a minibatch's other (image, component) pairs, as many as there are images
are drawn, each with a chance in proportion to its q but at most 1, and divided by that chance.
"""

from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

from clsweep.learners.curl import model
from clsweep.learners.optimisers import Weights

DECODES = 2
"""Per image. A fixed count also keeps the matrix products at one size."""
FLOOR = 1e-6
"""Added to each q, so that every pair has some chance."""


def sparse_elbo(
    w: Weights, x: Tensor, noise: Tensor, offset: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The estimate, a steady one to judge images by, and q(y|x).

    `noise` is (DECODES * N, Z), and `offset` in [0, 1) decides the draw. The steady estimate takes
    only the pairs that were certain to be drawn, so it does not depend on `offset`.
    """
    log_q, posteriors = model.infer(w, x)
    q, count = log_q.exp(), len(x)
    *arrays, certain = choose_pairs(q.detach().numpy(), offset)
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


@numba.njit(cache=True, error_model="numpy")
def choose_pairs(q: Any, offset: float) -> tuple[np.ndarray, np.ndarray, int]:
    """Places in flattened `q`: each image's likeliest, then the certain pairs, then drawn ones.

    Also gives 1 / chance for all but the likeliest, and how many are certain.
    """
    images, components = q.shape
    wanted = (DECODES - 1) * images
    pairs, boost = np.zeros(images + wanted, np.int64), np.ones(wanted, np.float32)
    size = q.ravel().astype(np.float64) + FLOOR
    for image in range(images):
        pairs[image] = image * components + q[image].argmax()
        size[pairs[image]] = 0

    taken, certain, spacing = 0, -1, 0.0
    while certain < taken < wanted:  # Each certain pair leaves the rest a larger share.
        certain, spacing = taken, size.sum() / (wanted - taken)
        for place in range(len(size)):
            if size[place] >= spacing and taken < wanted:
                pairs[images + taken], size[place] = place, 0
                taken += 1

    # Systematic sampling: lay the sizes end to end and take what lies under evenly spaced marks.
    certain, ends = taken, np.cumsum(size)
    for mark in range(wanted - certain):
        at = min((mark + offset) * spacing, np.nextafter(ends[-1], 0))
        place = min(int(np.searchsorted(ends, at, side="right")), len(size) - 1)
        pairs[images + certain + mark], boost[certain + mark] = place, spacing / size[place]
    return pairs, boost, certain
