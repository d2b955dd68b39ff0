"""The driver's end of the process that writes to MLflow. Nothing here waits while trials run."""

import contextlib
import os
import queue
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from clsweep.orchestrator import processes
from clsweep.orchestrator.mirror.target import QUIET, tracking_server
from clsweep.orchestrator.store.folder import SweepFolder

HURRIED_SECONDS = 5
"""How long MLflow gets to catch up once the user has asked the run to stop."""
REVIVAL_SECONDS = 30
"""A writer that has died is started again at most this often."""
LAST_TRIES = 3
"""Writers that may die while MLflow catches up at the end, before that is left to the next run."""
SERVER_SECONDS = 20
"""At the end a server gets this long to catch up,"""
SECONDS_PER_TRIAL = 0.5
"""and this much more for each trial that it takes in."""


class MirrorClient:
    def __init__(self, folder: SweepFolder, local: Path) -> None:
        self._folder, self._log = folder, local / "mlflow.log"
        self._running: set[str] = set()
        self._start()

    def _start(self) -> None:
        module, environment = "clsweep.orchestrator.mirror", QUIET | os.environ
        self._process, self._line = processes.spawn(module, self._log, environment)
        self._started = time.monotonic()
        self._outbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._outbox.put((str(self._folder), self._folder.settled))
        for training_id in self._running:
            self._outbox.put((training_id, True))
        self._sender = threading.Thread(target=self._send, daemon=True)
        self._sender.start()

    def _send(self) -> None:
        with contextlib.suppress(OSError):
            for message in iter(self._outbox.get, None):
                self._line.send(message)

    def _revive(self) -> None:
        if self._process.poll() is not None:
            self.abandon()
            self._start()

    def changed(self, training_id: str, is_running: bool) -> None:
        if time.monotonic() - self._started > REVIVAL_SECONDS:
            self._revive()
        (self._running.add if is_running else self._running.discard)(training_id)
        self._outbox.put((training_id, is_running))

    def finish(self, hurry: Callable[[], bool], is_patient: bool = False) -> str | None:
        """Wait for the mirror to catch up, or say why it has not."""
        for _ in range(LAST_TRIES):
            self._revive()
            try:
                return self._wait_for_end(hurry, is_patient)
            except EOFError, OSError:
                self.abandon()
            if hurry():
                break
        return f"its writer stopped (see {self._log})"

    def _wait_for_end(self, hurry: Callable[[], bool], is_patient: bool) -> str | None:
        """Raises if the writer dies."""
        self._outbox.put("finish")
        deadline = time.monotonic() + (
            SERVER_SECONDS if tracking_server() and not is_patient else float("inf")
        )
        hurried = float("inf")
        while time.monotonic() < min(deadline, hurried):
            if hurry():
                hurried = min(hurried, time.monotonic() + HURRIED_SECONDS)
            if not self._line.poll(0.1):
                continue
            kind, detail = self._line.recv()
            if kind == "finished":
                return detail
            deadline += SECONDS_PER_TRIAL
        return "the run was stopped" if hurry() else "the server is slow"

    def abandon(self) -> None:
        self._outbox.put(None)
        processes.end_session(self._process.pid)
        self._process.wait()
        self._sender.join()
        self._line.close()
