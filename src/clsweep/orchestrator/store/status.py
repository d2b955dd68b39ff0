"""Each trial's state, from the folder and the driver's heartbeat."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Any

from clsweep.orchestrator.store.claim import live_claim
from clsweep.orchestrator.store.folder import SweepFolder
from clsweep.orchestrator.store.history import History
from clsweep.orchestrator.store.needs import Needs, needs
from clsweep.orchestrator.store.records import Record
from clsweep.orchestrator.store.scores import Scores
from clsweep.orchestrator.sweep.config import Trial


class TrialState(StrEnum):
    FINISHED = "finished"
    RUNNING = "running"
    PENDING = "pending"
    INTERRUPTED = "interrupted"
    """Begun, and stopped or killed. It goes on from its checkpoint."""
    FAILED = "failed"
    """It gave up, or one of the user's metrics raised. The next run tries again."""
    DIVERGED = "diverged"
    """The learner gave a NaN or an infinity. It is not tried again."""


@dataclass(frozen=True)
class StoredTrial:
    trial: Trial
    history: History
    activity: dict[str, Any] | None = None
    """What a live driver says of the trial's training, if that is running."""

    @cached_property
    def scores(self) -> Scores | None:
        return self.history.scores(self.trial.id)

    @cached_property
    def outdated(self) -> set[str]:
        """The user's metrics whose values are from earlier code, and were not kept."""
        measured = self.scores.measured if self.scores else {}
        return {
            name
            for name, own in self.trial.config.columns.own.items()
            if name in measured and measured[name] not in (own.code.fingerprint, *own.kept)
        }

    @cached_property
    def metric_names(self) -> list[str]:
        """Those whose values count."""
        return [name for name in self.trial.config.columns.names if name not in self.outdated]

    @cached_property
    def needs(self) -> Needs:
        return needs(self.trial, self.history, self.outdated)

    @cached_property
    def divergence(self) -> str | None:
        return self.scores.divergence if self.scores else self.history.divergence

    @cached_property
    def metric_errors(self) -> dict[str, str]:
        errors = self.scores.errors if self.scores else {}
        return {n: error for n, error in errors.items() if n in self.trial.config.columns.names}

    @cached_property
    def state(self) -> TrialState:
        if self.divergence:
            return TrialState.DIVERGED
        if self.scores and not self.needs.has_work and not self.metric_errors:
            return TrialState.FINISHED
        if self.activity is not None:
            return TrialState.RUNNING
        if self.history.failure.get("gave_up") or self.metric_errors:
            return TrialState.FAILED
        return TrialState.INTERRUPTED if self.history.was_cut_short else TrialState.PENDING

    @property
    def error(self) -> str | None:
        if self.state == TrialState.FINISHED:
            return None
        return (
            self.divergence
            or self.history.failure.get("error")
            or metric_failure(self.metric_errors)
        )

    @property
    def saved(self) -> Record | None:
        """The result or checkpoint that tells how far the trial has come."""
        if self.scores and not self.needs.must_train:
            return self.scores.records[-1]
        if self.needs.must_train:
            return self.history.checkpoint
        return self.history.training or self.history.checkpoint

    def as_plain(self, stall_seconds: float) -> dict[str, Any]:
        """For `status`. docs/sweeps.md describes the keys."""
        position = self.saved.content["position"] if self.saved else 0
        batches = self.saved.content["batches"] if self.saved else None
        stalled, scalars = None, {}
        if self.activity and self.state == TrialState.RUNNING:
            position = max(position, self.activity["position"])
            batches, scalars = self.activity["batches"] or batches, self.activity["scalars"]
            idle = time.time() - self.activity["moved"]
            stalled = round(idle) if idle > stall_seconds else None
        return {
            "id": self.trial.id,
            "training": self.trial.training_id,
            "config": self.trial.config.label,
            "seed": self.trial.seed,
            "state": self.state,
            "position": position,
            "batches": batches,
            "attempts": len(self.history.attempts),
            "error": self.error,
            "log": self.history.log,
            "stalled_seconds": stalled,
            "scalars": scalars,
        }


def metric_failure(errors: dict[str, str]) -> str | None:
    return "; ".join(f"the metric {name} raised {error}" for name, error in errors.items()) or None


def stored_trials(
    folder: SweepFolder, trials: Sequence[Trial], histories: dict[str, History]
) -> list[StoredTrial]:
    running = (live_claim(folder.root) or {}).get("running", {})
    return [
        StoredTrial(one, histories[one.training_id], running.get(one.training_id)) for one in trials
    ]
