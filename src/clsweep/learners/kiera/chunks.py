"""Regroup a stream's batches into chunks, so that their size has no bearing on what is learnt."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from clsweep.learners.base import State


class Chunk(NamedTuple):
    """What the paper calls a data batch."""

    images: Tensor
    """(N, C, H, W)."""
    opens_task: bool
    ends_task: bool


class Chunks:
    """Cuts each task into chunks of `max_size` images, or in two if it is short."""

    def __init__(self, max_size: int) -> None:
        self.max_size = max_size
        self.size = 0
        """Of the present task's chunks. Its last may be smaller."""
        self.task_images = 0
        self.images_done = 0
        """How many of the `task_images` have gone into chunks."""
        self.waiting: list[Tensor] = []

    def begin_task(self, images: int) -> None:
        self.size = min(self.max_size, math.ceil(images / 2))
        self.task_images = images
        self.images_done = 0

    def add(self, images: Tensor) -> Iterator[Chunk]:
        """Take a batch (N, C, H, W), and yield the chunks that it completes."""
        if self.images_done >= self.task_images:
            raise RuntimeError("Call begin_task, with the task's length, before its first batch.")
        self.waiting.append(images)
        while self.images_done < self.task_images:
            size = min(self.size, self.task_images - self.images_done)
            if sum(map(len, self.waiting)) < size:
                return
            joined = torch.cat(self.waiting)
            self.waiting = [joined[size:].clone()]
            opens_task = self.images_done == 0
            self.images_done += size
            yield Chunk(joined[:size], opens_task, ends_task=self.images_done == self.task_images)

    def state_dict(self) -> State:
        return {"waiting": self.waiting, "counts": (self.size, self.task_images, self.images_done)}

    def load_state_dict(self, state: State, device: torch.device) -> None:
        self.waiting = [images.to(device) for images in state["waiting"]]
        self.size, self.task_images, self.images_done = state["counts"]
