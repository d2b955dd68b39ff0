"""Class scores from clusters and labelled codes (equations 1 to 4 of the paper)."""

import math

import torch
from torch import Tensor

from clsweep.learners.distances import NearestNeighbours, pieces


def layer_scores(
    centroids: Tensor, codes: Tensor, labelled: Tensor, labels: Tensor, sharpness: float
) -> Tensor:
    """One layer's vote on each of `codes`: (N, labels.max() + 1), summing to 1 over the classes."""
    ruler = NearestNeighbours(sharpness * centroids.to(codes.device))
    log_allegiance = _log_allegiance(ruler, sharpness * labelled, labels)
    # Scores count only up to a factor for each code. Moving each cluster's largest allegiance
    # into the softmax keeps the best score far from 0, however large the distances.
    largest = log_allegiance.amax(1)
    allegiance = (log_allegiance - largest[:, None]).exp()
    scores = torch.cat(
        [
            ruler.distances(run).neg_().add_(largest).softmax(1) @ allegiance
            for run in pieces(sharpness * codes, centroids)
        ]
    )
    return (scores / scores.amax(1, keepdim=True)).softmax(1)


def _log_allegiance(ruler: NearestNeighbours, labelled: Tensor, labels: Tensor) -> Tensor:
    """The logarithm of each cluster's mean allegiance to each class."""
    table = labelled.new_full((len(ruler.references), int(labels.max()) + 1), -math.inf)
    for label in labels.unique().tolist():
        members = labelled[labels == label]
        sums = []
        for run in pieces(members, ruler.references):
            distances = ruler.distances(run)
            sums.append((distances.amin(1, keepdim=True) - distances).logsumexp(0))
        table[:, label] = torch.stack(sums).logsumexp(0) - math.log(len(members))
    return table
