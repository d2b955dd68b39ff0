"""The built-in metrics. docs/metrics.md defines each in words."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from clsweep.errors import InputError
from clsweep.orchestrator.scoring import formulas
from clsweep.orchestrator.scoring.metric import Metric, MetricInfo, metric
from clsweep.randomness import derive

if TYPE_CHECKING:
    from clsweep.orchestrator.scoring.evaluation import Evaluation

_score = partial(metric, better="higher", needs_labels=True, decimals=2)


# Classification, by the learner's own read-out or else the shared one


@_score(at="evaluations")
def task_accuracy(test: Evaluation) -> float | None:
    if not test.stream.scores_by_task:
        return None
    return _mean_over_tasks(test, test.predictions)


@_score(at="evaluations")
def task_aware_accuracy(test: Evaluation) -> float | None:
    if not test.stream.scores_by_task:
        return None
    return _mean_over_tasks(test, test.task_aware_predictions)


@_score(at="evaluations")
def embedding_accuracy(test: Evaluation) -> float | None:
    if not test.stream.scores_by_task:
        return _of_known_classes(test, test.shared_predictions)
    return _mean_over_tasks(test, test.shared_predictions)


@_score(at="evaluations")
def accuracy(test: Evaluation) -> float | None:
    return _of_known_classes(test, test.predictions)


def _of_known_classes(test: Evaluation, predictions: np.ndarray) -> float | None:
    is_right = (predictions == test.labels)[test.is_known]
    return formulas.percent(is_right) if len(is_right) else None


@_score(at="evaluations")
def balanced_accuracy(test: Evaluation) -> float | None:
    if not test.is_known.any():
        return None
    is_right, labels = (test.predictions == test.labels)[test.is_known], test.labels[test.is_known]
    return float(np.nanmean(formulas.percent_by_group(is_right, labels, len(test.classes))))


@_score(at="evaluations", combine=np.mean)
def average_accuracy(test: Evaluation) -> float | None:
    return accuracy(test)


def accuracy_by_task(test: Evaluation, predictions: np.ndarray) -> np.ndarray:
    """(tasks,): a row of the matrix R. It is NaN for a task with a class that has no labels yet."""
    tasks = test.stream.tasks
    row = formulas.percent_by_group(predictions == test.labels, test.tasks, len(tasks))
    for later in range(test.task + 1, len(tasks)):
        if not test.has_labels[tasks[later].classes].all():
            row[later] = np.nan
    return row


def _mean_over_tasks(test: Evaluation, predictions: np.ndarray) -> float:
    return float(accuracy_by_task(test, predictions)[: test.task + 1].mean())


# Transfer between tasks


def _tasks_so_far(test: Evaluation) -> list[float] | None:
    if not test.stream.scores_by_task:
        return None
    return accuracy_by_task(test, test.predictions)[: test.task + 1].tolist()


@_score(at="task ends", combine=formulas.backward_transfer)
def bwt(test: Evaluation) -> list[float] | None:
    return _tasks_so_far(test)


@_score(at="task ends", combine=formulas.forgetting, better="lower")
def forgetting(test: Evaluation) -> list[float] | None:
    return _tasks_so_far(test)


@_score(at="task ends", combine=np.mean)
def fwt(test: Evaluation) -> float | None:
    """The next task's accuracy less chance. One NaN leaves the mean undefined."""
    if test.task + 1 == len(test.stream.tasks) or not test.stream.scores_by_task:
        return None
    return accuracy_by_task(test, test.predictions)[test.task + 1] - 100 / test.has_labels.sum()


# Stream batches, before they are learnt


def _pooled(counts: list[tuple[int, int]]) -> float:
    return 100 * sum(right for right, _ in counts) / sum(total for _, total in counts)


@_score(at="batches", combine=_pooled)
def prequential_accuracy(batch: Evaluation) -> tuple[int, int]:
    return int((batch.predictions == batch.labels).sum()), len(batch)


