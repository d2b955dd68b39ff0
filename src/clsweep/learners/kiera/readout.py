"""Class scores from clusters and labelled codes (equations 1 to 4 of the paper)."""

import math

import torch
from torch import Tensor

from clsweep.learners.distances import NearestNeighbours, pieces


def layer_scores(
    centroids: Tensor, codes: Tensor, labelled: Tensor, labels: Tensor, sharpness: float
) -> Tensor:
    """One layer's vote on each of `codes` (N, D), as (N, labels.max() + 1).

    `centroids` is (K, D), `labelled` (M, D) and `labels` (M,). `sharpness` scales all distances.

    1. A class scores the sum over clusters of their allegiance to it times exp(-distance).
    2. A code's scores are divided by their largest, and put through a softmax.
    """
    clusters = NearestNeighbours(sharpness * centroids.to(codes.device))
    log_allegiance = _log_allegiance(clusters, sharpness * labelled, labels)
    # Step 2 cancels any factor common to a code's scores, so a softmax can stand in for
    # exp(-distance). Moving each cluster's largest allegiance into that softmax keeps the best
    # score far from 0, however large the distances.
    largest = log_allegiance.amax(1)
    allegiance = (log_allegiance - largest[:, None]).exp()
    parts = []
    for piece in pieces(sharpness * codes, centroids):
        closeness = clusters.distances(piece).neg_().add_(largest).softmax(1)
        parts.append(closeness @ allegiance)
    scores = torch.cat(parts)
    return (scores / scores.amax(1, keepdim=True)).softmax(1)


def _log_allegiance(clusters: NearestNeighbours, labelled: Tensor, labels: Tensor) -> Tensor:
    """The logarithm of each cluster's allegiance to each class: (K, labels.max() + 1).

    - A labelled code's allegiance to a cluster is exp(-distance), divided by the code's largest.
    - A cluster's allegiance to a class is the mean over that class's rows of `labelled` (M, D).
    """
    table = labelled.new_full((len(clusters.references), int(labels.max()) + 1), -math.inf)
    for label in labels.unique().tolist():
        members = labelled[labels == label]
        log_sums = []
        for piece in pieces(members, clusters.references):
            distances = clusters.distances(piece)
            log_sums.append((distances.amin(1, keepdim=True) - distances).logsumexp(0))
        table[:, label] = torch.stack(log_sums).logsumexp(0) - math.log(len(members))
    return table
