"""Which trial goes next, and what becomes of one that fails. The one owner of retries."""

import contextlib
import time
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from clsweep.errors import InputError
from clsweep.orchestrator.driver.plan import Plan
from clsweep.orchestrator.store.attempt import Attempt
from clsweep.orchestrator.store.history import History
from clsweep.orchestrator.sweep.records import Trial
from clsweep.orchestrator.trial.job import Capacity, Job, Report

AUTO_GPU = 0.25
MAX_WAITING = 256
STORAGE_PAUSES = (1, 2, 4, 8, 15, 30, 60, 60, 60, 60)
BROKEN_AFTER = 4
"""A learner is held back once this many of its trials have failed and none has got anywhere."""

Size = tuple[float, float]
"""CPUs and GPUs."""


@dataclass
class Issued:
    job: Job
    report: Report | None = None
    """None until it has a worker."""
    moved: float = field(default_factory=time.time)


def _size(job: Job) -> Size:
    return job.trial.config.resources["cpu"], job.gpu


def _describe(size: Size) -> str:
    return f"{size[0]:g} CPU and {size[1]:g} GPU"


def _learner(trial: Trial) -> str:
    return trial.config.learner["name"]


class Schedule:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.issued: dict[str, Issued] = {}
        self.ended: dict[str, Report] = {}
        self.held: list[Job] = []
        self.left: Counter[str] = Counter()
        """Trials that have not ended, for each data set."""
        self._capacity = Capacity([])
        self._queues: dict[Size, deque[Job]] = defaultdict(deque)
        self._windows: dict[Size, int] = {}
        self._fruitless: Counter[str] = Counter()
        self._failures: Counter[str] = Counter()
        self._working: set[str] = set()

    def begin(self, capacity: Capacity) -> list[str]:
        """Say what has to be waited for. Raises InputError if a trial can never be placed."""
        is_first = not self._queues
        if is_first:
            self._fill(any(gpus for _, gpus in capacity.present + capacity.possible))
        self._capacity, self._windows = capacity, {}
        for size in self._queues if is_first and not capacity.open_ended else ():
            if not capacity.slots(*size):
                nodes = ", or ".join(
                    map(_describe, sorted({*capacity.present, *capacity.possible}))
                )
                raise InputError(
                    f"resources: a trial asks for {_describe(size)}, and no node has that; "
                    f"they have {nodes}. Lower resources.cpu or resources.gpu."
                )
        return [
            f"Waiting for the autoscaler to add a node with {_describe(size)} free."
            for size, queue in self._queues.items()
            if queue and not capacity.slots(*size, only_present=True)
        ]

    def _fill(self, has_gpus: bool) -> None:
        plan, histories = self.plan, self.plan.histories
        self._working = {_learner(trial) for trial in plan.trials if histories[trial.id].latest}
        data = {data_id: place for place, data_id in enumerate(plan.data)}
        seeds = {seed: place for place, seed in enumerate(plan.sweep.seeds)}

        def priority(trial: Trial) -> tuple[int, ...]:
            # One data set at a time, and one seed of every configuration before the next seed.
            state = ("interrupted", "pending", "failed").index(histories[trial.id].state)
            return data[trial.config.data_id], state, seeds[trial.seed]

        for trial in sorted(plan.to_do, key=priority):
            history, gpu = histories[trial.id], trial.config.resources["gpu"]
            gpu = AUTO_GPU * has_gpus if gpu == "auto" else gpu
            gpu = gpu and max(gpu, history.failure.get("gpu", 0))
            job = plan.job(trial, gpu)
            self._queues[_size(job)].append(job)
            self.left[trial.config.data_id] += 1

    def _window(self, size: Size) -> int:
        """How many jobs of this size may wait in Ray: enough to fill it, or to scale it up."""
        if size not in self._windows:
            slots = MAX_WAITING if self._capacity.open_ended else self._capacity.slots(*size)
            self._windows[size] = max(1, min(slots, MAX_WAITING))
        return self._windows[size]

    @property
    def running(self) -> list[tuple[Issued, Report]]:
        return [(one, one.report) for one in list(self.issued.values()) if one.report]

    def activity(self) -> dict[str, Any]:
        """For the heartbeat, whose thread calls this."""
        running = {
            now.trial_id: {"position": now.position, "batches": now.batches, "moved": one.moved}
            for one, now in self.running
        }
        return {"is_scheduling": bool(self._windows), "running": running}

    def take(self) -> Iterator[Job]:
        waiting = Counter(_size(one.job) for one in self.issued.values() if not one.report)
        for size, queue in self._queues.items():
            while queue and waiting[size] < self._window(size):
                job = queue.popleft()
                learner = _learner(job.trial)
                is_broken = learner not in self._working and self._failures[learner] >= BROKEN_AFTER
                if is_broken and job.trial.id not in self._fruitless:
                    self.held.append(job)
                    continue
                waiting[size] += 1
                self.issued[job.trial.id] = Issued(job)
                yield job

    def update(self, report: Report) -> Report:
        """Take a worker's news and give what it comes to. A failure to be retried is `stopped`."""
        issued = self.issued[report.trial_id]
        if not issued.report or report.position != issued.report.position:
            issued.moved = time.time()
        issued.report = report
        if report.state in ("failed", "out of memory", "died"):
            report = self._after_failure(issued.job, report)
        if report.state in ("finished", "diverged") or report.checkpoints:
            self._working.add(_learner(issued.job.trial))
            while self.held:
                self._requeue(self.held.pop())
        if report.state != "running":
            del self.issued[report.trial_id]
        if report.state in ("finished", "diverged", "failed"):
            self.ended[report.trial_id] = report
            self.left[issued.job.trial.config.data_id] -= 1
        return report

    def _after_failure(self, job: Job, report: Report) -> Report:
        key = job.trial.id
        history = self._history(key)
        if history.result:  # It died between saving its result and saying so.
            state: Any = history.state
            return replace(report, state=state, error=history.error)
        saved = sum(record.folder.path.endswith(job.attempt) for _, record in history.checkpoints)
        grows = report.state == "out of memory" and 0 < job.gpu < 1
        gpu = min(1.0, 2 * job.gpu) if grows else job.gpu
        self._fruitless[key] = 0 if saved else self._fruitless[key] + (not grows)
        gave_up = not (grows or saved) and self._fruitless[key] >= self.plan.sweep.run["retries"]
        with contextlib.suppress(OSError):  # The disk may be full.
            attempt = Attempt(history.folder, job.attempt)
            if report.state == "died" and attempt.folder.is_local:
                print(f"Ended because {report.error}.", file=attempt.log)
                attempt.close()
            attempt.fail(str(report.error), gave_up, gpu * (report.state == "out of memory"))
        if gave_up:
            self._failures[_learner(job.trial)] += 1
            return replace(report, state="failed", checkpoints=saved)
        self._requeue(replace(job, attempt=self._history(key).next_attempt(), gpu=gpu))
        news = [f"out of GPU memory; trying again with {gpu:g} of a GPU"] if grows else []
        return replace(report, state="stopped", checkpoints=saved, notes=(*report.notes, *news))

    def _history(self, key: str) -> History:
        """The storage fault that failed one trial must not end all the others."""
        for pause in STORAGE_PAUSES:
            with contextlib.suppress(OSError):
                history = self.plan.folder.history(key)
                _ = history.result
                return history
            time.sleep(pause)
        return self.plan.folder.history(key)

    def _requeue(self, job: Job) -> None:
        self._queues[_size(job)].appendleft(job)

    def recall(self) -> list[Report]:
        """Ray has gone. Queue again what was waiting, and give the deaths of what was running."""
        for key in [key for key, one in self.issued.items() if not one.report]:
            job = self.issued.pop(key).job
            self._requeue(replace(job, attempt=self._history(key).next_attempt()))
        return [Report(key, "died", error="Ray stopped") for key in self.issued]
