"""Run a plan to its end, or until a signal says to stop."""

import contextlib
import re
from collections import defaultdict
from enum import IntEnum

from clsweep.errors import InputError
from clsweep.orchestrator.driver.executors import Executor, InProcess, OnRay
from clsweep.orchestrator.driver.indexing import Indexer
from clsweep.orchestrator.driver.notices import notices, refuse_if_nothing_is_kept
from clsweep.orchestrator.driver.plan import Plan
from clsweep.orchestrator.driver.ray_process import RayProcess
from clsweep.orchestrator.driver.schedule import Schedule
from clsweep.orchestrator.driver.signals import stop_requests
from clsweep.orchestrator.driver.supervisor import Supervisor
from clsweep.orchestrator.driver.terminal import forgiving_output
from clsweep.orchestrator.driver.view import View, say
from clsweep.orchestrator.mirror.client import MirrorClient
from clsweep.orchestrator.mirror.target import refuse_what_can_never_work
from clsweep.orchestrator.store.claim import claimed, refuse_if_claimed
from clsweep.orchestrator.store.status import StoredTrial, TrialState
from clsweep.orchestrator.sweep.config import Trial


class ExitStatus(IntEnum):
    FINISHED = 0
    UNFINISHED = 1
    INTERRUPTED = 130


@forgiving_output()
def execute(
    plan: Plan,
    address: str | None = None,
    in_process: bool = False,
    post_mortem: bool = False,
    early_ray: RayProcess | None = None,
) -> ExitStatus:
    _check_address(address, in_process)
    refuse_if_claimed(plan.folder.root)
    plan.refuse_changed_code()
    refuse_what_can_never_work(plan.sweep)
    if not plan.may_train:
        refuse_if_nothing_is_kept(plan)
    for notice in notices(plan):
        say(notice)
    schedule = Schedule(plan)
    with contextlib.ExitStack() as stack:
        try:
            stack.enter_context(claimed(plan.folder.root, schedule.activity))
            plan.write()
            plan.stage_data(for_cluster=bool(address))
            schedule.take_on_search_work()
            if not schedule.work:
                plan.folder.settle()
            local = plan.folder.local(plan.manifest)
            mirror = MirrorClient(plan.folder, local)
        except OSError as error:
            raise InputError(f"{plan.folder} cannot be written: {error}") from None
        stack.callback(mirror.abandon)
        schedule.should_stop = should_stop = stack.enter_context(stop_requests())
        indexer = Indexer(plan.folder, has_searches=bool(plan.searches))
        if schedule.work:
            where = address, str(plan.folder), plan.sweep.run["shards"], local / "ray.log"
            executor: Executor = InProcess(post_mortem) if in_process else OnRay(*where, early_ray)
            view = View(schedule, animate=not in_process)
            try:
                with view.showing(), indexer.following():
                    Supervisor(schedule, executor, view, mirror, indexer, should_stop).run()
            except InputError:
                if plan.before and not schedule.issued and not schedule.ended:
                    plan.folder.write_manifest(plan.before)  # A refused sweep replaces nothing.
                raise
        else:
            if early_ray:
                early_ray.close()
            indexer.update()
        if problem := mirror.finish(hurry=should_stop):
            say(f"MLflow is behind: {problem}. The next run, or `clsweep ui`, catches up.")
    is_finished = _conclude(plan, schedule)
    if should_stop():
        return ExitStatus.INTERRUPTED
    return ExitStatus.FINISHED if is_finished else ExitStatus.UNFINISHED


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
    chosen = {trial.id for trial in plan.trials}
    for trial in (*plan.trials, *(one for one in schedule.trials if one.config.sample_of)):
        if (ending := schedule.endings.get(trial.id)) and ending.state == TrialState.FAILED:
            by_cause[ending.error].append(trial)
    for cause, (first, *others) in by_cause.items():
        who = f"{first.name} and {len(others)} more" if others else first.name
        say(f"{who} failed: {cause}")
        if log := plan.histories[first.training_id].reread().log:
            say(f"  Log: {log}")
    if held := sum(len(job.work.requests) for job in schedule.held):
        say(f"{held} trials were not started, since every one tried with their learner failed.")
    for reason in schedule.searching.why_no_winner():
        say(reason)
    requested = {trial.id for trial in schedule.trials}

    def final_state(trial: Trial) -> TrialState:
        if trial.id in schedule.endings:
            return schedule.endings[trial.id].state
        if trial.id in requested:
            return TrialState.INTERRUPTED
        stored = StoredTrial(trial, plan.histories[trial.training_id])
        # A run owes nothing to a row that `evaluate` added, and for which no state was kept.
        if plan.may_train and trial.config.is_added and not stored.scores and not stored.divergence:
            return TrialState.FINISHED
        return stored.state

    states = {trial.id: final_state(trial) for trial in plan.sweep.trials if trial.id in chosen}
    ended = (TrialState.FINISHED, TrialState.DIVERGED)
    is_cut_short = any(state not in ended for key, state in states.items() if key in requested)
    if is_cut_short or schedule.searching.open:
        command = "Without --force, the same command" if plan.is_forced else "The same command"
        say(f"{command} carries on from here.")
    return set(states.values()) == {TrialState.FINISHED}
