"""What one image does to STAM's short-term memory: which slots move, are replaced or are copied."""

import numpy as np

from clsweep.learners.kernels.compiling import compiled

# The columns of the slot table.
MATCHES = 0
"""Images that have matched the slot's centroid."""
AGE = 1
"""Images since the last of those."""
LONG_TERM_COPY = 2
"""The row of the pool that holds its copy in the long-term memory, or NONE."""

NONE = -1
"""In place of an index."""


@compiled()
def update_slots(
    nearest: np.ndarray,
    distances: np.ndarray,
    recent_distances: np.ndarray,
    table: np.ndarray,
    pool_size: int,
    rate: float,
    novelty: float,
    consolidation: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Update `table` (slots, 3) in place for one image, and say how the centroids must change.

    `nearest` (P,) is the row of the pool nearest to each patch, at `distances` (P,). The rules:

    - A patch is novel if its distance is over the `novelty` quantile of `recent_distances`.
    - Each novel patch replaces the least recently used slot.
    - Any other matched slot moves by `rate` towards the closest of its patches.
    - A slot that `consolidation` images have matched is copied to the long-term memory, and frozen.

    Returns the slots that move (M,), the patch that each moves towards (M,), how far (M,), where 1
    replaces it, and the slots to copy to the end of the pool.
    """
    slots = len(table)
    threshold = np.quantile(recent_distances, novelty)
    slot_of_row = np.full(pool_size, NONE)  # A match with a copy is a match with its original.
    for slot in range(slots):
        slot_of_row[slot] = slot
        if table[slot, LONG_TERM_COPY] != NONE:
            slot_of_row[table[slot, LONG_TERM_COPY]] = slot

    target = np.full(slots, NONE)  # The patch that each slot moves towards.
    staleness = table[:, AGE].copy()
    for patch, distance in enumerate(distances):
        slot = slot_of_row[nearest[patch]]
        if slot == NONE:
            continue
        staleness[slot] = -1  # A slot that is nearest to any patch is the last to be replaced.
        is_closest = target[slot] == NONE or distance < distances[target[slot]]
        if distance <= threshold and is_closest:
            target[slot] = patch

    novel = np.flatnonzero(distances > threshold)[:slots]
    replaced = np.argsort(-staleness, kind="mergesort")[: len(novel)]
    target[replaced] = novel
    rates = np.full(slots, rate, np.float32)
    rates[replaced] = 1
    table[replaced, MATCHES] = 0
    table[replaced, LONG_TERM_COPY] = NONE

    is_matched = target != NONE
    is_moving = is_matched & (table[:, LONG_TERM_COPY] == NONE)
    moving = np.flatnonzero(is_moving)
    table[:, AGE] = np.where(is_matched, 0, table[:, AGE] + 1)
    table[moving, MATCHES] += 1
    consolidated = np.flatnonzero(is_moving & (table[:, MATCHES] >= consolidation))
    table[consolidated, LONG_TERM_COPY] = pool_size + np.arange(len(consolidated))
    return moving, target[moving], rates[moving], consolidated
