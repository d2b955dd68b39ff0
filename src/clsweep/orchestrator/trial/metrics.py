"""The metrics' formulas. Accuracies are in percent, and one that is undefined is left out."""

import numpy as np


def contingency(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """How often each value of `first` meets each value of `second`."""
    rows, columns = (np.unique(values, return_inverse=True)[1] for values in (first, second))
    width = columns.max() + 1
    return np.bincount(rows * width + columns, minlength=(rows.max() + 1) * width).reshape(
        -1, width
    )


def majority_classes(clusters: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each image, the most frequent class of its cluster."""
    winners = np.unique(labels)[contingency(clusters, labels).argmax(1)]
    return winners[np.unique(clusters, return_inverse=True)[1]]


def clustering(clusters: np.ndarray, labels: np.ndarray) -> dict[str, float]:
    table = contingency(clusters, labels).astype(float)
    sizes, classes, total = table.sum(1), table.sum(0), table.sum()

    def entropy(counts: np.ndarray) -> float:
        shares = counts[counts > 0] / total
        return -(shares * np.log(shares)).sum()

    def pairs(counts: np.ndarray) -> float:
        return (counts * (counts - 1)).sum() / 2

    metrics = {"cluster_accuracy": 100 * table.max(1).sum() / total}
    if (entropies := entropy(sizes) + entropy(classes)) > 0:
        metrics["nmi"] = max(0, 2 * (entropies - entropy(table)) / entropies)
    expected = pairs(sizes) * pairs(classes) / max(1, pairs(total))
    if (room := (pairs(sizes) + pairs(classes)) / 2 - expected) > 0:
        metrics["ari"] = (pairs(table) - expected) / room
    return metrics


def transfer(accuracies: np.ndarray, chance: np.ndarray) -> dict[str, float]:
    """From R, where R[i, j] is the accuracy on task j after task i, or NaN if there is none."""
    if len(accuracies) == 1:
        return {}
    last, earlier = accuracies[-1, :-1], accuracies[:-1, :-1]
    best = np.array([earlier[j:, j].max() for j in range(len(earlier))])
    metrics = {
        "bwt": (last - earlier.diagonal()).mean(),
        "forgetting": (best - last).mean(),
        "fwt": (accuracies.diagonal(1) - chance[1:]).mean(),
    }
    return {name: value for name, value in metrics.items() if not np.isnan(value)}
