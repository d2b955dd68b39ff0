"""The shared read-out and the k-NN errors: nearest neighbours among embeddings."""

import math

import torch
from torch import Tensor

from clsweep.learners.distances import Ruler, pieces

GROUP = 32


def nearest_by_class(points: Tensor, references: Tensor, labels: Tensor) -> Tensor:
    """Class scores under which the best class is that of the nearest reference."""
    order = labels.argsort(stable=True)
    classes, counts = labels[order].unique_consecutive(return_counts=True)
    ruler, sizes = Ruler(references[order]), counts.tolist()
    nearest = [
        torch.stack([of_class.amin(1) for of_class in ruler.ranks(run).split(sizes, 1)], 1)
        for run in pieces(points, references)
    ]
    scores = points.new_full((len(points), int(classes[-1]) + 1), -math.inf)
    scores[:, classes] = -torch.cat(nearest)
    return scores


def nearest_k(points: Tensor, references: Tensor, k: int) -> Tensor:
    """Each point's k nearest references, nearest first.

    `topk` is slow over long rows. The k nearest lie in the k groups whose own nearest are nearest,
    and those are found by a vectorised minimum.
    """
    ruler, runs = Ruler(references), pieces(points, references)
    groups = max(k, -(-len(references) // GROUP))
    members = torch.arange(GROUP, device=points.device)[:, None] * groups
    # Made once: small results between large temporaries would keep the heap from reusing those.
    table = points.new_full((len(runs[0]), groups * GROUP), math.inf)
    found = torch.empty(len(points), k, dtype=torch.int64, device=points.device)
    for run, answer in zip(runs, found.split(len(runs[0])), strict=True):
        ranks = table[: len(run)]
        ruler.ranks(run, out=ranks[:, : len(references)])
        best_groups = ranks.view(len(run), GROUP, groups).amin(1).topk(k, largest=False).indices
        candidates = (best_groups[:, None] + members).flatten(1)
        best = ranks.gather(1, candidates).topk(k, largest=False).indices
        answer.copy_(candidates.gather(1, best))
    return found


def vote(labels: Tensor) -> Tensor:
    """Each row's most frequent class. A tie goes to the lowest, as in scikit-learn."""
    ordered = labels.sort(1).values
    support = (ordered[:, :, None] == ordered[:, None, :]).sum(2)
    return ordered.gather(1, support.argmax(1, keepdim=True))[:, 0]
