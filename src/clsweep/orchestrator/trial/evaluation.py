"""One piece of code that scores any learner on any stream."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clsweep.learners.base import Learner
from clsweep.orchestrator.sweep.records import EvalSettings
from clsweep.orchestrator.trial import metrics, neighbours
from clsweep.randomness import generator
from clsweep.streams.feed import Feed

PREQUENTIAL_BATCHES = 100
KNN_IMAGES, KNN = 60_000, (3, 5, 10)
CALL_IMAGES = 1000
"""The most that `embed` and `cluster` are given at once."""


class DivergedError(Exception):
    """The learner gave a NaN or an infinity."""


@dataclass
class Scores:
    """What evaluation has found so far. A checkpoint keeps it."""

    right: int = 0
    predicted: int = 0
    """Stream images that were classified before they were learnt."""
    accuracies: list[list[float | None]] = field(default_factory=list)
    """R: after each task, the accuracy on every task whose classes have labels."""
    by_class: dict[str, list[tuple[int, list[float | None]]]] = field(default_factory=dict)
    """Under the read-out and under the clusters: at each step, each class's accuracy."""
    confusion: dict[str, list[list[int]]] = field(default_factory=dict)
    """Likewise, the latest [true class, predicted class, count]."""


def as_input(images: np.ndarray | Tensor, device: torch.device) -> Tensor:
    return torch.as_tensor(images).to(device, non_blocking=True).div(255)


