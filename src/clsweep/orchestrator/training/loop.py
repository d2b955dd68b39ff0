"""The training loop: a learner, a stream, and the scorers that watch it."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clsweep.learners.base import Learner
from clsweep.orchestrator.guards import answers
from clsweep.orchestrator.guards.guard import Guard
from clsweep.orchestrator.guards.module_state import ModuleState
from clsweep.orchestrator.scoring.inference import DivergedError
from clsweep.orchestrator.scoring.scorer import ON_TEST_IMAGES, Scorer
from clsweep.orchestrator.seeding import seed_globals
from clsweep.orchestrator.store.curves import Point
from clsweep.orchestrator.training.batches import read_batches
from clsweep.streams.feed import Feed

CURVE_POINTS = 100


class Loop:
    def __init__(
        self,
        learner: Learner,
        feed: Feed,
        scorers: Mapping[str, Scorer],
        variables: ModuleState | None = None,
    ) -> None:
        """`scorers` are by trial. What is learnt and logged does not depend on them."""
        self.learner, self.feed, self.stream, self.scorers = learner, feed, feed.stream, scorers
        self.needs = learner.settings.needs()
        self.variables = variables or ModuleState()
        self.guard = Guard(learner, self.variables)
        self._is_packable = learner.packable and not self.guard.is_watching
        """A user's learner may have inherited the word, but has made none of its promises."""
        self.position, self.train_seconds = 0, 0.0
        self._next_look = 0
        self.curves: list[Point] = []
        """Of the learner's scalars and sizes."""
        self._latest: dict[str, float] = {}
        """Each scalar's last value."""
        self._sums: dict[str, list[float]] = {}
        """Of each scalar since the last point of the curves, and how many there were."""
        self._interval = math.ceil(len(self.stream) / CURVE_POINTS)
        self._task_ends = set(self.stream.starts[1:])
        self._scored_steps = {
            step for scorer in scorers.values() for steps in scorer.due.values() for step in steps
        }
        self._batches = self._read()

    def _read(self) -> Iterator[tuple[np.ndarray, Tensor]]:
        device = self.learner.device
        return read_batches(self.feed, self.position, device, may_be_views=self._is_packable)

    @property
    def is_done(self) -> bool:
        return self.position == len(self.stream)

    @property
    def is_at_task_end(self) -> bool:
        return self.position in self._task_ends

    @property
    def has_diverged_for_all(self) -> bool:
        """Whether no trial is left for which it is worth going on."""
        return bool(self.scorers) and all(scorer.divergence for scorer in self.scorers.values())

    def step(self) -> None:
        """Learn one batch, and measure what is due before and after it."""
        if self.position in self._scored_steps:
            with self._guarded("batches", {"batches"}):
                for scorer in self.scorers.values():
                    scorer.before_batch(self.position)
        self._add(answers.numbers("learn", self._learn(*next(self._batches))))
        self.position += 1
        self._learner_has_changed()
        if self.position % self._interval == 0 or self.is_at_task_end:
            self._log_points()
        if self.position in self._scored_steps:
            with self._guarded("end" if self.is_done else "evaluations", set(ON_TEST_IMAGES)):
                for scorer in self.scorers.values():
                    scorer.evaluate(self.position)

    def _guarded(self, check: str, moments: set[str]) -> AbstractContextManager:
        is_read = any(one.moments_due(self.position) & moments for one in self.scorers.values())
        return self.guard.unchanged(check) if is_read else nullcontext()

    def _learner_has_changed(self) -> None:
        for scorer in self.scorers.values():
            scorer.inference.learner_may_have_changed()

    def _learn(self, rows: np.ndarray, images: Tensor) -> Any:
        task = self.stream.task_at(self.position)
        if not self._is_packable:
            seed_globals(self.learner.device, self.stream.seed, "learn", self.position)
        start = time.perf_counter()
        if self.needs.boundaries and self.position == self.stream.starts[task]:
            self.learner.begin_task(self.stream.tasks[task].batches, self.stream.tasks[task].images)
        scalars: Any
        if self.needs.labels:
            labels = torch.from_numpy(self.stream.dataset.labels[rows])
            scalars = self.learner.learn_labelled(images, labels)
        else:
            scalars = self.learner.learn(images)
        self.train_seconds += time.perf_counter() - start
        return scalars

    def _add(self, scalars: dict[str, float]) -> None:
        finite = self._finite(scalars)
        self._latest |= finite
        for name, value in finite.items():
            sums = self._sums.setdefault(name, [0.0, 0])
            sums[0] += value
            sums[1] += 1

    def _log_points(self) -> None:
        values = {f"train/{name}": total / count for name, (total, count) in self._sums.items()}
        values |= answers.numbers("sizes", self.learner.sizes())
        if self.is_done:
            values["train_seconds"] = self.train_seconds
        self._sums, now = {}, time.time()
        self.curves += [Point(self.position, *item, now) for item in self._finite(values).items()]

    def _finite(self, values: dict[str, float]) -> dict[str, float]:
        """The others leave gaps in their curves, unless the learner itself is no longer finite."""
        if all(map(math.isfinite, values.values())):
            return values
        finite = {name: value for name, value in values.items() if math.isfinite(value)}
        if self.position >= self._next_look:
            # A scalar may be NaN for a whole task, so the learner is not searched at every batch.
            self._next_look = self.position + self._interval
            if places := self.guard.not_finite():
                name = next(name for name in values if name not in finite)
                raise DivergedError(
                    f"{name} is {values[name]} after {self.position} batches, and {places[0]} is "
                    "not finite"
                )
        return finite

    def latest_scalars(self) -> dict[str, float]:
        """But for the numbered ones, which mean something only beside each other."""
        return {
            name: value
            for name, value in self._latest.items()
            if not Point(self.position, f"train/{name}", value, 0).family
        }

    def final_values(self) -> dict[str, float]:
        """The last points of the curves."""
        last = [point for point in self.curves if point.step == self.position]
        return {point.metric: point.value for point in last if not point.family}

    def state_dict(self) -> dict[str, Any]:
        """All but the curves."""
        return {
            **self.variables.save(self.learner),
            "counts": (self.position, self.train_seconds, self._sums),
            "scorers": {key: scorer.state_dict() for key, scorer in self.scorers.items()},
        }

    def load_state_dict(self, state: dict[str, Any], curves: list[Point]) -> None:
        """All but the scorers, which need not be those that the state was saved with."""
        self.load_position(state, curves)
        self.load_learner(state)

    def load_learner(self, state: dict[str, Any]) -> None:
        self.variables.load(state, self.learner)
        self._learner_has_changed()

    def load_position(self, state: dict[str, Any], curves: list[Point]) -> None:
        self.position, self.train_seconds, self._sums = state["counts"]
        self.curves = list(curves)
        self._batches = self._read()
