"""Which job goes next, and what becomes of one that fails. The one owner of retries."""

import contextlib
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from clsweep.orchestrator.driver.packing import pack_with
from clsweep.orchestrator.driver.plan import Plan
from clsweep.orchestrator.driver.searching import Searching
from clsweep.orchestrator.driver.sizes import Size, Sizes, describe
from clsweep.orchestrator.store.attempt import Attempt
from clsweep.orchestrator.store.history import History
from clsweep.orchestrator.store.records import LOG
from clsweep.orchestrator.store.status import TrialState
from clsweep.orchestrator.sweep.config import Trial
from clsweep.orchestrator.training.capture import cause_of_death
from clsweep.orchestrator.training.job import (
    Capacity,
    Ending,
    Job,
    Progress,
    Work,
    death,
    endings,
)

MAX_WAITING = 256
"""Jobs of one size that may wait in Ray."""
STORAGE_PAUSES = (1, 2, 4, 8, 15, 30, 60, 60, 60, 60)
"""Seconds between tries at reading a folder that does not answer."""
BROKEN_AFTER = 4
"""A learner is held back once this many of its jobs have failed and none has got anywhere."""


@dataclass
class Issued:
    """A job that has been handed to the executor."""

    job: Job
    progress: Progress | None = None
    """None until it has a worker."""
    moved: float = field(default_factory=time.time)
    """When it last finished a batch."""


def _size(job: Job) -> Size:
    return job.cpu, job.gpu


def _learner(work: Work) -> str:
    return work.config.learner["name"]


def _crash(history: History, job: Job) -> str | None:
    """What ended the job's worker, if that wrote it in the log."""
    for attempt in history.logged:
        if attempt.name == job.attempt:
            with contextlib.suppress(OSError):
                return cause_of_death(attempt.folder.read(LOG).decode(errors="replace"))
    return None


