"""The driver's loop: jobs go from the schedule to an executor, and its news to all who need it."""

from collections.abc import Callable
from dataclasses import dataclass

from clsweep.orchestrator.driver.executors import Executor, RayLostError
from clsweep.orchestrator.driver.schedule import Schedule
from clsweep.orchestrator.driver.view import View
from clsweep.orchestrator.mirror.follower import Follower
from clsweep.orchestrator.trial.job import Report

RAY_STARTS = 3
"""Ray is started this many times in a row, with nothing saved in between, before giving up."""


@dataclass
class Supervisor:
    schedule: Schedule
    executor: Executor
    view: View
    follower: Follower
    should_stop: Callable[[], bool]
    starts_left: int = RAY_STARTS

    def run(self) -> None:
        while self.starts_left and not self.should_stop():
            self.starts_left -= 1
            try:
                if capacity := self.executor.open(self.should_stop):
                    for notice in self.schedule.begin(capacity):
                        self.view.say(notice)
                    self._work()
                return
            except RayLostError as error:
                self.view.say(str(error))
            finally:
                self.executor.close()
            for death in self.schedule.recall():
                self._hear(death)

    def _work(self) -> None:
        while not self.should_stop():
            for job in self.schedule.take():
                self.executor.submit(job)
            if not self.schedule.issued:
                return
            self._listen()
        self.view.say("Stopping: trials save after the batch in hand. Ctrl-C again stops at once.")
        self.executor.stop()
        while self.schedule.running:
            self._listen()

    def _listen(self) -> None:
        for report in self.executor.reports():
            self._hear(report)
        self.view.refresh(self.schedule)

    def _hear(self, report: Report) -> None:
        if not (issued := self.schedule.issued.get(report.trial_id)):
            return
        trial, before = issued.job.trial, issued.report
        report = self.schedule.update(report)
        self.view.tell(trial, report)
        if report.checkpoints or report.state == "finished":
            self.starts_left = RAY_STARTS
        if report.state != "running":
            self.follower.changed(trial.id, is_running=False)
        # Not at its very start: a trial that ends within one slice is then mirrored only once.
        elif before and (not before.batches or report.checkpoints > before.checkpoints):
            self.follower.changed(trial.id, is_running=True)
        if not self.schedule.left[trial.config.data_id]:
            self.executor.release(trial.config.data_id)
