"""A table for programs to read, at full precision."""

import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from clsweep.orchestrator.report.table import PUBLISHED, Line, Table

COLUMNS = ("config", "metric", "n", "n_expected", "mean", "std", "ci_low", "ci_high", "notes")
DIFFERENCE_COLUMNS = (
    "baseline",
    "diff_n",
    "diff_mean",
    "diff_ci_low",
    "diff_ci_high",
    "p",
    "p_holm",
)
SEED_COLUMNS = ("config", "seed", "metric", "value")
FORMULA_START = re.compile(r"\s*[=+\-@]|[\t\r]")
"""A spreadsheet would run a cell that begins like this."""


def records(table: Table, per_seed: bool = False) -> Iterator[dict[str, Any]]:
    """One for each configuration and metric, or for each seed of those."""
    for line in table.lines:
        if per_seed:
            yield from _seed_records(line)
        else:
            yield from _summary_records(table, line)


def _seed_records(line: Line) -> Iterator[dict[str, Any]]:
    for metric in line.summaries:
        for seed, value in line.row.values(metric).items():
            yield {"config": line.row.label, "seed": seed, "metric": metric, "value": value}


def _summary_records(table: Table, line: Line) -> Iterator[dict[str, Any]]:
    row = line.row
    notes = [f"{row.config.eval['split']} split", *line.notes]
    notes += [warning for warning in table.warnings() if warning != PUBLISHED]
    for metric, summary in line.summaries.items():
        # A row with no finished seed keeps its empty records, so that it does not go unseen.
        if row.finished and not summary.n:
            continue
        record = {
            "config": row.label,
            "metric": metric,
            "n": summary.n,
            "n_expected": len(row.seeds),
            "mean": summary.mean,
            "std": summary.std,
            "ci_low": summary.ci_low,
            "ci_high": summary.ci_high,
            "notes": "; ".join(notes),
        }
        if difference := line.differences.get(metric):
            record |= {
                "baseline": table.baseline,
                "diff_n": difference.summary.n,
                "diff_mean": difference.summary.mean,
                "diff_ci_low": difference.summary.ci_low,
                "diff_ci_high": difference.summary.ci_high,
                "p": difference.p,
                "p_holm": difference.p_holm,
            }
        yield record


def as_csv(table: Table, per_seed: bool = False) -> str:
    columns: tuple[str, ...] = COLUMNS
    if per_seed:
        columns = SEED_COLUMNS
    elif table.baseline:
        columns += DIFFERENCE_COLUMNS
    output = io.StringIO()
    writer = csv.DictWriter(output, columns, lineterminator="\n")
    writer.writeheader()
    for record in records(table, per_seed):
        writer.writerow({key: _escape_formula(value) for key, value in record.items()})
    return output.getvalue()


def _escape_formula(value: Any) -> Any:
    if isinstance(value, str) and FORMULA_START.match(value):
        return f"'{value}"
    return value


def as_json(table: Table, per_seed: bool = False) -> str:
    report = {
        "title": table.title,
        "baseline": table.baseline,
        "notes": table.warnings(),
        "configs": [_config_entry(table, line, per_seed) for line in table.lines],
    }
    return json.dumps(report, indent=1) + "\n"


def _config_entry(table: Table, line: Line, per_seed: bool) -> dict[str, Any]:
    row = line.row
    measured = [metric for metric, summary in line.summaries.items() if summary.n]
    return {
        "config": row.label,
        "split": row.config.eval["split"],
        "told": row.config.told,
        "settings": row.config.settings(),
        "seeds": {seed: stored.state for seed, stored in row.seeds.items()},
        "metrics": {metric: _metric_entry(table, line, metric, per_seed) for metric in measured},
        "notes": line.notes,
    }


def _metric_entry(table: Table, line: Line, metric: str, per_seed: bool) -> dict[str, Any]:
    entry = asdict(line.summaries[metric])
    entry["better"] = table.info(metric).better
    if per_seed:
        entry["per_seed"] = line.row.values(metric)
    if metric in line.row.config.published:
        entry["published"] = line.row.config.published[metric]
    if difference := line.differences.get(metric):
        p_values = {"p": difference.p, "p_holm": difference.p_holm}
        entry["difference"] = asdict(difference.summary) | p_values
    return entry
