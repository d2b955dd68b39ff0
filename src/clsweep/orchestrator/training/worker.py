"""Carry out a job in slices of time: resume it, train and score, save, and record its end."""

import contextlib
import gc
import socket
import time
import traceback
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, cached_property, lru_cache
from pathlib import Path
from typing import Any

import torch

from clsweep.errors import ContractError, DamagedError, describe
from clsweep.files import Folder
from clsweep.orchestrator.plugins import finding, importing
from clsweep.orchestrator.plugins.fingerprints import stage_fingerprint
from clsweep.orchestrator.plugins.inputs import Versions
from clsweep.orchestrator.plugins.learners import built_in_bases
from clsweep.orchestrator.scoring.inference import DivergedError
from clsweep.orchestrator.store.attempt import Attempt
from clsweep.orchestrator.store.folder import MANIFEST, SweepFolder
from clsweep.orchestrator.store.history import History
from clsweep.orchestrator.store.records import Record
from clsweep.orchestrator.store.status import TrialState
from clsweep.orchestrator.training import capture, format1, recording, resuming, runtime
from clsweep.orchestrator.training.job import Job, Progress, endings
from clsweep.orchestrator.training.provenance import Provenance
from clsweep.orchestrator.training.session import Session
from clsweep.orchestrator.training.workplace import Workplace
from clsweep.streams.dataset import Dataset
from clsweep.streams.feed import Feed
from clsweep.streams.shards import Reader

SLICE_SECONDS = 1.0
MOST_SCALARS = 16
"""Of the learner's latest, that `status` is told of."""

open_folder = lru_cache(maxsize=1)(SweepFolder)
_installed = cache(finding.installed)


@lru_cache(maxsize=1)
def open_dataset(uri: str) -> Dataset:
    return Dataset.open(Folder.at(uri))


