"""The results in sweep folders, as one row for each configuration."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from clsweep.orchestrator.store.claim import live_claim
from clsweep.orchestrator.store.folder import SweepFolder
from clsweep.orchestrator.store.history import Record
from clsweep.orchestrator.sweep.records import Config, Trial


@dataclass(frozen=True)
class Outcome:
    state: str
    record: Record | None
    """The result, if the trial finished."""


@dataclass
class Row:
    label: str
    sweep: str
    folder: SweepFolder
    config: Config
    seeds: dict[int, Outcome] = field(default_factory=dict)

    @cached_property
    def finished(self) -> dict[int, Record]:
        return {seed: outcome.record for seed, outcome in self.seeds.items() if outcome.record}

    @property
    def is_complete(self) -> bool:
        return len(self.finished) == len(self.seeds)

    @cached_property
    def metrics(self) -> list[str]:
        return list(
            {name: None for one in self.finished.values() for name in one.content["metrics"]}
        )

    def values(self, metric: str) -> dict[int, float]:
        found = {seed: record.content["metrics"] for seed, record in self.finished.items()}
        return {seed: metrics[metric] for seed, metrics in found.items() if metric in metrics}

    def notes(self) -> list[str]:
        """Seeds that gave no result, what the learner had to say, and what the seeds differ in."""
        by_remark = defaultdict(list)
        for seed, outcome in self.seeds.items():
            for remark in outcome.record.content["notes"] if outcome.record else [outcome.state]:
                by_remark[remark].append(seed)
        notes = [f"{self._name(seeds)}: {remark}" for remark, seeds in by_remark.items()]
        used = [one for record in self.finished.values() for one in record.content["environments"]]
        mixed = [
            key for key in ("code", "device", "precision") if len({one[key] for one in used}) > 1
        ]
        return notes + [f"seeds differ in {' and '.join(mixed)}"] * bool(mixed)

    def _name(self, seeds: list[int]) -> str:
        if len(seeds) == len(self.seeds) > 1:
            return "all seeds"
        if len(seeds) > 8:
            return f"{len(seeds)} seeds"
        return f"seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}"


def load(folders: Sequence[SweepFolder]) -> list[Row]:
    """Where folders share a configuration their seeds are pooled, and each trial counts once."""
    rows: list[Row] = []
    earlier: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for folder in folders:
        sweep, start = folder.manifest().sweep, len(rows)
        histories = folder.histories(trial.id for trial in sweep.trials)
        running = (live_claim(folder.root) or {}).get("running", {})
        for config in sweep.configs:
            if _identity(config) not in earlier:
                rows.append(Row(config.label, sweep.name, folder, config))
            for seed in sweep.seeds:
                history = histories[key := Trial(config, seed).id]
                state = "running" if key in running and not history.result else history.state
                outcome = Outcome(state, history.result if state == "finished" else None)
                for row in earlier.get(_identity(config)) or rows[-1:]:
                    if seed not in row.seeds or (
                        history.result and row.seeds[seed].state not in ("finished", "diverged")
                    ):
                        row.seeds[seed] = outcome
        for row in rows[start:]:
            earlier[_identity(row.config)].append(row)
    _tell_apart(rows)
    return rows


def _identity(config: Config) -> tuple[str, str]:
    """Two versions of a learner are two rows, or the second's results would pass for repeats."""
    return config.id, config.code.fingerprint


def _tell_apart(rows: list[Row]) -> None:
    labels = Counter(row.label for row in rows)
    named = Counter((row.sweep, row.label) for row in rows)
    for row in rows:
        if labels[row.label] > 1:
            row.label = (
                f"{row.sweep if named[row.sweep, row.label] == 1 else row.folder}: {row.label}"
            )
