"""The two ways to carry out jobs: on Ray, and in this process."""

import contextlib
import os
import pdb
import sys
import traceback
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from clsweep.errors import InputError
from clsweep.orchestrator.driver.ray_process import RayProcess
from clsweep.orchestrator.store.status import TrialState
from clsweep.orchestrator.training.job import Capacity, Job, Progress
from clsweep.orchestrator.training.pack import Pack
from clsweep.orchestrator.training.runtime import can_use_a_gpu
from clsweep.orchestrator.training.worker import open_folder
from clsweep.streams.shards import Shard

WAIT_SECONDS = 0.25


class RayLostError(Exception):
    """Ray itself has gone, with all that was running."""


class Executor(Protocol):
    def open(self, should_stop: Callable[[], bool]) -> Capacity | None:
        """None if it was told to stop first."""

    def submit(self, pack: list[Job]) -> None:
        """Jobs that are to share a process."""

    def progress(self) -> list[Progress]:
        """Wait briefly for news."""

    def release(self, data_id: str) -> None:
        """No more jobs will come for this data set."""

    def stop(self) -> None:
        """Have the running jobs save and end."""

    def close(self) -> None: ...


class OnRay:
    def __init__(
        self, address: str | None, folder: str, shards: int, log: Path, early: RayProcess | None
    ) -> None:
        """`early` is used in place of the first process that would be started."""
        self._address, self._folder, self._shards, self._log = address, folder, shards, log
        self._early = early
        self._undo = contextlib.ExitStack()

    def open(self, should_stop: Callable[[], bool]) -> Capacity | None:
        process, self._early = self._early or RayProcess(self._address, self._log), None
        self._undo.callback(process.close)
        self._line = process.line
        self._send(("begin", self._folder, self._shards, self._log.absolute()))
        # Only a private Ray's GPUs are this machine's, and can be looked at here.
        has_no_gpu = not self._address and not can_use_a_gpu()
        while not should_stop():
            for answer in self._receive():
                if isinstance(answer, InputError):
                    raise answer
                return Capacity([(cpus, 0) for cpus, _ in answer.present]) if has_no_gpu else answer
        return None

    def submit(self, pack: list[Job]) -> None:
        self._send(pack)

    def progress(self) -> list[Progress]:
        return self._receive()

    def release(self, data_id: str) -> None:
        self._send(("release", data_id))

    def stop(self) -> None:
        self._send("stop")

    def close(self) -> None:
        self._undo.close()

    def _send(self, message: Any) -> None:
        with contextlib.suppress(OSError):  # The next read finds out.
            self._line.send(message)

    def _receive(self) -> list[Any]:
        try:
            return [self._line.recv()] if self._line.poll(WAIT_SECONDS) else []
        except EOFError, OSError:
            raise RayLostError(f"Ray stopped. Its output is in {self._log}.") from None


class InProcess:
    def __init__(self, post_mortem: bool) -> None:
        """With `post_mortem`, the debugger opens where a learner raises."""
        self._post_mortem = post_mortem
        self._shown: set[str | None] = set()
        self._waiting: deque[list[Job]] = deque()
        self._pack: Pack | None = None

    def open(self, should_stop: Callable[[], bool]) -> Capacity:
        self._should_stop = should_stop
        open_folder.cache_clear()  # The caller may have set another endpoint since its last run.
        return Capacity([(os.cpu_count() or 1, can_use_a_gpu())])

    def submit(self, pack: list[Job]) -> None:
        self._waiting.append(pack)

    def progress(self) -> list[Progress]:
        if not self._pack:
            # Output is left alone, since a debugger needs it.
            self._pack = Pack(self._waiting.popleft(), lambda data: Shard(data).ask, capture=False)
            return [Progress(job.work.id, TrialState.RUNNING) for job in self._pack.jobs]
        worker = self._pack.running[0]
        news = self._pack.advance(self._should_stop)
        if not self._pack.running:
            self._pack = None
        if worker.error and not worker.job.is_packed and not news[0].fault:
            self._debug(worker.error, news[0].error)
            return [replace(news[0], fault="final")]
        return news

    def _debug(self, error: BaseException, cause: str | None) -> None:
        """Whoever runs in process is debugging, and wants the traceback and no further attempt."""
        # `pdb.pm()` and a notebook's `%debug` look for it here.
        last = {"last_type": type(error), "last_traceback": error.__traceback__}
        vars(sys).update(last, last_value=error, last_exc=error)
        if cause not in self._shown:
            self._shown.add(cause)
            traceback.print_exception(error)
            if self._post_mortem:
                pdb.post_mortem(error.__traceback__)

    def release(self, data_id: str) -> None:
        pass

    def stop(self) -> None:
        pass

    def close(self) -> None:
        if self._pack:
            self._pack.close()