class Worker:
    def __init__(self, job: Job, reader: Callable[[Dataset], Reader], capture: bool) -> None:
        """With `capture`, what the learner prints goes to the log, and a hang ends the process."""
        self.job, self.work, self._reader, self._capture = job, job.work, reader, capture
        self.folder = open_folder(job.folder)
        self.attempt = Attempt(self.folder.root, self.work.id, job.attempt, job.format_1_trials)
        self._session: Session | None = None
        self._provenance: Provenance | None = None
        self._steps: Iterator[None] | None = None
        self._context = contextlib.ExitStack()
        self._saved: Record | None = None
        self._last_finite: Record | None = None
        """The checkpoint that stays beside the newest."""
        self._saved_at, self._checkpoints = time.monotonic(), 0
        self._notes: list[str] = []
        self.error: BaseException | None = None
        """What ended the job, if it failed."""
        self.shared_device: torch.device | None = None
        """Given by a pack, which has then set up the process for all its jobs."""

    def advance(self, should_stop: Callable[[], bool]) -> Progress:
        """Work for about a second, or to the end of the batch in hand. Errors are reported."""
        try:
            if not self._sees_folder:
                host = socket.gethostname()
                cause = f"{host} cannot see {self.folder}. Use shared storage, such as s3://."
                return Progress(self.work.id, TrialState.FAILED, error=cause, fault="storage")
            progress = self._advance(should_stop)
        except (Exception, SystemExit) as error:
            progress = self._failure(error)
        if progress.state != TrialState.RUNNING:
            self.close()
        return progress

    @cached_property
    def _sees_folder(self) -> bool:
        """If not, nothing may be written: even a log would leave a stray folder on this node."""
        return self.folder.root.has(MANIFEST)

    def watched(self) -> contextlib.AbstractContextManager:
        """End the process if it hangs, unless it is the user's own, which may be in a debugger."""
        with contextlib.suppress(OSError):  # `advance` meets the same error, and reports it.
            if self._capture and self._sees_folder:
                return capture.ended_after(SLICE_SECONDS + self.job.hang_seconds, self.attempt.log)
        return contextlib.nullcontext()

    def _failure(self, error: BaseException) -> Progress:
        self.error = error
        with contextlib.suppress(OSError):
            traceback.print_exception(error, file=self.attempt.log)
        fault = None
        if isinstance(error, torch.OutOfMemoryError):
            fault = "out of memory"
        elif isinstance(error, ContractError):
            fault = "final"
        elif isinstance(error, OSError):
            fault = "storage"
        return self._progress(TrialState.FAILED, error=describe(error), fault=fault)

    def close(self) -> None:
        used_gpu = self._session and self._session.loop.learner.device.type == "cuda"
        self._session = self._steps = self._provenance = None
        if used_gpu:
            gc.collect()
        self._context.close()
        self.attempt.close()

    def _advance(self, should_stop: Callable[[], bool]) -> Progress:
        if should_stop():
            return self._stop()
        session = self._session or self._begin()
        assert self._steps
        until = time.monotonic() + SLICE_SECONDS
        try:
            for _ in self._steps:
                if should_stop():
                    return self._stop()
                if time.monotonic() >= until:
                    session.environments()  # So that a file is copied soon after it is read.
                    return self._progress(TrialState.RUNNING)
        except DivergedError as error:
            return self._finish(session, str(error))
        return self._finish(session, None)

    def _stop(self) -> Progress:
        if self._session:
            self._checkpoint(self._session)
            self._log(f"Stopped after {self._session.loop.position} batches.")
        return self._progress(TrialState.INTERRUPTED)

    def _work(self, session: Session, start: Record | None) -> Iterator[None]:
        """Yields between steps, where it can be stopped. `start` is the checkpoint or result."""
        loop = session.loop
        if start:
            for position, role in session.states_to_score(start).items():
                yield
                self._score_state(session, start, position, role)
        session.end_catching_up()
        while not loop.is_done and not loop.has_diverged_for_all:
            yield
            loop.step()
            loop.guard.check_savable()
            if self.job.keep == "tasks" and loop.is_at_task_end and not loop.is_done:
                self.attempt.keep_task_state(loop.position, recording.learner_state(session))
            if time.monotonic() - self._saved_at >= self.job.checkpoint_seconds:
                self._checkpoint(session)

    def _score_state(self, session: Session, record: Record, position: int, role: str) -> None:
        try:
            session.score_state(record, position, role)
        except DamagedError as error:
            raise DamagedError(f"{error}. Delete that file, and run the sweep again.") from None
        self._log(f"Scored the state after {position} batches.")

    def _begin(self) -> Session:
        trial, config, enter = self.work.trial, self.work.config, self._context.enter_context
        self._log(f"{self.work.name} on {socket.gethostname()}")
        for code in self.work.codes():
            if not code.root and _installed(code.module, code.attribute) != code:
                raise RuntimeError(
                    f"{code.module} here differs from the driver's. Install the same version."
                )
        if not (device := self.shared_device):
            device = enter(runtime.configured(self.job.threads, self.job.gpu))
            enter(capture.captured(self.attempt.log, takes_output=self._capture))
        if self.job.gpu and device.type != "cuda":
            self._add_note("it was given a GPU that torch cannot use, and runs on the CPU")
        for code in {(one.module, one.root): one for one in self.work.codes()}.values():
            enter(importing.package_set_aside(code))
        dataset, history = open_dataset(self.job.data), self.attempt.history()
        workplace = self._enter_workplace()
        self._provenance = provenance = Provenance(self.work, workplace)
        if workplace.is_for_own_code:
            enter(provenance.recording())
        feed = Feed(workplace.stream(trial, dataset), self._reader(dataset))
        session = Session(
            self.job, workplace, history, feed, device, provenance, self._metric_raised
        )
        learner = session.loop.learner
        environment = {
            "code": config.code.fingerprint,
            "base_code": {} if config.code.is_built_in else built_in_bases(type(learner)),
            "stream_code": stage_fingerprint("streams"),
            "scenario_code": config.scenario_code.fingerprint if config.scenario_code else "",
            "device": runtime.device_name(device),
            "precision": learner.precision,
            "threads": self.job.threads,
            "since_format_1": format1.departures(learner, feed.stream),
            "versions": runtime.versions(),
        }
        self.attempt.begin(
            environment | {"gpu": self.job.gpu, "seed": trial.seed, "configs": self.work.configs}
        )
        start = self._resume(session, history) if self.work.trains else self._open(session, history)
        session.environment = environment
        self._session, self._steps = session, self._work(session, start)
        self._saved_at = time.monotonic()
        return session

    def _enter_workplace(self) -> Workplace:
        workplace = Workplace(self.folder, self.job.inputs, self.work.codes())
        workplace.enter()
        if workplace.changed_file:
            self._log(
                f"{workplace.changed_file} is missing or different here, so it works among the "
                f"sweep's copies, in {Path.cwd()}."
            )
        return workplace

    def _resume(self, session: Session, history: History) -> Record | None:
        """From the newest checkpoint that is whole, and that has what the trials need."""
        for position, record in history.checkpoints:
            try:
                if record.content["state_version"] != session.loop.learner.state_version:
                    self._add_note("its checkpoint has another state_version, so it starts again")
                    return None
                if resuming.lacking_in(record, history, self.work):
                    continue
                session.resume(record)
            except DamagedError as error:
                self._add_note(f"{error}, so it falls back to what was saved before")
                continue
            self._saved = self._last_finite = record
            self.attempt.inherit_task_states(record)
            self._log(f"Resumed after {position} batches.")
            return record
        return None

    def _open(self, session: Session, history: History) -> Record:
        if not history.training or not history.kept_states:
            raise DamagedError(f"the states in {history.folder} are gone. Run the sweep again.")
        if history.training.content["state_version"] != session.loop.learner.state_version:
            raise RuntimeError("its states have another state_version. Train it with --rerun.")
        session.open_result(history.training)
        return history.training

    def _checkpoint(self, session: Session) -> None:
        saved_position = self._saved.content["position"] if self._saved else 0
        if session.loop.is_done or session.loop.position == saved_position:
            return
        self._saved = self.attempt.checkpoint(*recording.checkpoint(session), self._last_finite)
        if not session.loop.guard.not_finite():
            self._last_finite = self._saved
        self._saved_at, self._checkpoints = time.monotonic(), self._checkpoints + 1

    def _finish(self, session: Session, divergence: str | None) -> Progress:
        content, files = recording.result(session, divergence)
        entries = content["scores"].values()
        causes = dict.fromkeys(entry["diverged"] for entry in entries if entry["diverged"])
        for note in content["notes"]:
            self._add_note(note)
        rows_by_note = defaultdict(list)
        for request in self.work.requests:
            entry = content["scores"][request.trial.id]
            if not entry["diverged"]:
                for note in entry["notes"]:
                    rows_by_note[note].append(request.trial.config.label)
        for note, rows in rows_by_note.items():
            self._add_note(
                note if len(rows) == len(entries) else f"{note}, in {' and '.join(rows)}"
            )
        self._log(f"Diverged: {'; '.join(causes)}." if causes else "Finished.")
        self.attempt.finish(content, files)
        return self._progress(TrialState.FINISHED, endings=endings(content))

    def _metric_raised(self, name: str, error: Exception) -> None:
        self._log(f"The metric {name} raised:")
        traceback.print_exception(error, file=self.attempt.log)

    def _log(self, text: str) -> None:
        print(time.strftime("%Y-%m-%d %H:%M:%S"), text, file=self.attempt.log)

    def _add_note(self, note: str) -> None:
        self._log(f"Note: {note}.")
        self._notes.append(note)

    def _new_files(self, has_failed: bool) -> Versions:
        """A job may fail on a file that is being written, and that version is not to be kept."""
        known, read = self.job.inputs, self._provenance.versions() if self._provenance else {}
        return {
            path: version
            for path, version in read.items()
            if path not in known.used and (path in known.named or not has_failed)
        }

    def _progress(self, state: TrialState, **more: Any) -> Progress:
        notes, self._notes = tuple(self._notes), []
        more["files"] = self._new_files(has_failed=state == TrialState.FAILED)
        if not self._session:
            return Progress(self.work.id, state, notes=notes, **more)
        loop = self._session.loop
        scalars = dict(list(loop.latest_scalars().items())[:MOST_SCALARS])
        counts = (loop.position, len(loop.stream), self._checkpoints)
        return Progress(self.work.id, state, *counts, scalars, notes, **more)
