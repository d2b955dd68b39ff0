"""Find the saved work that other code has made than the sweep now has."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from clsweep.orchestrator.guards.isolation import isolated
from clsweep.orchestrator.plugins import finding
from clsweep.orchestrator.plugins.code import Code
from clsweep.orchestrator.plugins.learners import learner_class
from clsweep.orchestrator.plugins.metrics import OwnMetric, load_metric
from clsweep.orchestrator.store.folder import SweepFolder
from clsweep.orchestrator.store.history import History
from clsweep.orchestrator.store.manifest import Manifest
from clsweep.orchestrator.sweep.config import Config, Trial

OnChange = Literal["stop", "rerun", "keep"]


@dataclass
class Changes:
    trainings: set[str] = field(default_factory=set)
    """Those whose learner has changed."""
    metrics: dict[str, set[str]] = field(default_factory=dict)
    """By trial, the user's metrics that have changed."""
    trials: set[str] = field(default_factory=set)
    """Those that either touches."""
    names: set[str] = field(default_factory=set)
    """Of the learners and metrics."""
    earlier: dict[str, set[str]] = field(default_factory=dict)
    """For each present fingerprint, those that were found in its place."""


def find_changes(
    trials: Iterable[Trial], histories: Mapping[str, History], kept: Mapping[str, list[str]]
) -> Changes:
    """Earlier fingerprints that are in `kept`, under the present one, count as no change."""
    changes = Changes()

    def has_changed(trial: Trial, name: str, present: str, used: set[str]) -> bool:
        others = used - {present, *kept.get(present, [])}
        if others:
            changes.trials.add(trial.id)
            changes.names.add(name)
            changes.earlier.setdefault(present, set()).update(others)
        return bool(others)

    for trial in trials:
        config, history = trial.config, histories[trial.training_id]
        used = {one["code"] for record in history.saved for one in record.content["environments"]}
        if has_changed(trial, config.learner["name"], config.code.fingerprint, used):
            changes.trainings.add(trial.training_id)
        measured = _measured(trial, history) if config.columns.own else {}
        for name in config.columns.own.keys() & measured.keys():
            if has_changed(trial, name, config.columns.fingerprint(name), {measured[name]}):
                changes.metrics.setdefault(trial.id, set()).add(name)
    return changes


def _measured(trial: Trial, history: History) -> dict[str, str]:
    """The fingerprints behind the trial's scores, and behind what it has measured since."""
    scores, checkpoint = history.scores(trial.id), history.checkpoint
    under_way = checkpoint.content["scores"].get(trial.id, {}) if checkpoint else {}
    return (scores.measured if scores else {}) | under_way.get("measured", {})


def with_present_code(manifest: Manifest, folder: SweepFolder) -> Manifest:
    """The user's own code is the folder's copy, and any other is what is now installed."""
    found: dict[tuple[str, str], Code] = {}

    def present(old: Code, load: Callable[[Code], object]) -> Code:
        key = (old.fingerprint, old.attribute)
        if key not in found:
            found[key] = old if old.root else finding.installed(old.module, old.attribute)
            with isolated():
                load(folder.kept_code(found[key]))
        return found[key]

    def updated(config: Config) -> Config:
        own = {
            name: OwnMetric(one.info, present(one.code, load_metric))
            for name, one in config.columns.own.items()
        }
        code = config.code if config.is_added else present(config.code, learner_class)
        return replace(config, code=code, columns=replace(config.columns, own=own))

    sweep = replace(manifest.sweep, configs=list(map(updated, manifest.sweep.configs)))
    return replace(manifest, sweep=sweep, added=list(map(updated, manifest.added)))
