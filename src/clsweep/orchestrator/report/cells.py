"""A table as cells of plain text, for the formats that people read."""

import re
from dataclasses import dataclass, field

from clsweep.orchestrator.report import catalogue
from clsweep.orchestrator.report.table import Difference, Line, Table, by_benchmark, winners
from clsweep.orchestrator.scoring.builtin import COSTS
from clsweep.orchestrator.scoring.metric import MetricInfo

NOTHING = "-"


@dataclass
class Sheet:
    caption: str
    header: list[str]
    body: list[list[str]]
    names: int
    """How many columns name the row. Figures follow."""
    best: set[tuple[int, int]] = field(default_factory=set)


def printable(text: str) -> str:
    """On one line, and with no control character for a terminal to obey."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", " ", text)


def sheets(table: Table, per_seed: bool = False) -> list[Sheet]:
    if per_seed:
        return [_per_seed(table)]
    return [_summary(table), *([_differences(table)] if table.baseline else [])]


def footnotes(table: Table, marks_best: bool = False) -> list[str]:
    labels: dict[str, list[str]] = {}
    for line in table.lines:
        for note in line.notes:
            labels.setdefault(note, []).append(line.row.label)
    notes = []
    for note, names in labels.items():
        who = "; ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
        notes.append(f"{'Every row' if len(names) == len(table.lines) > 1 else who}, {note}.")
    return notes + table.warnings(marks_best)


def _figure(metric: MetricInfo, mean: float | None = None, std: float | None = None) -> str:
    return catalogue.figure(metric, mean, std) or NOTHING


def _summary(table: Table) -> Sheet:
    sheet = Sheet(table.caption, ["config", "told", "n", *table.metrics], [], names=3)
    benchmarks = [rivals for rivals in by_benchmark(table.lines) if len(rivals) > 1]
    best = {
        name: {id(line) for rivals in benchmarks for line in winners(rivals, table.info(name))}
        for name in table.metrics
        if name not in COSTS
    }
    for line in table.lines:
        row = line.row
        cells: list[str] = []
        for name, cell in line.cells.items():
            if id(line) in best.get(name, ()):
                sheet.best.add((len(sheet.body), sheet.names + len(cells)))
            fewer = f" (n={cell.n})" if 0 < cell.n < len(row.finished) else ""
            cells.append(_figure(table.info(name), cell.mean, cell.std) + fewer)
        n = str(len(row.seeds)) if row.is_complete else f"{len(row.finished)} of {len(row.seeds)}"
        sheet.body.append([row.label, ", ".join(row.config.told) or "nothing", n, *cells])
        if set(published := row.config.published) & set(table.metrics):
            figures = [
                _figure(table.info(name), *published[name]) if name in published else ""
                for name in table.metrics
            ]
            sheet.body.append(["  published", "", "", *figures])
    return sheet


def _differences(table: Table) -> Sheet:
    def cells(line: Line, metric: str, difference: Difference) -> list[str]:
        summary, p = difference.summary, difference.p_holm
        mean, low, high = (
            NOTHING if x is None else catalogue.number(table.info(metric), x, "+")
            for x in (summary.mean, summary.ci_low, summary.ci_high)
        )
        interval = NOTHING if summary.std is None else f"{low} to {high}"
        return [
            line.row.label,
            metric,
            str(summary.n),
            mean,
            interval,
            NOTHING if p is None else f"{p:.2g}",
        ]

    body = [cells(line, *item) for line in table.lines for item in line.differences.items()]
    header = ["config", "metric", "n", "difference", "95% interval", "Holm p"]
    return Sheet(f"Differences from {table.baseline}, paired by seed.", header, body, names=3)


def _per_seed(table: Table) -> Sheet:
    body = [
        [line.row.label, str(seed), stored.state]
        + [
            _figure(table.info(name), line.row.final_values.get(seed, {}).get(name))
            for name in table.metrics
        ]
        for line in table.lines
        for seed, stored in line.row.seeds.items()
    ]
    caption = f"Each seed, on the {' and '.join(table.splits)} images."
    return Sheet(caption, ["config", "seed", "state", *table.metrics], body, names=3)
