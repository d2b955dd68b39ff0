"""Run a sweep, read its results and load its learners, from Python."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, get_args

import pyarrow as pa
import torch

from clsweep.errors import InputError
from clsweep.learners.base import Learner
from clsweep.orchestrator.driver.plan import OnChange, Plan, stored_sweep
from clsweep.orchestrator.driver.run import FINISHED, INTERRUPTED, execute
from clsweep.orchestrator.report import data, table
from clsweep.orchestrator.report.results import load
from clsweep.orchestrator.store import curves as stored_curves
from clsweep.orchestrator.store.folder import SweepFolder
from clsweep.orchestrator.store.history import CURVES, STATE
from clsweep.orchestrator.sweep import expand
from clsweep.orchestrator.sweep.layers import Overrides, Source
from clsweep.orchestrator.sweep.records import select
from clsweep.orchestrator.trial.saving import decode_state
from clsweep.orchestrator.trial.worker import build_learner

Place = str | os.PathLike[str]


@dataclass(frozen=True)
class Outcome:
    folder: str
    finished: bool
    """Whether every chosen trial finished."""


def run(
    sweep: Source,
    overrides: Overrides = (),
    *,
    out: Place | None = None,
    address: str | None = None,
    in_process: bool = False,
    only: str | Sequence[str] = (),
    on_code_change: OnChange = "stop",
) -> Outcome:
    """As `clsweep run`. `sweep` may also be a mapping shaped like a sweep file."""
    plan = Plan.make(expand.load(sweep, _listed(overrides)), out, _listed(only))
    return _execute(plan, address, in_process, on_code_change)


def resume(
    folder: Place,
    *,
    address: str | None = None,
    in_process: bool = False,
    only: str | Sequence[str] = (),
    on_code_change: OnChange = "stop",
) -> Outcome:
    """As `clsweep resume`."""
    plan = Plan.make(stored_sweep(SweepFolder(folder)), folder, _listed(only))
    return _execute(plan, address, in_process, on_code_change)


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


def _execute(plan: Plan, address: str | None, in_process: bool, on_change: OnChange) -> Outcome:
    if on_change not in get_args(OnChange):
        raise InputError(f"on_code_change is stop, rerun or keep, not {on_change!r}.")
    if (status := execute(plan, address, in_process, on_change)) == INTERRUPTED:
        raise KeyboardInterrupt
    return Outcome(str(plan.folder), status == FINISHED)


def results(*folders: Place, per_seed: bool = False) -> pa.Table:
    """With the columns of `clsweep report --format csv`."""
    chosen = table.build(load(list(map(SweepFolder, folders))), table.Choices(every_metric=True))
    records = list(data.records(chosen, per_seed))
    columns = data.SEED_COLUMNS if per_seed else data.COLUMNS
    return pa.table({name: [record[name] for record in records] for name in columns})


def curves(*folders: Place) -> pa.Table:
    """The finished trials' metrics over time: config, seed, step, metric and value."""
    rows = [
        (row.label, seed, *point[:3])
        for row in load(list(map(SweepFolder, folders)))
        for seed, result in row.finished.items()
        for point in stored_curves.decode(result.read(CURVES))
    ]
    names = ("config", "seed", "step", "metric", "value")
    return pa.table({name: [row[place] for row in rows] for place, name in enumerate(names)})


def load_learner(folder: Place, trial: str, device: str | torch.device = "cpu") -> Learner:
    """A finished trial's learner. `trial` is an id, or words of a name such as `curl seed=0`.

    This imports the folder's copy of the learner's code, if that is the user's own.
    """
    place = SweepFolder(folder)
    first, *others = select(place.manifest().sweep, [trial])
    if others:
        raise InputError(
            f"{trial!r} matches {1 + len(others)} trials. Name one, such as {first.name!r}."
        )
    history = place.history(first.id)
    if not history.result or history.state != "finished":
        raise InputError(f"{first.name} is {history.state}, not finished.")
    with torch.random.fork_rng(devices=[]):
        learner = build_learner(
            place, first, tuple(history.result.content["shape"]), torch.device(device)
        )
    if history.result.content["state_version"] != learner.state_version:
        raise InputError(f"{first.name} was saved with another state_version of its learner.")
    learner.load_state_dict(decode_state(history.result.read(STATE))["learner"])
    return learner
