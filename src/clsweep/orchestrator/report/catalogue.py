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


def number(metric: str, value: float, sign: str = "", like: float | None = None) -> str:
    """`like` is the value whose size decides the decimals, if that is another."""
    size, decimals = abs(value if like is None else like), METRICS.get(metric, Metric()).decimals
    if size >= 1000:
        decimals = 0
    elif decimals is None:
        decimals = 2 if size >= 1 else None
    return f"{value:{sign}z.3g}" if decimals is None else f"{value:{sign}z.{decimals}f}"


def figure(metric: str, mean: float | None = None, std: float | None = None) -> str:
    return " ± ".join(number(metric, x, like=mean) for x in (mean, std) if x is not None)
