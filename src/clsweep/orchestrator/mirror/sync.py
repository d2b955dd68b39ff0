"""Bring MLflow up to date with a sweep folder. Every step can be cut short and done again."""

import contextlib
import json
import math
import time
from collections.abc import Iterator
from pathlib import Path

from mlflow.entities import Metric

from clsweep.errors import DamagedError
from clsweep.files import digest
from clsweep.orchestrator.mirror.runs import Run, Runs, legal
from clsweep.orchestrator.report import results, statistics
from clsweep.orchestrator.store import curves
from clsweep.orchestrator.store.folder import SweepFolder
from clsweep.orchestrator.store.history import CURVES, DETAILS, LOG, History
from clsweep.orchestrator.sweep.records import Config, Trial, spell

STATUS = {
    "running": "RUNNING",
    "finished": "FINISHED",
    "interrupted": "KILLED",
    "failed": "FAILED",
    "diverged": "FAILED",
}
STEP, STAMP, GENERATION = "clsweep.step", "clsweep.stamp", "clsweep.generation"


class Mirror:
    def __init__(self, folder: SweepFolder) -> None:
        self.folder, self.manifest = folder, folder.manifest()
        self.trials = {trial.id: trial for trial in self.manifest.sweep.trials}
        self.runs = Runs(self.manifest, folder.local(self.manifest))
        self.refusal: Exception | None = None
        """The latest failure to store a trial's artifacts. The next mirror tries them again."""

    def everything(self, running: set[str]) -> Iterator[None]:
        """Yields after each trial."""
        for key, history in self.folder.histories(self.trials).items():
            self.trial(key, key in running, history)
            yield
        for key, run in self.runs.by_key.items():
            if "trial_id" in run.tags and key not in self.trials:
                self.runs.log(run, tags={"state": "no longer in the sweep"})
                self.runs.set_status(run, "KILLED" if run.status == "RUNNING" else run.status)

    def trial(self, key: str, is_running: bool, history: History | None = None) -> None:
        trial, runs = self.trials[key], self.runs
        history = history or self.folder.history(key)
        state = "running" if is_running and not history.result else history.state
        saved = history.latest
        version = str(saved.content["state_version"]) if saved else None
        run = runs.by_key.get(key)
        if run and _began_again(run, history.generation, version):
            runs.discard(key)  # MLflow cannot take steps back.
            run = None
        if state == "pending":
            return
        # Only what a checkpoint has made final is mirrored, and only past the last step that was.
        step = int(run.tags.get(STEP, 0)) if run else 0
        stamp = f"{state} {history.position} {len(history.attempts)}"
        is_current, points = run and run.tags.get(STAMP) == stamp, []
        if saved and not is_current:
            try:
                points = [point for point in curves.decode(saved.read(CURVES)) if point.step > step]
            except DamagedError:
                stamp = ""
        tags = {
            "trial_id": key,
            "config": trial.config.label,
            "seed": str(trial.seed),
            "state": state,
            "mlflow.parentRunId": self._group(trial.config).id,
            GENERATION: history.generation,
        } | ({"state_version": version} if version else {})
        run = runs.ensure(key, trial.name, tags, points[0].time if points else None)
        if not is_current:
            if state != "running":
                try:
                    self._artifacts(run, trial, history)
                except Exception as error:  # A store that refuses files must not block the figures.
                    self.refusal, stamp = error, ""
            metrics = [Metric(legal(p.metric), p.value, int(1000 * p.time), p.step) for p in points]
            marks = {STEP: str(points[-1].step if points else step), STAMP: stamp}
            marks |= {"error": history.error or ""} if history.error or "error" in run.tags else {}
            runs.log(run, metrics, _params(trial.config) | {"seed": str(trial.seed)}, marks)
        runs.set_status(run, STATUS[state], points[-1].time if points and history.result else None)

    def _artifacts(self, run: Run, trial: Trial, history: History) -> None:
        """The weights stay in the sweep folder alone."""
        with self.runs.artifacts(run) as folder, contextlib.suppress(DamagedError):
            (folder / "settings.json").write_text(json.dumps(trial.config.settings(), indent=1))
            if history.log:
                (folder / LOG).write_bytes(
                    history.folder.read(history.log.removeprefix(f"{history.folder}/"))
                )
            if history.result and history.state == "finished":
                (folder / history.result.name).write_text(
                    json.dumps(history.result.content, indent=1)
                )
                for role in (DETAILS, *history.result.content["pictures"].values()):
                    (folder / Path(role).name).write_bytes(history.result.read(role))

    def _group(self, config: Config) -> Run:
        run = self.runs.ensure(f"config-{config.id}", config.label, {"config": config.label})
        self.runs.log(run, params=_params(config))
        self.runs.set_status(run, "FINISHED")
        return run

    def summarise(self, with_report: bool = True) -> Iterator[None]:
        """Put each configuration's statistics on its group, and the report on the sweep's run."""
        rows = results.load([self.folder])
        for row in {row.config.id: row for row in reversed(rows)}.values():
            if not row.finished and f"config-{row.config.id}" not in self.runs.by_key:
                continue
            values: dict[str, float | None] = {"n": float(len(row.finished))}
            for metric in row.metrics:
                summary = statistics.summarise(list(row.values(metric).values()))
                values |= {
                    legal(f"{metric}_mean"): summary.mean,
                    legal(f"{metric}_std"): summary.std,
                }
            self._revise(
                self._group(row.config), {k: v for k, v in values.items() if v is not None}
            )
            yield
        if with_report and any(row.finished for row in rows):
            run = self.runs.ensure("sweep", f"{self.manifest.sweep.name} (report)", {})
            stamp = digest(
                [(row.label, row.notes(), list(map(str, row.finished.values()))) for row in rows]
            )
            if run.tags.get(STAMP) != stamp:
                from clsweep.orchestrator.report import data, html, table

                with self.runs.artifacts(run) as folder:
                    (folder / "report.csv").write_text(
                        data.as_csv(table.build(rows, table.Choices(every_metric=True))), "utf-8"
                    )
                    (folder / "report.html").write_text(
                        html.page(table.build(rows, table.Choices())), "utf-8"
                    )
                self.runs.log(run, tags={STAMP: stamp})
            self.runs.set_status(run, "FINISHED")

    def _revise(self, run: Run, values: dict[str, float]) -> None:
        """MLflow shows a metric's highest step and deletes none, so each revision is a step."""
        if run.tags.get(STAMP) != digest(values):
            step, now = int(run.tags.get(STEP, -1)) + 1, int(1000 * time.time())
            latest = dict.fromkeys(run.metrics, math.nan) | values
            metrics = [Metric(name, value, now, step) for name, value in latest.items()]
            self.runs.log(run, metrics, tags={STEP: str(step), STAMP: digest(values)})
            run.metrics = set(latest)


def _began_again(run: Run, generation: str, state_version: str | None) -> bool:
    versions = {run.tags.get("state_version"), state_version} - {None}
    return run.tags.get(GENERATION, "") != generation or len(versions) > 1


def _params(config: Config) -> dict[str, str]:
    return {key: spell(value) for key, value in config.settings().items()}
