"""Run a sweep, score it again, read its results and load its learners, from Python."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, get_args

import pyarrow as pa
import torch

from clsweep.errors import InputError
from clsweep.learners.base import Learner
from clsweep.orchestrator.driver.changes import OnChange
from clsweep.orchestrator.driver.inputs import kept_inputs
from clsweep.orchestrator.driver.plan import Place, Plan
from clsweep.orchestrator.driver.run import ExitStatus, execute
from clsweep.orchestrator.guards import modes
from clsweep.orchestrator.guards.isolation import isolated
from clsweep.orchestrator.plugins import importing
from clsweep.orchestrator.report import frames, searches, table
from clsweep.orchestrator.report.results import Row, load
from clsweep.orchestrator.store.folder import SweepFolder
from clsweep.orchestrator.store.records import STATE, task_state
from clsweep.orchestrator.store.status import StoredTrial
from clsweep.orchestrator.sweep import expand, selection
from clsweep.orchestrator.sweep.overrides import Overrides, Source
from clsweep.orchestrator.training.saving import decode_state
from clsweep.orchestrator.training.workplace import Workplace


@dataclass(frozen=True)
class Outcome:
    folder: str
    finished: bool
    """Whether every chosen trial finished."""


@contextlib.contextmanager
def _with_the_callers_modules_kept() -> Iterator[None]:
    try:
        yield
    finally:
        importing.give_back_modules()


@_with_the_callers_modules_kept()
def run(
    sweep: Source,
    overrides: Overrides = (),
    *,
    out: Place | None = None,
    address: str | None = None,
    in_process: bool = False,
    only: str | Sequence[str] = (),
    on_code_change: OnChange = "stop",
    force: bool = False,
) -> Outcome:
    """Run, resume or extend a sweep, as `clsweep run` does. docs/sweeps.md has the details.

    sweep: a file, a preset's name, or a mapping shaped like a sweep file. In a mapping or an
        override, a learner may be the class itself, and a metric the function.
    overrides: such as {"learner.lr": 1e-4}, or ["learner.lr=1e-4"].
    out: the sweep's folder, a path, s3:// or gs://. By default `sweeps/NAME`.
    address: of a Ray cluster to join. By default a private Ray is started.
    in_process: run one trial after another, without Ray.
    only: ids, or words of trials' names such as "curl seed=0".
    on_code_change: "stop", "rerun" or "keep", for when a learner's or metric's code has changed.
    force: train the chosen trials again, whatever they have done.
    """
    loaded = expand.load(sweep, _listed(overrides))
    plan = Plan.to_run(loaded, out, _listed(only), _checked(on_code_change))
    plan.is_forced = force
    return _execute(plan, address, in_process)


@_with_the_callers_modules_kept()
def resume(
    folder: Place,
    *,
    address: str | None = None,
    in_process: bool = False,
    only: str | Sequence[str] = (),
    on_code_change: OnChange = "stop",
    force: bool = False,
) -> Outcome:
    """Go on with a sweep from its folder alone, as `clsweep resume` does. See `run`."""
    plan = Plan.to_resume(folder, _listed(only), _checked(on_code_change))
    plan.is_forced = force
    return _execute(plan, address, in_process)


@_with_the_callers_modules_kept()
def evaluate(
    folder: Place,
    overrides: Overrides = (),
    *,
    address: str | None = None,
    in_process: bool = False,
    only: str | Sequence[str] = (),
    on_code_change: OnChange = "stop",
    forget: bool = False,
) -> Outcome:
    """Score a sweep's kept states under other `eval` settings, as `clsweep evaluate` does.

    It never trains. The rows and metrics join the folder's table. docs/scoring.md has the details.

    overrides: such as {"eval.labels_per_class": 10, "eval.metrics": ["linear_accuracy"]}.
    forget: first take out of the table all that earlier calls have added.
    The other arguments are as for `run`.
    """
    on_change = _checked(on_code_change)
    plan = Plan.to_evaluate(folder, _listed(overrides), _listed(only), on_change, forget)
    return _execute(plan, address, in_process)


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


def _checked(on_change: OnChange) -> OnChange:
    if on_change not in get_args(OnChange):
        raise InputError(f"on_code_change is stop, rerun or keep, not {on_change!r}.")
    return on_change


def _execute(plan: Plan, address: str | None, in_process: bool) -> Outcome:
    if (status := execute(plan, address, in_process)) == ExitStatus.INTERRUPTED:
        raise KeyboardInterrupt
    return Outcome(str(plan.folder), status == ExitStatus.FINISHED)


def _rows(folders: Sequence[Place], dropped: bool) -> list[Row]:
    return load(list(map(SweepFolder.for_reading, folders)), dropped)


def results(*folders: Place, per_seed: bool = False, dropped: bool = False) -> pa.Table:
    """Every metric of every row, with the columns of the CSV report in docs/reports.md.

    Further columns have the variant, each grid axis, and each other setting that varies.

    per_seed: each seed's values, in place of their statistics.
    dropped: also the trials that have left the table.
    """
    chosen = table.build(_rows(folders, dropped), table.Choices(every_metric=True))
    return frames.results(chosen, per_seed)


def samples(*folders: Place, per_seed: bool = False) -> pa.Table:
    """All that the searches have tried, with the columns in docs/search.md."""
    chosen = table.build(_rows(folders, dropped=False), table.Choices())
    return frames.samples(chosen, searches.records(searches.searches_of(chosen), per_seed))


def curves(*folders: Place, dropped: bool = False) -> pa.Table:
    """The finished trials' metrics over time: config, seed, step, metric and value.

    A step is a number of batches learnt. docs/metrics.md says when each metric is measured.
    """
    rows = [
        (row.label, seed, point.step, point.metric, point.value)
        for row in _rows(folders, dropped)
        for seed, scores in row.finished.items()
        for point in scores.curves()
        if point.metric not in row.seeds[seed].outdated
    ]
    names = ("config", "seed", "step", "metric", "value")
    return pa.table({name: [row[place] for row in rows] for place, name in enumerate(names)})


def load_learner(
    folder: Place, trial: str, device: str | torch.device = "cpu", *, task: int | None = None
) -> Learner:
    """A finished trial's learner, in evaluation mode. See docs/own-learner.md for its methods.

    This imports the folder's copy of the learner's code, if that is the user's own.

    trial: an id, or words of a name such as "curl seed=0".
    task: as it was after this task, counted from 0, under `run.keep: tasks`. By default the last.
    """
    place = SweepFolder(folder)
    manifest = place.manifest()
    sweep = manifest.table
    chosen = selection.of_one_training(selection.named_trials(sweep), trial)
    histories = place.histories(sweep.trials)
    history = histories[chosen.training_id]
    if not (result := history.training):
        raise InputError(f"{chosen.name} is {StoredTrial(chosen, history).state}, not finished.")
    role = STATE
    if task is not None:
        ends = result.details()["starts"][1:]
        if task not in range(len(ends)):
            raise InputError(f"{chosen.name} has the tasks 0 to {len(ends) - 1}, and no {task!r}.")
        role = STATE if task == len(ends) - 1 else task_state(ends[task])
    if not history.has_file(result, role):
        raise InputError(f"That state of {chosen.name} was not kept. See `run.keep`.")
    inputs, code = kept_inputs(manifest, sweep.trials, histories, place), chosen.config.code
    # Under `--keep` this trial may have used other versions than later ones.
    files = result.content["environments"][-1].get("files", {})
    own = {inputs.path_of(name, code.home): version for name, version in files.items()}
    workplace = Workplace(place, replace(inputs, used=inputs.used | own), [code])
    with isolated():
        workplace.enter()
        shape = tuple(result.content["shape"])
        maker = workplace.maker(chosen, shape, torch.device(device), is_left=True)
        if result.content["state_version"] != maker.state_version:
            raise InputError(f"{chosen.name} was saved with another state_version of its learner.")
        learner = maker.restored(decode_state(result.read(role)))
    for module in modes.modules_of(learner):
        module.training = False
    return learner