class Evaluator:
    def __init__(self, learner: Learner, feed: Feed, settings: EvalSettings) -> None:
        self.learner, self.feed, self.stream = learner, feed, feed.stream
        self.labels = self.stream.dataset.labels
        self.is_labelled = bool(self.stream.dataset.classes)
        self.scores = Scores()
        tasks, length = self.stream.tasks, len(self.stream)
        self.points = {
            start + -(-task.batches * part // settings.per_task)
            for start, task in zip(self.stream.starts, tasks, strict=False)
            for part in range(1, settings.per_task + 1)
        }
        """After how many batches to evaluate."""
        spaced = np.linspace(1, length - 1, min(PREQUENTIAL_BATCHES, length - 1))
        self.previews = set(spaced.round().astype(int).tolist()) if self.is_labelled else set()
        """The batches to predict before they are learnt. Before the first, nothing is known."""
        self._per_class = settings.labels_per_class
        self._labelled = [self.stream.labelled(n, self._per_class) for n in range(len(tasks))]
        self._labelled_images: list[Tensor] = []
        self._test = np.concatenate([task.test for task in tasks])

    def notes(self) -> list[str]:
        fewest = min(
            np.unique(self.labels[rows], return_counts=True)[1].min() for rows in self._labelled
        )
        is_short = self.is_labelled and fewest < self._per_class
        return [f"a class has only {fewest} of {self._per_class} labels"] if is_short else []

    @torch.no_grad()
    def preview(self, task: int, images: Tensor, rows: np.ndarray) -> dict[str, float]:
        """Classify a stream batch that is about to be learnt."""
        known = np.concatenate(self._labelled[: task + 1])
        # Under drift a batch may hold the next task's classes, which no read-out can name yet.
        unseen = ~np.isin(rows, known) & np.isin(self.labels[rows], self.labels[known])
        if not unseen.any():
            return {}
        images, labelled = images[torch.from_numpy(unseen)], self._labelled_so_far(task)
        scores = self._own_scores(images, *labelled)
        if scores is None:
            scores = self._shared_scores(self._embed([images]), *labelled)
        right = int((scores.argmax(1) == self.labels[rows[unseen]]).sum())
        self.scores.right += right
        self.scores.predicted += len(images)
        return {"batch_accuracy": 100 * right / len(images)}

    @torch.no_grad()
    def evaluate(self, step: int) -> dict[str, float]:
        """Score the learner on the test images after `step` batches."""
        if not self.is_labelled and step < len(self.stream):
            return {}
        found: dict[str, float] = {}
        clusters = self._apply(self.learner.cluster, self._pieces(self._test))
        if clusters is not None:
            found["clusters"] = self.learner.sizes().get("clusters", len(clusters.unique()))
        if not self.is_labelled:
            return found
        if clusters is not None:
            assigned, truth = clusters.cpu().numpy(), self.labels[self._test]
            found |= metrics.clustering(assigned, truth)
            self._note_classes("clusters", step, truth, metrics.majority_classes(assigned, truth))
        found |= self._classify(step)
        return found | self._conclude() if step == len(self.stream) else found

    def _classify(self, step: int) -> dict[str, float]:
        tasks, now = self.stream.tasks, self.stream.task_at(step - 1)
        labelled = self._labelled_so_far(now)
        known = labelled[1].unique().cpu().numpy()
        scored = [n for n, task in enumerate(tasks) if np.isin(task.classes, known).all()]
        rows = np.concatenate([tasks[n].test for n in scored])
        embeddings, own = [], []
        for images in self._pieces(rows):
            embeddings.append(self._embed([images]))
            own.append(self._own_scores(images, *labelled))
        shared = self._shared_scores(torch.cat(embeddings), *labelled)
        scores = shared if own[0] is None else np.concatenate(own)  # type: ignore[arg-type]
        truth = self.labels[rows]
        ends = np.cumsum([len(tasks[n].test) for n in scored])
        spans = dict(zip(scored, map(slice, [0, *ends], ends), strict=False))

        def accuracy(scores: np.ndarray, n: int, among: np.ndarray = known) -> float:
            chosen = among[scores[spans[n]][:, among].argmax(1)]
            return 100 * float((chosen == truth[spans[n]]).mean())

        if step in self.stream.starts:
            row = [accuracy(scores, n) if n in spans else None for n in range(len(tasks))]
            self.scores.accuracies.append(row)
        seen, end = range(now + 1), spans[now].stop
        self._note_classes("read-out", step, truth[:end], scores[:end].argmax(1))
        return {
            "task_accuracy": _mean(accuracy(scores, n) for n in seen),
            "task_aware_accuracy": _mean(accuracy(scores, n, tasks[n].classes) for n in seen),
            "embedding_accuracy": _mean(accuracy(shared, n) for n in seen),
        }

    def _conclude(self) -> dict[str, float]:
        # When a task's classes all have labels, chance is one in the classes that have them.
        classes = [set(task.classes.tolist()) for task in self.stream.tasks]
        chance = np.array([100 / len(set().union(*classes[: n + 1])) for n in range(len(classes))])
        found = metrics.transfer(np.array(self.scores.accuracies, float), chance)
        if self.scores.predicted:
            found["prequential_accuracy"] = 100 * self.scores.right / self.scores.predicted
        train = np.sort(np.concatenate([task.train for task in self.stream.tasks]))
        if len(train) > KNN_IMAGES:
            train = np.sort(generator(self.stream.seed, "k-NN").permutation(train)[:KNN_IMAGES])
        points, references = self._embed(self._pieces(self._test)), self._embed(self._pieces(train))
        nearest = neighbours.nearest_k(points, references, min(max(KNN), len(train))).cpu()
        classes_of_nearest = torch.from_numpy(self.labels[train])[nearest]
        for k in (k for k in KNN if k <= len(train)):
            wrong = neighbours.vote(classes_of_nearest[:, :k]).numpy() != self.labels[self._test]
            found[f"knn_error_{k}"] = 100 * wrong.mean()
        return found

    def _note_classes(self, view: str, step: int, truth: np.ndarray, predicted: np.ndarray) -> None:
        count = len(self.stream.dataset.classes)
        right, total = (
            np.bincount(y, minlength=count).tolist() for y in (truth[truth == predicted], truth)
        )
        accuracies = [100 * hits / n if n else None for hits, n in zip(right, total, strict=True)]
        self.scores.by_class.setdefault(view, []).append((step, accuracies))
        cells, counts = np.unique(truth * count + predicted, return_counts=True)
        self.scores.confusion[view] = np.stack([cells // count, cells % count, counts], 1).tolist()

    def _labelled_so_far(self, task: int) -> tuple[Tensor, Tensor]:
        device = self.learner.device
        for rows in self._labelled[len(self._labelled_images) : task + 1]:
            self._labelled_images.append(torch.from_numpy(self.feed.images(rows)).to(device))
        labels = torch.from_numpy(self.labels[np.concatenate(self._labelled[: task + 1])])
        return as_input(torch.cat(self._labelled_images[: task + 1]), device), labels.to(device)

    def _pieces(self, rows: np.ndarray) -> Iterable[Tensor]:
        return (as_input(images, self.learner.device) for images in self.feed.pieces(rows))

    def _apply(self, method: Callable[[Tensor], Any], pieces: Iterable[Tensor]) -> Tensor | None:
        results = []
        for images in (run for piece in pieces for run in piece.split(CALL_IMAGES)):
            if (result := method(images)) is None:
                return None
            if len(result) != len(images):
                raise ValueError(
                    f"{method.__name__} gave {len(result)} rows for {len(images)} images."
                )
            results.append(torch.as_tensor(result, device=self.learner.device))
        return torch.cat(results)

    def _embed(self, pieces: Iterable[Tensor]) -> Tensor:
        embeddings = self._apply(self.learner.embed, pieces)
        if embeddings is None:
            raise ValueError("embed gave None, not a vector for each image.")
        embeddings = embeddings.float().reshape(len(embeddings), -1)
        if not math.isfinite(embeddings.square().sum(1).max()):
            raise DivergedError("an embedding is not finite")
        return embeddings

    def _shared_scores(self, embeddings: Tensor, labelled: Tensor, labels: Tensor) -> np.ndarray:
        return (
            neighbours.nearest_by_class(embeddings, self._embed([labelled]), labels).cpu().numpy()
        )

    def _own_scores(self, images: Tensor, labelled: Tensor, labels: Tensor) -> np.ndarray | None:
        if (given := self.learner.class_scores(images, labelled, labels)) is None:
            return None
        scores, known = given.float().cpu().numpy(), labels.unique().cpu().numpy()
        if np.isnan(scores[:, known]).any():
            raise DivergedError("a class score is NaN")
        masked = np.full((len(images), known[-1] + 1), -np.inf, np.float32)
        masked[:, known] = scores[:, known]
        return masked


def _mean(values: Iterable[float]) -> float:
    return float(np.mean(list(values)))
