"""The metrics' arithmetic, on arrays. Accuracies are in percent.

SciPy and scikit-learn are imported where they are used, since reports import this and need neither.
"""

from collections.abc import Sequence

import numpy as np
from threadpoolctl import threadpool_limits

KMEANS_STARTS = 10
PROBE_ITERATIONS = 1000


def percent(is_right: np.ndarray) -> float:
    return 100 * float(is_right.mean())


def percent_by_group(is_right: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """(N,) and (N,) to each group's accuracy (count,), which is NaN if it has no member."""
    right, total = np.bincount(groups, is_right, count), np.bincount(groups, minlength=count)
    return 100 * np.divide(right, total, out=np.full(count, np.nan), where=total > 0)


def _contingency(clusters: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """(clusters, classes) counts, over the values that occur, in their order."""
    from sklearn.metrics.cluster import contingency_matrix

    return contingency_matrix(clusters, labels)


def majority_classes(clusters: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each of N images, the most frequent class of its cluster."""
    winners = np.unique(labels)[_contingency(clusters, labels).argmax(1)]
    return winners[np.unique(clusters, return_inverse=True)[1]]


def purity(clusters: np.ndarray, labels: np.ndarray) -> float:
    """The accuracy when each cluster stands for its most frequent class."""
    return 100 * _contingency(clusters, labels).max(1).sum() / len(labels)


def matched_accuracy(clusters: np.ndarray, labels: np.ndarray) -> float:
    """The accuracy under the best one-to-one matching of clusters to classes."""
    from scipy.optimize import linear_sum_assignment

    counts = _contingency(clusters, labels)
    return 100 * counts[linear_sum_assignment(counts, maximize=True)].sum() / len(labels)


def normalised_mutual_information(clusters: np.ndarray, labels: np.ndarray) -> float:
    from sklearn.metrics import normalized_mutual_info_score

    return normalized_mutual_info_score(labels, clusters)


def adjusted_rand_index(clusters: np.ndarray, labels: np.ndarray) -> float:
    from sklearn.metrics import adjusted_rand_score

    return adjusted_rand_score(labels, clusters)


def vote(labels: np.ndarray) -> np.ndarray:
    """(N, k) to each row's most frequent class. A tie goes to the lowest, as in scikit-learn."""
    ordered = np.sort(labels, axis=1)
    support = (ordered[:, :, None] == ordered[:, None, :]).sum(2)
    return ordered[np.arange(len(ordered)), support.argmax(1)]


def backward_transfer(matrix: Sequence[Sequence[float]]) -> float | None:
    """From R, where R[i][j] is the accuracy on task j after task i."""
    if len(matrix) < 2:
        return None
    return float(np.mean([matrix[-1][j] - matrix[j][j] for j in range(len(matrix) - 1)]))


def forgetting(matrix: Sequence[Sequence[float]]) -> float | None:
    """From R, likewise."""
    if len(matrix) < 2:
        return None
    best = [max(row[j] for row in matrix[j:-1]) for j in range(len(matrix) - 1)]
    return float(np.mean([highest - matrix[-1][j] for j, highest in enumerate(best)]))


def linear_probe(labelled: np.ndarray, labels: np.ndarray, embeddings: np.ndarray) -> np.ndarray:
    """Fit logistic regression to standardised (M, D) embeddings, and classify (N, D) others."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=PROBE_ITERATIONS))
    with threadpool_limits(1):  # Else the result would depend on the machine's cores.
        return probe.fit(labelled.astype(float), labels).predict(embeddings.astype(float))


def kmeans(embeddings: np.ndarray, count: int, seed: int) -> np.ndarray:
    """(N, D) to (N,) clusters: the best of several starts of k-means++."""
    from sklearn.cluster import KMeans

    with threadpool_limits(1):
        return KMeans(count, n_init=KMEANS_STARTS, random_state=seed).fit_predict(embeddings)
