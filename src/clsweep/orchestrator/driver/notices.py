"""What the user must know of a plan before it runs."""

import os
from collections.abc import Iterable

from clsweep.errors import InputError, counted, listed
from clsweep.orchestrator.driver.plan import Plan
from clsweep.orchestrator.scoring.builtin import in_order
from clsweep.orchestrator.scoring.metric import States
from clsweep.orchestrator.training import resuming
from clsweep.orchestrator.training.job import Work


def notices(plan: Plan) -> list[str]:
    afresh = _started_afresh(plan)
    found = [_dropped(plan), _trained_again(plan, afresh), _begun_again(plan, afresh)]
    found += [_copied(plan), _searches(plan)]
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
    """`batch_accuracy` is only the curve of `prequential_accuracy`."""
    names = in_order(metrics)
    if "prequential_accuracy" in names and "batch_accuracy" in names:
        names.remove("batch_accuracy")
    return ", ".join(names)


def _searches(plan: Plan) -> str | None:
    races = [search.race for search in plan.searches if not search.race.is_over]
    if not races:
        return None
    samples = sum(race.rules.samples for race in races)
    trainings = sum(race.rules.trainings for race in races)
    return (
        f"To tune {counted(len(races), 'row')}: {counted(samples, 'sample')} on the validation "
        f"images, in about {counted(trainings, 'training')}."
    )


def _copied(plan: Plan) -> str | None:
    names = [os.path.relpath(path, plan.inputs.start_folder) for path in plan.files_to_copy]
    if not names:
        return None
    return f"Your code or settings name files that go into the sweep folder: {listed(names, 8)}."


def _dropped(plan: Plan) -> str | None:
    staying = {trial.id for trial in plan.sweep.trials}
    searched = {row.label for row in plan.sweep.searched_rows}  # Its winner may be the same again.
    count = sum(
        any(trial.id in one.content["scores"] for one in plan.histories[trial.training_id].saved)
        for trial in plan.earlier_trials
        if trial.id not in staying and not (trial.config.search and trial.config.label in searched)
    )
    if not count:
        return None
    return (
        f"{counted(count, 'trial')} with saved work will leave the table, being no longer in the "
        "sweep. The results stay in the folder, and come back with their settings."
    )


def _started_afresh(plan: Plan) -> list[Work]:
    """The jobs that train from the first batch, and not because their code has changed."""
    return [
        work
        for work in plan.work.values()
        if work.trains and work.id not in plan.set_aside and all(_lacking(plan, work))
    ]


def _lacking(plan: Plan, work: Work) -> list[list[str]]:
    """The metrics that each of the training's checkpoints cannot carry on with."""
    history = plan.histories[work.id]
    readable = (record for _, record in history.checkpoints if record.is_readable)
    return [resuming.lacking_in(record, history, work) for record in readable]


def _causes(work: Work, metrics: Iterable[str]) -> set[str]:
    """Of the metrics that call for training: those with no value without it, or else all."""
    metrics, without_value = set(metrics), set()
    for config in (request.trial.config for request in work.requests):
        for name in metrics.intersection(config.columns.names):
            if config.columns.info(name).states_needed(config.eval["per_task"]) > States.FINAL:
                without_value.add(name)
    return without_value or metrics


def _trained_again(plan: Plan, afresh: list[Work]) -> str | None:
    again = [work for work in afresh if plan.histories[work.id].training]
    needed: set[str] = set()
    for work in again:
        lacking = (name for one in work.requests for name in plan.needs(one.trial).from_training)
        needed |= _causes(work, lacking)
    if not again:
        return None
    return (
        f"{counted(len(again), 'finished training')} will run again, since states that were not "
        f"kept are needed for {_listed(needed) or 'their rows'}. To train nothing, use "
        "`clsweep evaluate`."
    )


def _begun_again(plan: Plan, afresh: list[Work]) -> str | None:
    count, needed = 0, set()
    for work in afresh:
        if not plan.histories[work.id].training and (lacking := _lacking(plan, work)):
            count += 1
            needed |= _causes(work, lacking[0])
    if not count:
        return None
    return (
        f"{counted(count, 'unfinished training')} will start again from the first batch, since "
        f"states that were not kept are needed for {_listed(needed)}."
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
        f"Absent, since they need states that were not kept: {_listed(absent)}. To have them, put "
        "these settings in the sweep file, and `clsweep run` trains again."
    )


def _not_scored(plan: Plan) -> str | None:
    stateless = [one for one in plan.trials if not plan.histories[one.training_id].kept_states]
    count = sum(bool(plan.needs(trial).absent) for trial in stateless)
    if not count:
        return None
    return (
        f"Not scored, for want of a finished training with a kept state: {counted(count, 'trial')}."
    )
