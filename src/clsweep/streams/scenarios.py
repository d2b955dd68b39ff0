"""Scenarios: how a data set is cut into tasks, and how each task shows its images."""

import math
from typing import Any, Literal

import numpy as np
from pydantic import Field

from clsweep.errors import SettingError, suggest
from clsweep.randomness import generator
from clsweep.settings import Settings
from clsweep.streams.dataset import Dataset, group_by
from clsweep.streams.rotation import rotate


class Scenario(Settings):
    """The defaults make one task of all the images, unchanged."""

    batch_size: int = Field(100, ge=1, le=100_000)
    """Images in a batch."""
    batches_per_task: int | None = Field(None, ge=1, le=10_000_000)
    """Batches that each task lasts, drawn again and again in random order. Unset: one pass."""

    def assign(self, dataset: Dataset, seed: int) -> np.ndarray:
        """The task of every row, counted from 0: (len(dataset),)."""
        return np.zeros(len(dataset), np.int64)

    def borrow(self, batches: int) -> tuple[np.ndarray, np.ndarray] | None:
        """How many images each batch of a task takes from the previous task and from the next.

        Returns two arrays (batches,), or None if the tasks do not overlap.
        """
        return None

    def show(self, images: np.ndarray, rows: np.ndarray, task: int, seed: int) -> np.ndarray:
        """The images at `rows` (N,) as `task` shows them: uint8 (N, C, H, W) to the same."""
        return images


class Iid(Scenario):
    """All classes together, shuffled."""


class Split(Scenario):
    """A few new classes in each task."""

    classes_per_task: int = Field(2, ge=1)
    """The last task takes what is left."""
    class_order: Literal["sorted", "shuffled"] | tuple[str, ...] = "sorted"
    """sorted, shuffled (by the seed), or a list of every class's name."""

    def assign(self, dataset: Dataset, seed: int) -> np.ndarray:
        count = len(dataset.classes)
        if not count:
            raise SettingError(
                "stream.scenario",
                "this scenario needs classes, and the images have no labels. "
                "Choose iid, permuted or rotated.",
            )
        if self.classes_per_task > count:
            raise SettingError("stream.classes_per_task", f"the data set has only {count} classes.")
        if self.class_order == "sorted":
            order: Any = np.arange(count)
        elif self.class_order == "shuffled":
            order = generator(seed, "class order").permutation(count)
        else:
            order = self._given_order(dataset.classes)
        task_of_class = np.argsort(order) // self.classes_per_task
        return task_of_class[dataset.labels]

    def _given_order(self, classes: tuple[str, ...]) -> list[int]:
        for name in self.class_order:
            if name not in classes:
                cause = f"there is no class {name!r}. {suggest(name, classes)}"
                raise SettingError("stream.class_order", cause)
        if sorted(self.class_order) != sorted(classes):
            name = next(name for name in classes if self.class_order.count(name) != 1)
            times = self.class_order.count(name)
            raise SettingError(
                "stream.class_order", f"name each class once; {name!r} is named {times} times."
            )
        return [classes.index(name) for name in self.class_order]


class Drift(Split):
    """Like split, but a task fades in over its first quarter and out over its last."""

    def borrow(self, batches: int) -> tuple[np.ndarray, np.ndarray]:
        # A neighbour's share is 1/2 at the boundary, and falls to 0 over a quarter of the task.
        batch = np.arange(batches)
        earlier = (batches - 4 * batch) * self.batch_size // (2 * batches)
        later = (4 * batch - 3 * batches) * self.batch_size // (2 * batches)
        return earlier.clip(0), later.clip(0)


class Domains(Scenario):
    """Every class in every task, with the images divided among the tasks."""

    tasks: int = Field(4, ge=1, le=1000)
    """How many tasks share the images."""

    def assign(self, dataset: Dataset, seed: int) -> np.ndarray:
        # Dealing out each class of each split in turn leaves every task with its share of it.
        order = generator(seed, "domains").permutation(len(dataset))
        order = order[np.lexsort((dataset.labels[order], dataset.is_test[order]))]
        return np.argsort(order) % self.tasks


class Permuted(Domains):
    """Each task moves the pixels by a permutation of its own."""

    def show(self, images: np.ndarray, rows: np.ndarray, task: int, seed: int) -> np.ndarray:
        pixels = math.prod(images.shape[2:])
        order = generator(seed, "permutation", task).permutation(pixels)
        return images.reshape(-1, pixels).take(order, axis=1).reshape(images.shape)


class Rotated(Domains):
    """Each image is turned by a whole angle: 0 to 30 degrees in the first task, then 31 to 60."""

    degrees_per_task: int = Field(30, ge=1, le=360)
    """The width of a task's range of angles."""

    def show(self, images: np.ndarray, rows: np.ndarray, task: int, seed: int) -> np.ndarray:
        low = 0 if task == 0 else task * self.degrees_per_task + 1
        high = (task + 1) * self.degrees_per_task
        # A row's draw does not depend on how many follow it, so an image keeps its angle.
        draws = generator(seed, "angles").random(rows.max() + 1)[rows]
        angles = low + (draws * (high - low + 1)).astype(int)
        turned = np.empty_like(images)
        for angle, indices in group_by(angles).items():
            turned[indices] = rotate(images[indices], angle)
        return turned


SCENARIOS: dict[str, type[Scenario]] = {
    "iid": Iid,
    "split": Split,
    "drift": Drift,
    "permuted": Permuted,
    "rotated": Rotated,
}