@_score(at="batches")
def batch_accuracy(batch: Evaluation) -> float:
    return _pooled([prequential_accuracy(batch)])


# Clusters


def _of_clusters(
    formula: Callable[[np.ndarray, np.ndarray], float], test: Evaluation
) -> float | None:
    return None if test.clusters is None else formula(test.clusters, test.labels)


@_score(at="evaluations")
def cluster_accuracy(test: Evaluation) -> float | None:
    return _of_clusters(formulas.purity, test)


@metric(better=None, at="evaluations", decimals=1)
def clusters(test: Evaluation) -> float | None:
    if test.clusters is None:
        return None
    return test.learner.sizes().get("clusters", len(np.unique(test.clusters)))


@_score(at="evaluations")
def matched_accuracy(test: Evaluation) -> float | None:
    return _of_clusters(formulas.matched_accuracy, test)


@_score(at="evaluations", decimals=3)
def nmi(test: Evaluation) -> float | None:
    return _of_clusters(formulas.normalised_mutual_information, test)


@_score(at="evaluations", decimals=3)
def ari(test: Evaluation) -> float | None:
    return _of_clusters(formulas.adjusted_rand_index, test)


# The final embedding


def _knn_error(k: int) -> Metric:
    def measure(test: Evaluation) -> float | None:
        neighbours = test.neighbour_labels
        if neighbours.shape[1] < k:
            return None
        return formulas.percent(formulas.vote(neighbours[:, :k]) != test.labels)

    return replace(_score(better="lower")(measure), name=f"knn_error_{k}")


@_score()
def linear_accuracy(test: Evaluation) -> float:
    labelled = test.labelled
    predictions = formulas.linear_probe(labelled.embeddings, labelled.labels, test.embeddings)
    return formulas.percent(predictions == test.labels)


@_score()
def kmeans_accuracy(test: Evaluation) -> float:
    count, seed = len(np.unique(test.labels)), derive(test.stream.seed, "k-means") % 2**32
    return formulas.matched_accuracy(formulas.kmeans(test.embeddings, count, seed), test.labels)


KNN_ERRORS = [_knn_error(k) for k in (3, 5, 10)]
BUILTIN = {
    one.name: one
    for one in (
        *(task_accuracy, task_aware_accuracy, embedding_accuracy),
        *(accuracy, balanced_accuracy, average_accuracy, prequential_accuracy, batch_accuracy),
        *(linear_accuracy, kmeans_accuracy),
        *(cluster_accuracy, clusters, matched_accuracy, nmi, ari),
        *KNN_ERRORS,
        *(bwt, forgetting, fwt),
    )
}
"""In the order of a table's columns."""
ON_REQUEST = ("linear_accuracy", "kmeans_accuracy")
DEFAULTS = [name for name in BUILTIN if name not in ON_REQUEST]
GROUPS = {
    "defaults": DEFAULTS,
    "knn_error": [one.name for one in KNN_ERRORS],
    "prequential_accuracy": ["prequential_accuracy", "batch_accuracy"],
}
"""Names that stand for several metrics in `eval.metrics` and `eval.skip`."""
COSTS = {
    "updates": MetricInfo(name="updates", better="lower", decimals=0),
    "stored_images": MetricInfo(name="stored_images", better="lower", decimals=0),
    "train_seconds": MetricInfo(name="train_seconds", better="lower", decimals=1),
}
"""These are noted during training, and not measured on a state."""


def in_order(names: Iterable[str]) -> list[str]:
    """Ours as in a table, and then all others by name."""
    names, known = set(names), [*BUILTIN, *COSTS]
    return [name for name in known if name in names] + sorted(names.difference(known))


def refuse_taken_name(name: str) -> None:
    if name in (*BUILTIN, *GROUPS, *COSTS, "all"):
        raise InputError(f"{name} is the name of a built-in metric. Rename yours.")
