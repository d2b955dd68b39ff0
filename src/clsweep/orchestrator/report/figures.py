"""All of a report's figures. None of them knows a learner by name."""

from collections.abc import Iterator
from pathlib import Path

from clsweep.orchestrator.report import curves, details, overview
from clsweep.orchestrator.report.drawing import COLOURS, Drawing, styled
from clsweep.orchestrator.report.series import Series
from clsweep.orchestrator.report.table import Line, Table, best_first, why_unrankable

MAX_PLOTTED = len(COLOURS)
"""How many configurations have their curves and details drawn."""


def lines_to_plot(table: Table) -> tuple[list[Line], str | None]:
    """The lines whose curves and details are drawn, and a note if some had to be left out."""
    lines = [line for line in table.lines if line.row.finished]
    if len(lines) <= MAX_PLOTTED:
        return lines, None
    rankable = [
        metric
        for metric in map(table.info, table.metrics)
        if metric.better and not why_unrankable(lines, metric.name)
    ]
    if rankable and not table.is_ranked:
        metric = rankable[0]
        lines = best_first(lines, metric)
        which = f"{MAX_PLOTTED} with the best {metric.name} on the {table.splits[0]} images"
    else:
        which = f"first {MAX_PLOTTED}"
    note = (
        f"Of {len(lines)} configurations, the {which} are followed below. "
        "Choose others with --where."
    )
    return lines[:MAX_PLOTTED], note


def drawings(table: Table) -> Iterator[Drawing]:
    """Every figure, in the report's order. Draw and encode them under `styled()`."""
    yield from overview.drawings(table)
    lines, _ = lines_to_plot(table)
    all_series = [Series(line.row) for line in lines]
    yield from curves.drawings(all_series, set(table.user_metrics))
    for number, series in enumerate(all_series, start=1):
        yield from details.drawings(series, f"config-{number}")


def save(table: Table, folder: Path) -> int:
    """Write each figure as PDF and PNG, and their captions. Returns how many there are."""
    folder.mkdir(parents=True, exist_ok=True)
    captions = []
    with styled():
        for drawing in drawings(table):
            for kind in ("pdf", "png"):
                (folder / f"{drawing.name}.{kind}").write_bytes(drawing.encode(kind, dpi=200))
            captions.append(f"{drawing.name}: {drawing.section}. {drawing.caption}\n")
    (folder / "captions.txt").write_text("".join([f"{table.caption}\n", *captions]), "utf-8")
    return len(captions)
