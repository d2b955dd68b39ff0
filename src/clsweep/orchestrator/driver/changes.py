"""Find the saved work that other code has made than the sweep now has."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Literal

from clsweep.orchestrator.guards.isolation import isolated
from clsweep.orchestrator.plugins import finding
from clsweep.orchestrator.plugins.code import Code
from clsweep.orchestrator.plugins.fingerprints import fingerprint_at, stage_fingerprint
from clsweep.orchestrator.plugins.learners import learner_class
from clsweep.orchestrator.plugins.metrics import OwnMetric, find_metric, load_metric
from clsweep.orchestrator.plugins.used_files import file_fingerprint
from clsweep.orchestrator.store.folder import CODE, SweepFolder
from clsweep.orchestrator.store.history import History
from clsweep.orchestrator.store.manifest import Manifest, own_metrics
from clsweep.orchestrator.sweep.config import Config, Trial

OnChange = Literal["stop", "rerun", "keep"]


@dataclass
class Changes:
    trainings: set[str] = field(default_factory=set)
    """Those whose learner or stream has changed."""
    metrics: dict[str, set[str]] = field(default_factory=dict)
    """By trial, the metrics that have changed."""
    trials: set[str] = field(default_factory=set)
    """Those that either touches."""
    names: set[str] = field(default_factory=set)
    """Of the learners, metrics and files."""
    earlier: dict[str, set[str]] = field(default_factory=dict)
    """For each present fingerprint, those that were found in its place."""


def find_changes(
    folder: SweepFolder,
    trials: Iterable[Trial],
    histories: Mapping[str, History],
    kept: Mapping[str, list[str]],
) -> Changes:
    """Earlier fingerprints that are in `kept`, under the present one, count as no change."""
    changes, is_same = Changes(), cache(partial(_is_same_code, folder))

    fingerprint_of = cache(file_fingerprint)

    def has_changed(
        trial: Trial, name: str, present: str, used: set[str], code: Code | None = None
    ) -> bool:
        others = used - {present, *kept.get(present, [])}
        if code and code.root:
            others = {one for one in others if not is_same(one, code.files[0], present)}
        if others:
            changes.trials.add(trial.id)
            changes.names.add(name)
            changes.earlier.setdefault(present, set()).update(others)
        return bool(others)

    for trial in trials:
        config, history = trial.config, histories[trial.training_id]
        used = [one for record in history.saved for one in record.content["environments"]]
        learner = (
            f"the code of {config.learner['name']}",
            config.code.fingerprint,
            {one["code"] for one in used},
        )
        streams = (stage_fingerprint("streams"), {one.get("stream_code", "") for one in used})
        if has_changed(trial, *learner, config.code) | has_changed(
            trial, "the code of the streams", *streams
        ):
            changes.trainings.add(trial.training_id)
        for environment in used:
            for name, earlier in environment.get("files", {}).items():
                # One that is not on this machine cannot be compared, and is no change.
                present = fingerprint_of(Path(config.code.root or "", name))
                if present and has_changed(trial, f"the file {name}", present, {earlier}):
                    changes.trainings.add(trial.training_id)
        for name, measured in _measured(trial, history).items():
            if name not in config.columns.names:
                continue
            needed = config.columns.info(name).states_needed(config.eval["per_task"])
            if name in config.columns.optional and needed > history.kept_states:
                continue  # It cannot be measured again, and the table leaves an old value out.
            label = f"the code of {name if name in config.columns.own else 'the scoring'}"
            if has_changed(trial, label, config.columns.fingerprint(name), {measured}):
                changes.metrics.setdefault(trial.id, set()).add(name)
    return changes


def _is_same_code(folder: SweepFolder, earlier: str, first_file: str, present: str) -> bool:
    """Whether the folder's copy of `earlier` is the present code, under an older way of hashing."""
    copy = folder.root / CODE / earlier
    if not copy.has(first_file):
        return False
    code = Code("", "", earlier, root=str(copy), files=[first_file])
    files = [name for name in copy.sizes() if name.endswith(".py") and name != first_file]
    return fingerprint_at(folder.kept_code(replace(code, files=[first_file, *files]))) == present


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


def with_edited_metrics(manifest: Manifest) -> Manifest:
    """No sweep file names the metrics that `evaluate` has added, so edits are looked for here."""
    own = own_metrics(manifest.table.configs)
    return manifest.with_metrics({name: _as_it_is_now(one) for name, one in own.items()})


def _as_it_is_now(metric: OwnMetric) -> OwnMetric:
    """From the user's own file, if that is on this machine and still defines it."""
    code = metric.code
    if not code.root or not (file := Path(code.root, code.files[0])).is_file():
        return metric
    if code.attribute.encode() not in file.read_bytes():
        return metric
    place = code.module if "/" in code.files[0] else code.files[0]
    with isolated():
        return find_metric(f"{place}:{code.attribute}", Path(code.root))
