"""What the driver and a worker say to each other."""

import math
from dataclasses import dataclass, field
from typing import Literal

from clsweep.orchestrator.sweep.records import Trial


@dataclass(frozen=True)
class Job:
    """One attempt at a trial."""

    trial: Trial
    attempt: str
    folder: str
    data: str
    """The data set's folder, where workers can read it."""
    gpu: float
    checkpoint_seconds: float


@dataclass(frozen=True)
class Report:
    trial_id: str
    state: Literal["running", "finished", "diverged", "stopped", "failed", "out of memory", "died"]
    position: int = 0
    batches: int = 0
    checkpoints: int = 0
    """How many this attempt has written."""
    error: str | None = None
    notes: tuple[str, ...] = ()
    """For the user, each sent once."""


@dataclass(frozen=True)
class Capacity:
    """The (CPUs, GPUs) of each node that is there, and of each that an autoscaler may add."""

    present: list[tuple[float, float]]
    possible: list[tuple[float, float]] = field(default_factory=list)
    open_ended: bool = False
    """There may be an autoscaler whose node types cannot be seen."""

    def slots(self, cpu: float, gpu: float, only_present: bool = False) -> int:
        """How many such trials fit at once."""
        return sum(
            int(min(cpus / cpu, gpus * int(1 / gpu) if gpu else math.inf) + 1e-9)
            for cpus, gpus in self.present + self.possible * (not only_present)
        )
