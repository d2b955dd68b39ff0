"""The sweep file that tests the winners of a grid."""

import contextlib
import io
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from clsweep.errors import InputError
from clsweep.orchestrator.plugins.code import Code
from clsweep.orchestrator.plugins.fingerprints import is_unchanged
from clsweep.orchestrator.report import catalogue, ranking
from clsweep.orchestrator.report.lines import Line
from clsweep.orchestrator.report.results import Row
from clsweep.orchestrator.report.sheet import printable
from clsweep.orchestrator.report.table import PICKED_ON_TEST, Table
from clsweep.orchestrator.scoring.metric import MetricInfo

FRESH_SEEDS = 5
"""How many seeds the winners are tested on. The grid has used none of them."""
MAX_NAME_LENGTH = 70
"""How much of the grid's name is kept before `-best`."""


def sweep_file(table: Table, metric: str, all_rows: list[Row], where: Sequence[str]) -> str:
    """YAML that runs each method's best configuration on each benchmark, on the test images.

    `all_rows` include those that `where` left out, since their seeds are used up too.
    """
    info = table.info(metric)
    if not info.better:
        raise InputError(f"--best: {metric} is neither better when higher nor when lower.")
    comments: list[str] = []
    variants: dict[str, Any] = {}
    for (method, group), rivals in _contests(table).items():
        complete = [line for line in rivals if line.has_at_every_seed(metric)]
        if reason := ranking.why_unrankable(complete, metric):
            raise InputError(reason)
        comments += _comments(f"{method} {group}".strip(), rivals, complete, info)
        if not complete:
            continue
        settings = _on_the_test_images(ranking.winners(complete, info)[0].row)
        if group:  # As a grid of named sets, the winners have the labels that they had.
            axis, _, value = group.partition("=")
            grid = variants.setdefault(method, {"grid": {}})["grid"]
            grid.setdefault(axis.replace(".", "_"), {})[value] = settings
        else:
            variants[method] = settings
    if not variants:
        raise InputError(f"--best: no configuration has {metric} for all its seeds yet.")
    first_seed = 1 + max(seed for row in all_rows for seed in row.seeds)
    name = "-".join([table.title, *(re.sub(r"[^\w.=]+", "-", pattern) for pattern in where)])
    sweep = {
        "name": f"{name[:MAX_NAME_LENGTH]}-best",
        "seeds": list(range(first_seed, first_seed + FRESH_SEEDS)),
        **({"names": table.names} if table.names else {}),
        "variants": variants,
    }
    comments.append("Any paths lead from the folder in which this was printed.")
    return "".join(f"# {printable(one)}\n" for one in dict.fromkeys(comments)) + _as_yaml(sweep)


def _contests(table: Table) -> dict[tuple[str, str], list[Line]]:
    """The rows of one method on one benchmark, by the names of both.

    A method is a variant. But if each variant is one row, they are the settings being compared,
    and a method is a learner.
    """
    variants = [(line.benchmark, line.row.config.choices.get("variant")) for line in table.lines]
    has_grid = len(set(variants)) < len(variants)
    lines_of = defaultdict(list)
    for line, (_, variant) in zip(table.lines, variants, strict=True):
        lines_of[variant if has_grid else None, line.row.config.learner["name"]].append(line)
    contests, taken = defaultdict(list), set()
    for (_, learner), lines in lines_of.items():
        [only, *others] = {line.row.config.choices.get("variant") for line in lines}
        name = only if only and not others else learner.rpartition(":")[2]
        name = f"{name} learner={learner}" if name in taken else name
        taken.add(name)
        for line in lines:
            contests[name, line.benchmark].append(line)
    return contests


def _comments(name: str, rivals: list[Line], complete: list[Line], metric: MetricInfo) -> list[str]:
    if not complete:
        return [f"{name} is left out: none of its rows has {metric.name} for all its seeds."]
    winner = ranking.winners(complete, metric)[0]
    split = winner.row.config.eval["split"]
    score = catalogue.number(metric, winner.mean(metric.name) or 0)
    label = winner.row.label
    if len(rivals) == 1:
        return [f"{label} had no rival. Its {metric.name} is {score} on the {split} images."]
    comments = [f"{label} has the best {metric.name} ({score}) on the {split} images."]
    if passed_over := len(rivals) - len(complete):
        comments.append(f"{name}: {passed_over} configurations lack seeds, and were passed over.")
    if split == "test" and len(complete) > 1:
        comments += [PICKED_ON_TEST.format(len(complete)), "Search with eval.split: validation."]
    return comments


def _on_the_test_images(row: Row) -> dict[str, Any]:
    """The row's settings as a sweep file holds them."""
    config = row.config
    stream = config.data | config.stream
    stream["dataset"] = _dataset_reference(stream["dataset"])
    if config.scenario_code:
        stream["scenario"] = _code_reference(config.scenario_code, row)
    learner = dict(config.learner)
    if config.code.root:
        learner["name"] = _code_reference(config.code, row)
    evaluation = config.eval | {"split": "test"}
    columns = config.columns
    if columns.named:
        own = {name: _code_reference(metric.code, row) for name, metric in columns.own.items()}
        evaluation["metrics"] = [own.get(name, name) for name in columns.named]
    if columns.skip:
        evaluation["skip"] = list(columns.skip)
    return {
        "stream": {key: value for key, value in stream.items() if value not in (None, [])},
        "learner": learner,
        "eval": evaluation,
        "resources": dict(config.resources),
    }


def _as_yaml(sweep: dict[str, Any]) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.representer.sort_base_mapping_type_on_output = False
    yaml.representer.ignore_aliases = lambda value: True
    yaml.default_flow_style = None  # Only the innermost lists and mappings go in brackets.
    yaml.width = 100
    text = io.StringIO()
    yaml.dump(sweep, text)
    return text.getvalue()


def _dataset_reference(dataset: Any) -> Any:
    """`./` keeps a path apart from a built-in's name."""
    if isinstance(dataset, list):
        return list(map(_dataset_reference, dataset))
    return f"./{os.path.relpath(dataset)}" if Path(dataset).is_absolute() else dataset


def _code_reference(code: Code, row: Row) -> str:
    """A lone file is the user's own if that is as it was, and else the folder's copy."""
    if not code.root or "/" in code.files[0]:
        return f"{code.module}:{code.attribute}"
    is_there = not code.original_root and Path(code.root, code.files[0]).is_file()
    with contextlib.suppress(InputError):  # It may no longer be Python.
        if is_there and is_unchanged(code):
            return f"{os.path.relpath(f'{code.root}/{code.files[0]}')}:{code.attribute}"
    root = row.folder.kept_code(code).root
    return f"{os.path.relpath(f'{root}/{code.files[0]}')}:{code.attribute}"
