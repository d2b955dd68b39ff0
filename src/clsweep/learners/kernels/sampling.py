"""Choose the (image, component) pairs that CURL's sparse estimate of the ELBO decodes."""

import numpy as np

from clsweep.learners.kernels.compiling import compiled

FLOOR = 1e-6
"""Added to each q, so that every pair has some chance and the estimate stays unbiased."""


@compiled(error_model="numpy")
def choose_pairs(
    q: np.ndarray, draws: int, offset: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Take each image's likeliest component, and draw `draws` other pairs in proportion to `q`.

    `q` is (N, K), and `offset` in [0, 1) is the one random number that decides the draw. A pair
    whose probability of being drawn would exceed 1 is certain, and is simply taken. Returns:

    - the pairs, (N + draws,), as indices into flattened `q`: the likeliest, the certain, the rest;
    - their importance weights, 1 / probability, as (draws,) without the likeliest;
    - the signs of their noise, (N + draws,): 1, -1, 1 and so on among the pairs of each image.
    """
    images, components = q.shape
    pairs = np.zeros(images + draws, np.int64)
    importance = np.ones(draws, np.float32)
    mass = q.ravel().astype(np.float64) + FLOOR  # Set to 0 once a pair is taken.
    for image in range(images):
        pairs[image] = image * components + q[image].argmax()
        mass[pairs[image]] = 0

    # Taking a certain pair raises the probabilities of the rest, so repeat until none is found.
    certain = 0
    mass_per_draw = 0.0
    while certain < draws:
        mass_per_draw = mass.sum() / (draws - certain)
        certain_before = certain
        for pair in range(len(mass)):
            if mass[pair] >= mass_per_draw and certain < draws:
                pairs[images + certain] = pair
                mass[pair] = 0
                certain += 1
        if certain == certain_before:
            break

    # Systematic sampling: lay the masses end to end and take what lies under evenly spaced marks.
    ends = np.cumsum(mass)
    for draw in range(draws - certain):
        mark = min((draw + offset) * mass_per_draw, np.nextafter(ends[-1], 0))
        pair = min(int(np.searchsorted(ends, mark, side="right")), len(mass) - 1)
        pairs[images + certain + draw] = pair
        importance[certain + draw] = mass_per_draw / mass[pair]

    signs = np.empty(len(pairs), np.float32)
    next_sign = np.ones(images, np.float32)
    for place, pair in enumerate(pairs):
        signs[place] = next_sign[pair // components]
        next_sign[pair // components] *= -1
    return pairs, importance, signs
