"""Run a plan to its end, or until a signal says to stop."""

import contextlib
import re
from collections import defaultdict

from clsweep.errors import InputError
from clsweep.orchestrator.driver.executors import Executor, InProcess, OnRay
from clsweep.orchestrator.driver.plan import OnChange, Plan
from clsweep.orchestrator.driver.schedule import Schedule
from clsweep.orchestrator.driver.signals import stop_requests
from clsweep.orchestrator.driver.supervisor import Supervisor
from clsweep.orchestrator.driver.view import View, say
from clsweep.orchestrator.mirror.follower import Follower
from clsweep.orchestrator.store.claim import claimed, refuse_if_claimed

FINISHED, UNFINISHED, INTERRUPTED = 0, 1, 130


def execute(
    plan: Plan, address: str | None = None, in_process: bool = False, on_change: OnChange = "stop"
) -> int:
    """Gives the exit status."""
    _check_address(address, in_process)
    refuse_if_claimed(plan.folder.root)
    plan.changed(on_change)
    for notice in plan.notices():
        say(notice)
    schedule = Schedule(plan)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(claimed(plan.folder.root, schedule.activity))
            plan.write(on_change)
            plan.stage_data(for_cluster=bool(address))
            local = plan.folder.local(plan.manifest)
            follower = Follower(plan.folder, local)
        except OSError as error:
            raise InputError(f"{plan.folder} cannot be written: {error}") from None
        stack.callback(follower.abandon)
        should_stop = stack.enter_context(stop_requests())
        if plan.to_do:
            where = address, str(plan.folder), plan.sweep.run["shards"], local / "ray.log"
            executor: Executor = InProcess() if in_process else OnRay(*where)
            view = View(plan, animate=not in_process)
            try:
                with view.showing():
                    Supervisor(schedule, executor, view, follower, should_stop).run()
            except InputError:
                if plan.before and not schedule.issued and not schedule.ended:
                    plan.folder.write_manifest(plan.before)  # A refused sweep replaces nothing.
                raise
        if problem := follower.finish(hurry=should_stop):
            say(f"MLflow is behind: {problem}. The next run, or `clsweep ui`, catches up.")
    is_finished = _conclude(plan, schedule)
    return INTERRUPTED if should_stop() else FINISHED if is_finished else UNFINISHED


def _check_address(address: str | None, in_process: bool) -> None:
    if address and in_process:
        raise InputError("--in-process runs without Ray, so it takes no --address.")
    if address and not re.fullmatch(r"auto|[^/@]+:\d+", address):
        raise InputError(
            "--address takes auto or HOST:PORT, on a node of the cluster. From elsewhere, use "
            "`clsweep submit` with the dashboard's address."
        )


def _conclude(plan: Plan, schedule: Schedule) -> bool:
    """Give each cause of failure once, and tell whether all trials finished."""
    by_cause = defaultdict(list)
    for trial in plan.trials:
        if (ending := schedule.ended.get(trial.id)) and ending.state == "failed":
            by_cause[ending.error].append(trial)
    for cause, (first, *others) in by_cause.items():
        who = first.name + (f" and {len(others)} more" if others else "")
        log = plan.folder.history(first.id).log
        say(f"{who} failed: {cause}" + (f"\n  Log: {log}" if log else ""))
    if held := len(schedule.held):
        say(f"{held} trials were not started, since every one tried with their learner failed.")
    states = {(schedule.ended.get(one.id) or plan.histories[one.id]).state for one in plan.trials}
    if states - {"finished", "diverged"}:
        say("The same command carries on from here.")
    return states == {"finished"}
