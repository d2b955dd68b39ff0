"""A stream: which rows come at each position. A pure function of settings, data and seed."""

from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from clsweep.errors import SettingError
from clsweep.randomness import generator
from clsweep.streams.dataset import Dataset, group_by, stratified
from clsweep.streams.scenarios import Scenario

VALIDATION_SHARE = 1 / 6


@dataclass(frozen=True)
class Task:
    train: np.ndarray
    """The rows that it streams."""
    test: np.ndarray
    """The rows that it is scored on."""
    classes: np.ndarray
    batches: int
    images: int
    """How many it streams in all, repeats included."""


class Stream:
    def __init__(
        self, dataset: Dataset, scenario: Scenario, seed: int, validation: bool = False
    ) -> None:
        """With `validation`, a cut of the training images is scored and no test image read."""
        self.dataset, self.scenario, self.seed = dataset, scenario, seed
        train, test = ~dataset.is_test, dataset.is_test
        if validation:
            test = np.zeros_like(test)
            test[train] = stratified(dataset.labels[train], VALIDATION_SHARE, generator(0, "cut"))
            train &= ~test
        self._task_of_row = scenario.assign(dataset, seed)
        self.tasks = [
            self._task(number, rows[train[rows]], rows[test[rows]])
            for number, rows in group_by(self._task_of_row).items()
        ]
        self.starts = [0, *accumulate(task.batches for task in self.tasks)]
        """The position at which each task begins, and then the stream's length."""
        self._orders: dict[tuple[int, int], np.ndarray] = {}
        self._drawn: dict[int, np.ndarray] = {}

    def _task(self, number: int, train: np.ndarray, test: np.ndarray) -> Task:
        if not len(train) or not len(test):
            raise SettingError(
                "stream.scenario",
                f"task {number + 1} would have no images to {'score' if len(train) else 'train'} "
                "on. Use fewer tasks or more images.",
            )
        size = self.scenario.batch_size
        batches = self.scenario.batches_per_task or -(-len(train) // size)
        one_pass = not self.scenario.batches_per_task and self.scenario.borrow(1) is None
        classes = np.unique(self.dataset.labels[train])
        return Task(train, test, classes, batches, len(train) if one_pass else batches * size)

    def __len__(self) -> int:
        return self.starts[-1]

    def task_at(self, position: int) -> int:
        return bisect_right(self.starts, position) - 1

    def rows(self, position: int) -> np.ndarray:
        """The rows of the batch at `position`."""
        number = self.task_at(position)
        batch, size = position - self.starts[number], self.scenario.batch_size
        if (drawn := self._drawn_so_far(number)) is None:
            stop = min((batch + 1) * size, self.tasks[number].images)
            return self._draw(number, batch * size, stop)
        spans = enumerate(drawn[:, batch : batch + 2].tolist(), start=number - 1)
        rows = [self._draw(task, start, stop) for task, (start, stop) in spans if stop > start]
        return generator(self.seed, "mix", position).permutation(np.concatenate(rows))

    def _drawn_so_far(self, number: int) -> np.ndarray | None:
        """Where tasks overlap: images taken before each batch from the last, this and next task."""
        if number not in self._drawn:
            if (borrowed := self.scenario.borrow(self.tasks[number].batches)) is None:
                return None
            earlier, later = (
                borrowed[0] * (number > 0),
                borrowed[1] * (number < len(self.tasks) - 1),
            )
            counts = np.stack([earlier, self.scenario.batch_size - earlier - later, later])
            # Each task's images are drawn in one unbroken order: first by the task before it,
            # then by itself, then by the task after it.
            before = self._drawn_so_far(number - 1) if number else None
            begin = [0, 0, 0] if before is None else [before[1, -1], before[2, -1], 0]
            self._drawn[number] = np.column_stack([begin, counts]).cumsum(axis=1)
        return self._drawn[number]

    def _draw(self, number: int, start: int, stop: int) -> np.ndarray:
        """A stretch of the task's endless sequence of shuffled passes."""
        count = len(self.tasks[number].train)
        pieces = [
            self._order(number, epoch)[max(0, start - epoch * count) : stop - epoch * count]
            for epoch in range(start // count, (stop - 1) // count + 1)
        ]
        return np.concatenate(pieces)

    def _order(self, number: int, epoch: int) -> np.ndarray:
        if (number, epoch) not in self._orders:
            if len(self._orders) >= 8:
                self._orders.clear()
            random = generator(self.seed, "order", number, epoch)
            self._orders[number, epoch] = random.permutation(self.tasks[number].train)
        return self._orders[number, epoch]

    def labelled(self, number: int, per_class: int | None) -> np.ndarray:
        """The task's rows whose labels a read-out may use, class by class.

        Asking for more only adds to them, and None asks for all.
        """
        rows = generator(self.seed, "labelled", number).permutation(self.tasks[number].train)
        by_class = group_by(self.dataset.labels[rows]).values()
        return np.concatenate([rows[places[:per_class]] for places in by_class])

    def show(self, images: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The uint8 (N, C, H, W) images at `rows`, each as its own task shows it."""
        shown = np.empty_like(images)
        for number, places in group_by(self._task_of_row[rows]).items():
            shown[places] = self.scenario.show(images[places], rows[places], number, self.seed)
        return shown
