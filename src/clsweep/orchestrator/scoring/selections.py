"""The sets of images that scoring shows a learner, each cut into fixed batches.

An embedding's last bits can depend on the batch that its image is in. So the cuts depend only on
the set and the batch size, and not on what else is scored, or when.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Literal

import numpy as np

from clsweep.randomness import generator
from clsweep.streams.stream import Stream

Kind = Literal["test", "labelled", "train", "batch"]
KNN_IMAGES = 60_000
"""The most training images among which the k-NN errors look for neighbours."""
FEWEST_IN_BATCH = 128
"""A batch ends with a task, unless it would then be smaller than this."""


@dataclass(frozen=True, eq=False)
class Selection:
    """Rows of a data set, task by task."""

    kind: Kind
    name: str
    """Tells it from the others in caches and seeds."""
    rows: np.ndarray
    task_ends: np.ndarray
    """Task t's rows end at this place."""
    cuts: list[int]
    """Batch b holds the places from cuts[b] up to cuts[b + 1]."""

    @staticmethod
    def of(kind: Kind, name: str, by_task: Sequence[np.ndarray], batch_size: int) -> Selection:
        task_ends, cuts = np.cumsum([len(rows) for rows in by_task]), [0]
        for end in task_ends.tolist():
            while end - cuts[-1] > batch_size:
                cuts.append(cuts[-1] + batch_size)
            if end - cuts[-1] >= FEWEST_IN_BATCH or cuts[-1] < end == task_ends[-1]:
                cuts.append(end)
        return Selection(kind, name, np.concatenate(by_task), task_ends, cuts)

    def __len__(self) -> int:
        return len(self.rows)

    @cached_property
    def tasks(self) -> np.ndarray:
        """The task of each place."""
        return np.repeat(np.arange(len(self.task_ends)), np.diff(self.task_ends, prepend=0))

    def batch(self, number: int) -> np.ndarray:
        return self.rows[self.cuts[number] : self.cuts[number + 1]]

    def by_batch(self, places: np.ndarray) -> dict[int, np.ndarray]:
        """For each batch that holds any of the ascending `places`, where they are in it."""
        edges = np.searchsorted(places, self.cuts).tolist()
        return {
            number: places[start:stop] - self.cuts[number]
            for number, (start, stop) in enumerate(pairwise(edges))
            if stop > start
        }


def scored_images(stream: Stream, batch_size: int) -> Selection:
    """The test images, or under validation those that stand in for them."""
    return Selection.of("test", "test", [task.test for task in stream.tasks], batch_size)


def labelled_images(stream: Stream, per_class: int | Literal["all"], batch_size: int) -> Selection:
    limit = None if per_class == "all" else per_class
    by_task = [stream.labelled(number, limit) for number in range(len(stream.tasks))]
    return Selection.of("labelled", f"labelled {per_class}", by_task, batch_size)


def training_images(stream: Stream, batch_size: int) -> Selection:
    """In the data set's order, as if they were one task."""
    rows = stream.training_rows
    if len(rows) > KNN_IMAGES:
        rows = np.sort(generator(stream.seed, "k-NN").permutation(rows)[:KNN_IMAGES])
    return Selection.of("train", "train", [rows], batch_size)
