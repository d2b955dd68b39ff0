"""The sweep file that tests the winner of a search."""

import io
from typing import Any

from ruamel.yaml import YAML

from clsweep.errors import InputError
from clsweep.orchestrator.plugins.code import Code
from clsweep.orchestrator.report import catalogue
from clsweep.orchestrator.report.cells import printable
from clsweep.orchestrator.report.results import Row
from clsweep.orchestrator.report.table import (
    PICKED_ON_TEST,
    Table,
    by_benchmark,
    why_unrankable,
    winners,
)

FRESH_SEEDS = 5


def sweep_file(table: Table, metric: str, all_rows: list[Row]) -> str:
    if not (info := table.info(metric)).better:
        raise InputError(f"--best: {metric} is neither better when higher nor when lower.")
    complete, *others = by_benchmark(table.lines) or [[]]
    if others:
        raise InputError(
            "--best: the rows are scored on different images. Narrow them with --where."
        )
    if reason := why_unrankable(complete, metric):
        raise InputError(reason)
    if not (best := winners(complete, info)):
        raise InputError(f"--best: no configuration has {metric} for all its seeds yet.")
    row, mean = best[0].row, best[0].mean(metric) or 0
    config, first = row.config, 1 + max(seed for one in all_rows for seed in one.seeds)

    remarks = [
        f"{row.label} has the best {metric} ({catalogue.number(info, mean)}) on the "
        f"{config.eval['split']} images."
    ]
    if passed_over := len(table.lines) - len(complete):
        remarks.append(f"{passed_over} configurations lack seeds, and were passed over.")
    if config.eval["split"] == "test" and len(complete) > 1:
        remarks += [PICKED_ON_TEST.format(len(complete)), "Search with eval.split: validation."]
    learner, scoring, columns = dict(config.learner), dict(config.eval), config.columns
    if config.code.root:
        learner["name"] = _reference(config.code, row)
    if columns.named:
        own = {name: _reference(one.code, row) for name, one in columns.own.items()}
        scoring["metrics"] = [own.get(name, name) for name in columns.named]
    if columns.skip:
        scoring["skip"] = columns.skip
    plain: dict[str, Any] = {
        "name": f"{row.sweep[:70]}-best",
        "seeds": list(range(first, first + FRESH_SEEDS)),
        "stream": {
            key: value for key, value in (config.data | config.stream).items() if value is not None
        },
        "learner": learner,
        "eval": scoring | {"split": "test"},
        "resources": config.resources,
    }
    yaml, text = YAML(typ="safe", pure=True), io.StringIO()
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.default_flow_style, yaml.width = None, 100
    yaml.dump(plain, text)
    return "".join(f"# {printable(remark)}\n" for remark in remarks) + text.getvalue()


def _reference(code: Code, row: Row) -> str:
    """To the folder's copy of a lone file, or else to the module."""
    if code.root and "/" not in code.files[0]:
        return f"{row.folder.kept_code(code).root}/{code.files[0]}:{code.attribute}"
    return f"{code.module}:{code.attribute}"
