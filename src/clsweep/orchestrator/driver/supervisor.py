"""The driver's loop: jobs go from the schedule to an executor, and its news to all who need it."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from clsweep.errors import InputError
from clsweep.orchestrator.driver.executors import Executor, RayLostError
from clsweep.orchestrator.driver.indexing import Indexer
from clsweep.orchestrator.driver.schedule import Schedule
from clsweep.orchestrator.driver.view import View
from clsweep.orchestrator.mirror.client import MirrorClient
from clsweep.orchestrator.store.status import TrialState
from clsweep.orchestrator.training.job import Capacity, Progress

RAY_STARTS = 3
"""Ray is started this many times in a row, with nothing saved in between, before giving up."""
REJOIN_SECONDS = 100
"""How long each of those tries waits for a cluster to come back."""


@dataclass
class Supervisor:
    schedule: Schedule
    executor: Executor
    view: View
    mirror: MirrorClient
    indexer: Indexer
    should_stop: Callable[[], bool]
    starts_left: int = RAY_STARTS
    _was_open: bool = False

    def run(self) -> None:
        while self.starts_left and not self.should_stop():
            self.starts_left -= 1
            try:
                if capacity := self._open():
                    for notice in self.schedule.begin(capacity):
                        self.view.say(notice)
                    for training_id in self.schedule.plan.set_aside:
                        self.mirror.changed(training_id, is_running=False)
                    self._work()
                return
            except RayLostError as error:
                self.view.say(str(error))
            finally:
                self.executor.close()
            if self.should_stop():
                return
            for death in self.schedule.recall():
                self._handle_progress(death)

    def _open(self) -> Capacity | None:
        """A cluster that was joined before is waited for, as while its head restarts."""
        deadline = time.monotonic() + REJOIN_SECONDS
        while not self.should_stop():
            try:
                capacity = self.executor.open(self.should_stop)
                self._was_open = True
                return capacity
            except InputError as error:
                if not self._was_open:
                    raise
                if time.monotonic() > deadline:
                    raise RayLostError(str(error)) from None
                self.executor.close()
                time.sleep(1)
        return None

    def _work(self) -> None:
        while not self.should_stop():
            for pack in self.schedule.take():
                self.executor.submit(pack)
            if not self.schedule.issued:
                return
            self._listen()
        self.view.say("Stopping: trials save after the batch in hand. Ctrl-C again stops at once.")
        self.executor.stop()
        while self.schedule.running:
            self._listen()

    def _listen(self) -> None:
        for progress in self.executor.progress():
            self._handle_progress(progress)
        self.view.refresh(self.schedule)

    def _handle_progress(self, progress: Progress) -> None:
        if not (issued := self.schedule.issued.get(progress.training_id)):
            return
        work, before = issued.job.work, issued.progress
        progress = self.schedule.update(progress)
        self.view.show_progress(work, progress)
        if progress.endings and not self.should_stop():
            self.schedule.take_on_search_work()
            self.view.show_searches(self.schedule)
        if progress.checkpoints or progress.state == TrialState.FINISHED:
            self.starts_left = RAY_STARTS
        if progress.state != TrialState.RUNNING:
            self.mirror.changed(work.id, is_running=False)
            self.indexer.ended(issued.job)
            if not self.schedule.needs_data(work.config.data_id):
                self.executor.release(work.config.data_id)
        # Not at its very start: a job that ends within one slice is then mirrored only once.
        elif before and (not before.batches or progress.checkpoints > before.checkpoints):
            self.mirror.changed(work.id, is_running=True)
