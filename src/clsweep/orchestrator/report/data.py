"""A table for programs to read, at full precision."""

import csv
import io
import json
import re
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from clsweep.orchestrator.report.table import Table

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


def records(table: Table, per_seed: bool = False) -> Iterator[dict[str, Any]]:
    """One for each configuration and metric, or for each seed of those, at full precision."""
    for line in table.lines:
        row = line.row
        notes = "; ".join(
            [
                f"{row.config.eval['split']} split",
                *line.notes,
                *table.warnings()[-1:] * table.is_ranked,
            ]
        )
        for metric, cell in line.cells.items():
            if per_seed:
                for seed, value in row.values(metric).items():
                    yield dict(zip(SEED_COLUMNS, (row.label, seed, metric, value), strict=True))
            elif cell.n or not row.finished:
                values = (
                    row.label,
                    metric,
                    cell.n,
                    len(row.seeds),
                    cell.mean,
                    cell.std,
                    cell.ci_low,
                    cell.ci_high,
                    notes,
                )
                record = dict(zip(COLUMNS, values, strict=True))
                if one := line.differences.get(metric):
                    d = one.summary
                    extra = (table.baseline, d.n, d.mean, d.ci_low, d.ci_high, one.p, one.p_holm)
                    record |= dict(zip(DIFFERENCE_COLUMNS, extra, strict=True))
                yield record


def as_csv(table: Table, per_seed: bool = False) -> str:
    def as_text(value: Any) -> Any:
        # A spreadsheet would run a cell that begins like a formula.
        return (
            f"'{value}"
            if isinstance(value, str) and re.match(r"\s*[=+\-@]|[\t\r]", value)
            else value
        )

    columns = (
        SEED_COLUMNS if per_seed else (*COLUMNS, *(DIFFERENCE_COLUMNS if table.baseline else ()))
    )
    output = io.StringIO()
    writer = csv.DictWriter(output, columns, lineterminator="\n")
    writer.writeheader()
    writer.writerows(
        {key: as_text(value) for key, value in record.items()}
        for record in records(table, per_seed)
    )
    return output.getvalue()


def as_json(table: Table, per_seed: bool = False) -> str:
    configs = []
    for line in table.lines:
        row, metrics = line.row, {}
        for name, cell in line.cells.items():
            if cell.n:
                metrics[name] = asdict(cell) | {"better": table.info(name).better}
                metrics[name] |= {"per_seed": row.values(name)} if per_seed else {}
                metrics[name] |= (
                    {"published": row.config.published[name]}
                    if name in row.config.published
                    else {}
                )
                if one := line.differences.get(name):
                    metrics[name]["difference"] = asdict(one.summary) | {
                        "p": one.p,
                        "p_holm": one.p_holm,
                    }
        configs.append(
            {
                "config": row.label,
                "split": row.config.eval["split"],
                "told": row.config.told,
                "settings": row.config.settings(),
                "seeds": {seed: stored.state for seed, stored in row.seeds.items()},
                "metrics": metrics,
                "notes": line.notes,
            }
        )
    report = {
        "title": table.title,
        "baseline": table.baseline,
        "notes": table.warnings(),
        "configs": configs,
    }
    return json.dumps(report, indent=1) + "\n"
