"""The command line: it parses, calls and prints. Heavy imports wait until a command needs them."""

import gc
import json
import shutil
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer
from typer import Argument, Option

from clsweep.errors import DamagedError, InputError, suggest

if TYPE_CHECKING:
    from clsweep.orchestrator.driver.changes import OnChange
    from clsweep.orchestrator.driver.plan import Plan

app = typer.Typer(
    help="Run sweeps of unsupervised continual learners. Start with `clsweep run demo`.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
data_app = typer.Typer(help="Prepare data sets.", no_args_is_help=True, rich_markup_mode=None)
app.add_typer(data_app, name="data")

Sweep = Annotated[str, Argument(metavar="SWEEP", help="A sweep file or a preset.")]
Overrides = Annotated[
    list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Such as learner.lr=1e-4.")
]
Dir = Annotated[str, Argument(metavar="DIR", help="A sweep's folder.")]
Address = Annotated[
    str | None, Option(metavar="ADDR", help="Join this Ray cluster: auto, or HOST:PORT.")
]
DryRun = Annotated[
    bool, Option("--dry-run", help="List the trials and their states, and run none.")
]
InProcess = Annotated[bool, Option("--in-process", help="Run without Ray, for a debugger.")]
Only = Annotated[
    list[str] | None,
    Option(metavar="TRIALS", help="An id, or words of a name: 'curl seed=0'. Repeatable."),
]
Rerun = Annotated[
    bool, Option("--rerun", help="Redo what a learner or metric did before its code changed.")
]
Keep = Annotated[bool, Option("--keep", help="Keep what was done before the code changed.")]
Dropped = Annotated[bool, Option("--all", help="Also the trials that have left the table.")]


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    markdown = "markdown"
    latex = "latex"
    html = "html"


class KeptStates(StrEnum):
    none = "none"
    final = "final"
    tasks = "tasks"


@app.command()
def run(
    sweep: Sweep,
    overrides: Overrides = None,
    out: Annotated[
        str | None, Option(metavar="DIR", help="A path or s3:// address. [default: sweeps/NAME]")
    ] = None,
    address: Address = None,
    dry_run: DryRun = False,
    in_process: InProcess = False,
    only: Only = None,
    rerun: Rerun = False,
    keep: Keep = False,
) -> None:
    """Run, resume or extend a sweep, and print its table."""
    from clsweep.orchestrator.driver.plan import Plan
    from clsweep.orchestrator.sweep import expand

    on_change = _on_change(rerun, keep)
    plan = Plan.to_run(expand.load(sweep, overrides or ()), out, only or (), on_change)
    _carry_out(plan, address, dry_run, in_process)


@app.command()
def resume(
    folder: Dir,
    address: Address = None,
    dry_run: DryRun = False,
    in_process: InProcess = False,
    only: Only = None,
    rerun: Rerun = False,
    keep: Keep = False,
) -> None:
    """Go on with a sweep from its folder alone."""
    from clsweep.orchestrator.driver.plan import Plan

    plan = Plan.to_resume(folder, only or (), _on_change(rerun, keep))
    _carry_out(plan, address, dry_run, in_process)


@app.command()
def evaluate(
    folder: Dir,
    overrides: Annotated[
        list[str] | None,
        Argument(metavar="[KEY=VALUE]...", help="Such as eval.labels_per_class=10, or a grid."),
    ] = None,
    address: Address = None,
    dry_run: DryRun = False,
    in_process: InProcess = False,
    only: Only = None,
    rerun: Rerun = False,
    keep: Keep = False,
    forget: Annotated[
        bool, Option("--forget", help="First take out of the table all that evaluate has added.")
    ] = False,
) -> None:
    """Score a sweep's kept states under other eval settings. It never trains."""
    from clsweep.orchestrator.driver.plan import Plan

    on_change = _on_change(rerun, keep)
    plan = Plan.to_evaluate(folder, overrides or (), only or (), on_change, forget)
    _carry_out(plan, address, dry_run, in_process)


def _on_change(rerun: bool, keep: bool) -> "OnChange":
    if rerun and keep:
        raise InputError("Give --rerun or --keep, not both.")
    if rerun:
        return "rerun"
    return "keep" if keep else "stop"


def _carry_out(plan: "Plan", address: str | None, dry_run: bool, in_process: bool) -> NoReturn:
    from clsweep.orchestrator.driver.notices import notices
    from clsweep.orchestrator.report import listing
    from clsweep.orchestrator.store.status import stored_trials

    if dry_run:
        trials = stored_trials(plan.folder, plan.trials, plan.histories)
        print(
            listing.planned(trials, plan.changes.trials, str(plan.folder)), *notices(plan), sep="\n"
        )
        raise typer.Exit
    from clsweep.orchestrator.driver.run import execute

    status = execute(plan, address, in_process)
    report([str(plan.folder)])
    raise typer.Exit(status)


@app.command()
def submit(
    sweep: Sweep,
    overrides: Overrides = None,
    out: Annotated[
        str, Option(metavar="DIR", help="A folder that this machine and every node can see.")
    ] = ...,  # type: ignore[assignment]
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


@app.command()
def status(
    folder: Dir,
    as_json: Annotated[bool, Option("--json", help="A list of all trials.")] = False,
    with_dropped: Dropped = False,
) -> None:
    """Show progress, the latest scalars and failures, also during a run."""
    from clsweep.orchestrator.report import listing
    from clsweep.orchestrator.store.dropped import dropped_trials
    from clsweep.orchestrator.store.folder import SweepFolder
    from clsweep.orchestrator.store.status import stored_trials

    place = SweepFolder.for_reading(folder)
    table = place.manifest().table
    trials, histories = list(table.trials), place.histories(table.trials)
    if with_dropped:
        trials += dropped_trials(table, histories)
    found = [
        stored.as_plain(table.run["stall_seconds"])
        for stored in stored_trials(place, trials, histories)
    ]
    print(json.dumps(found, indent=1) if as_json else listing.progress(found, with_dropped))


@app.command()
def logs(
    folder: Dir,
    trial: Annotated[
        str, Argument(metavar="TRIAL", help="An id, or words of a name: 'curl seed=0'.")
    ],
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until the trial ends.")] = False,
) -> None:
    """Print what a trial has logged, over all its attempts."""
    from clsweep.orchestrator.report.logs import read_log
    from clsweep.orchestrator.store.folder import SweepFolder

    for text in read_log(SweepFolder.for_reading(folder), trial, follow):
        typer.echo(text, nl=False)


@app.command()
def clean(
    folder: Dir,
    keep: Annotated[
        KeptStates | None,
        Option(case_sensitive=False, help="The states that stay. [default: the sweep's run.keep]"),
    ] = None,
    yes: Annotated[bool, Option("--yes", help="Delete without asking.")] = False,
) -> None:
    """List the states and the trials that the table does not need, and free them."""
    from rich.filesize import decimal

    from clsweep.orchestrator.report.cells import printable
    from clsweep.orchestrator.store import cleaning
    from clsweep.orchestrator.store.claim import claimed, refuse_if_claimed
    from clsweep.orchestrator.store.folder import SweepFolder

    place = SweepFolder(folder)
    refuse_if_claimed(place.root)
    surplus = cleaning.find_surplus(place, keep.value if keep else None)
    if not surplus:
        print("There is nothing to free.")
        return
    for one in surplus:
        print(f"{decimal(one.size):>10}  {printable(one.what)}")
    total = decimal(sum(one.size for one in surplus))
    if not yes and not (sys.stdin.isatty() and typer.confirm(f"Delete these {total}?")):
        print(f"Nothing was deleted. Add --yes to free {total}.")
        return
    with claimed(place.root, dict):
        if cleaning.find_surplus(place, keep.value if keep else None) != surplus:
            raise InputError(f"{place} has changed since it was listed. Run `clean` again.")
        cleaning.delete(place, surplus)
    print(f"Freed {total}.")


@app.command()
def export(
    folder: Dir,
    file: Annotated[str, Argument(metavar="FILE", help="A new .zip, .tar.gz or .tar.xz file.")],
) -> None:
    """Write a small archive, without states or data, that report, status and ui can open."""
    from rich.filesize import decimal

    from clsweep.files import typed_path
    from clsweep.orchestrator.store.export import export
    from clsweep.orchestrator.store.folder import SweepFolder

    export(SweepFolder.for_reading(folder), path := typed_path(file))
    print(f"Wrote {path} ({decimal(path.stat().st_size)}).")


@app.command()
def report(
    folders: Annotated[list[str], Argument(metavar="DIR...", help="Sweeps' folders.")],
    form: Annotated[Format, Option("--format", case_sensitive=False)] = Format.table,
    per_seed: Annotated[bool, Option("--per-seed", help="Each seed's values.")] = False,
    metric: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Show these, or `all`. Repeatable, or with commas."),
    ] = None,
    where: Annotated[
        list[str] | None,
        Option(metavar="WORDS", help="Keep the rows that match: 'curl', 'learner.lr=0.001'."),
    ] = None,
    sort: Annotated[str | None, Option(metavar="METRIC", help="Best first.")] = None,
    baseline: Annotated[
        str | None, Option(metavar="CONFIG", help="Add differences from it, paired by seed.")
    ] = None,
    best: Annotated[
        str | None, Option(metavar="METRIC", help="Print the sweep file that tests the winner.")
    ] = None,
    figures: Annotated[
        Path | None, Option(metavar="FOLDER", help="Also write the figures there, as PDF and PNG.")
    ] = None,
    with_dropped: Dropped = False,
) -> None:
    """Print statistics over seeds."""
    from clsweep.orchestrator.report import cells, data, markup, results, table, terminal
    from clsweep.orchestrator.store.folder import SweepFolder

    rows = results.load(list(map(SweepFolder.for_reading, folders)), with_dropped)
    names = [name.strip() for given in metric or () for name in given.split(",") if name.strip()]
    every = "all" in names or form in (Format.csv, Format.json)
    if best:
        names = [best]
    elif "all" in names:
        names = []
    chosen = table.build(rows, table.Choices(names, every, where or (), sort, baseline))
    if best:
        from clsweep.orchestrator.report.best import sweep_file

        text = sweep_file(chosen, best, rows)
    elif form == Format.html:
        from clsweep.orchestrator.report import html

        text = html.page(chosen, per_seed)
    elif form == Format.table:
        width = shutil.get_terminal_size().columns if sys.stdout.isatty() else 10_000
        text = terminal.as_text(chosen, per_seed, width)
    else:
        writers = {
            Format.csv: data.as_csv,
            Format.json: data.as_json,
            Format.markdown: markup.as_markdown,
            Format.latex: markup.as_latex,
        }
        text = writers[form](chosen, per_seed)
    if form == Format.csv and per_seed:  # Its four columns have no room for these.
        print(
            cells.sheets(chosen, per_seed)[0].caption,
            *cells.footnotes(chosen),
            sep="\n",
            file=sys.stderr,
        )
    sys.stdout.write(text)
    if figures:
        from clsweep.orchestrator.report.figures import save

        print(f"Wrote {save(chosen, figures)} figures to {figures}.", file=sys.stderr)


@app.command()
def presets(name: Annotated[str | None, Argument(metavar="[NAME]")] = None) -> None:
    """List the presets, or print one to edit."""
    from clsweep.orchestrator.sweep.overrides import PRESETS, preset_names

    texts = {one: (PRESETS / f"{one}.yaml").read_text("utf-8") for one in preset_names()}
    if name and name not in texts:
        raise InputError(f"There is no preset {name!r}. {suggest(name, texts)}")
    width = max(map(len, texts))
    lines = [
        f"{one:{width}}  {text.splitlines()[0].removeprefix('# ')}" for one, text in texts.items()
    ]
    print(texts[name].rstrip() if name else "\n".join(lines))


@app.command()
def ui(folder: Dir, port: Annotated[int, Option(min=1, max=65535)] = 5000) -> None:
    """Bring the MLflow mirror up to date and serve it on loopback."""
    from clsweep.orchestrator.mirror.ui import serve
    from clsweep.orchestrator.store.folder import SweepFolder

    raise typer.Exit(
        serve(SweepFolder.for_reading(folder), port, lambda text: print(text, file=sys.stderr))
    )


@app.command()
def check(
    learner: Annotated[
        str,
        Argument(metavar="LEARNER", help="A built-in name, file.py:Class or package.module:Class."),
    ],
    settings: Annotated[
        list[str] | None, Argument(metavar="[KEY=VALUE]...", help="Its settings, such as lr=0.1.")
    ] = None,
    device: Annotated[str, Option(help="cpu or cuda.")] = "cpu",
) -> None:
    """Check that a learner keeps the contract that exact resume rests on."""
    from clsweep.orchestrator.contract import checks

    passed = True
    for name, problem in checks.run_all(learner, settings or [], device):
        print(f"FAIL  {name}\n      {problem}" if problem else f"ok    {name}", flush=True)
        passed &= not problem
    raise typer.Exit(0 if passed else 1)


@data_app.command()
def fetch(
    names: Annotated[
        list[str], Argument(metavar="NAME...", help="Built-in data sets, presets or sweep files.")
    ],
) -> None:
    """Download and convert data now, for nodes that have no internet."""
    from clsweep.orchestrator.sweep import expand
    from clsweep.streams.cache import prepare
    from clsweep.streams.sources.builtin import BUILTIN
    from clsweep.streams.sources.source import DataSettings

    for name in names:
        wanted = (
            [{"dataset": name}]
            if name in BUILTIN
            else [one.data for one in expand.load(name).configs]
        )
        for settings in dict.fromkeys(DataSettings(**one) for one in wanted):
            dataset = prepare(settings)
            print(f"{settings.dataset}: {len(dataset):,} images in {dataset.folder}")


def main() -> None:
    gc.set_threshold(50_000)  # Importing torch makes a million objects, and no garbage.
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    try:
        app()
    except (InputError, DamagedError, OSError) as error:
        remedy = ". Delete that training's folder, and run the sweep again."
        print(f"Error: {error}{remedy if isinstance(error, DamagedError) else ''}", file=sys.stderr)
        sys.exit(2)
