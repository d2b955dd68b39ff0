"""A fresh Tuner, whose Searcher proposes the driver's jobs and hears how they score.

Tune places, reuses and steps the actors. What to try next is decided in the driver, which outlives
Ray. So are ids, checkpoints and retries: `Tuner.restore` cannot change a grid and misses recent
checkpoints, and Tune counts a lost node and an exception as the same failure.
"""

import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ray import tune
from ray.tune.experiment import Trial

from clsweep.orchestrator.cluster.connection import rescue_log
from clsweep.orchestrator.cluster.forgetting import ForgetfulScheduler
from clsweep.orchestrator.cluster.learners import LearnerActor
from clsweep.orchestrator.store.status import TrialState
from clsweep.orchestrator.training.job import Job, Progress, death, size_of

Packs = deque[list[Job]]
"""Those that the driver has handed over. Each becomes one trial of Tune."""
Send = Callable[[Progress], None]

_SENDING = threading.Lock()
"""No attribute, since Tune pickles its searcher and callbacks."""


class SweepSearcher(tune.search.Searcher):
    """Proposes every trial, of a grid or of a search, and passes on its progress and its scores."""

    def __init__(self, packs: Packs, reading: dict[str, Any], send: Send) -> None:
        """`reading` tells each actor how to reach its data."""
        super().__init__(metric="done", mode="max")
        self._packs, self._reading, self._send = packs, reading, send

    def suggest(self, trial_id: str) -> dict[str, Any] | None:
        return {"pack": self._packs.popleft()} | self._reading if self._packs else None

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        for progress in result["news"]:
            self._send(progress)

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if result:
            self.on_trial_result(trial_id, result)

    def save(self, checkpoint_path: str) -> None:
        """The sweep folder has all that a search needs to go on."""


class _Workers(tune.Callback):
    """A Searcher is not told when a trial gets its worker, nor why one was lost."""

    def __init__(self, send: Send) -> None:
        self._send = send
        self._latest: dict[str, dict[str, Any]] = {}
        """The last result of each running trial that has given one."""

    def on_trial_start(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        for job in trial.config["pack"]:
            self._send(Progress(job.work.id, TrialState.RUNNING))

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict, **_: Any
    ) -> None:
        self._latest[trial.trial_id] = result
        if result["done"]:
            del self._latest[trial.trial_id]

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: Any) -> None:
        error = Path(trial.error_file).read_text() if trial.error_file else ""
        lost, node = trial.config["pack"], None
        if result := self._latest.pop(trial.trial_id, None):
            running = {one.training_id for one in result["news"] if one.state == TrialState.RUNNING}
            lost, node = [job for job in lost if job.work.id in running], result["node_ip"]
        loss = lost, node, _cause(error)
        threading.Thread(target=self._report_deaths, args=loss, daemon=True).start()

    def _report_deaths(self, jobs: list[Job], node: str | None, cause: str) -> None:
        """The driver reads each log for a better cause. Tune goes on while they are fetched."""
        try:
            for job in jobs:
                rescue_log(job, node)
        finally:
            for job in jobs:
                self._send(death(job.work.id, cause))


def _one_at_a_time(send: Send, progress: Progress) -> None:
    with _SENDING:
        send(progress)


def _cause(text: str) -> str:
    if "running low on memory" in text:
        return "its node ran out of memory"
    if "creation task" in text:
        return f"its worker could not start: {text.strip().splitlines()[-1]}"
    return "its worker died (killed, out of memory, or on a node that was lost)"


def _resources(config: dict[str, Any]) -> tune.PlacementGroupFactory:
    cpu, gpu = size_of(config["pack"])
    return tune.PlacementGroupFactory([{"CPU": cpu, "GPU": gpu}])


def tune_for_ever(packs: Packs, reading: dict[str, Any], send: Send, scratch: Path) -> None:
    """The driver knows when the sweep is over, and then ends this process."""
    send = partial(_one_at_a_time, send)
    tune.Tuner(
        tune.with_resources(LearnerActor, _resources),
        tune_config=tune.TuneConfig(
            search_alg=SweepSearcher(packs, reading, send),
            scheduler=ForgetfulScheduler(),
            num_samples=-1,
            reuse_actors=True,
            trial_dirname_creator=lambda trial: trial.trial_id,
        ),
        run_config=tune.RunConfig(
            name="clsweep",
            storage_path=str(scratch),
            verbose=0,
            callbacks=[_Workers(send)],
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        ),
    ).fit()
