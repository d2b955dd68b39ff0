"""Bring MLflow up to date with a sweep folder. Every step can be cut short and done again."""

import contextlib
import json
import math
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from mlflow.entities import Metric

from clsweep.errors import DamagedError
from clsweep.files import digest
from clsweep.orchestrator.mirror.runs import Run, Runs, legal
from clsweep.orchestrator.report import results, searches, statistics, table
from clsweep.orchestrator.report.formats import Report
from clsweep.orchestrator.store.curves import TRAINING, Point
from clsweep.orchestrator.store.folder import MANIFEST, SweepFolder
from clsweep.orchestrator.store.history import History
from clsweep.orchestrator.store.records import DETAILS, LOG, RESULT
from clsweep.orchestrator.store.scores import merged
from clsweep.orchestrator.store.searches import sample_trials
from clsweep.orchestrator.store.status import StoredTrial, TrialState
from clsweep.orchestrator.sweep.config import Config, Trial, spell

STATUS = {
    TrialState.RUNNING: "RUNNING",
    TrialState.FINISHED: "FINISHED",
    TrialState.PENDING: "KILLED",
    TrialState.INTERRUPTED: "KILLED",
    TrialState.FAILED: "FAILED",
    TrialState.DIVERGED: "FAILED",
}

# A run's tags that say how far it has been mirrored.
STEP = "clsweep.step"
"""The last step that it has."""
SCORED = "clsweep.scored"
"""The metrics of scoring that it has. One that is added later has points at earlier steps."""
STAMP = "clsweep.stamp"
"""Changes whenever there is something new to mirror."""
GENERATION = "clsweep.generation"
"""Changes when points that it has no longer count."""


