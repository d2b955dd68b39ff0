"""A stream: which rows come at each position. A pure function of settings, data and seed."""

import math
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate

import numpy as np

from clsweep.errors import ContractError, SettingError, counted
from clsweep.randomness import generator
from clsweep.streams.dataset import Dataset, group_by
from clsweep.streams.division import divide, has_transform
from clsweep.streams.scenarios import Scenario

MAX_CACHED_EPOCHS = 8
"""How many shuffled orders are kept. Any of them can be made again from the seed."""


@dataclass(frozen=True)
class Task:
    """One task of a stream. A row is an index into the data set, and each array is 1-D."""

    train: np.ndarray
    """The rows that it streams."""
    test: np.ndarray
    """The rows that it is scored on, or else those of the classes that it is the first to have."""
    classes: np.ndarray
    """The labels of its training rows, sorted, each once."""
    batches: int
    images: int
    """How many it streams in all, repeats included."""


class Stream:
    """The batches of all tasks, one after another. A position counts batches from 0."""

    def __init__(
        self, dataset: Dataset, scenario: Scenario, seed: int, validation: bool = False
    ) -> None:
        """With `validation`, a cut of the training images is scored and no test image read."""
        division = divide(dataset, scenario, seed, validation)
        self.dataset, self.stored_rows = division.dataset, division.stored_rows
        self.scores_by_task = division.scores_by_task
        """Whether each task has test images of its own."""
        self.scenario, self.seed, self.is_validation = scenario, seed, validation
        self._tasks_overlap = scenario.borrow(1) is not None
        lengths = _lengths(scenario, len(division.train))
        self.tasks = list(map(self._make_task, division.train, division.test, lengths, strict=True))
        self.starts = [0, *accumulate(task.batches for task in self.tasks)]
        """The position at which each task begins, and then the stream's length."""
        self._epoch_orders: dict[tuple[int, int], np.ndarray] = {}
        self._offsets: dict[int, np.ndarray] = {}

    def _make_task(self, train: np.ndarray, test: np.ndarray, length: int | None) -> Task:
        size = self.scenario.batch_size
        batches = length or math.ceil(len(train) / size)
        if length or self._tasks_overlap:
            images = batches * size
        else:
            images = len(train)  # One pass, whose last batch may be short.
            if size == 2:  # No batch can spare an image for a last one, which joins it instead.
                batches = max(1, images // 2)
        return Task(train, test, np.unique(self.dataset.labels[train]), batches, images)

    def __len__(self) -> int:
        return self.starts[-1]

    def task_at(self, position: int) -> int:
        return bisect_right(self.starts, position) - 1

    def rows(self, position: int) -> np.ndarray:
        """The rows (N,) of the batch at `position`."""
        number = self.task_at(position)
        batch = position - self.starts[number]
        if not self._tasks_overlap:
            task = self.tasks[number]
            start, stop = (self._batch_start(task, one) for one in (batch, batch + 1))
            return self._shuffled_rows(number, start, stop)
        for unreached in range(len(self._offsets), number + 1):
            self._offsets[unreached] = self._overlap_offsets(unreached)
        offsets = self._offsets[number]
        pieces = []
        for source, neighbour in enumerate((number - 1, number, number + 1)):
            start, stop = offsets[source, batch : batch + 2].tolist()
            if stop > start:
                pieces.append(self._shuffled_rows(neighbour, start, stop))
        return generator(self.seed, "mix", position).permutation(np.concatenate(pieces))

    def would_end_on_one_image(self, task: Task) -> bool:
        """Batch norm refuses such a batch, so it takes a second image from the batch before."""
        return task.images > 1 and task.images % self.scenario.batch_size == 1

    def _batch_start(self, task: Task, batch: int) -> int:
        start = batch * self.scenario.batch_size
        if batch == task.batches:
            return task.images
        return (
            start - 1
            if 0 < start == task.images - 1 and self.would_end_on_one_image(task)
            else start
        )

    def _overlap_offsets(self, number: int) -> np.ndarray:
        """Where each batch of a task begins in the shuffled rows of the tasks that it mixes.

        Returns (3, batches + 1), for the previous task, this one and the next. The last column is
        where the last batch ends. The previous task's must be known.
        """
        borrowed = self.scenario.borrow(self.tasks[number].batches)
        assert borrowed is not None
        from_previous, from_next = borrowed
        if number == 0:
            from_previous = np.zeros_like(from_previous)
        if number == len(self.tasks) - 1:
            from_next = np.zeros_like(from_next)
        from_own = self.scenario.batch_size - from_previous - from_next
        counts = np.stack([from_previous, from_own, from_next])
        # Each task's images are drawn in one unbroken order: first by the task before it,
        # then by itself, then by the task after it.
        first_offsets = [0, 0, 0]
        if number > 0:
            _, used_of_previous, used_of_own = self._offsets[number - 1][:, -1]
            first_offsets = [used_of_previous, used_of_own, 0]
        return np.column_stack([first_offsets, counts]).cumsum(axis=1)

    def _shuffled_rows(self, number: int, start: int, stop: int) -> np.ndarray:
        """The slice `start:stop` of the task's training rows, shuffled anew for every epoch."""
        count = len(self.tasks[number].train)
        pieces = [
            self._epoch_order(number, epoch)[max(0, start - epoch * count) : stop - epoch * count]
            for epoch in range(start // count, (stop - 1) // count + 1)
        ]
        return np.concatenate(pieces)

    def _epoch_order(self, number: int, epoch: int) -> np.ndarray:
        if not self.scenario.shuffled:
            return self.tasks[number].train
        if (number, epoch) not in self._epoch_orders:
            if len(self._epoch_orders) >= MAX_CACHED_EPOCHS:
                self._epoch_orders.clear()
            random = generator(self.seed, "order", number, epoch)
            self._epoch_orders[number, epoch] = random.permutation(self.tasks[number].train)
        return self._epoch_orders[number, epoch]

    def labelled(self, number: int, per_class: int | None) -> np.ndarray:
        """The task's rows whose labels a read-out may use, class by class.

        Asking for more only adds to them, and None asks for all. Unless the stream
        `scores_by_task`, `per_class` is for all tasks together, and each makes up the rest.
        """
        rows = generator(self.seed, "labelled", number).permutation(self._new_rows[number])
        chosen = [rows[:0]]
        for label, places in group_by(self.dataset.labels[rows]).items():
            given = 0 if self.scores_by_task else self._streamed_before[number][label]
            chosen.append(rows[places[: None if per_class is None else max(0, per_class - given)]])
        return np.concatenate(chosen)

    @cached_property
    def training_rows(self) -> np.ndarray:
        """Those of all tasks, sorted, each once."""
        return np.unique(np.concatenate([task.train for task in self.tasks]))

    @cached_property
    def _new_rows(self) -> list[np.ndarray]:
        """Each task's distinct rows: unless it `scores_by_task`, those that no earlier one has."""
        is_new, found = np.ones(len(self.dataset), bool), []
        for task in self.tasks:
            found.append(np.unique(task.train[is_new[task.train]]))
            is_new[task.train] = self.scores_by_task
        return found

    @cached_property
    def _streamed_before(self) -> np.ndarray:
        """(tasks, classes): how many different rows of each class come before each task."""
        labels, classes = self.dataset.labels, max(1, len(self.dataset.classes))
        counts = np.stack([np.bincount(labels[rows], minlength=classes) for rows in self._new_rows])
        return counts.cumsum(0) - counts

    def copies_in_training(self) -> int:
        """How many of the scored images are also, to the bit, among those that are streamed."""
        scored = np.unique(self.stored_rows[np.concatenate([task.test for task in self.tasks])])
        trained = np.concatenate([task.train for task in self.tasks])
        return int(np.isin(self.dataset.originals[scored], self.dataset.originals[trained]).sum())

    @cached_property
    def _task_of_row(self) -> np.ndarray:
        found = np.zeros(len(self.dataset), np.int64)
        for number, task in enumerate(self.tasks):
            found[task.train] = found[task.test] = number
        return found

    def show(self, images: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The stored images or vectors of `rows` (N,), each as its own task shows it."""
        if not has_transform(self.scenario):
            return images if images.flags.writeable else images.copy()
        shown = np.empty_like(images)
        for number, places in group_by(self._task_of_row[rows]).items():
            given, stored = images[places], self.stored_rows[rows[places]]
            result = np.asarray(self.scenario.transform(given, stored, number, self.seed))
            is_alike = result.dtype == given.dtype or result.dtype.kind == given.dtype.kind == "f"
            if result.shape != given.shape or not is_alike:
                raise ContractError(
                    f"transform gave {result.dtype} of the shape {result.shape}. It must give "
                    f"{given.dtype} of the shape {given.shape}, as it was given."
                )
            shown[places] = result
        return shown


def _lengths(scenario: Scenario, tasks: int) -> Sequence[int | None]:
    """Each task's batches, or None for one pass."""
    lengths = scenario.batches_per_task
    if not isinstance(lengths, tuple):
        return [lengths] * tasks
    if len(lengths := lengths[: scenario.first_tasks]) != tasks:
        cause = (
            f"it has {counted(len(lengths), 'length')}, and the stream {counted(tasks, 'task')}."
        )
        raise SettingError("stream.batches_per_task", cause)
    return lengths
