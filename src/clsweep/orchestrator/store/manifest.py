"""`sweep.json`: the sweep that was last run in a folder, and what `evaluate` has added to it."""

import json
import uuid
from dataclasses import dataclass, field, replace
from functools import cached_property

from clsweep.errors import InputError
from clsweep.orchestrator.plugins.code import Code
from clsweep.orchestrator.plugins.inputs import Inputs
from clsweep.orchestrator.plugins.metrics import OwnMetric
from clsweep.orchestrator.store import format1
from clsweep.orchestrator.sweep.config import Config, Sweep, add_row, as_json

FORMAT = 2


@dataclass(frozen=True)
class Manifest:
    sweep: Sweep
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:16])
    """Tells this folder's runs from those of other folders on a shared MLflow server."""
    kept: dict[str, list[str]] = field(default_factory=dict)
    """For a fingerprint of code, the earlier ones whose results the user kept beside it."""
    added: list[Config] = field(default_factory=list)
    """What `evaluate` has asked for: further rows, and further metrics for rows of the sweep."""
    inputs: Inputs = field(default_factory=Inputs)
    """The user's other files, as they were when a run last began."""

    @staticmethod
    def decode(data: bytes, place: str) -> Manifest:
        plain = json.loads(data)
        if plain["format"] > FORMAT:
            raise InputError(
                f"{place} has format {plain['format']}, and this clsweep reads up to {FORMAT}. "
                "Upgrade clsweep."
            )
        if plain["format"] == 1:
            plain = format1.manifest(plain)
        added = list(map(Config.from_plain, plain["added"]))
        sweep, inputs = Sweep.from_plain(plain["sweep"]), Inputs(**plain.get("inputs", {}))
        return Manifest(sweep, plain["id"], plain["kept"], added, inputs)

    def encode(self) -> bytes:
        fields = {"id": self.id, "kept": self.kept, "sweep": self.sweep, "added": self.added}
        return as_json({"format": FORMAT} | fields | {"inputs": self.inputs})

    @cached_property
    def table(self) -> Sweep:
        """The sweep with what was added to it. An added row stays as long as its training does."""
        rows = self._rows()
        own = {
            name: replace(one, kept=tuple(self.kept.get(one.code.fingerprint, ())))
            for name, one in own_metrics(rows).items()
        }
        return replace(self.sweep, configs=_with_metrics(rows, own))

    def _rows(self) -> list[Config]:
        added, rows = {config.id: config for config in self.added}, []
        for config in self.sweep.configs:
            more = added.get(config.id)
            rows.append(
                replace(config, columns=config.columns.joined(more.columns)) if more else config
            )
        own = {config.id for config in self.sweep.configs}
        by_training = {config.training_id: config for config in self.sweep.configs}
        for config in self.added:
            if config.id not in own and (like := by_training.get(config.training_id)):
                shared = {"data": like.data, "code": like.code, "resources": like.resources}
                shared["scenario_code"] = like.scenario_code
                rows.append(replace(config, **shared))  # type: ignore[arg-type]
        return rows

    def with_sweep(self, sweep: Sweep) -> Manifest:
        return replace(self, sweep=sweep).with_metrics(own_metrics(sweep.configs))

    def with_added(self, configs: list[Config]) -> Manifest:
        added = {config.id: config for config in self.added}
        for config in configs:
            add_row(added, config)
        return replace(self, added=list(added.values())).with_metrics(own_metrics(configs))

    def with_metrics(self, latest: dict[str, OwnMetric]) -> Manifest:
        """A name stands for one metric throughout a table: the one that was given last."""
        sweep = replace(self.sweep, configs=_with_metrics(self.sweep.configs, latest))
        return replace(self, sweep=sweep, added=_with_metrics(self.added, latest))

    def own_code(self) -> list[Code]:
        """Each version of the user's own code that the table needs."""
        codes = {}
        for config in self.table.configs:
            for code in config.codes():
                if code.root:
                    codes[code.fingerprint, code.files[0]] = code
        return list(codes.values())


def own_metrics(configs: list[Config]) -> dict[str, OwnMetric]:
    return {name: one for config in configs for name, one in config.columns.own.items()}


def _with_metrics(configs: list[Config], latest: dict[str, OwnMetric]) -> list[Config]:
    updated = []
    for config in configs:
        own = {name: latest.get(name, one) for name, one in config.columns.own.items()}
        if own != config.columns.own:
            config = replace(config, columns=replace(config.columns, own=own))
        updated.append(config)
    return updated
