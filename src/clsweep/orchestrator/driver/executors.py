"""The two ways to carry out jobs: on Ray, and in this process."""

import contextlib
import os
import pdb
import secrets
import sys
import tempfile
import traceback
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, Protocol

from clsweep.errors import InputError
from clsweep.files import cache_folder
from clsweep.orchestrator import processes
from clsweep.orchestrator.store.status import TrialState
from clsweep.orchestrator.training.job import Capacity, Job, Progress
from clsweep.orchestrator.training.pack import Pack
from clsweep.orchestrator.training.runtime import can_use_a_gpu
from clsweep.orchestrator.training.worker import open_folder
from clsweep.streams.shards import Shard

WAIT_SECONDS = 0.25
TUNE_ENVIRONMENT = {
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Under `uv run`, Ray would upload the current folder.
    "RAY_USAGE_STATS_ENABLED": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",  # The schedule limits them, for each size of trial.
}
PRIVATE_RAY_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Else Ray binds the LAN address.
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_REPORT_URL": "",
}
IDLE_RAY_ENVIRONMENT = {
    "RAY_gcs_rpc_server_reconnect_timeout_s": "3",  # Nobody will restart it but us.
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_timeline": "0",
    "RAY_event_stats": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_raylet_report_resources_period_milliseconds": "1000",
    "RAY_raylet_check_gc_period_milliseconds": "2000",
    "RAY_memory_monitor_refresh_ms": "1000",
    "RAY_gcs_pull_resource_loads_period_milliseconds": "60000",
    "RAY_local_fs_monitor_interval_ms": "5000",
    "REPORTER_UPDATE_INTERVAL_MS": "600000",
    "AUTOSCALER_UPDATE_INTERVAL_S": "600",
}
"""A private Ray has no dashboard and no other nodes to keep informed."""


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
    def __init__(self, address: str | None, folder: str, shards: int, log: Path) -> None:
        self._address, self._folder, self._shards, self._log = address, folder, shards, log
        self._environment = os.environ | TUNE_ENVIRONMENT | {"CLSWEEP_CACHE": str(cache_folder())}
        if not address:
            self._environment = IDLE_RAY_ENVIRONMENT | self._environment
            self._environment |= PRIVATE_RAY_ENVIRONMENT | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
            self._environment.setdefault(
                "AWS_SHARED_CREDENTIALS_FILE", str(Path.home() / ".aws/credentials")
            )
            self._environment.setdefault("AWS_CONFIG_FILE", str(Path.home() / ".aws/config"))
        self._undo = contextlib.ExitStack()

    def open(self, should_stop: Callable[[], bool]) -> Capacity | None:
        # Not under TMPDIR: Ray's sockets go here, and their paths may have only 107 bytes.
        scratch = tempfile.mkdtemp(prefix="clsweep-", dir=os.environ.get("RAY_TMPDIR", "/tmp"))
        process, self._line = processes.spawn(
            "clsweep.orchestrator.cluster", self._log, self._environment
        )
        self._undo.callback(self._line.close)
        self._undo.callback(process.wait)
        self._undo.callback(processes.end_session, process.pid, scratch)
        self._send((self._address, self._folder, self._shards, scratch))
        while not should_stop():
            for answer in self._receive():
                if isinstance(answer, InputError):
                    raise answer
                return self._usable(answer)
        return None

    def _usable(self, capacity: Capacity) -> Capacity:
        """Only a private Ray's GPUs are this machine's, and can be looked at."""
        if not self._address and not can_use_a_gpu():
            return Capacity([(cpus, 0) for cpus, _ in capacity.present])
        return capacity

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
        except (EOFError, OSError):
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
