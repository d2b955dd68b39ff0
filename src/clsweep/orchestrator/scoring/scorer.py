"""Measure one trial's metrics at the moments at which they are due, and keep what is found."""

import math
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch

from clsweep.errors import ContractError, describe
from clsweep.orchestrator.scoring import builtin, formulas, selections
from clsweep.orchestrator.scoring.evaluation import Evaluation
from clsweep.orchestrator.scoring.inference import DivergedError, Inference
from clsweep.orchestrator.scoring.metric import Metric, Moment
from clsweep.orchestrator.scoring.readouts import ReadOuts
from clsweep.orchestrator.scoring.selections import Selection
from clsweep.orchestrator.scoring.settings import EvalSettings
from clsweep.streams.stream import Stream

PREQUENTIAL_BATCHES = 100
MOST_CLASSES_OVER_TIME = 200
"""With more, each class's accuracy is kept for the end only."""
ON_TEST_IMAGES: list[Moment] = ["end", "task ends", "evaluations"]


class Measurement(NamedTuple):
    step: int
    value: Any
    time: float


@dataclass
class Details:
    """What the report's figures show beside the metrics. A view is "read-out" or "clusters"."""

    accuracies: list[tuple[int, list[float | None]]] = field(default_factory=list)
    """The rows of R, each with its task."""
    by_class: dict[str, list[tuple[int, list[float | None]]]] = field(default_factory=dict)
    """For each view: steps, each with every class's accuracy."""
    confusion: dict[str, list[list[int]]] = field(default_factory=dict)
    """For each view, at the end: [true class, predicted class, count]."""


def due_steps(stream: Stream, per_task: int) -> dict[Moment, set[int]]:
    """After how many batches the metrics of each moment are measured."""
    length = len(stream)
    within_tasks = {
        start + math.ceil(task.batches * part / per_task)
        for start, task in zip(stream.starts, stream.tasks, strict=False)
        for part in range(1, per_task + 1)
    }
    # Before the first batch nothing has been learnt, so it is not predicted.
    spaced = np.linspace(1, length - 1, min(PREQUENTIAL_BATCHES, length - 1))
    return {
        "end": {length},
        "task ends": set(stream.starts[1:]),
        "evaluations": within_tasks | {length},
        "batches": set(spaced.round().astype(int).tolist()),
    }


