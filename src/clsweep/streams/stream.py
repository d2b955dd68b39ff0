"""A stream: which rows come at each position. A pure function of settings, data and seed."""

import math
from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from clsweep.errors import SettingError
from clsweep.randomness import generator
from clsweep.streams.dataset import Dataset, group_by, stratified
from clsweep.streams.scenarios import Scenario

VALIDATION_SHARE = 1 / 6
"""Of each class's training images, which are held out and scored in place of the test images."""
MAX_CACHED_EPOCHS = 8
"""How many shuffled orders are kept. Any of them can be made again from the seed."""


@dataclass(frozen=True)
class Task:
    """One task of a stream. A row is an index into the data set, and each array is 1-D."""

    train: np.ndarray
    """The rows that it streams."""
    test: np.ndarray
    """The rows that it is scored on."""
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
        self.dataset = dataset
        self.scenario = scenario
        self.seed = seed
        is_train = ~dataset.is_test
        is_scored = dataset.is_test
        if validation:
            random = generator(0, "cut")  # Every seed is scored on the same images.
            is_scored = np.zeros_like(is_train)
            is_scored[is_train] = stratified(dataset.labels[is_train], VALIDATION_SHARE, random)
            is_train &= ~is_scored
        self._tasks_overlap = scenario.borrow(1) is not None
        self._task_of_row = scenario.assign(dataset, seed)
        self.tasks = [
            self._make_task(number, rows[is_train[rows]], rows[is_scored[rows]])
            for number, rows in group_by(self._task_of_row).items()
        ]
        self.starts = [0, *accumulate(task.batches for task in self.tasks)]
        """The position at which each task begins, and then the stream's length."""
        self._epoch_orders: dict[tuple[int, int], np.ndarray] = {}
        self._offsets: dict[int, np.ndarray] = {}

    def _make_task(self, number: int, train: np.ndarray, test: np.ndarray) -> Task:
        if not len(train) or not len(test):
            purpose = "score" if len(train) else "train"
            raise SettingError(
                "stream.scenario",
                f"task {number + 1} would have no images to {purpose} on. "
                "Use fewer tasks or more images.",
            )
        size = self.scenario.batch_size
        batches = self.scenario.batches_per_task or math.ceil(len(train) / size)
        if self.scenario.batches_per_task or self._tasks_overlap:
            images = batches * size
        else:
            images = len(train)  # One pass, whose last batch may be short.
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
        size = self.scenario.batch_size
        return size > 2 and task.batches > 1 and task.images % size == 1

    def _batch_start(self, task: Task, batch: int) -> int:
        if batch == task.batches - 1 and self.would_end_on_one_image(task):
            return task.images - 2
        return min(batch * self.scenario.batch_size, task.images)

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
        if (number, epoch) not in self._epoch_orders:
            if len(self._epoch_orders) >= MAX_CACHED_EPOCHS:
                self._epoch_orders.clear()
            random = generator(self.seed, "order", number, epoch)
            self._epoch_orders[number, epoch] = random.permutation(self.tasks[number].train)
        return self._epoch_orders[number, epoch]

    def labelled(self, number: int, per_class: int | None) -> np.ndarray:
        """The task's rows whose labels a read-out may use, class by class.

        Asking for more only adds to them, and None asks for all.
        """
        rows = generator(self.seed, "labelled", number).permutation(self.tasks[number].train)
        by_class = group_by(self.dataset.labels[rows]).values()
        return np.concatenate([rows[indices[:per_class]] for indices in by_class])

    def show(self, images: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The uint8 (N, C, H, W) images at `rows` (N,), each as its own task shows it."""
        shown = np.empty_like(images)
        for number, indices in group_by(self._task_of_row[rows]).items():
            shown[indices] = self.scenario.show(images[indices], rows[indices], number, self.seed)
        return shown
