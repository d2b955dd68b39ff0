"""A row's search as its folder has it: the race, run over recorded proposals and scores.

Each answer of the searcher is a file, whose name covers all that was asked, answered and heard
before it. So a record counts for just as long as the scores behind it do.
"""

import contextlib
import json
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple

from clsweep.files import digest
from clsweep.orchestrator.search.race import WORST, Entry, NoSample, Race, Rules
from clsweep.orchestrator.store.folder import SEARCH, SweepFolder
from clsweep.orchestrator.store.history import History
from clsweep.orchestrator.store.status import StoredTrial, TrialState
from clsweep.orchestrator.sweep.config import Config, Sweep, Trial, as_json
from clsweep.orchestrator.sweep.search import Sample, Winner


class Exchange(NamedTuple):
    """The scores that a searcher newly heard, and what it then answered."""

    heard: Sequence[float]
    answer: Sample | NoSample


Ask = Callable[[list[Exchange], int, Sequence[float]], Sample | NoSample]
"""From all earlier exchanges, a sample's number, and the scores to hear first."""


class StoredSearch:
    def __init__(
        self,
        folder: SweepFolder,
        row: Config,
        histories: dict[str, History],
        is_void: Callable[[Trial], bool],
    ) -> None:
        """The stored score of a trial that `is_void` does not count. `histories` may grow."""
        assert row.search
        self.row, self.search = row.without_winner(), row.search
        self.metric = row.columns.info(self.search.metric)
        self.ask: Ask | None = None
        """Without it, the race goes only as far as the records."""
        self.scores: dict[str, float] = {}
        """By trial, with the sign under which higher is better."""
        self._folder, self._histories, self._is_void = folder, histories, is_void
        self._records = folder.root / SEARCH / self.search.id
        self._exchanges: list[Exchange] = []
        self._key = ""
        self._configs: dict[int, Config] = {}
        self._read_ahead()
        settings = self.search.settings
        parallel = (
            settings["samples"] if settings["algorithm"] == "random" else settings["parallel"]
        )
        rules = Rules(settings["samples"], settings["seeds"], parallel)
        self.race = Race(rules, self._propose, self._look_up)
        self.race.advance()

    def config(self, sample: Sample) -> Config:
        if sample.number not in self._configs:
            self._configs[sample.number] = self.row.sample(sample)
        return self._configs[sample.number]

    def trial(self, entry: Entry) -> Trial:
        """From now on `histories` has its training."""
        trial = Trial(self.config(self.race.samples[entry.sample]), self.search.seeds[entry.seed])
        self._folder.history(self._histories, trial.training_id)
        return trial

    @property
    def trials(self) -> list[Trial]:
        """Those that the race has asked for so far, each once."""
        return _each_once(map(self.trial, self.race.entries))

    @property
    def unscored(self) -> list[Trial]:
        """Those of `trials` that the race waits for."""
        entries = (entry for entry in self.race.entries if self.race.score(entry) is None)
        return list({trial.id: trial for trial in map(self.trial, entries)}.values())

    def stored(self, trial: Trial) -> StoredTrial:
        return StoredTrial(trial, self._folder.history(self._histories, trial.training_id))

    @property
    def winner(self) -> Winner | None:
        if not (best := self.race.winner):
            return None
        score = self.metric.sign * self.race.mean(best, len(self.search.seeds))
        return Winner(best.number, best.values, score, len(self.race.samples), len(self.trials))

    @property
    def decided_row(self) -> Config:
        """With the winner's settings, if there is a winner yet."""
        if not (winner := self.winner):
            return self.row
        return self.row.with_winner(self.race.samples[winner.number], winner)

    # Scores

    def _look_up(self, sample: Sample, seed: int) -> float | None:
        trial = Trial(self.config(sample), self.search.seeds[seed])
        stored = self.stored(trial)
        if trial.id not in self.scores and not self._is_void(trial):
            self.take_score(stored)
        return self.scores.get(trial.id)

    def take_score(self, stored: StoredTrial) -> None:
        """If the trial has come to one."""
        name = self.metric.name
        values = stored.scores.metrics([name]) if stored.scores else {}
        if stored.divergence:
            self.scores[stored.trial.id] = WORST
        elif name in values:
            self.scores[stored.trial.id] = self.metric.sign * values[name]
        elif self.search.settings["failures"] == "worst" and _has_failed_by_itself(stored):
            self.scores[stored.trial.id] = WORST

    # Proposals

    def _propose(self, number: int, heard: Sequence[float]) -> Sample | NoSample | None:
        key = digest([self._key, heard])
        name = f"{number:05d}-{key}.json"
        if (answer := self._recorded(name)) is None:
            if not self.ask:
                return None
            answer = self.ask(self._exchanges, number, heard)
            self._records.write(name, as_json({"answer": answer}))
        self._exchanges.append(Exchange(heard, answer))
        self._key = digest([key, answer.values if isinstance(answer, Sample) else answer])
        return answer

    def _recorded(self, name: str) -> Sample | NoSample | None:
        """Another row that has the same search may have written it a moment ago."""
        with contextlib.suppress(FileNotFoundError, ValueError):
            answer = json.loads(self._records.read(name))["answer"]
            return NoSample(answer) if isinstance(answer, str) else Sample(**answer)
        return None

    def _read_ahead(self) -> None:
        """One record leads to the next, which would be slow over a network."""
        if not self._records.is_local:
            names = self._records.names()
            self._folder.index.read_ahead(f"{SEARCH}/{self.search.id}/{name}" for name in names)


def _each_once(trials: Iterable[Trial]) -> list[Trial]:
    """Samples that repeat each other share their trials. The first stands for them."""
    found: dict[str, Trial] = {}
    for trial in trials:
        found.setdefault(trial.id, trial)
    return list(found.values())


def _has_failed_by_itself(stored: StoredTrial) -> bool:
    """It raised, or ended without the metric. A lost worker or a full disk is not its fault."""
    if stored.state == TrialState.FAILED:
        return bool(stored.metric_errors or stored.history.failure.get("is_own"))
    return stored.state == TrialState.FINISHED


def read_searches(
    folder: SweepFolder,
    rows: Sequence[Config],
    histories: dict[str, History],
    is_void: Callable[[Trial], bool] = lambda trial: False,
) -> list[StoredSearch]:
    """`histories` must have all that the folder has."""
    if rows:
        folder.read_ahead(histories.values())
    return [StoredSearch(folder, row, histories, is_void) for row in rows]


def sample_trials(folder: SweepFolder, table: Sweep, histories: dict[str, History]) -> list[Trial]:
    """Those that the table's searches have asked for, each once."""
    searches = read_searches(folder, table.searched_rows, histories)
    return _each_once(trial for search in searches for trial in search.trials)


def with_winners(sweep: Sweep, searches: Sequence[StoredSearch]) -> Sweep:
    """The rows of these searches as they now stand."""
    rows = {search.row.label: search.decided_row for search in searches}
    return replace(
        sweep,
        configs=[
            replace(rows[one.label], columns=one.columns) if one.label in rows else one
            for one in sweep.configs
        ],
    )
