"""The process that writes to MLflow, so that a slow or dead server never holds up a sweep."""

import contextlib
import gc
import importlib
import os
import sys
import threading
import time
from collections.abc import Iterator
from multiprocessing.connection import Connection

from filelock import FileLock

from clsweep.files import cache_folder
from clsweep.orchestrator import processes
from clsweep.orchestrator.mirror.sync import Mirror
from clsweep.orchestrator.mirror.target import without_credentials
from clsweep.orchestrator.store.folder import SweepFolder

RETRY_SECONDS = 5
SUMMARY_SECONDS = 60
"""Between updates of the configurations' statistics."""
ORPHAN_SECONDS = 10
"""How long the writer goes on once its driver has been killed."""


class Writer:
    def __init__(self, line: Connection) -> None:
        place, settled = line.recv()
        self.line, self.folder = line, SweepFolder(place)
        self.folder.settled = settled
        self.running: set[str] = set()
        self.changed: dict[str, None] = {}
        self.ending, self.orphaned = False, False
        self.news = threading.Event()
        self.mirror: Mirror | None = None
        self.summarised = time.monotonic()

    def listen(self) -> None:
        try:
            for training_id, is_running in iter(self.line.recv, "finish"):
                (self.running.add if is_running else self.running.discard)(training_id)
                self.changed[training_id] = None
                self.news.set()
            self._end()
            self.line.recv()
        except EOFError, OSError:
            # The driver was killed. Say so in MLflow if that is quick, then make way for the next.
            self.orphaned = True
            self._end()
            time.sleep(ORPHAN_SECONDS)
            os._exit(0)

    def _end(self) -> None:
        stopped, self.running = self.running, set()
        self.changed.update(dict.fromkeys(stopped))
        self.ending = True
        self.news.set()

    def work(self) -> str | None:
        """Follow the sweep to its end, and give what then keeps MLflow behind."""
        while True:
            self.news.clear()
            is_last, problem = self.ending, None
            # A long-lived connection may be to a database or experiment that was deleted since.
            had_connection = self.mirror is not None
            try:
                for _ in self._catch_up(is_last):
                    if self.ending and not self.orphaned:
                        self.line.send(("progress", None))
            except Exception as error:
                self.mirror = None
                first_line = f"{type(error).__name__}: {error}".splitlines()[0]
                problem = without_credentials(first_line)[:300]
                print(time.strftime("%Y-%m-%d %H:%M:%S"), problem, file=sys.stderr)
            if is_last and not (problem and had_connection):
                return problem
            if problem:
                until = time.monotonic() + RETRY_SECONDS
                while time.monotonic() < until and not self.ending:
                    time.sleep(0.1)
            else:
                # The report at the end needs it, and now nobody is waiting.
                importlib.import_module("clsweep.orchestrator.report.html")
                self.news.wait()

    def _catch_up(self, is_last: bool) -> Iterator[None]:
        if not self.mirror:
            self.changed.clear()
            self.mirror = Mirror(self.folder)
            yield from self.mirror.everything(self.running)
        elif is_last and self.mirror.has_searches and not self.orphaned:
            yield from self.mirror.everything(self.running)  # Only now is it known what counts.
        while self.changed:
            training_id = next(iter(self.changed.copy()))
            del self.changed[training_id]
            yield from self.mirror.training(training_id, training_id in self.running)
        is_due = time.monotonic() - self.summarised > SUMMARY_SECONDS
        if (is_last or is_due) and not self.orphaned:
            yield from self.mirror.summarise(is_last)
            self.summarised = time.monotonic()
        if is_last and self.mirror.refusal:
            raise self.mirror.refusal


def main(line: Connection) -> None:
    os.nice(10)
    gc.freeze()  # Or each full collection would walk all that MLflow has imported.
    processes.outlast_sigterm()
    writer = Writer(line)
    threading.Thread(target=writer.listen, daemon=True).start()
    locks = cache_folder() / "mlflow"
    locks.mkdir(parents=True, exist_ok=True)
    with FileLock(locks / f"{writer.folder.manifest().id}.lock"):
        problem = writer.work()
    with contextlib.suppress(OSError):
        line.send(("finished", problem))
    os._exit(0)


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
