"""What the user must know of a plan before it runs."""

from collections.abc import Iterable

from clsweep.errors import InputError
from clsweep.orchestrator.driver.plan import Plan
from clsweep.orchestrator.scoring.builtin import in_order
from clsweep.orchestrator.training import resuming


def notices(plan: Plan) -> list[str]:
    found = [_dropped(plan), _trained_again(plan), _begun_again(plan)]
    if not plan.may_train:
        found += [_absent(plan), _not_scored(plan)]
    return list(filter(None, found))


def refuse_if_nothing_is_kept(plan: Plan) -> None:
    """For `evaluate`, which would only add empty rows."""
    lacks = any(plan.needs(trial).metrics for trial in plan.trials)
    if lacks and not any(plan.histories[trial.training_id].kept_states for trial in plan.trials):
        raise InputError(
            f"{plan.folder} has no kept state to score: its trials have not finished, or ran with "
            "run.keep: none, or were cleaned. Put the settings in the sweep file, and run that."
        )


def _listed(metrics: Iterable[str]) -> str:
    return ", ".join(in_order(metrics))


def _dropped(plan: Plan) -> str | None:
    staying = {trial.id for trial in plan.sweep.trials}
    count = sum(
        any(trial.id in one.content["scores"] for one in plan.histories[trial.training_id].saved)
        for trial in plan.earlier_trials
        if trial.id not in staying
    )
    if not count:
        return None
    return (
        f"{count} trials with saved work are not in this sweep, and leave its table. "
        "Their results stay in the folder, and come back with their settings."
    )


def _trained_again(plan: Plan) -> str | None:
    again = [
        work
        for work in plan.work.values()
        if work.trains and plan.histories[work.id].training and not plan.is_set_aside(work.id)
    ]
    if not again:
        return None
    needed = {
        name for one in again for r in one.requests for name in plan.needs(r.trial).from_training
    }
    return (
        f"{len(again)} finished trainings run again, since states that were not kept are needed "
        f"for {_listed(needed) or 'their rows'}. To train nothing, use `clsweep evaluate`."
    )


def _begun_again(plan: Plan) -> str | None:
    count, needed = 0, set()
    for work in plan.work.values():
        history = plan.histories[work.id]
        if not work.trains or plan.is_set_aside(work.id):
            continue
        readable = (record for _, record in history.checkpoints if record.is_readable)
        lacking = [resuming.lacking_in(record, history, work) for record in readable]
        if lacking and all(lacking):
            count += 1
            needed.update(lacking[0])
    if not count:
        return None
    return (
        f"{count} unfinished trainings start again from their first batch, since their "
        f"checkpoints lack what is now asked of {_listed(needed)}."
    )


def _absent(plan: Plan) -> str | None:
    absent = {
        name
        for trial in plan.trials
        if plan.histories[trial.training_id].kept_states
        for name in plan.needs(trial).absent
    }
    if not absent:
        return None
    return (
        f"Absent, since they need states that were not kept: {_listed(absent)}. `run.keep: tasks` "
        "keeps each task's end; what is measured within tasks needs `clsweep run`."
    )


def _not_scored(plan: Plan) -> str | None:
    stateless = [one for one in plan.trials if not plan.histories[one.training_id].kept_states]
    count = sum(bool(plan.needs(trial).absent) for trial in stateless)
    if not count:
        return None
    return f"{count} trials are not scored, since they have not finished or kept no state."
