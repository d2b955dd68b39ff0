"""Run a plan to its end, or until a signal says to stop."""

import contextlib
import re
import signal
import threading
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from clsweep.errors import InputError
from clsweep.orchestrator.driver.executors import Executor, InProcess, OnRay, RayLostError
from clsweep.orchestrator.driver.plan import OnChange, Plan
from clsweep.orchestrator.driver.schedule import Schedule
from clsweep.orchestrator.driver.view import View, say
from clsweep.orchestrator.mirror.follower import Follower
from clsweep.orchestrator.store.claim import claimed, refuse_if_claimed
from clsweep.orchestrator.sweep.records import RunSettings
from clsweep.orchestrator.trial.job import Report

FINISHED, UNFINISHED, BAD_INPUT, INTERRUPTED = 0, 1, 2, 130
RAY_STARTS = 3
"""Ray is started this many times in a row, with nothing saved in between, before giving up."""


def execute(
    plan: Plan, address: str | None = None, in_process: bool = False, on_change: OnChange = "stop"
) -> int:
    """Gives the exit status."""
    if address and in_process:
        raise InputError("--in-process runs without Ray, so it takes no --address.")
    if address and not re.fullmatch(r"auto|[^/@]+:\d+", address):
        raise InputError(
            "--address takes auto or HOST:PORT, on a node of the cluster. From elsewhere, use "
            "`clsweep submit` with the dashboard's address."
        )
    refuse_if_claimed(plan.folder.root)
    plan.changed(on_change)
    for notice in plan.notices():
        say(notice)
    driver = _Driver(plan)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(claimed(plan.folder.root, driver.activity))
            plan.write(on_change)
            data = plan.stage_data(for_cluster=bool(address))
            local = plan.folder.local(plan.manifest)
            follower = Follower(plan.folder, local)
        except OSError as error:
            raise InputError(f"{plan.folder} cannot be written: {error}") from None
        stack.callback(follower.abandon)
        stack.enter_context(driver.catching_signals())
        if plan.to_do:
            shards = plan.sweep.run["shards"]
            executor = (
                InProcess()
                if in_process
                else OnRay(address, str(plan.folder), shards, local / "ray.log")
            )
            driver.run(executor, data, follower, animate=not in_process)
        if problem := follower.finish(hurry=driver.should_stop):
            say(f"MLflow is behind: {problem}. The next run, or `clsweep ui`, catches up.")
    return driver.conclude()


class _Driver:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.signals = plan, 0
        self.schedule: Schedule | None = None

    def should_stop(self) -> bool:
        return self.signals > 0

    @contextlib.contextmanager
    def catching_signals(self) -> Iterator[None]:
        def count(number: int, frame: Any) -> None:
            self.signals += 1
            # Schedulers may send SIGTERM more than once. Only a person's second Ctrl-C is in haste.
            if self.signals > 1 and number == signal.SIGINT:
                raise KeyboardInterrupt

        with contextlib.ExitStack() as undo:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
                    if (
                        number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN
                    ):  # nohup
                        undo.callback(signal.signal, number, signal.signal(number, count))
            yield

    def activity(self) -> dict[str, Any]:
        running = self.schedule.running if self.schedule else {}
        return {
            "is_scheduling": self.schedule is not None,
            "running": {
                key: {
                    "position": one.report.position,
                    "batches": one.report.batches,
                    "moved": one.moved,
                }
                for key, one in running.items()
                if one.report
            },
        }

    def run(
        self, executor: Executor, data: dict[str, str], follower: Follower, animate: bool
    ) -> None:
        plan, to_do = self.plan, self.plan.to_do
        self.follower = follower
        self.view = view = View(plan.sweep.name, len(plan.trials), len(to_do), animate)
        say(
            f"{plan.sweep.name}: running {len(to_do)} of {len(plan.trials)} trials in {plan.folder}"
        )
        for trial in to_do:
            if saved := plan.histories[trial.id].latest:
                view.resumes(trial, saved.content["position"] / saved.content["batches"])
        self.starts_left = RAY_STARTS
        with view.showing():
            while self.starts_left and not self.should_stop():
                self.starts_left -= 1
                try:
                    if capacity := executor.open(self.should_stop):
                        if not self.schedule:
                            self.schedule = Schedule(
                                plan.folder, RunSettings(**plan.sweep.run), view.say
                            )
                            self.schedule.fill(plan.trials, plan.histories, data, capacity)
                        self._work(executor, self.schedule)
                    return
                except RayLostError as error:
                    view.say(str(error))
                finally:
                    executor.close()
                for death in self.schedule.recall() if self.schedule else []:
                    self._hear(executor, death)

    def _work(self, executor: Executor, schedule: Schedule) -> None:
        while not self.should_stop():
            for job in schedule.take():
                executor.submit(job)
            if not schedule.issued:
                return
            self._listen(executor, schedule)
        self.view.say(
            "Stopping: each trial saves after the batch in hand. Ctrl-C again stops at once."
        )
        executor.stop()
        while schedule.running:
            self._listen(executor, schedule)

    def _listen(self, executor: Executor, schedule: Schedule) -> None:
        for report in executor.reports():
            self._hear(executor, report)
        self.view.refresh(schedule)

    def _hear(self, executor: Executor, report: Report) -> None:
        assert self.schedule
        if not (issued := self.schedule.issued.get(report.trial_id)):
            return
        trial, before = issued.job.trial, issued.report
        report = self.schedule.update(report)
        self.view.tell(trial, report)
        if report.checkpoints or report.state == "finished":
            self.starts_left = RAY_STARTS
        # A trial that ends within its first slice is mirrored once, and not also as running.
        if before and (
            report.state != "running"
            or not before.batches
            or report.checkpoints > before.checkpoints
        ):
            self.follower.changed(trial.id, is_running=report.state == "running")
        if not self.schedule.left[trial.config.data_id]:
            executor.release(trial.config.data_id)

    def conclude(self) -> int:
        plan, ended = self.plan, self.schedule.ended if self.schedule else {}
        by_cause = defaultdict(list)
        for trial in plan.trials:
            if trial.id in ended and ended[trial.id].state == "failed":
                by_cause[ended[trial.id].error].append(trial)
        for cause, trials in by_cause.items():
            others = f" and {len(trials) - 1} more" if len(trials) > 1 else ""
            log = plan.folder.history(trials[0].id).log
            say(f"{trials[0].name}{others} failed: {cause}" + (f"\n  Log: {log}" if log else ""))
        if self.schedule and (held := self.schedule.held_back):
            say(
                f"{len(held)} trials were not started, since every one tried with their learner "
                "failed."
            )
        states = {(ended.get(trial.id) or plan.histories[trial.id]).state for trial in plan.trials}
        if states - {"finished", "diverged"}:
            say("The same command carries on from here.")
        if self.should_stop():
            return INTERRUPTED
        return FINISHED if states == {"finished"} else UNFINISHED
