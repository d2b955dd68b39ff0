"""Compare a sweep with what its folder already holds, and bring the folder up to date."""

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from clsweep.errors import InputError
from clsweep.orchestrator.driver.candidates import candidates, counted_as_worst
from clsweep.orchestrator.driver.changes import (
    Changes,
    OnChange,
    find_changes,
    with_edited_metrics,
    with_present_code,
)
from clsweep.orchestrator.driver.inputs import kept_inputs, not_yet_copied, present_inputs
from clsweep.orchestrator.driver.proposing import new_searcher
from clsweep.orchestrator.driver.staging import stage_data
from clsweep.orchestrator.driver.work import work_for
from clsweep.orchestrator.plugins import fingerprints
from clsweep.orchestrator.plugins.inputs import Inputs, Versions
from clsweep.orchestrator.store.attempt import Attempt
from clsweep.orchestrator.store.folder import SweepFolder
from clsweep.orchestrator.store.manifest import Manifest
from clsweep.orchestrator.store.needs import Needs, needs
from clsweep.orchestrator.store.searches import StoredSearch, read_searches, with_winners
from clsweep.orchestrator.sweep.config import Config, RunSettings, Sweep, Trial
from clsweep.orchestrator.sweep.overrides import Overrides
from clsweep.orchestrator.sweep.rescoring import rescored
from clsweep.orchestrator.sweep.selection import named_trials, select
from clsweep.orchestrator.training.job import Job, Work

Place = str | os.PathLike[str]


def default_folder(sweep: Sweep) -> Path:
    """A sweep's name is text, so it cannot lead out of `sweeps`."""
    return Path(
        "sweeps", re.sub(r"^\.|[/\\%\x00-\x1f]", lambda match: f"%{ord(match[0]):02X}", sweep.name)
    )


