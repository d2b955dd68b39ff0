"""The commands that show what a sweep folder holds."""

import json
import shutil
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from clsweep.orchestrator.cli.options import Dir, Dropped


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


def ui(folder: Dir, port: Annotated[int, Option(min=1, max=65535)] = 5000) -> None:
    """Bring the MLflow mirror up to date and serve it on loopback."""
    from clsweep.orchestrator.mirror.ui import serve
    from clsweep.orchestrator.store.folder import SweepFolder

    raise typer.Exit(
        serve(SweepFolder.for_reading(folder), port, lambda text: print(text, file=sys.stderr))
    )
