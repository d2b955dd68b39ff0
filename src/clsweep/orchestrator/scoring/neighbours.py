"""Exact nearest neighbours, faster than a float32 matrix product.

Distances are first estimated from sketches: the vectors, or their leading principal components,
rounded to 16-bit integers. An estimate exceeds the distance by a known margin at most, and every
reference that it cannot rule out is measured in float64. So the neighbours depend neither on the
sketches, nor on how queries and references are divided into blocks.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch

from clsweep.learners.kernels import neighbours as kernels
from clsweep.learners.kernels.tiles import QUERIES, REFERENCES

NOBODY = -1
"""The id of a neighbour that has not been found."""
CACHE_BYTES = 128 << 10
"""Of rounded references, that stay in a core's cache while all the queries pass."""
PIECE_NUMBERS = 1 << 21
"""Of references that are sketched at a time."""
SAMPLE = 2048
"""Queries from which principal components are found."""
HELD_OUT = 256
"""Of those, the ones on which the components are tried instead."""
MOST_COMPONENTS = 512
SHARE_KEPT = 0.88
"""Of the squared distance between neighbours, that the components must hold to be of use."""


@dataclass
class Nearest:
    """Each of N queries' k nearest references so far, nearest first. The lower id wins a tie."""

    squares: np.ndarray
    """(N, k) squared distances."""
    ids: np.ndarray
    """(N, k)."""

    @staticmethod
    def unknown(queries: int, k: int) -> Nearest:
        return Nearest(np.full((queries, k), np.inf), np.full((queries, k), NOBODY))

    def __getitem__(self, queries: slice) -> Nearest:
        """A view, through which a search updates these queries."""
        return Nearest(self.squares[queries], self.ids[queries])


def nearest_k(queries: np.ndarray, references: np.ndarray, k: int) -> np.ndarray:
    """(N, D) and (M, D) to the (N, k) rows of each query's nearest references, nearest first."""
    nearest = Nearest.unknown(len(queries), k)
    search(queries, [references], np.arange(len(references)), nearest)
    return nearest.ids


def search(
    queries: np.ndarray, references: Iterable[np.ndarray], ids: np.ndarray, nearest: Nearest
) -> None:
    """Update `nearest` for (N, D) queries, from M references in blocks, which have (M,) `ids`.

    Vectors are finite float32 in C order. Only one block of references is held at a time.
    """
    sketcher = _Sketcher(queries, len(ids))
    rounded, steps, squares = sketcher.round(queries, QUERIES)
    panels = rounded.reshape(len(rounded) // QUERIES, -1, QUERIES)
    for panel, rows in zip(panels, rounded.reshape(len(panels), QUERIES, -1), strict=True):
        panel[:] = rows.T.copy()
    lengths = sketcher.lengths(queries, squares)
    of_queries = (queries, lengths, panels, steps.astype(np.float32), squares)

    run = REFERENCES * max(8, CACHE_BYTES // (REFERENCES * rounded[0].nbytes))
    done, piece_rows = 0, run * max(1, PIECE_NUMBERS // (run * queries.shape[1]))
    for block in references:
        if block.shape[1:] != queries.shape[1:] or done + len(block) > len(ids):
            raise ValueError(f"References {block.shape} do not fit queries {queries.shape}.")
        for piece in np.split(block, range(piece_rows, len(block), piece_rows)):
            rounded, steps, squares = sketcher.round(piece, REFERENCES)
            terms = np.stack([squares, -2 * steps], axis=1, dtype=np.float32)
            of_references = (piece, ids[done : done + len(piece)], rounded, terms)
            kernels.update_nearest(
                of_queries, of_references, sketcher.error, run, nearest.squares, nearest.ids
            )
            done += len(piece)


class _Sketcher:
    """Makes rounded sketches, which are no farther apart than their vectors but for `error`."""

    def __init__(self, queries: np.ndarray, references: int) -> None:
        # Errors grow with a vector's length, so lengths are taken from the queries' middle.
        self.origin = queries[:: max(1, len(queries) // 256)].mean(0)
        self.components = _principal_components(queries, self.origin, references)
        width = queries.shape[1]
        self.width = width if self.components is None else self.components.shape[1]
        self.error = 0.51 * math.sqrt(self.width) / kernels.rounded_length(self.width)
        """For a vector's length: half a step in each coordinate, and float32's own errors."""
        self.error += kernels.FLOAT_ERROR
        if self.components is not None:
            self.error += kernels.FLOAT_ERROR * math.sqrt(width * self.width)

    def round(self, vectors: np.ndarray, multiple: int) -> tuple[np.ndarray, ...]:
        """(N, D) to pairs of 16-bit integers (N', P / 2), steps (N',) and squared lengths (N',).

        Rows of zeros bring N' up to `multiple`.
        """
        origin = self.origin
        if self.components is not None:
            centred = torch.from_numpy(vectors).split(max(16, PIECE_NUMBERS // len(origin)))
            runs = [(run - torch.from_numpy(origin)) @ self.components for run in centred]
            vectors, origin = torch.cat(runs).numpy(), np.zeros(self.width, np.float32)
        count = multiple * math.ceil(len(vectors) / multiple)
        rounded = np.zeros((count, self.width + self.width % 2), np.int16)
        steps, squares = np.zeros(count), np.zeros(count)
        kernels.round_sketches(vectors, origin, rounded, steps, squares)
        return rounded.view(np.int32), steps, squares

    def lengths(self, vectors: np.ndarray, rounded_squares: np.ndarray) -> np.ndarray:
        """At least each vector's distance from the origin."""
        if self.components is None:
            return np.sqrt(rounded_squares) / (1 - self.error)
        return np.array([np.linalg.norm(vector - self.origin) for vector in vectors], float)


def _principal_components(
    queries: np.ndarray, origin: np.ndarray, references: int
) -> torch.Tensor | None:
    """(D, P) orthonormal directions that hold most of the distance between neighbours.

    None if there are no few such directions, or if the search is too small to pay for them.
    """
    count, width = queries.shape
    most = min(MOST_COMPONENTS, width // 2)
    sampled = min(SAMPLE, count, PIECE_NUMBERS * 8 // width)
    cost = 2 * most * (count + references + 6 * sampled)  # Floats take twice an integer's time.
    if most < 4 or sampled < 2 * max(most, HELD_OUT) or cost > count * references / 3:
        return None
    rows = np.linspace(0, count - 1, sampled).astype(int)
    sample = torch.from_numpy(queries[rows] - origin)
    sample /= sample.abs().max().clamp(min=kernels.UNDERFLOW)
    is_held_out = torch.arange(sampled) % (sampled // HELD_OUT) == 0
    fitted, held_out = sample[~is_held_out], sample[is_held_out]

    # One round of subspace iteration, from some of the vectors themselves.
    start = fitted[torch.linspace(0, len(fitted) - 1, most).long()]
    subspace = torch.linalg.qr(fitted.T @ (fitted @ start.T)).Q
    within = (fitted @ subspace).double()
    components = subspace @ torch.linalg.eigh(within.T @ within).eigenvectors.flip(1).float()

    gaps = held_out - fitted[torch.cdist(held_out, fitted).argmin(1)]
    held = (gaps @ components).square().sum(0).cumsum(0)
    enough = int((held <= SHARE_KEPT * gaps.square().sum()).sum()) + 1
    return components[:, :enough].contiguous() if enough <= most else None
