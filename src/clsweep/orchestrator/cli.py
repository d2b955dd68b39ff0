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
    from clsweep.orchestrator.driver.plan import OnChange, Plan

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
    bool, Option("--rerun", help="Run again the trials whose learner's code has changed.")
]
Keep = Annotated[bool, Option("--keep", help="Keep the trials whose learner's code has changed.")]


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    markdown = "markdown"
    latex = "latex"
    html = "html"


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

    plan = Plan.make(expand.load(sweep, overrides or ()), out, only or ())
    _go(plan, address, dry_run, in_process, _on_change(rerun, keep))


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
    from clsweep.orchestrator.driver.plan import Plan, stored_sweep
    from clsweep.orchestrator.store.folder import SweepFolder

    plan = Plan.make(stored_sweep(SweepFolder(folder)), folder, only or ())
    _go(plan, address, dry_run, in_process, _on_change(rerun, keep))


def _on_change(rerun: bool, keep: bool) -> "OnChange":
    if rerun and keep:
        raise InputError("Give --rerun or --keep, not both.")
    return "rerun" if rerun else "keep" if keep else "stop"


def _go(
    plan: "Plan", address: str | None, dry_run: bool, in_process: bool, on_change: "OnChange"
) -> NoReturn:
    from clsweep.orchestrator.report import listing

    if dry_run:
        changed = {trial.id for trial in plan.changed("keep")}
        print(
            listing.planned(plan.trials, plan.histories, changed, str(plan.folder)),
            *plan.notices(),
            sep="\n",
        )
        raise typer.Exit
    from clsweep.orchestrator.driver.run import execute

    status = execute(plan, address, in_process, on_change)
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

    plan = Plan.make(expand.load(sweep, overrides or ()), out)
    print(submission.submit(plan, address, _on_change(rerun, keep)))


@app.command()
def status(
    folder: Dir, as_json: Annotated[bool, Option("--json", help="A list of all trials.")] = False
) -> None:
    """Show progress and failures, also during a run."""
    from clsweep.orchestrator.report import listing
    from clsweep.orchestrator.store.folder import SweepFolder
    from clsweep.orchestrator.store.status import statuses

    place = SweepFolder(folder)
    trials = statuses(place, place.manifest().sweep)
    print(
        json.dumps([vars(trial) for trial in trials], indent=1)
        if as_json
        else listing.progress(trials)
    )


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
) -> None:
    """Print statistics over seeds."""
    from clsweep.orchestrator.report import data, layout, markup, results, table, terminal
    from clsweep.orchestrator.store.folder import SweepFolder

    rows = results.load(list(map(SweepFolder, folders)))
    names = [name.strip() for given in metric or () for name in given.split(",") if name.strip()]
    every = "all" in names or form in (Format.csv, Format.json)
    names = [best] if best else [] if "all" in names else names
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
            layout.sheets(chosen, per_seed)[0].caption,
            *layout.footnotes(chosen),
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
    from clsweep.orchestrator.sweep.layers import PRESETS, preset_names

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

    raise typer.Exit(serve(SweepFolder(folder), port, lambda text: print(text, file=sys.stderr)))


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
        remedy = ". Delete that trial's folder, and run the sweep again."
        print(f"Error: {error}{remedy if isinstance(error, DamagedError) else ''}", file=sys.stderr)
        sys.exit(2)
