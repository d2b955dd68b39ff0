"""Carry out a job: resume the trial, run it in slices of time, save it, and record its end."""

import contextlib
import gc
import json
import socket
import time
import traceback
from collections.abc import Callable
from dataclasses import asdict
from functools import cache, lru_cache
from typing import Any

import torch

from clsweep.errors import DamagedError
from clsweep.files import Folder
from clsweep.learners.base import Learner, Shape
from clsweep.orchestrator.store import curves
from clsweep.orchestrator.store.attempt import Attempt
from clsweep.orchestrator.store.folder import MANIFEST, SweepFolder
from clsweep.orchestrator.store.history import CURVES, DETAILS, STATE, Record
from clsweep.orchestrator.sweep import code
from clsweep.orchestrator.sweep.records import EvalSettings, Trial
from clsweep.orchestrator.sweep.resolve import build_stream
from clsweep.orchestrator.trial import runtime, saving
from clsweep.orchestrator.trial.evaluation import DivergedError
from clsweep.orchestrator.trial.job import Job, Report
from clsweep.orchestrator.trial.loop import Loop
from clsweep.streams.dataset import Dataset
from clsweep.streams.feed import Feed
from clsweep.streams.shards import Reader

SLICE_SECONDS = 1.0

open_folder = lru_cache(maxsize=1)(SweepFolder)
_installed = cache(code.installed)


@lru_cache(maxsize=1)
def open_dataset(uri: str) -> Dataset:
    return Dataset.open(Folder.at(uri))


def build_learner(folder: SweepFolder, trial: Trial, shape: Shape, device: torch.device) -> Learner:
    learner = code.load(folder.kept_code(trial.config.code))
    settings = {key: value for key, value in trial.config.learner.items() if key != "name"}
    return learner(learner.Settings(**settings), shape, trial.seed, device)