class Schedule:
    """Jobs are known by their training's id."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self.should_stop: Callable[[], bool] = lambda: False
        self.searching = Searching(plan)
        self.work = list(plan.work.values())
        """All that this run has taken on so far."""
        self.issued: dict[str, Issued] = {}
        self.ended: set[str] = set()
        self.endings: dict[str, Ending] = {}
        """By trial."""
        self.held: list[Job] = []
        self._left: Counter[str] = Counter()
        """Jobs that have not ended, for each data set."""
        self._unended = set(plan.work)
        self._capacity: Capacity | None = None
        self._sizes: Sizes | None = None
        self._queues: dict[Size, deque[Job]] = defaultdict(deque)
        self._most_waiting: dict[Size, int] = {}
        self._attempts_without_progress: Counter[str] = Counter()
        self._failures: Counter[str] = Counter()
        """Jobs that gave up, for each learner."""
        self._working: set[str] = set()
        """Learners that have saved something."""
        self._kept_apart: set[str] = set()
        """Jobs that failed in a pack, but for those that were lost after they had saved."""

    @property
    def trials(self) -> list[Trial]:
        return [request.trial for work in self.work for request in work.requests]

    def take_on_search_work(self) -> None:
        """What the scores so far lead to. It writes to the folder, so the plan must be written."""
        if not (trials := self.searching.next_trials(busy=self._unended)):
            return
        for key in {trial.training_id for trial in trials} & self.ended:
            self.plan.histories[key] = self._history(key)
        for work in self.plan.work_for(trials).values():
            self.work.append(work)
            self._unended.add(work.id)
            self.ended.discard(work.id)
            if self._capacity:
                self._enqueue(work)

    def needs_data(self, data_id: str) -> bool:
        return bool(self._left[data_id]) or data_id in self.searching.data_ids()

    def begin(self, capacity: Capacity) -> list[str]:
        """Say what has to be waited for. Raises InputError if a job can never be placed."""
        notices = []
        if not self._sizes:
            sizes = Sizes(self.plan, capacity)
            asked = {sizes.of_rows([config]) for config in self.plan.configs_to_run()}
            asked |= set(map(sizes.of_work, self.work))
            sizes.refuse_what_cannot_be_placed(asked)
            self._sizes = sizes
            self._fill()
            slots = min((capacity.slots(*size) for size in asked), default=0)
            if idle := self.searching.why_idle(slots, len(self.work)):
                notices.append(idle)
        self._capacity, self._most_waiting = capacity, {}
        return notices + [
            f"Waiting for the autoscaler to add a node with {describe(size)} free."
            for size, queue in self._queues.items()
            if queue and not capacity.slots(*size, only_present=True)
        ]

    def _fill(self) -> None:
        plan = self.plan
        plan.set_changed_trainings_aside()
        for trial in (*plan.trials, *(one for search in plan.searches for one in search.trials)):
            if plan.histories[trial.training_id].saved:
                self._working.add(trial.config.learner["name"])
        data = {data_id: place for place, data_id in enumerate(plan.data)}
        seeds = {seed: place for place, seed in enumerate(plan.sweep.seeds)}

        def priority(work: Work) -> tuple[int, ...]:
            """Samples first, since more work waits for them. Then by data set.

            Within one: the interrupted, the new and the failed, seed by seed.
            """
            if work.config.sample_of:
                return (-1,)
            history = plan.histories[work.id]
            has_failed, is_new = bool(history.failure.get("gave_up")), not history.was_cut_short
            return data[work.config.data_id], has_failed, is_new, seeds[work.trial.seed]

        for work in sorted(self.work, key=priority):
            self._enqueue(work)

    def _enqueue(self, work: Work) -> None:
        assert self._sizes
        size = self._sizes.of_work(work)
        self._queues[size].append(self.plan.job(work, *size))
        self._left[work.config.data_id] += 1

    def _may_wait(self, size: Size) -> int:
        """How many jobs of this size may wait in Ray: enough to fill it, or to scale it up."""
        assert self._capacity
        if size not in self._most_waiting:
            slots = MAX_WAITING if self._capacity.open_ended else self._capacity.slots(*size)
            self._most_waiting[size] = max(1, min(slots, MAX_WAITING))
        return self._most_waiting[size]

    @property
    def running(self) -> list[tuple[Issued, Progress]]:
        return [(one, one.progress) for one in list(self.issued.values()) if one.progress]

    def activity(self) -> dict[str, Any]:
        """For the heartbeat, whose thread calls this."""
        running = {
            now.training_id: {
                "position": now.position,
                "batches": now.batches,
                "scalars": now.scalars,
                "moved": one.moved,
            }
            for one, now in self.running
        }
        return {"is_scheduling": bool(self._capacity), "running": running}

    def take(self) -> Iterator[list[Job]]:
        """The jobs to hand to the executor now, in packs. Most packs are one job."""
        waiting = Counter(_size(one.job) for one in self.issued.values() if not one.progress)
        for size, queue in self._queues.items():
            while queue and waiting[size] < self._may_wait(size):
                job = queue.popleft()
                if self._is_held_back(job.work):
                    self.held.append(job)
                    continue
                pack = pack_with(job, queue, self._may_be_packed)
                pack = [replace(one, inputs=self.plan.inputs) for one in pack]
                waiting[size] += len(pack)
                self.issued |= {one.work.id: Issued(one) for one in pack}
                yield pack

    def _may_be_packed(self, job: Job) -> bool:
        is_allowed = self.plan.sweep.run.get("pack", True) and job.work.id not in self._kept_apart
        return is_allowed and not self._is_held_back(job.work)

    def _is_held_back(self, work: Work) -> bool:
        learner = _learner(work)
        is_broken = learner not in self._working and self._failures[learner] >= BROKEN_AFTER
        return is_broken and work.id not in self._attempts_without_progress

    def update(self, progress: Progress) -> Progress:
        """Take a worker's news and give what it comes to: a failure to retry is INTERRUPTED."""
        issued = self.issued[progress.training_id]
        work = issued.job.work
        if not issued.progress or progress.position != issued.progress.position:
            issued.moved = time.time()
        issued.progress = progress
        if progress.files:
            self.plan.inputs = self.plan.inputs.with_used(progress.files)
        if progress.state == TrialState.FAILED:
            progress = self._unless_stopping(issued.job, progress)
        if progress.state == TrialState.FINISHED or progress.checkpoints:
            self._working.add(_learner(work))
            while self.held:
                self._requeue(self.held.pop())
        if progress.state != TrialState.RUNNING:
            del self.issued[work.id]
        if progress.state in (TrialState.FINISHED, TrialState.FAILED):
            self._end(work, progress)
        return progress

    def _end(self, work: Work, progress: Progress) -> None:
        self.ended.add(work.id)
        self._unended.remove(work.id)
        self.endings |= progress.endings
        self._left[work.config.data_id] -= 1
        for trial in (one.trial for one in work.requests if one.trial.config.sample_of):
            if not (ending := progress.endings[trial.id]).metrics:
                self.plan.histories[work.id] = self._history(work.id)
            self.searching.hear(trial, ending)

    def _unless_stopping(self, job: Job, progress: Progress) -> Progress:
        """A job is not to blame for dying with the rest, and nobody waits for its storage then."""
        interrupted = Progress(job.work.id, TrialState.INTERRUPTED)
        if self.should_stop() and progress.fault == "died":
            return interrupted
        try:
            return self._after_failure(job, progress)
        except OSError:
            if self.should_stop():
                return interrupted
            raise

    def _after_failure(self, job: Job, progress: Progress) -> Progress:
        work, history = job.work, self._history(job.work.id)
        for result in history.results:
            if result.attempt == job.attempt:  # It died between saving its result and saying so.
                return Progress(work.id, TrialState.FINISHED, endings=endings(result.content))
        if progress.fault == "died":
            progress = replace(progress, error=_crash(history, job) or progress.error)
        saved = sum(record.attempt == job.attempt for _, record in history.checkpoints)
        if job.is_packed:
            return self._after_failure_in_pack(job, progress, saved)
        needs_more_gpu = progress.fault == "out of memory" and 0 < job.gpu < 1
        gpu = min(1.0, 2 * job.gpu) if needs_more_gpu else job.gpu
        counts = not saved and not needs_more_gpu
        attempts = 0 if saved else self._attempts_without_progress[work.id] + int(counts)
        self._attempts_without_progress[work.id] = attempts
        is_spent = counts and attempts >= self.plan.sweep.run["retries"]
        gives_up = is_spent or progress.fault == "final"
        self._record_failure(job, progress, gives_up, gpu)
        if gives_up:
            self._failures[_learner(work)] += not self.searching.expects_failures(work.config)
            ending = Ending(TrialState.FAILED, progress.error)
            failed = {request.trial.id: ending for request in work.requests}
            return replace(progress, checkpoints=saved, endings=failed)
        self._requeue(replace(job, attempt=self._history(work.id).next_attempt(), gpu=gpu))
        notes = progress.notes
        if needs_more_gpu:
            notes += (f"out of GPU memory; trying again with {gpu:g} of a GPU",)
        return replace(progress, state=TrialState.INTERRUPTED, checkpoints=saved, notes=notes)

    def _after_failure_in_pack(self, job: Job, progress: Progress, saved: int) -> Progress:
        """A neighbour may be to blame, so it does not count. Alone, the job will show which."""
        if not saved or progress.fault != "died":
            self._kept_apart.add(job.work.id)
        self._record_failure(job, progress, gave_up=False, gpu=job.gpu)
        self._requeue(replace(job, attempt=self._history(job.work.id).next_attempt()))
        return replace(progress, state=TrialState.INTERRUPTED, checkpoints=saved)

    def _record_failure(self, job: Job, progress: Progress, gave_up: bool, gpu: float) -> None:
        attempt = Attempt(self.plan.folder.root, job.work.id, job.attempt)
        with contextlib.suppress(OSError):  # The disk may be full.
            if progress.fault == "died" and attempt.folder.is_local:
                print(f"Ended because {progress.error}.", file=attempt.log)
                attempt.close()
            next_gpu = gpu if progress.fault == "out of memory" else 0
            is_own = progress.fault not in ("died", "storage")
            attempt.fail(str(progress.error), gave_up, next_gpu, is_own)

    def _history(self, training_id: str) -> History:
        """The storage fault that failed one job must not end all the others."""
        earlier = self.plan.histories[training_id]
        for pause in STORAGE_PAUSES:
            with contextlib.suppress(OSError):
                history = earlier.reread()
                _ = history.results  # Reading them may fail too.
                return history
            until = time.monotonic() + pause
            while time.monotonic() < until and not self.should_stop():
                time.sleep(0.1)
            if self.should_stop():
                break
        return earlier.reread()

    def _requeue(self, job: Job) -> None:
        self._queues[_size(job)].appendleft(replace(job, is_packed=False))

    def recall(self) -> list[Progress]:
        """Ray has gone. Queue again what was waiting, and give the deaths of what was running."""
        for key in [key for key, one in self.issued.items() if not one.progress]:
            job = self.issued.pop(key).job
            self._requeue(replace(job, attempt=self._history(key).next_attempt()))
        return [death(key, "Ray stopped") for key in self.issued]