class Mirror:
    def __init__(self, folder: SweepFolder) -> None:
        self.folder, self.manifest = folder, folder.manifest()
        self.trials: dict[str, dict[str, Trial]] = defaultdict(dict)
        """By training, and then by id."""
        self.has_searches = bool(self.manifest.sweep.searched_rows)
        """If so, it has more trials as time goes on."""
        self.runs = Runs(self.manifest, folder.local(self.manifest))
        self.refusal: Exception | None = None
        """The latest failure to store a trial's artifacts. The next mirror tries them again."""
        self._format_1_trials: dict[str, tuple[str, ...]] = {}
        self._values: dict[str, dict[int, dict[str, float]]] = defaultdict(dict)
        """The final ones of the finished trials, by configuration, seed and metric."""
        self._unsummarised: dict[str, Config] = {}

    def everything(self, running: set[str]) -> Iterator[None]:
        """Yields after each trial. `running` are trainings."""
        sweep = (self.folder.manifest() if self.has_searches else self.manifest).table
        histories = self.folder.histories(sweep.trials)
        self.trials.clear()
        self._values.clear()
        for trial in (*sweep.trials, *sample_trials(self.folder, sweep, histories)):
            self.trials[trial.training_id].setdefault(trial.id, trial)
        self._format_1_trials = {key: one.format_1_trials for key, one in histories.items()}
        for key in self.trials:
            yield from self.training(key, key in running, histories.pop(key))
        in_table = {key for trials in self.trials.values() for key in trials}
        configs = (trial.config for trials in self.trials.values() for trial in trials.values())
        in_table |= {f"config-{config.id}" for config in configs}
        in_table |= {_search_key(row.label) for row in sweep.searched_rows}
        for key, run in self.runs.by_key.items():
            if run.tags.keys() & {"config", "search_of"} and key not in in_table:
                self.runs.log(run, tags={"state": "no longer in the sweep"})
                self.runs.set_status(run, "KILLED" if run.status == "RUNNING" else run.status)

    def training(
        self, key: str, is_running: bool, history: History | None = None
    ) -> Iterator[None]:
        """Yields after each of its trials."""
        if not history:
            history = History.read(self.folder.root, key, self._format_1_trials.get(key, ()))
            if self.has_searches and history.attempts:
                for trial in history.attempts[-1].trials():
                    self.trials[key].setdefault(trial.id, trial)
        for trial in self.trials[key].values():
            self._trial(StoredTrial(trial, history, {} if is_running else None))
            yield

    def _trial(self, stored: StoredTrial) -> None:
        trial, runs = stored.trial, self.runs
        run = runs.by_key.get(trial.id)
        if run and _is_outdated(run, stored):
            # Its checkpoint may only have made way for a result since the folder was listed.
            stored = replace(stored, history=stored.history.reread())
        if run and _is_outdated(run, stored):
            runs.discard(trial.id)  # MLflow cannot take steps back.
            run = None
        self._note_values(stored)
        if _is_unbegun(stored):
            return
        state, generation = stored.state, _generation(stored)
        position = stored.saved.content["position"] if stored.saved else 0
        stamp = f"{state} {position} {len(stored.history.attempts)}"
        is_current, marks = run and run.tags.get(STAMP) == stamp, {STAMP: stamp}
        points: list[Point] = []
        if not is_current:
            try:
                points, marks[SCORED] = _new_points(stored, run)
            except DamagedError:
                marks[STAMP] = ""
        tags = {
            "trial_id": trial.id,
            "training_id": trial.training_id,
            "config": trial.config.label,
            "seed": str(trial.seed),
            "state": str(state),
            "mlflow.parentRunId": self._group(trial.config).id,
        }
        if generation is not None:
            tags[GENERATION] = generation
        run = runs.ensure(trial.id, trial.name, tags, points[0].time if points else None)
        if not is_current:
            self._log(run, stored, points, marks)
        ended = max(point.time for point in points) if points and stored.scores else None
        runs.set_status(run, STATUS[state], ended)

    def _note_values(self, stored: StoredTrial) -> None:
        config, seed = stored.trial.config, stored.trial.seed
        self._unsummarised[config.id] = config
        if stored.scores and not stored.divergence:
            values = stored.scores.metrics(stored.metric_names)
            self._values[config.id][seed] = {sys.intern(name): one for name, one in values.items()}
        else:
            self._values[config.id].pop(seed, None)

    def _log(
        self, run: Run, stored: StoredTrial, points: list[Point], marks: dict[str, str]
    ) -> None:
        if stored.state != TrialState.RUNNING:
            try:
                self._artifacts(run, stored)
            except Exception as error:  # A store that refuses files must not block the figures.
                self.refusal, marks[STAMP] = error, ""
        marks[STEP] = str(max([int(run.tags.get(STEP, 0)), *(point.step for point in points)]))
        if stored.error or "error" in run.tags:
            marks["error"] = stored.error or ""
        metrics = [Metric(legal(p.metric), p.value, int(1000 * p.time), p.step) for p in points]
        params = _params(stored.trial.config) | {"seed": str(stored.trial.seed)}
        self.runs.log(run, metrics, params, marks)

    def _artifacts(self, run: Run, stored: StoredTrial) -> None:
        """The weights stay in the sweep folder alone."""
        config, scores = stored.trial.config, stored.scores
        with self.runs.artifacts(run) as folder, contextlib.suppress(DamagedError):
            (folder / "settings.json").write_text(json.dumps(config.settings(), indent=1))
            if logs := [attempt.folder.read(LOG) for attempt in stored.history.logged]:
                (folder / LOG).write_bytes(b"".join(logs))
            if scores and not scores.divergence:
                result = {
                    "metrics": scores.metrics(stored.metric_names),
                    "notes": scores.notes,
                    "environments": scores.environments,
                }
                (folder / RESULT).write_text(json.dumps(result, indent=1))
                (folder / DETAILS).write_text(json.dumps(scores.details()))
                for number, png in enumerate(scores.pictures().values()):
                    (folder / f"picture-{number}.png").write_bytes(png)

    def _group(self, config: Config) -> Run:
        tags = {"config": config.label, "state": "in the sweep"}
        if config.sample_of:
            tags["mlflow.parentRunId"] = self._search_group(config.sample_of).id
        run = self.runs.ensure(f"config-{config.id}", config.label, tags)
        self.runs.log(run, params=_params(config))
        self.runs.set_status(run, "FINISHED")
        return run

    def _search_group(self, row: str) -> Run:
        """The parent of a row's samples."""
        tags = {"search_of": row, "state": "in the sweep"}
        run = self.runs.ensure(_search_key(row), f"{row} (search)", tags)
        self.runs.set_status(run, "FINISHED")
        return run

    def summarise(self, is_last: bool = True) -> Iterator[None]:
        """Put the statistics of each configuration that has changed on its group.

        What needs the whole folder waits until it `is_last`.
        """
        for key, config in list(self._unsummarised.items()):
            seeds = [values for _, values in sorted(self._values[key].items())]
            if seeds or f"config-{key}" in self.runs.by_key:
                self._revise(self._group(config), _statistics(seeds))
                yield
            del self._unsummarised[key]
        if is_last and any(self._values.values()):
            self._report()

    def _report(self) -> None:
        """On the sweep's run. The searches' winners go on theirs."""
        run = self.runs.ensure("sweep", f"{self.manifest.sweep.name} (report)", {})
        mirrored = {
            key: (one.id, one.tags.get(STAMP))
            for key, one in self.runs.by_key.items()
            if one is not run and "search_of" not in one.tags
        }
        stamp = digest([self.folder.root.read(MANIFEST).decode(), mirrored])
        if run.tags.get(STAMP) != stamp:
            rows = results.load([self.folder])
            usual = table.build(rows, table.Choices())
            in_full = table.build(rows, table.Choices(every_metric=True))
            files = {"report.html": Report(usual).html(), "report.csv": Report(in_full).csv()}
            if self.has_searches:
                files["search.html"] = Report(usual, of_searches=True).html()
                self._winners(usual)
            with self.runs.artifacts(run) as folder:
                for name, text in files.items():
                    (folder / name).write_text(text, "utf-8")
            self.runs.log(run, tags={STAMP: stamp})
        self.runs.set_status(run, "FINISHED")

    def _winners(self, chosen: table.Table) -> None:
        for line, search in searches.searches_of(chosen).items():
            if winner := search.winner:
                values = {"samples": winner.samples, "trainings": winner.trainings}
                mean = {"winner": winner.number, legal(f"{search.metric.name}_mean"): winner.score}
                self._revise(self._search_group(line.row.config.label), values | mean)

    def _revise(self, run: Run, given: Mapping[str, float | None]) -> None:
        """MLflow shows a metric's highest step and deletes none, so each revision is a step."""
        values = {name: float(value) for name, value in given.items() if value is not None}
        if run.tags.get(STAMP) != digest(values):
            step, now = int(run.tags.get(STEP, -1)) + 1, int(1000 * time.time())
            latest = dict.fromkeys(run.metrics, math.nan) | values
            metrics = [Metric(name, value, now, step) for name, value in latest.items()]
            self.runs.log(run, metrics, tags={STEP: str(step), STAMP: digest(values)})
            run.metrics = set(latest)


