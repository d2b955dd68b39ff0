"""What the driver and a worker say to each other."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from clsweep.orchestrator.plugins.code import Code
from clsweep.orchestrator.plugins.inputs import Inputs, Versions
from clsweep.orchestrator.store.status import TrialState, metric_failure
from clsweep.orchestrator.sweep.config import Config, Keep, Trial


@dataclass(frozen=True)
class Request:
    """The metrics to measure for one trial."""

    trial: Trial
    metrics: list[str]


@dataclass(frozen=True)
class Work:
    """What is to be done for one training."""

    requests: list[Request]
    trains: bool
    """If not, its kept states are scored."""
    kept_code: dict[str, list[str]]
    """For a metric's fingerprint, the earlier ones whose measurements are to count as its own."""

    @property
    def trial(self) -> Trial:
        """The first, which stands for all in what they share."""
        return self.requests[0].trial

    @property
    def config(self) -> Config:
        return self.trial.config

    @property
    def configs(self) -> list[Config]:
        return [request.trial.config for request in self.requests]

    @property
    def id(self) -> str:
        return self.trial.training_id

    @property
    def name(self) -> str:
        others = len(self.requests) - 1
        return f"{self.trial.name} and {others} more" if others else self.trial.name

    def codes(self) -> list[Code]:
        """Of all its trials."""
        return [code for config in self.configs for code in config.codes()]


@dataclass(frozen=True)
class Job:
    """One attempt at some work."""

    work: Work
    attempt: str
    folder: str
    format_1_trials: tuple[str, ...]
    """Where else the training has attempts."""
    data: str
    """The data set's folder, where workers can read it."""
    cpu: float
    gpu: float
    checkpoint_seconds: float
    hang_seconds: float
    keep: Keep
    inputs: Inputs = field(default_factory=Inputs)
    is_packed: bool = False
    """Whether it shares its process with other jobs."""

    @property
    def threads(self) -> int:
        return max(1, int(self.cpu))


def size_of(pack: Sequence[Job]) -> tuple[float, float]:
    """The CPUs and GPUs of jobs that share a process. They take turns on its cores."""
    return pack[0].cpu, round(sum(job.gpu for job in pack), 9)


@dataclass(frozen=True)
class Ending:
    state: TrialState
    error: str | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    """The final values of those that the job has measured."""


def endings(result: dict[str, Any]) -> dict[str, Ending]:
    """What the content of a result says of each of its trials."""
    found = {}
    for trial_id, scores in result["scores"].items():
        if scores["diverged"]:
            found[trial_id] = Ending(TrialState.DIVERGED, scores["diverged"])
        elif scores["errors"]:
            found[trial_id] = Ending(TrialState.FAILED, metric_failure(scores["errors"]))
        else:
            found[trial_id] = Ending(TrialState.FINISHED, metrics=scores["metrics"])
    return found


@dataclass(frozen=True)
class Progress:
    """A worker's news of a job."""

    training_id: str
    state: TrialState
    """FINISHED once the job has written its result, whatever that says of each trial."""
    position: int = 0
    batches: int = 0
    checkpoints: int = 0
    """How many this attempt has written."""
    scalars: dict[str, float] = field(default_factory=dict)
    """The latest that the learner gave."""
    notes: tuple[str, ...] = ()
    """For the user, each sent once."""
    error: str | None = None
    fault: Literal["out of memory", "died", "storage", "final"] | None = None
    """How it failed, if not by an ordinary exception. After a final fault it is not tried again."""
    endings: dict[str, Ending] = field(default_factory=dict)
    """Of each trial, once the job is over."""
    files: Versions = field(default_factory=dict)
    """Those that it has read, and that its job did not know as used."""


def death(training_id: str, cause: str) -> Progress:
    """The news of a job whose worker is gone."""
    return Progress(training_id, TrialState.FAILED, error=cause, fault="died")


@dataclass(frozen=True)
class Capacity:
    """The (CPUs, GPUs) of each node that is there, and of each that an autoscaler may add."""

    present: list[tuple[float, float]]
    possible: list[tuple[float, float]] = field(default_factory=list)
    open_ended: bool = False
    """There may be an autoscaler whose node types cannot be seen."""
    has_usable_gpus: bool = True
    """False if the GPUs that are there have been looked at, and torch can use none of them."""

    def slots(self, cpu: float, gpu: float, only_present: bool = False) -> int:
        """How many such jobs fit at once."""
        total = 0
        for cpus, gpus in self.present if only_present else self.present + self.possible:
            by_gpu = gpus * int(1 / gpu) if gpu else math.inf
            total += int(min(cpus / cpu, by_gpu) + 1e-9)
        return total
