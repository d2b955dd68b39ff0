"""Compare a sweep with what its folder already holds, and bring the folder up to date."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from clsweep.errors import InputError
from clsweep.orchestrator.store.attempt import Attempt
from clsweep.orchestrator.store.folder import Manifest, SweepFolder
from clsweep.orchestrator.store.history import History
from clsweep.orchestrator.sweep import code
from clsweep.orchestrator.sweep.records import Config, Sweep, Trial, select
from clsweep.orchestrator.trial.job import Job
from clsweep.streams.cache import prepare
from clsweep.streams.dataset import DESCRIPTION, Dataset
from clsweep.streams.sources.source import DataSettings

OnChange = Literal["stop", "rerun", "keep"]


def default_folder(sweep: Sweep) -> Path:
    """A sweep's name is text, so it cannot lead out of `sweeps`."""
    return Path(
        "sweeps", re.sub(r"^\.|[/\\%\x00-\x1f]", lambda match: f"%{ord(match[0]):02X}", sweep.name)
    )


def stored_sweep(folder: SweepFolder) -> Sweep:
    """The sweep as its folder has it, with the user's code from the folder's copy."""
    sweep = folder.manifest().sweep
    current = {}
    for config in sweep.configs:
        if (old := config.code).fingerprint + old.class_name not in current:
            now = old if old.root else code.installed(old.module, old.class_name)
            code.load(folder.kept_code(now))
            current[old.fingerprint + old.class_name] = now
    configs = [
        replace(c, code=current[c.code.fingerprint + c.code.class_name]) for c in sweep.configs
    ]
    return replace(sweep, configs=configs)


@dataclass
class Plan:
    folder: SweepFolder
    manifest: Manifest
    before: Manifest | None
    trials: list[Trial]
    """Those chosen for this run."""
    histories: dict[str, History]
    dropped: int
    """Trials with saved work that were in the table, and that this sweep lacks."""
    data: dict[str, str] = field(default_factory=dict)
    """Where workers find each data set that is still needed, once it is staged."""

    @staticmethod
    def make(sweep: Sweep, place: str | os.PathLike[str] | None, only: Sequence[str] = ()) -> Plan:
        """Reads the folder and writes nothing."""
        folder = SweepFolder(place or default_folder(sweep))
        before = folder.manifest_if_any()
        now = {trial.id for trial in sweep.trials}
        gone = {trial.id for trial in before.sweep.trials} - now if before else set()
        histories = folder.histories(now | gone)
        manifest = replace(before, sweep=sweep) if before else Manifest(sweep)
        dropped = sum(bool(histories[key].latest) for key in gone)
        return Plan(folder, manifest, before, select(sweep, only), histories, dropped)

    @property
    def sweep(self) -> Sweep:
        return self.manifest.sweep

    @property
    def to_do(self) -> list[Trial]:
        return [trial for trial in self.trials if not self.histories[trial.id].result]

    def other_code(self, trial: Trial, on_change: OnChange) -> set[str]:
        """The learner's versions behind the trial's saved work, but for this and those kept."""
        if not (latest := self.histories[trial.id].latest):
            return set()
        current = trial.config.code.fingerprint
        used = {environment["code"] for environment in latest.content["environments"]}
        kept = [] if on_change == "rerun" else self.manifest.kept.get(current, [])
        return used - {current, *kept}

    def notices(self) -> list[str]:
        if not self.dropped:
            return []
        return [
            f"{self.dropped} trials with saved work are not in this sweep, and leave its table. "
            "Their results stay in the folder, and come back with their settings."
        ]

    def changed(self, on_change: OnChange) -> list[Trial]:
        """The trials whose learner's code has changed. Raises unless the user has chosen."""
        changed = [trial for trial in self.trials if self.other_code(trial, on_change)]
        if changed and on_change == "stop":
            names = " and ".join(sorted({trial.config.learner["name"] for trial in changed}))
            raise InputError(
                f"The code of {names} has changed since {len(changed)} trials in {self.folder} "
                "ran. Add --rerun to run them again, or --keep to keep them beside the new code's."
            )
        return changed

    def write(self, on_change: OnChange) -> None:
        kept = {key: set(others) for key, others in self.manifest.kept.items()}
        changed = self.changed(on_change)
        for trial in changed if on_change == "keep" else []:
            kept.setdefault(trial.config.code.fingerprint, set()).update(
                self.other_code(trial, on_change)
            )
        self.manifest = replace(self.manifest, kept={key: sorted(one) for key, one in kept.items()})
        codes = {config.code.fingerprint: config.code for config in self.sweep.configs}.values()
        uncopied = [one for one in codes if not self.folder.has_code(one)]
        if edited := [one.files[0] for one in uncopied if not code.is_unchanged(one)]:
            raise InputError(f"{edited[0]} was edited while the sweep was starting. Run it again.")
        # The manifest goes first: without it, a folder with anything in it is refused.
        self.folder.write_manifest(self.manifest)
        for one in uncopied:
            self.folder.keep_code(one)
        for trial in changed if on_change == "rerun" else []:
            history = self.histories[trial.id]
            Attempt(history.folder, history.next_attempt()).set_earlier_aside("the code changed")
            self.histories[trial.id] = self.folder.history(trial.id)

    def stage_data(self, for_cluster: bool) -> None:
        for data_id, config in {trial.config.data_id: trial.config for trial in self.to_do}.items():
            copy = self.folder.data(data_id)
            if for_cluster and not copy.has(DESCRIPTION):
                self._dataset(config).copy_to(copy)
            self.data[data_id] = copy.uri if for_cluster else self._dataset(config).folder.uri

    def job(self, trial: Trial, gpu: float) -> Job:
        attempt, data = self.histories[trial.id].next_attempt(), self.data[trial.config.data_id]
        seconds = self.sweep.run["checkpoint_seconds"]
        return Job(trial, attempt, str(self.folder), data, gpu, seconds)

    def _dataset(self, config: Config) -> Dataset:
        if cached := Dataset.cached(config.data_id):
            return cached
        if (copy := self.folder.data(config.data_id)).has(DESCRIPTION):
            return Dataset.open(copy)
        if (dataset := prepare(DataSettings(**config.data))).id != config.data_id:
            raise InputError(
                f"{config.data['dataset']} has changed since the sweep began. Put it back, or use "
                "`clsweep run` to start afresh on the new data."
            )
        return dataset
