"""The rows that `clsweep evaluate` asks for: a table's own, under other `eval` settings."""

from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from clsweep.errors import InputError
from clsweep.orchestrator.sweep.columns import ScoringResolver
from clsweep.orchestrator.sweep.config import Columns, Config, Resources, Sweep, add_row, spell
from clsweep.orchestrator.sweep.expand import MAX_TRIALS
from clsweep.orchestrator.sweep.overrides import (
    COMMAND_LINE,
    Entry,
    Layer,
    Outline,
    Overrides,
    apply_overrides,
)
from clsweep.orchestrator.sweep.validation import section, validate


def rescored(table: Sweep, overrides: Overrides) -> tuple[list[Config], dict[str, Any]]:
    """Each row of `table` at each point of the overrides' grid, and the resources that they set."""
    outline = Outline(COMMAND_LINE)
    apply_overrides(outline, overrides)
    _refuse_other_settings(outline)
    resources = validate(
        Resources, "resources", section(outline.overrides, "resources"), COMMAND_LINE
    )
    grid = {key: values for key, values in outline.grid.items() if key not in outline.overrides}
    resolver = ScoringResolver(COMMAND_LINE)
    rows: dict[str, Config] = {}
    for point in product(*grid.values()):
        changes = {key: entry for _, layer in point for key, entry in layer.items()}
        for config in table.configs:
            row = _changed(config, section(changes | outline.overrides, "eval"), resolver)
            add_row(rows, row)
        if len(rows) * len(table.seeds) > MAX_TRIALS:
            raise InputError(f"{COMMAND_LINE}: grid: that is more than {MAX_TRIALS:,} trials.")
    return list(rows.values()), resources.model_dump(exclude_unset=True)


def _refuse_other_settings(outline: Outline) -> None:
    in_grid = {
        key: entry
        for values in outline.grid.values()
        for _, layer in values
        for key, entry in layer.items()
    }
    given = {k: one for k, one in outline.overrides.items() if not k.startswith("resources.")}
    for key, entry in (outline.top | given | in_grid).items():
        if key == "eval.split":
            raise entry.error(key, "it decides which images are trained on. Use `clsweep run`.")
        if not key.startswith("eval."):
            raise entry.error(
                key,
                "`evaluate` never trains, so it takes only eval settings, grids of them, and "
                "resources. Use `clsweep run`, or --only to choose trials.",
            )
    if outline.variants:
        raise InputError(f"{COMMAND_LINE}: variants: `evaluate` takes none. Use a grid.")


def _changed(config: Config, changes: Layer, resolver: ScoringResolver) -> Config:
    """The row keeps the metrics that it names, and its other settings."""
    settings = config.eval | {"skip": config.columns.skip}
    entries = {key: Entry(value, COMMAND_LINE, Path(), 0) for key, value in settings.items()}
    scoring, columns = resolver.resolve(entries | changes)
    named = config.columns.named
    columns = columns.joined(Columns(named, named, own=config.columns.own | columns.own))
    different = {
        key: scoring.get(key)
        for key in scoring | config.eval
        if scoring.get(key) != config.eval.get(key)
    }
    label, choices = config.label, dict(config.choices)
    for key, value in different.items():
        words = label.split(" ")
        old = f"{key}={spell(choices.get(f'eval.{key}'))}"
        new = f"{key}={spell(value)}"
        if f"eval.{key}" in choices and old in words:
            label = " ".join(new if word == old else word for word in words)
        else:
            label = f"{label} {new}"
        choices[f"eval.{key}"] = value
    return replace(
        config,
        label=label,
        choices=choices,
        eval=scoring,
        columns=replace(columns, optional=columns.names),
        published={},
        is_added=True,
    )
