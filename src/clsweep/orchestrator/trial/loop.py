"""The trial loop: a learner, a stream, and what is measured on the way."""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clsweep.learners.base import Learner
from clsweep.orchestrator.store.curves import Point
from clsweep.orchestrator.sweep.records import EvalSettings
from clsweep.orchestrator.trial.evaluation import DivergedError, Evaluator, Scores, as_input
from clsweep.orchestrator.trial.runtime import seed_globals
from clsweep.streams.feed import Feed

CURVE_POINTS = 100


class Loop:
    def __init__(self, learner: Learner, feed: Feed, settings: EvalSettings) -> None:
        self.learner, self.feed, self.stream = learner, feed, feed.stream
        self.evaluator = Evaluator(learner, feed, settings)
        self.needs = learner.settings.needs()
        self.position, self.train_seconds = 0, 0.0
        self.curves: list[Point] = []
        self._sums: dict[str, list[float]] = {}
        """Of each scalar since the last point of the curves, and how many there were."""
        self._interval = -(-len(self.stream) // CURVE_POINTS)
        self._batches = _read(self.feed, self.position, self.learner.device)

    @property
    def is_done(self) -> bool:
        return self.position == len(self.stream)

    def step(self) -> None:
        """Learn one batch, and measure what is due."""
        rows, images = next(self._batches)
        task, measured = self.stream.task_at(self.position), {}
        if self.position in self.evaluator.previews:
            self._seed("preview")
            measured = self.evaluator.preview(task, images, rows)
        self._add(self._learn(task, rows, images))
        self.position += 1
        if self.position % self._interval == 0 or self.position in self.evaluator.points:
            measured |= {
                f"train/{name}": total / count for name, (total, count) in self._sums.items()
            }
            measured |= self.learner.sizes()
            self._sums = {}
        if self.position in self.evaluator.points:
            self._seed("evaluate")
            measured |= self.evaluator.evaluate(self.position)
        if self.is_done:
            measured["train_seconds"] = self.train_seconds
        now = time.time()
        self.curves += [
            Point(self.position, name, _finite(name, x), now) for name, x in measured.items()
        ]

    def _learn(self, task: int, rows: np.ndarray, images: Tensor) -> Mapping[str, Any]:
        self._seed("learn")
        start = time.perf_counter()
        if self.needs.boundaries and self.position == self.stream.starts[task]:
            self.learner.begin_task(self.stream.tasks[task].batches, self.stream.tasks[task].images)
        if self.needs.labels:
            labels = torch.from_numpy(self.stream.dataset.labels[rows])
            scalars = self.learner.learn_labelled(images, labels)
        else:
            scalars = self.learner.learn(images)
        self.train_seconds += time.perf_counter() - start
        return scalars or {}

    def _seed(self, use: str) -> None:
        seed_globals(self.learner.device, self.stream.seed, use, self.position)

    def _add(self, scalars: Mapping[str, Any]) -> None:
        for name, value in scalars.items():
            sums = self._sums.setdefault(str(name), [0.0, 0])
            sums[0] += _finite(name, value)
            sums[1] += 1

    def final_metrics(self) -> dict[str, float]:
        last = [point for point in self.curves if point.step == self.position]
        return {p.metric: p.value for p in last if p.metric != "batch_accuracy" and not p.family}

    def state_dict(self) -> dict[str, Any]:
        """All but the curves."""
        counts = (self.position, self.train_seconds, self._sums)
        scores = asdict(self.evaluator.scores)
        return {"learner": self.learner.state_dict(), "counts": counts, "scores": scores}

    def load_state_dict(self, state: dict[str, Any], curves: list[Point]) -> None:
        self.learner.load_state_dict(state["learner"])
        self.position, self.train_seconds, self._sums = state["counts"]
        self.evaluator.scores, self.curves = Scores(**state["scores"]), curves
        self._batches = _read(self.feed, self.position, self.learner.device)


def _read(feed: Feed, position: int, device: torch.device) -> Iterator[tuple[np.ndarray, Tensor]]:
    for block in feed.blocks(position):
        images = torch.from_numpy(block.images).to(device).split(list(map(len, block.batches)))
        for rows, batch in zip(block.batches, images, strict=True):
            yield rows, as_input(batch, device)


def _finite(name: str, value: Any) -> float:
    number = float(value.item() if isinstance(value, Tensor) else value)
    if not math.isfinite(number):
        raise DivergedError(f"{name} is {number}")
    return number