class Scorer:
    def __init__(
        self,
        inference: Inference,
        settings: EvalSettings,
        metrics: Sequence[Metric],
        on_error: Callable[[str, Exception], None] | None = None,
    ) -> None:
        """`on_error` is told of a user's metric that raises, and the others then go on."""
        self._on_error = on_error
        self.inference, self.stream, self.settings = inference, inference.stream, settings
        is_labelled = bool(self.stream.dataset.classes)
        self.metrics = {one.name: one for one in metrics if is_labelled or not one.needs_labels}
        self.due = due_steps(self.stream, settings.per_task)
        self.labelled = selections.labelled_images(
            self.stream, settings.labels_per_class, inference.batch_size
        )
        self.measurements: dict[str, list[Measurement]] = {name: [] for name in self.metrics}
        self.details = Details()
        self.errors: dict[str, str] = {}
        """Of the metrics that have raised, which are measured no more."""
        self.divergence: str | None = None
        """Why scoring ended early, if it did."""

    def leave_out(self, names: Collection[str]) -> None:
        for name in self.metrics.keys() & names:
            del self.metrics[name], self.measurements[name]

    def is_due(self, step: int, names: Collection[str]) -> bool:
        """Whether `evaluate` would measure any of these metrics."""
        return any(one.name in names for one in self._due(step, ON_TEST_IMAGES))

    def moments_due(self, step: int) -> set[Moment]:
        """At which a metric is measured on the batch at `step`, or on the state before it."""
        return {one.at for one in self._due(step, list(self.due))}

    def before_batch(self, position: int) -> None:
        """Measure on the batch at `position`, which is about to be learnt."""
        metrics = self._due(position, ["batches"])
        if not metrics:
            return
        task, rows = self.stream.task_at(position), self.stream.rows(position)
        if self.stream.dataset.classes:
            known, labels = self.labelled.rows[: self.labelled.task_ends[task]], self._labels
            # Under drift a batch may hold the next task's classes, which no read-out can name yet.
            rows = rows[~np.isin(rows, known) & np.isin(labels[rows], labels[known])]
        if len(rows):
            name = f"batch {position} {self.labelled.name}"
            by_task = [rows if number == task else rows[:0] for number in range(task + 1)]
            batch = Selection.of("batch", name, by_task, self.inference.batch_size)
            self._measure(metrics, ReadOuts(self.inference, batch, self.labelled, task), position)

    def evaluate(self, step: int, only: Collection[str] | None = None) -> None:
        """Measure on the test images what is due after `step` batches."""
        metrics = self._due(step, ON_TEST_IMAGES)
        metrics = [one for one in metrics if only is None or one.name in only]
        if metrics:
            task = self.stream.task_at(step - 1)
            read_outs = ReadOuts(self.inference, self.inference.test, self.labelled, task)
            self._measure(metrics, read_outs, step)

    @property
    def _labels(self) -> np.ndarray:
        return self.stream.dataset.labels

    def _due(self, step: int, moments: list[Moment]) -> list[Metric]:
        if self.divergence:
            return []
        return [
            one
            for one in self.metrics.values()
            if one.at in moments and step in self.due[one.at] and one.name not in self.errors
        ]

    def _measure(self, metrics: list[Metric], read_outs: ReadOuts, step: int) -> None:
        try:
            for one in metrics:
                value = self._call(one, Evaluation(read_outs, step))
                if value is not None:
                    # A batch's point goes where the batch has been learnt, beside its losses.
                    at = step + 1 if one.at == "batches" else step
                    self.measurements[one.name].append(Measurement(at, value, time.time()))
            self._note_details({one.name for one in metrics}, Evaluation(read_outs, step))
        except DivergedError as error:
            self.divergence = f"{error} after {step} batches"

    def _call(self, metric: Metric, test: Evaluation) -> Any:
        if metric.name in builtin.BUILTIN:
            return _measurement(metric, test)
        try:
            if metric.name in test.learner.sizes():
                raise ValueError(f"the learner's sizes() has {metric.name} too. Rename one.")
            with self.inference.reading("metric", metric.name, test.step):
                return _measurement(metric, test)
        except DivergedError, ContractError, torch.OutOfMemoryError:
            raise
        except Exception as error:
            self._note_error(metric.name, error)
            return None

    def _note_error(self, name: str, error: Exception) -> None:
        if not self._on_error:
            raise error
        self._on_error(name, error)
        self.errors[name] = describe(error)

    def _note_details(self, measured: set[str], test: Evaluation) -> None:
        if "task_accuracy" in measured:
            if test.step in self.due["task ends"] and self.stream.scores_by_task:
                row = builtin.accuracy_by_task(test, test.predictions)
                self.details.accuracies.append((test.task, _with_gaps(row)))
            so_far = (test.tasks <= test.task) & test.is_known
            self._note_classes("read-out", test, test.labels[so_far], test.predictions[so_far])
        if "cluster_accuracy" in measured and test.clusters is not None:
            predicted = formulas.majority_classes(test.clusters, test.labels)
            self._note_classes("clusters", test, test.labels, predicted)

    def _note_classes(
        self, view: str, test: Evaluation, labels: np.ndarray, predicted: np.ndarray
    ) -> None:
        count, is_end = len(test.classes), test.step == len(self.stream)
        if is_end or count <= MOST_CLASSES_OVER_TIME:
            row = formulas.percent_by_group(predicted == labels, labels, count)
            self.details.by_class.setdefault(view, []).append((test.step, _with_gaps(row)))
        if is_end:
            cells, counts = np.unique(labels * count + predicted, return_counts=True)
            table = np.stack([cells // count, cells % count, counts], axis=1)
            self.details.confusion[view] = table.tolist()

    # What has been found

    def values(self) -> dict[str, float]:
        """Each metric's final value, once the stream has ended. One that is undefined is absent."""
        found = {name: self._value(metric) for name, metric in self.metrics.items()}
        return {name: value for name, value in found.items() if value is not None}

    def _value(self, metric: Metric) -> float | None:
        measurements = self.measurements[metric.name]
        if not measurements or metric.name in self.errors:
            return None
        if not metric.combine:
            is_final = metric.at != "batches" and measurements[-1].step == len(self.stream)
            return measurements[-1].value if is_final else None
        try:
            return _number(metric.combine([one.value for one in measurements]))
        except Exception as error:
            self._note_error(metric.name, error)
            return None

    def curves(self) -> dict[str, list[Measurement]]:
        """Of the metrics that are not combined."""
        return {
            name: measurements
            for name, measurements in self.measurements.items()
            if not self.metrics[name].combine and name not in self.errors
        }

    def notes(self) -> list[str]:
        notes, wanted = [], self.settings.labels_per_class
        if copies := self.stream.copies_in_training():
            verb = "is" if copies == 1 else "are"
            notes.append(f"{copies:,} of the test images {verb} also in training")
        if wanted != "all" and self.stream.dataset.classes:
            groups = self._labels[self.labelled.rows]
            if self.stream.scores_by_task:
                groups = groups + self.labelled.tasks * len(self.stream.dataset.classes)
            if (fewest := np.unique(groups, return_counts=True)[1].min()) < wanted:
                notes.append(f"a class has only {fewest} of {wanted} labels")
        return notes

    # Saving

    def state_dict(self) -> dict[str, Any]:
        measurements = {name: list(map(tuple, one)) for name, one in self.measurements.items()}
        return {
            "measurements": measurements,
            "details": vars(self.details),
            "errors": self.errors,
            "divergence": self.divergence,
        }

    def load_state_dict(self, state: dict[str, Any], names: Collection[str]) -> None:
        """Take the measurements of these metrics."""
        for name in self.measurements.keys() & names:
            self.measurements[name] = [Measurement(*one) for one in state["measurements"][name]]
        self.errors = {name: error for name, error in state["errors"].items() if name in names}
        self.details, self.divergence = Details(**state["details"]), state["divergence"]


def _measurement(metric: Metric, test: Evaluation) -> Any:
    value = metric.measure(test)
    return _plain(value) if metric.combine else _number(value)


def _number(value: Any) -> float | None:
    """None for what is undefined, NaN included."""
    value = _plain(value)
    if value is not None and not isinstance(value, int | float):
        raise TypeError(f"a metric's value is one number or None, and this gave {value!r:.60}")
    return float(value) if value is not None and math.isfinite(value) else None


def _plain(value: Any) -> Any:
    """As Python's own numbers and lists, which a checkpoint can hold."""
    if isinstance(value, np.generic | np.ndarray | torch.Tensor):
        return value.tolist()
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if value is not None and type(value) not in (bool, int, float, str):
        raise TypeError(f"a measurement holds numbers, and this gave a {type(value).__name__}")
    return value


def _with_gaps(row: np.ndarray) -> list[float | None]:
    return [None if math.isnan(value) else value for value in row.tolist()]
