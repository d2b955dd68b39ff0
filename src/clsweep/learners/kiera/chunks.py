"""Regroup a stream's batches, so that their size has no bearing on what is learnt."""

from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from clsweep.learners.base import State


class Chunk(NamedTuple):
    images: Tensor
    opens_task: bool
    ends_task: bool


class Chunks:
    def __init__(self, size: int) -> None:
        self.largest = size
        self.size = self.task_images = self.handed_on = 0
        self.waiting: list[Tensor] = []

    def begin_task(self, images: int) -> None:
        self.size = min(self.largest, -(-images // 2))
        self.task_images, self.handed_on = images, 0

    def add(self, images: Tensor) -> Iterator[Chunk]:
        """The chunks that these images complete."""
        if self.handed_on >= self.task_images:
            raise RuntimeError("Call begin_task, with the task's length, before its first batch.")
        self.waiting.append(images)
        while 0 < (size := min(self.size, self.task_images - self.handed_on)) <= len(self):
            joined = torch.cat(self.waiting)
            self.waiting = [joined[size:].clone()]
            self.handed_on += size
            yield Chunk(joined[:size], self.handed_on == size, self.handed_on == self.task_images)

    def __len__(self) -> int:
        return sum(map(len, self.waiting))

    def state_dict(self) -> State:
        return {"waiting": self.waiting, "counts": (self.size, self.task_images, self.handed_on)}

    def load_state_dict(self, state: State, device: torch.device) -> None:
        self.waiting = [images.to(device) for images in state["waiting"]]
        self.size, self.task_images, self.handed_on = state["counts"]
