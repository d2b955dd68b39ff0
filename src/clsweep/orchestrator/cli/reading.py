"""The commands that show what a sweep folder holds."""

import json
import shutil
import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from clsweep.errors import InputError
from clsweep.orchestrator.cli.options import Dir, Dropped

if TYPE_CHECKING:
    from clsweep.orchestrator.store.folder import SweepFolder


class Format(StrEnum):
    table = "table"
    csv = "csv"
    json = "json"
    markdown = "markdown"
    latex = "latex"
    html = "html"


def status(
    folder: Dir,
    as_json: Annotated[bool, Option("--json", help="A list of all trials.")] = False,
    with_dropped: Dropped = False,
) -> None:
    """Show progress, the latest scalars and failures, also during a run."""
    from clsweep.orchestrator.report import listing
    from clsweep.orchestrator.store.folder import SweepFolder
    from clsweep.orchestrator.store.trials import read_trials

    place = SweepFolder.for_reading(folder)
    table, distinct = place.manifest().table, {}
    for stored in read_trials(place, table, with_samples=True, with_dropped=with_dropped):
        if stored.trial.id not in distinct:
            distinct[stored.trial.id] = stored.as_plain(table.run["stall_seconds"])
    found = list(distinct.values())
    print(json.dumps(found, indent=1) if as_json else listing.progress(found, with_dropped))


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
    columns: Annotated[
        list[str] | None,
        Option(metavar="AXIS", help="A grid axis, a setting or `benchmark`, to spread as columns."),
    ] = None,
    name: Annotated[
        list[str] | None,
        Option(metavar="OLD=NEW", help="Show a row, a column or a metric under another name."),
    ] = None,
    search: Annotated[
        bool, Option("--search", help="List and draw all that the searches tried.")
    ] = False,
    best: Annotated[
        str | None, Option(metavar="METRIC", help="Print the sweep file that tests the winners.")
    ] = None,
    figures: Annotated[
        Path | None, Option(metavar="FOLDER", help="Also write the figures there, as PDF and PNG.")
    ] = None,
    with_dropped: Dropped = False,
) -> None:
    """Print statistics over seeds."""
    from clsweep.orchestrator.report import cells, results, table
    from clsweep.orchestrator.report.formats import Report
    from clsweep.orchestrator.store.folder import SweepFolder

    rows = results.load(list(map(SweepFolder.for_reading, folders)), with_dropped)
    metrics = _split_at_commas(metric)
    every = "all" in metrics or form in (Format.csv, Format.json)
    if best:
        metrics = [best]
    elif "all" in metrics:
        metrics = []
    axes, names = _split_at_commas(columns), dict(map(_renaming, name or ()))
    chosen = table.build(
        rows, table.Choices(metrics, every, where or (), sort, baseline, axes, names)
    )
    content = Report(chosen, per_seed, of_searches=search)
    if best:
        from clsweep.orchestrator.report.best import sweep_file

        text = sweep_file(chosen, best, rows, where or ())
    elif form == Format.table:
        text = content.text(_width())
    else:
        text = getattr(content, form)()
    if form == Format.csv and per_seed and not search:  # Its columns have no room for these.
        notes = cells.footnotes(chosen)
        print(cells.sheets(chosen, per_seed)[0].caption, *notes, sep="\n", file=sys.stderr)
    sys.stdout.write(text)
    if figures:
        from clsweep.orchestrator.report.figures import save

        count = save(chosen, content.drawings(), figures)
        print(f"Wrote {count} figures to {figures}.", file=sys.stderr)


def print_table(folder: SweepFolder) -> None:
    """As `report` with no options."""
    from clsweep.orchestrator.report import results, table
    from clsweep.orchestrator.report.formats import Report

    sys.stdout.write(Report(table.build(results.load([folder]), table.Choices())).text(_width()))


def _width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else 10_000


def _split_at_commas(given: list[str] | None) -> list[str]:
    return [name.strip() for one in given or () for name in one.split(",") if name.strip()]


def _renaming(text: str) -> tuple[str, str]:
    """The old name may hold `=` itself, as in `data=mnist=MNIST`."""
    old, _, new = text.rpartition("=")
    if not old.strip() or not new.strip():
        raise InputError(f"--name: {text!r} is not OLD=NEW, as in task_accuracy=Accuracy.")
    return old.strip(), new.strip()


def ui(folder: Dir, port: Annotated[int, Option(min=1, max=65535)] = 5000) -> None:
    """Bring the MLflow mirror up to date and serve it on loopback."""
    from clsweep.orchestrator.mirror.ui import serve
    from clsweep.orchestrator.store.folder import SweepFolder

    raise typer.Exit(
        serve(SweepFolder.for_reading(folder), port, lambda text: print(text, file=sys.stderr))
    )