class Plan:
    """Making one reads the folder and writes nothing."""

    def __init__(
        self,
        folder: SweepFolder,
        manifest: Manifest,
        before: Manifest | None,
        on_change: OnChange,
        may_train: bool = True,
        is_from_file: bool = False,
    ) -> None:
        """Unless it `is_from_file`, the user's code and files are the folder's copies."""
        self._is_from_file = is_from_file
        self.folder, self.manifest, self.before = folder, manifest, before
        self.on_change, self.may_train = on_change, may_train
        self.trials: list[Trial] = []
        """Those of the table that are chosen for this run."""
        self._chosen_names: set[str] = set()
        """Unlike their ids, these stay when a search has a new winner."""
        self._has_set_aside = False
        self.earlier_trials = before.table.trials if before else []
        self.histories = folder.histories([*self.earlier_trials, *self.sweep.trials])
        self.resources: dict[str, Any] = {}
        """In place of the rows' own, for this run only."""
        self.is_forced = False
        self.data: dict[str, str] = {}
        """Where workers find each data set that is needed, once it is staged."""

    @staticmethod
    def to_run(
        sweep: Sweep, place: Place | None, only: Sequence[str] = (), on_change: OnChange = "stop"
    ) -> Plan:
        folder = SweepFolder(place or default_folder(sweep))
        before = folder.manifest_if_any()
        manifest = with_edited_metrics(before.with_sweep(sweep)) if before else Manifest(sweep)
        plan = Plan(folder, manifest, before, on_change, is_from_file=True)
        plan._choose(only)
        return plan

    @staticmethod
    def to_resume(place: Place, only: Sequence[str] = (), on_change: OnChange = "stop") -> Plan:
        folder = SweepFolder(place)
        before = folder.manifest()
        manifest = with_present_code(before, folder)
        plan = Plan(folder, manifest, before, on_change)
        plan._choose(only)
        return plan

    @staticmethod
    def to_evaluate(
        place: Place,
        overrides: Overrides,
        only: Sequence[str] = (),
        on_change: OnChange = "stop",
        forget: bool = False,
    ) -> Plan:
        """`only` picks among the table's trials as they are, before the overrides."""
        folder = SweepFolder(place)
        before = folder.manifest()
        manifest = with_present_code(replace(before, added=[]) if forget else before, folder)
        manifest = with_edited_metrics(manifest)
        chosen = select(manifest.table, only)
        rows = {trial.config.id for trial in chosen}
        configs = [config for config in manifest.table.configs if config.id in rows]
        added, resources = rescored(replace(manifest.table, configs=configs), overrides)
        if overrides:
            manifest = manifest.with_added(added)
        rows, trainings = {one.id for one in added}, {one.training_id for one in chosen}
        plan = Plan(folder, manifest, before, on_change, may_train=False)
        plan.trials = [
            trial
            for trial in manifest.table.trials
            if trial.config.id in rows and trial.training_id in trainings
        ]
        plan.resources = resources
        return plan

    @property
    def sweep(self) -> Sweep:
        return self.manifest.table

    def _choose(self, only: Sequence[str]) -> None:
        rows = self.sweep.searched_rows
        searches = read_searches(self.folder, rows, self.histories)
        for search in (
            one.search for one in searches if one.search.is_custom and not one.race.is_over
        ):
            new_searcher(search)  # It refuses what cannot be built.
        self._show_winners(searches)
        self.trials = select(self.sweep, only)
        if rows:
            chosen = {trial.id for trial in self.trials}
            self._chosen_names = {one.name for one in named_trials(self.sweep) if one.id in chosen}

    # Searches

    def _show_winners(self, searches: Sequence[StoredSearch]) -> None:
        if not searches:
            return
        self.manifest = replace(self.manifest, sweep=with_winners(self.manifest.sweep, searches))
        chosen = {one.id for one in named_trials(self.sweep) if one.name in self._chosen_names}
        self.trials = [trial for trial in self.sweep.trials if trial.id in chosen]
        for trial in self.sweep.trials:
            self.folder.history(self.histories, trial.training_id)

    def _chosen_of(self, row: Config) -> list[Trial]:
        trials = (Trial(row, seed) for seed in self.sweep.seeds)
        return [trial for trial in trials if trial.name in self._chosen_names]

    @cached_property
    def _candidates(self) -> dict[str, list[Trial]]:
        """For each searched row with a chosen trial."""
        rows = [row for row in self.sweep.searched_rows if self._chosen_of(row)]
        chosen = {trial.id for trial in self.trials}
        return candidates(rows, self.sweep.seeds, self.histories.values(), chosen)

    @cached_property
    def searches(self) -> list[StoredSearch]:
        """Of those rows, without the scores that this run is to redo."""

        def is_void(trial: Trial) -> bool:
            is_outdated = self.on_change == "rerun" and trial.id in self.changes.metrics
            return is_outdated or trial.training_id in self.set_aside

        rows = [row for row in self.sweep.searched_rows if row.label in self._candidates]
        return read_searches(self.folder, rows, self.histories, is_void)

    def take_winner(self, search: StoredSearch) -> list[Trial]:
        """Put it in the table, and give its chosen trials."""
        self._show_winners([search])
        self.folder.write_manifest(self.manifest)
        wanted = {trial.id for trial in self._chosen_of(search.decided_row)}
        return [trial for trial in self.trials if trial.id in wanted]

    # Changes of code

    @cached_property
    def _checked(self) -> list[Trial]:
        """The chosen trials, and those that their searches may come to."""
        return [*self.trials, *(one for found in self._candidates.values() for one in found)]

    @cached_property
    def inputs(self) -> Inputs:
        """The schedule adds the files that trials turn out to use."""
        if not any(config.has_own_code for config in self.sweep.configs):
            return Inputs()
        trials = [*self.sweep.trials, *self._checked]
        if not self._is_from_file:
            return kept_inputs(self.manifest, trials, self.histories, self.folder)
        starts_afresh = self.is_forced or self.on_change == "rerun"
        return present_inputs(
            self.manifest, trials, self.histories, keeps_missing=not starts_afresh
        )

    @cached_property
    def files_to_copy(self) -> Versions:
        return not_yet_copied(self.inputs, self.sweep, self.folder)

    @cached_property
    def changes(self) -> Changes:
        kept = {} if self.on_change == "rerun" else self.manifest.kept
        return find_changes(self.folder, self._checked, self.histories, kept, self.inputs)

    def refuse_changed_code(self) -> None:
        """Unless the user has chosen what to do about it."""
        if self.changes.trials and self.on_change != "keep" and not self.is_forced:
            self.changes.refuse(self.folder, self.on_change, self.may_train)

    @cached_property
    def set_aside(self) -> set[str]:
        """The trainings that start afresh: those that are forced to, or whose code has changed."""
        rows = [row for row in self.sweep.searched_rows if row.label in self._candidates]
        if self.is_forced:  # A search is forced with its row, if all the row's seeds are.
            rows = [row for row in rows if len(self._chosen_of(row)) == len(self.sweep.seeds)]
            forced = [*self.trials, *(one for row in rows for one in self._candidates[row.label])]
            found = {one.training_id for one in forced if self.histories[one.training_id].attempts}
        elif self.on_change == "rerun":
            found = set(self.changes.trainings)
        else:
            return set()
        for row in rows:
            found |= counted_as_worst(row, self._candidates[row.label], self.histories)
        return found

    # Work

    def needs(self, trial: Trial) -> Needs:
        history = self.folder.history(self.histories, trial.training_id)
        if trial.training_id in self.set_aside and not self._has_set_aside:
            history = history.emptied()
        is_rerun = self.on_change == "rerun"
        outdated = self.changes.metrics.get(trial.id, set()) if is_rerun else set()
        return needs(trial, history, outdated, self.may_train)

    @cached_property
    def work(self) -> dict[str, Work]:
        """By training, what is known at the start. Searches add more as their scores come in."""
        unscored = [trial for search in self.searches for trial in search.unscored]
        undecided = {one.row.label for one in self.searches if not one.race.winner}
        decided = [trial for trial in self.trials if trial.config.label not in undecided]
        return self.work_for([*unscored, *decided])

    def work_for(self, trials: Sequence[Trial]) -> dict[str, Work]:
        kept_code = {} if self.on_change == "rerun" else self._kept_code()
        return work_for(trials, self.sweep, self.needs, kept_code)

    def configs_to_run(self) -> list[Config]:
        """Those of the work, and for each open search one like its samples and one like its row."""
        configs = [config for work in self.work.values() for config in work.configs]
        for row in (search.row for search in self.searches if not search.race.is_over):
            configs += [row.typical_sample(), row]
        return configs

    def _kept_code(self) -> dict[str, list[str]]:
        kept = dict(self.manifest.kept)
        if self.on_change == "keep":
            for present, earlier in self.changes.earlier.items():
                kept[present] = sorted({*kept.get(present, []), *earlier})
        return kept

    def write(self) -> None:
        self.refuse_changed_code()
        self._show_winners(self.searches)
        self.manifest = replace(self.manifest, kept=self._kept_code(), inputs=self.inputs)
        uncopied = [code for code in self.manifest.own_code() if not self.folder.has_code(code)]
        for code in uncopied:
            if not fingerprints.is_unchanged(code):
                name = code.files[0]
                raise InputError(f"{name} was edited while the sweep was starting. Run it again.")
        # The manifest goes first: without it, a folder with anything in it is refused.
        self.folder.write_manifest(self.manifest)
        for code in uncopied:
            self.folder.keep_code(code)
        for path, version in self.files_to_copy.items():
            self.folder.keep_input(path, version)

    def set_changed_trainings_aside(self) -> None:
        """Under `--rerun` or `--force`, once nothing can refuse the run any more."""
        self._has_set_aside = True
        for key in self.set_aside:
            history = self.histories[key]
            attempt = Attempt(self.folder.root, key, history.next_attempt())
            attempt.set_earlier_aside("it was forced" if self.is_forced else "the code changed")
            self.histories[key] = history.reread()

    def stage_data(self, for_cluster: bool) -> None:
        for data_id, config in {one.data_id: one for one in self.configs_to_run()}.items():
            self.data[data_id] = stage_data(self.folder, config, for_cluster)

    def job(self, work: Work, cpu: float = 1, gpu: float = 0) -> Job:
        history, run = self.histories[work.id], RunSettings(**self.sweep.run)
        return Job(
            work=work,
            attempt=history.next_attempt(),
            folder=str(self.folder),
            format_1_trials=history.format_1_trials,
            data=self.data[work.config.data_id],
            cpu=cpu,
            gpu=gpu,
            checkpoint_seconds=run.checkpoint_seconds,
            hang_seconds=run.hang_seconds,
            keep=run.keep,
        )
