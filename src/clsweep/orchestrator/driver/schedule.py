"""Which trial goes next, and what becomes of one that fails. The one owner of retries."""

import contextlib
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace

from clsweep.errors import InputError
from clsweep.orchestrator.store.attempt import Attempt
from clsweep.orchestrator.store.folder import SweepFolder
from clsweep.orchestrator.store.history import History
from clsweep.orchestrator.sweep.records import RunSettings, Trial
from clsweep.orchestrator.trial.job import Capacity, Job, Report

AUTO_GPU = 0.25
MAX_WAITING = 256
BROKEN_AFTER = 4
"""A learner is held back once this many of its trials have failed and none has got anywhere."""


@dataclass
class Issued:
    job: Job
    report: Report | None = None
    """None until it has a worker."""
    moved: float = field(default_factory=time.time)


def size_of(job: Job) -> tuple[float, float]:
    return job.trial.config.resources["cpu"], job.gpu


def describe(cpu: float, gpu: float) -> str:
    return f"{cpu:g} CPU and {gpu:g} GPU"


class Schedule:
    def __init__(self, folder: SweepFolder, run: RunSettings, say: Callable[[str], None]) -> None:
        self.folder, self.run, self.say = folder, run, say
        self.capacity = Capacity([])
        self.issued: dict[str, Issued] = {}
        self.ended: dict[str, Report] = {}
        self.left: Counter[str] = Counter()
        """Trials that have not ended, for each data set."""
        self._queues: dict[tuple[float, float], deque[Job]] = defaultdict(deque)
        self._held: list[Job] = []
        self._fruitless: Counter[str] = Counter()
        self._failures: Counter[str] = Counter()
        self._working: set[str] = set()

    def fill(
        self,
        trials: list[Trial],
        histories: dict[str, History],
        data: dict[str, str],
        capacity: Capacity,
    ) -> None:
        """Queue the trials that have no result. Raises InputError if one can never be placed."""
        self.capacity = capacity
        has_gpus = any(gpus for _, gpus in capacity.present + capacity.possible)
        self._working = {t.config.learner["name"] for t in trials if histories[t.id].latest}
        data_order, seeds = (
            list(data),
            {seed: n for n, seed in enumerate(dict.fromkeys(t.seed for t in trials))},
        )

        def priority(trial: Trial) -> tuple[int, ...]:
            # One data set at a time, and one seed of every configuration before the next seed.
            state = histories[trial.id].state
            return (
                data_order.index(trial.config.data_id),
                state == "failed",
                state == "pending",
                seeds[trial.seed],
            )

        for trial in sorted((t for t in trials if not histories[t.id].result), key=priority):
            history, gpu = histories[trial.id], trial.config.resources["gpu"]
            gpu = AUTO_GPU * has_gpus if gpu == "auto" else gpu
            gpu = gpu and max(gpu, history.failure.get("gpu", 0))
            where = str(self.folder), data[trial.config.data_id]
            job = Job(trial, history.next_attempt(), *where, gpu, self.run.checkpoint_seconds)
            self._queues[size_of(job)].append(job)
            self.left[trial.config.data_id] += 1
        self._windows = {size: self._window(size) for size in self._queues}

    def _window(self, size: tuple[float, float]) -> int:
        """How many jobs of this size may wait in Ray: enough to fill it, or to scale it up."""
        capacity, slots = self.capacity, self.capacity.slots(*size)
        if not slots and not capacity.open_ended:
            nodes = ", or ".join(
                describe(*node) for node in sorted({*capacity.present, *capacity.possible})
            )
            raise InputError(
                f"resources: a trial asks for {describe(*size)}, and no node has that; "
                f"they have {nodes}. Lower resources.cpu or resources.gpu."
            )
        if not capacity.slots(*size, only_present=True):
            self.say(f"Waiting for the autoscaler to add a node with {describe(*size)} free.")
        return MAX_WAITING if capacity.open_ended else min(slots, MAX_WAITING)

    @property
    def running(self) -> dict[str, Issued]:
        return {key: one for key, one in list(self.issued.items()) if one.report}

    @property
    def held_back(self) -> list[Trial]:
        return [job.trial for job in self._held]

    def take(self) -> Iterator[Job]:
        waiting = Counter(size_of(one.job) for one in self.issued.values() if not one.report)
        for size, queue in self._queues.items():
            while queue and waiting[size] < self._windows.get(size, 1):
                job = queue.popleft()
                learner = job.trial.config.learner["name"]
                is_broken = learner not in self._working and self._failures[learner] >= BROKEN_AFTER
                if is_broken and job.trial.id not in self._fruitless:
                    self._held.append(job)
                    continue
                waiting[size] += 1
                self.issued[job.trial.id] = Issued(job)
                yield job

    def update(self, report: Report) -> Report:
        """Take a worker's news, and give what it comes to: `retrying` shows as `stopped`."""
        issued = self.issued[report.trial_id]
        job, is_failure = issued.job, report.state in ("failed", "out of memory", "died")
        if not issued.report or report.position != issued.report.position:
            issued.moved = time.time()
        issued.report = report
        if is_failure:
            report = self._after_failure(job, report)
        if report.state in ("finished", "diverged") or report.checkpoints:
            self._working.add(job.trial.config.learner["name"])
            while self._held:
                self._requeue(self._held.pop())
        if report.state != "running":
            del self.issued[report.trial_id]
        if report.state in ("finished", "diverged", "failed"):
            self.ended[report.trial_id] = report
            self.left[job.trial.config.data_id] -= 1
        return report

    def _after_failure(self, job: Job, report: Report) -> Report:
        trial = job.trial
        history = self.folder.history(trial.id)
        if history.result:  # It died between saving its result and saying so.
            return replace(
                report, state="diverged" if history.error else "finished", error=history.error
            )
        saved = sum(record.folder.path.endswith(job.attempt) for _, record in history.checkpoints)
        grows = report.state == "out of memory" and 0 < job.gpu < 1
        gpu = min(1.0, 2 * job.gpu) if grows else job.gpu
        self._fruitless[trial.id] = 0 if saved else self._fruitless[trial.id] + (not grows)
        gave_up = not grows and self._fruitless[trial.id] >= self.run.retries
        with contextlib.suppress(OSError):  # The disk may be full.
            attempt = Attempt(history.folder, job.attempt)
            if report.state == "died" and attempt.folder.is_local:
                print(f"Ended because {report.error}.", file=attempt.log)
                attempt.close()
            attempt.fail(
                str(report.error),
                gave_up,
                gpu if gpu > job.gpu or report.state == "out of memory" else 0,
            )
            history = self.folder.history(trial.id)
        if gave_up:
            self._failures[trial.config.learner["name"]] += 1
        else:
            self._requeue(replace(job, attempt=history.next_attempt(), gpu=gpu))
        notes = (*report.notes, *[f"out of GPU memory; trying again with {gpu:g} of a GPU"] * grows)
        return replace(
            report, state="failed" if gave_up else "stopped", checkpoints=saved, notes=notes
        )

    def _requeue(self, job: Job) -> None:
        if size_of(job) not in self._windows:
            self._windows[size_of(job)] = max(
                1, min(self.capacity.slots(*size_of(job)), MAX_WAITING)
            )
        self._queues[size_of(job)].appendleft(job)

    def recall(self) -> list[Report]:
        """Ray has gone. Queue again what was waiting, and give the deaths of what was running."""
        for key in [key for key, one in self.issued.items() if not one.report]:
            job = self.issued.pop(key).job
            self._requeue(replace(job, attempt=self.folder.history(key).next_attempt()))
        return [Report(key, "died", error="Ray stopped") for key in self.issued]
