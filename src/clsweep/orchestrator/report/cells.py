"""A table as cells of plain text, for the formats that people read."""

import re
from dataclasses import dataclass, field

from clsweep.orchestrator.report import catalogue
from clsweep.orchestrator.report.table import Difference, Line, Table, by_benchmark, winners
from clsweep.orchestrator.scoring.builtin import COSTS
from clsweep.orchestrator.scoring.metric import MetricInfo

MISSING = "-"
"""Stands in a cell that has no value."""
MAX_LABELS_IN_NOTE = 5


@dataclass
class Sheet:
    """One printed table, with every cell already text."""

    caption: str
    header: list[str]
    body: list[list[str]]
    label_columns: int
    """How many columns, from the left, say what the row is. The rest hold numbers."""
    best: set[tuple[int, int]] = field(default_factory=set)
    """The (row, column) in the body of each cell to print in bold."""


def printable(text: str) -> str:
    """On one line, and with no control character for a terminal to obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", text)


def sheets(table: Table, per_seed: bool = False) -> list[Sheet]:
    """Each seed's values, or else the means and any differences from a baseline."""
    if per_seed:
        return [_per_seed_sheet(table)]
    if table.baseline:
        return [_summary_sheet(table), _differences_sheet(table)]
    return [_summary_sheet(table)]


def footnotes(table: Table, marks_best: bool = False) -> list[str]:
    """Each note once, with the rows that it is about, and then the table's warnings."""
    labels_by_note: dict[str, list[str]] = {}
    for line in table.lines:
        for note in line.notes:
            labels_by_note.setdefault(note, []).append(line.row.label)
    notes = [f"{_name_rows(labels, table)}, {note}." for note, labels in labels_by_note.items()]
    return notes + table.warnings(marks_best)


def _name_rows(labels: list[str], table: Table) -> str:
    if len(labels) > 1 and len(labels) == len(table.lines):
        return "Every row"
    text = "; ".join(labels[:MAX_LABELS_IN_NOTE])
    if len(labels) > MAX_LABELS_IN_NOTE:
        text += f" and {len(labels) - MAX_LABELS_IN_NOTE} more"
    return text


def _format_value(metric: MetricInfo, mean: float | None = None, std: float | None = None) -> str:
    return catalogue.figure(metric, mean, std) or MISSING


def _summary_sheet(table: Table) -> Sheet:
    sheet = Sheet(table.caption, ["config", "told", "n", *table.metrics], [], label_columns=3)
    best = _best_values(table)
    for line in table.lines:
        for column, metric in enumerate(table.metrics, start=sheet.label_columns):
            if (id(line), metric) in best:
                sheet.best.add((len(sheet.body), column))
        sheet.body.append(_summary_cells(table, line))
        if set(line.row.config.published) & set(table.metrics):
            sheet.body.append(_published_cells(table, line))
    return sheet


def _best_values(table: Table) -> set[tuple[int, str]]:
    """The `id` of the line and the metric's name, for each winner on each benchmark."""
    best = set()
    scores = [table.info(name) for name in table.metrics if name not in COSTS]
    for lines in by_benchmark(table.lines):
        if len(lines) > 1:
            for metric in scores:
                best |= {(id(line), metric.name) for line in winners(lines, metric)}
    return best


def _summary_cells(table: Table, line: Line) -> list[str]:
    row = line.row
    n = str(len(row.seeds)) if row.is_complete else f"{len(row.finished)} of {len(row.seeds)}"
    cells = [row.label, ", ".join(row.config.told) or "nothing", n]
    for metric, summary in line.summaries.items():
        text = _format_value(table.info(metric), summary.mean, summary.std)
        if 0 < summary.n < len(row.finished):
            text += f" (n={summary.n})"
        cells.append(text)
    return cells


def _published_cells(table: Table, line: Line) -> list[str]:
    published = line.row.config.published
    values = [
        _format_value(table.info(name), *published[name]) if name in published else ""
        for name in table.metrics
    ]
    return ["  published", "", "", *values]


def _differences_sheet(table: Table) -> Sheet:
    header = ["config", "metric", "n", "difference", "95% interval", "Holm p"]
    body = [
        [line.row.label, metric, *_difference_cells(table.info(metric), difference)]
        for line in table.lines
        for metric, difference in line.differences.items()
    ]
    caption = f"Differences from {table.baseline}, paired by seed."
    return Sheet(caption, header, body, label_columns=3)


def _difference_cells(metric: MetricInfo, difference: Difference) -> list[str]:
    def signed(value: float | None) -> str:
        return MISSING if value is None else catalogue.number(metric, value, "+")

    summary = difference.summary
    interval = MISSING
    if summary.std is not None:
        interval = f"{signed(summary.ci_low)} to {signed(summary.ci_high)}"
    p = MISSING if difference.p_holm is None else f"{difference.p_holm:.2g}"
    return [str(summary.n), signed(summary.mean), interval, p]


def _per_seed_sheet(table: Table) -> Sheet:
    body = []
    for line in table.lines:
        for seed, stored in line.row.seeds.items():
            values = line.row.final_values.get(seed, {})
            cells = [_format_value(table.info(name), values.get(name)) for name in table.metrics]
            body.append([line.row.label, str(seed), stored.state, *cells])
    caption = f"Each seed, on the {' and '.join(table.splits)} images."
    return Sheet(caption, ["config", "seed", "state", *table.metrics], body, label_columns=3)
