"""One epoch of KIERA's online clustering. Each code sees the clusters that the last one left."""

import numba
import numpy as np

from clsweep.learners.kernels import distances, simd
from clsweep.learners.kernels.compiling import compiled
from clsweep.learners.kernels.simd import WIDTH

# The columns of a cluster's statistics.
COUNT = 0
"""Codes that it has taken: the paper's cardinality."""
MEAN = 1
"""The running mean of their distances to its centroid."""
VARIANCE = 2
"""The running variance of those distances."""


@compiled()
def fit_epoch(
    centroids: np.ndarray,
    statistics: np.ndarray,
    size: int,
    codes: np.ndarray,
    order: np.ndarray,
    is_first_epoch: bool,
    is_focal: np.ndarray,
) -> int:
    """Learn `codes` (N, D) in `order` (N,), and return the new number of clusters.

    - `centroids` (capacity, D) and `statistics` (capacity, 3) change in place. Their first `size`
      rows are in use, and new clusters take the rest.
    - `is_focal` (N,) is set for each code that starts a cluster.

    Distances are computed for WIDTH codes at once, and then again for each centroid that changes.
    """
    squares = simd.empty(len(centroids))
    for start in range(0, len(order), WIDTH):
        rows = order[start : start + WIDTH]
        packed = distances.pack(codes[rows])
        distances.squared_distances(packed, centroids, 0, size, squares)
        nearest_at_start = distances.argmin(squares, size)
        changed = [0 for _ in range(0)]  # numba's way to write an empty list of integers.
        for lane, row in enumerate(rows):
            nearest = _nearest_now(squares[:size, lane], nearest_at_start[lane], changed)
            distance, is_novel = update_cluster(
                centroids[nearest],
                statistics[nearest],
                codes[row],
                np.sqrt(squares[nearest, lane]),
                is_first_epoch,
            )
            distances.squared_distances(packed, centroids, nearest, nearest + 1, squares)
            changed.append(nearest)
            if is_novel and size < len(centroids):
                start_cluster(centroids[size], statistics[size], codes[row], distance)
                distances.squared_distances(packed, centroids, size, size + 1, squares)
                changed.append(size)
                is_focal[row] = True
                size += 1
    return size


@numba.njit(inline="always")
def _nearest_now(squares: np.ndarray, nearest_before: int, changed: list[int]) -> int:
    """The argmin of `squares` (K,), given what it was before the entries in `changed` changed."""
    nearest = nearest_before
    if nearest_before in changed:
        nearest = int(squares.argmin())
    for other in changed:
        if squares[other] < squares[nearest]:
            nearest = other
    return nearest


@compiled()
def update_cluster(
    centroid: np.ndarray,
    statistics: np.ndarray,
    code: np.ndarray,
    distance: float,
    is_first_epoch: bool,
) -> tuple[float, bool]:
    """Take `code` (D,) into a cluster's running means: `centroid` (D,) and `statistics` (3,).

    Returns their distance after the move, and whether equation 7 calls for a new cluster:
    distance > mean + (2 exp(-distance) + 2) * deviation.
    """
    if is_first_epoch:
        statistics[COUNT] += 1
    rate = 1 / statistics[COUNT]
    for i in range(len(code)):
        centroid[i] += rate * (code[i] - centroid[i])
    distance *= 1 - rate
    offset = distance - statistics[MEAN]
    statistics[MEAN] += rate * offset
    statistics[VARIANCE] = (1 - rate) * (statistics[VARIANCE] + rate * offset**2)
    excess = (1 - rate) * offset  # distance - mean, in a form that is exactly 0 at a count of 1.
    return distance, excess > (2 * np.exp(-distance) + 2) * np.sqrt(statistics[VARIANCE])


@compiled()
def start_cluster(
    centroid: np.ndarray, statistics: np.ndarray, code: np.ndarray, distance: float
) -> None:
    """Make `centroid` (D,) and `statistics` (3,) those of a new cluster at `code` (D,)."""
    for i in range(len(code)):
        centroid[i] = code[i]
    statistics[COUNT] = 1
    statistics[MEAN] = distance
    statistics[VARIANCE] = 0
