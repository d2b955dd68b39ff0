"""Each trial's state, from the folder and the driver's heartbeat."""

import time
from dataclasses import dataclass

from clsweep.orchestrator.store.claim import live_claim
from clsweep.orchestrator.store.folder import SweepFolder
from clsweep.orchestrator.sweep.records import Sweep

STATES = ("finished", "running", "pending", "interrupted", "failed", "diverged")


@dataclass(frozen=True)
class TrialStatus:
    id: str
    config: str
    seed: int
    state: str
    position: int
    batches: int | None
    """The stream's length, once the trial has begun."""
    attempts: int
    error: str | None
    log: str | None
    stalled_seconds: int | None
    """For how long a running trial has finished no batch, once that is over `run.stall_seconds`."""


def statuses(folder: SweepFolder, sweep: Sweep) -> list[TrialStatus]:
    running = (live_claim(folder.root) or {}).get("running", {})
    histories = folder.histories(trial.id for trial in sweep.trials)
    found = []
    for trial in sweep.trials:
        history = histories[trial.id]
        state, position, error, stalled = history.state, history.position, history.error, None
        batches = history.latest.content["batches"] if history.latest else None
        if (now := running.get(trial.id)) and not history.result:
            state, position, batches = (
                "running",
                max(position, now["position"]),
                now["batches"] or batches,
            )
            idle = time.time() - now["moved"]
            stalled = round(idle) if idle > sweep.run["stall_seconds"] else None
        attempts = len(history.attempts)
        label = trial.config.label
        found.append(
            TrialStatus(
                trial.id,
                label,
                trial.seed,
                state,
                position,
                batches,
                attempts,
                error,
                history.log,
                stalled,
            )
        )
    return found
