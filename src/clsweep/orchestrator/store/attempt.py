"""Write one attempt at a trial. No other attempt writes in its folder."""

import contextlib
import hashlib
import io
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TextIO

from clsweep.files import Folder
from clsweep.orchestrator.store import history
from clsweep.orchestrator.store.history import History, Record, order

Files = Mapping[str, bytes | memoryview]
_OF_CHECKPOINT = re.compile(r"(checkpoint-\d+)[.-].*")


class Attempt:
    def __init__(self, trial: Folder, name: str) -> None:
        self.trial, self.name, self.folder = trial, name, trial / name
        self._log: TextIO | None = None

    def begin(self, about: dict[str, Any]) -> None:
        self.folder.write(history.ATTEMPT, json.dumps(about, indent=1).encode(), durable=False)

    @property
    def log(self) -> TextIO:
        """Written as it grows on a disk, and uploaded with each save to a bucket."""
        if self._log is None and self.folder.is_local:
            path = Path(self.folder.path, history.LOG)
            path.parent.mkdir(parents=True, exist_ok=True)
            self._log = path.open("a", buffering=1, encoding="utf-8", errors="backslashreplace")
        self._log = self._log or io.StringIO()
        return self._log

    def upload_log(self) -> None:
        if isinstance(self._log, io.StringIO):
            self.folder.write(history.LOG, self._log.getvalue().encode(errors="backslashreplace"))

    def close(self) -> None:
        with contextlib.suppress(OSError):
            self.upload_log()
            if self._log:
                self._log.close()

    def checkpoint(self, content: dict[str, Any], files: Files, previous: Record | None) -> Record:
        """Save, then drop all earlier checkpoints but `previous`, which is known to be whole."""
        stem = f"checkpoint-{content['position']:09d}"
        record = self._write(f"{stem}.json", content, files, prefix=f"{stem}-")
        self._drop_checkpoints(keep=[record, *filter(None, [previous])])
        return record

    def finish(self, content: dict[str, Any], files: Files) -> None:
        self._write(history.RESULT, content, files, prefix="")
        self._drop_checkpoints(keep=[])

    def fail(self, error: str, gave_up: bool, gpu: float) -> None:
        """`gpu` is the share that the next attempt should have."""
        content = {"error": error, "gave_up": gave_up, "gpu": gpu}
        self.folder.write(history.FAILURE, json.dumps(content).encode())

    def set_earlier_aside(self, reason: str) -> None:
        self.folder.write(history.RESTART, json.dumps({"reason": reason}).encode())

    def _write(self, name: str, content: dict[str, Any], files: Files, prefix: str) -> Record:
        named = {}
        try:
            for role, data in files.items():
                self.folder.write(prefix + role, data)
                named[role] = (prefix + role, hashlib.sha256(data).hexdigest())
            self.upload_log()
        except OSError:
            for written, _ in named.values():  # On a full disk, give the room back.
                self.folder.delete(written)
            raise
        self.folder.write(name, json.dumps(content | {"files": named}).encode())
        return Record(self.folder, name)

    def _drop_checkpoints(self, keep: list[Record]) -> None:
        """A later attempt's files are never touched: this one may have outlived its driver."""
        kept = {str(record).removesuffix(".json") for record in keep}
        for attempt, names in History(self.trial, self.trial.names(recursive=True)).files.items():
            folder = self.trial / attempt
            # A checkpoint's JSON file goes first, so that it never names what is gone.
            for name in sorted(names, key=lambda name: not name.endswith(".json")):
                match = _OF_CHECKPOINT.fullmatch(name)
                if (
                    match
                    and order(attempt) <= order(self.name)
                    and f"{folder}/{match[1]}" not in kept
                ):
                    folder.delete(name)
