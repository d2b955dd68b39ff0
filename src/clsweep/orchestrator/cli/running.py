"""The commands that train and score."""

import shlex
from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer
from typer import Argument, Option

from clsweep.errors import InputError
from clsweep.orchestrator.cli.options import (
    Address,
    Dir,
    DryRun,
    Force,
    InProcess,
    Keep,
    Only,
    Overrides,
    Pdb,
    Rerun,
    Sweep,
)
from clsweep.orchestrator.cli.reading import print_table

if TYPE_CHECKING:
    from clsweep.orchestrator.driver.changes import OnChange
    from clsweep.orchestrator.driver.plan import Plan


def run(
    sweep: Sweep,
    overrides: Overrides = None,
    out: Annotated[
        str | None, Option(metavar="DIR", help="A path, s3:// or gs://. [default: sweeps/NAME]")
    ] = None,
    address: Address = None,
    dry_run: DryRun = False,
    in_process: InProcess = False,
    pdb: Pdb = False,
    only: Only = None,
    rerun: Rerun = False,
    keep: Keep = False,
    force: Force = False,
) -> None:
    """Run, resume or extend a sweep, and print its table."""

    def make_plan() -> Plan:
        from clsweep.orchestrator.driver.plan import Plan
        from clsweep.orchestrator.sweep import expand

        on_change = _on_change(rerun, keep)
        plan = Plan.to_run(expand.load(sweep, overrides or ()), out, only or (), on_change)
        plan.is_forced = force
        return plan

    _carry_out(make_plan, address, dry_run, in_process, pdb)


def resume(
    folder: Dir,
    address: Address = None,
    dry_run: DryRun = False,
    in_process: InProcess = False,
    pdb: Pdb = False,
    only: Only = None,
    rerun: Rerun = False,
    keep: Keep = False,
    force: Force = False,
) -> None:
    """Go on with a sweep from its folder alone."""

    def make_plan() -> Plan:
        from clsweep.orchestrator.driver.plan import Plan

        plan = Plan.to_resume(folder, only or (), _on_change(rerun, keep))
        plan.is_forced = force
        return plan

    _carry_out(make_plan, address, dry_run, in_process, pdb)


def evaluate(
    folder: Dir,
    overrides: Annotated[
        list[str] | None,
        Argument(metavar="[KEY=VALUE]...", help="Such as eval.labels_per_class=10, or a grid."),
    ] = None,
    address: Address = None,
    dry_run: DryRun = False,
    in_process: InProcess = False,
    pdb: Pdb = False,
    only: Only = None,
    rerun: Rerun = False,
    keep: Keep = False,
    forget: Annotated[
        bool, Option("--forget", help="First take out of the table all that evaluate has added.")
    ] = False,
) -> None:
    """Score a sweep's kept states under other eval settings. It never trains."""

    def make_plan() -> Plan:
        from clsweep.orchestrator.driver.plan import Plan

        on_change = _on_change(rerun, keep)
        return Plan.to_evaluate(folder, overrides or (), only or (), on_change, forget)

    _carry_out(make_plan, address, dry_run, in_process, pdb)


SharedFolder = Annotated[
    str, Option(metavar="DIR", help="A folder that this machine and every node can see.")
]


def submit(
    sweep: Sweep,
    overrides: Overrides = None,
    out: SharedFolder = ...,  # type: ignore[assignment]
    address: Annotated[
        str, Option(metavar="URL", help="The cluster's dashboard.")
    ] = "http://127.0.0.1:8265",
    rerun: Rerun = False,
    keep: Keep = False,
) -> None:
    """Start a sweep as a Ray job, which goes on without this machine."""
    from clsweep.orchestrator.driver import submission
    from clsweep.orchestrator.driver.plan import Plan
    from clsweep.orchestrator.sweep import expand

    plan = Plan.to_run(expand.load(sweep, overrides or ()), out, on_change=_on_change(rerun, keep))
    print(submission.submit(plan, address))


def stage(
    sweep: Sweep,
    overrides: Overrides = None,
    out: SharedFolder = ...,  # type: ignore[assignment]
    rerun: Rerun = False,
    keep: Keep = False,
) -> None:
    """Put a sweep, its code and its data in a folder, and print the command that runs it."""
    from clsweep.orchestrator.driver import submission
    from clsweep.orchestrator.driver.plan import Plan
    from clsweep.orchestrator.sweep import expand

    plan = Plan.to_run(expand.load(sweep, overrides or ()), out, on_change=_on_change(rerun, keep))
    print(shlex.join(submission.stage(plan)))


def _on_change(rerun: bool, keep: bool) -> OnChange:
    if rerun and keep:
        raise InputError("Give --rerun or --keep, not both.")
    if rerun:
        return "rerun"
    return "keep" if keep else "stop"


def _carry_out(
    make_plan: Callable[[], Plan], address: str | None, dry_run: bool, in_process: bool, pdb: bool
) -> NoReturn:
    from clsweep.orchestrator.driver.ray_process import started_early

    if dry_run:
        _print_plan(make_plan())
        raise typer.Exit
    with started_early(address, is_wanted=not (in_process or pdb)) as early_ray:
        plan = make_plan()
        from clsweep.orchestrator.driver.run import execute

        status = execute(plan, address, in_process or pdb, pdb, early_ray)
    print_table(plan.folder)
    raise typer.Exit(status)


def _print_plan(plan: Plan) -> None:
    from clsweep.orchestrator.driver.notices import notices
    from clsweep.orchestrator.report import listing
    from clsweep.orchestrator.store.status import stored_trials

    samples = [trial for search in plan.searches for trial in search.trials]
    trials = stored_trials(plan.folder, [*plan.trials, *samples], plan.histories)
    print(listing.planned(trials, plan.changes.trials, str(plan.folder)), *notices(plan), sep="\n")