def _search_key(row: str) -> str:
    return f"search-{digest(row)}"


def _statistics(seeds: list[dict[str, float]]) -> dict[str, float | None]:
    found: dict[str, float | None] = {"n": len(seeds)}
    for metric in {name: None for values in seeds for name in values}:
        summary = statistics.summarise([values[metric] for values in seeds if metric in values])
        found |= {legal(f"{metric}_mean"): summary.mean, legal(f"{metric}_std"): summary.std}
    return found


def _generation(stored: StoredTrial) -> str | None:
    """The attempt that began the training, and how often a metric has been replaced since."""
    if scores := stored.scores:
        origin = scores.training.content["origin"]
        return f"{origin} {scores.replacements}" if scores.replacements else origin
    checkpoint = stored.history.checkpoint
    return checkpoint.content["origin"] if checkpoint else None


def _is_unbegun(stored: StoredTrial) -> bool:
    return stored.state == TrialState.PENDING and not stored.scores


def _is_outdated(run: Run, stored: StoredTrial) -> bool:
    """Whether it has what no longer counts."""
    has_points = int(run.tags.get(STEP, 0)) > 0
    return _is_unbegun(stored) or (has_points and run.tags.get(GENERATION) != _generation(stored))


def _new_points(stored: StoredTrial, run: Run | None) -> tuple[list[Point], str]:
    """The final points that `run` lacks, and its SCORED tag once it has them."""
    if stored.scores:
        points = stored.scores.curves()
    else:
        curves = stored.history.checkpoint.curves() if stored.history.checkpoint else {}
        points = merged(curves.get(TRAINING, []), curves.get(stored.trial.id, []))
    step, mirrored = 0, set()
    if run:
        step = int(run.tags.get(STEP, 0))
        mirrored = set(run.tags.get(SCORED, "").split())
    scored = {point.metric for point in points}.intersection(stored.trial.config.columns.names)
    added = scored - mirrored
    new = [point for point in points if point.step > step or point.metric in added]
    return new, " ".join(sorted(scored | mirrored))


def _params(config: Config) -> dict[str, str]:
    return {key: spell(value) for key, value in config.settings().items()}
