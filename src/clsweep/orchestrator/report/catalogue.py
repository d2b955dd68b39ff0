"""What is known about each metric: which way is better, and how to print it."""

from typing import NamedTuple


class Metric(NamedTuple):
    better: int = 0
    """1 if higher is better, -1 if lower is, 0 if neither."""
    decimals: int | None = None


METRICS = {
    "task_accuracy": Metric(1, 2),
    "task_aware_accuracy": Metric(1, 2),
    "embedding_accuracy": Metric(1, 2),
    "prequential_accuracy": Metric(1, 2),
    "cluster_accuracy": Metric(1, 2),
    "clusters": Metric(0, 1),
    "nmi": Metric(1, 3),
    "ari": Metric(1, 3),
    "knn_error_3": Metric(-1, 2),
    "knn_error_5": Metric(-1, 2),
    "knn_error_10": Metric(-1, 2),
    "bwt": Metric(1, 2),
    "forgetting": Metric(-1, 2),
    "fwt": Metric(1, 2),
    "updates": Metric(-1, 0),
    "stored_images": Metric(-1, 0),
    "train_seconds": Metric(-1, 1),
}
HEADLINE = ("task_accuracy", "cluster_accuracy", "clusters", "knn_error_10")
COSTS = ("updates", "stored_images", "train_seconds")
COMPARABLE_CLUSTERS = 2
"""`cluster_accuracy` is ranked only where the counts of clusters are within this factor."""


def better(metric: str) -> int:
    return METRICS.get(metric, Metric()).better


def in_order(metrics: set[str]) -> list[str]:
    return [name for name in METRICS if name in metrics] + sorted(metrics - METRICS.keys())


def number(metric: str, value: float, sign: str = "") -> str:
    decimals = METRICS.get(metric, Metric()).decimals
    if metric == "clusters" and abs(value) >= 1000:
        decimals = 0
    return f"{value:{sign}z.4g}" if decimals is None else f"{value:{sign}z.{decimals}f}"