class Worker:
    def __init__(self, job: Job, reader: Callable[[Dataset], Reader], capture: bool) -> None:
        """With `capture`, what the learner prints goes to the trial's log."""
        self.job, self.trial, self._reader, self._capture = job, job.trial, reader, capture
        self.folder = open_folder(job.folder)
        self.attempt = Attempt(self.folder.trial(self.trial.id), job.attempt)
        self.loop: Loop | None = None
        self._context = contextlib.ExitStack()
        self._saved: Record | None = None
        self._saved_at, self._checkpoints = time.monotonic(), 0
        self._environments: list[dict[str, Any]] = []
        """Each different one in which a part of the trial was learnt."""
        self._news: list[str] = []

    def advance(self, should_stop: Callable[[], bool]) -> Report:
        """Work for about a second, or to the end of the batch in hand. Errors are reported."""
        if not self.loop and not self.folder.root.has(MANIFEST):
            error = f"{socket.gethostname()} cannot see {self.folder}. Use shared storage, such as s3://."
            return Report(self.trial.id, "failed", error=error)
        try:
            report = self._advance(should_stop)
        except (Exception, SystemExit) as error:
            with contextlib.suppress(OSError):
                traceback.print_exc(file=self.attempt.log)
            cause = f"{type(error).__name__}: {(str(error).strip().splitlines() or [''])[0]:.500}"
            is_memory = isinstance(error, torch.OutOfMemoryError)
            report = self._report("out of memory" if is_memory else "failed", cause)
        if report.state != "running":
            self.close()
        return report

    def close(self) -> None:
        if self.loop and self.loop.learner.device.type == "cuda":
            self.loop = None
            gc.collect()
        self.loop = None
        self._context.close()
        self.attempt.close()

    def _advance(self, should_stop: Callable[[], bool]) -> Report:
        if not self.loop and should_stop():
            return self._report("stopped")
        loop, until = self.loop or self._begin(), time.monotonic() + SLICE_SECONDS
        try:
            while not loop.is_done and time.monotonic() < until and not should_stop():
                loop.step()
                if time.monotonic() - self._saved_at >= self.job.checkpoint_seconds:
                    self._checkpoint(loop)
        except DivergedError as error:
            cause = f"{error} after {loop.position} batches"
            self._log(f"Diverged: {cause}.")
            content = self._content(loop) | {"diverged": cause}
            self.attempt.finish(content, {CURVES: curves.encode(loop.curves)})
            return self._report("diverged", cause)
        if loop.is_done:
            self._finish(loop)
            return self._report("finished")
        if should_stop():
            self._checkpoint(loop)
            self._log(f"Stopped after {loop.position} batches.")
            return self._report("stopped")
        return self._report("running")

    def _begin(self) -> Loop:
        config, enter = self.trial.config, self._context.enter_context
        if self._capture:
            enter(contextlib.redirect_stdout(self.attempt.log))
            enter(contextlib.redirect_stderr(self.attempt.log))
        self._log(f"{self.trial.name} on {socket.gethostname()}")
        if (
            not config.code.root
            and _installed(config.code.module, config.code.class_name) != config.code
        ):
            raise RuntimeError(
                f"{config.code.module} here differs from the driver's. Install the same version."
            )
        threads = max(1, int(config.resources["cpu"]))
        device = enter(runtime.configured(threads, self.job.gpu))
        if self.job.gpu and device.type != "cuda":
            self._tell("it was given a GPU that torch cannot use, and runs on the CPU")
        dataset = open_dataset(self.job.data)
        code.load(self.folder.kept_code(config.code))  # An import may draw random numbers.
        runtime.seed_globals(device, self.trial.seed, "build")
        learner = build_learner(self.folder, self.trial, dataset.shape, device)
        feed = Feed(build_stream(config, dataset, self.trial.seed), self._reader(dataset))
        loop = Loop(learner, feed, EvalSettings(**config.eval))
        environment = {
            "code": config.code.fingerprint,
            "device": runtime.device_name(device),
            "precision": learner.precision,
            "threads": threads,
            "versions": runtime.versions(),
        }
        about = {"config": config.label, "seed": self.trial.seed, "settings": config.settings()}
        self.attempt.begin(about | environment | {"data": config.data_id, "gpu": self.job.gpu})
        self._resume(loop)
        self._environments += [] if environment in self._environments else [environment]
        self.loop, self._saved_at = loop, time.monotonic()
        return loop

    def _resume(self, loop: Loop) -> None:
        for position, record in self.folder.history(self.trial.id).checkpoints:
            try:
                state, points = record.read(STATE), record.read(CURVES)
            except DamagedError as error:
                self._tell(f"{error}, so it falls back to what was saved before")
                continue
            if record.content["state_version"] != loop.learner.state_version:
                self._tell("its checkpoint has another state_version, so it starts again")
                return
            loop.load_state_dict(saving.decode_state(state), curves.decode(points))
            self._saved, self._environments = record, list(record.content["environments"])
            self._log(f"Resumed after {position} batches.")
            return

    def _content(self, loop: Loop) -> dict[str, Any]:
        return {
            "position": loop.position,
            "batches": len(loop.stream),
            "state_version": loop.learner.state_version,
            "environments": self._environments,
        }

    def _checkpoint(self, loop: Loop) -> None:
        if loop.is_done or loop.position == (self._saved.content["position"] if self._saved else 0):
            return
        files: dict[str, bytes | memoryview] = {
            STATE: saving.encode_state(loop.state_dict()),
            CURVES: curves.encode(loop.curves),
        }
        self._saved = self.attempt.checkpoint(self._content(loop), files, self._saved)
        self._saved_at, self._checkpoints = time.monotonic(), self._checkpoints + 1

    def _finish(self, loop: Loop) -> None:
        learner, dataset = loop.learner, loop.stream.dataset
        state = saving.encode_state({"learner": learner.state_dict()})
        with torch.no_grad():
            pictures = saving.encode_pictures(learner.pictures())
        details = asdict(loop.evaluator.scores) | {
            "classes": dataset.classes,
            "starts": loop.stream.starts,
        }
        notes = [*learner.notes(), *loop.evaluator.notes()]
        for note in notes:
            self._tell(note)
        names = {name: f"picture-{number}.png" for number, name in enumerate(pictures)}
        content = self._content(loop) | {
            "metrics": loop.final_metrics(),
            "notes": notes,
            "pictures": names,
            "shape": dataset.shape,
            "stream": self.trial.config.stream_id,
        }
        files: dict[str, bytes | memoryview] = {
            STATE: state,
            CURVES: curves.encode(loop.curves),
            DETAILS: json.dumps(details).encode(),
        }
        self._log("Finished.")
        self.attempt.finish(content, files | {names[name]: png for name, png in pictures.items()})

    def _log(self, text: str) -> None:
        print(time.strftime("%Y-%m-%d %H:%M:%S"), text, file=self.attempt.log)

    def _tell(self, note: str) -> None:
        self._log(f"Note: {note}.")
        self._news.append(note)

    def _report(self, state: Any, error: str | None = None) -> Report:
        notes, self._news = tuple(self._news), []
        progress = (self.loop.position, len(self.loop.stream)) if self.loop else (0, 0)
        return Report(self.trial.id, state, *progress, self._checkpoints, error, notes)
