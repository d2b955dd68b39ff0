"""What a trial's folder says about it. `docs/folder.md` describes the files."""

from __future__ import annotations

import hashlib
import json
import re
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from clsweep.errors import DamagedError
from clsweep.files import Folder

ATTEMPT, RESTART, FAILURE, RESULT, LOG = (
    "attempt.json",
    "restart.json",
    "failure.json",
    "result.json",
    "log.txt",
)
STATE, CURVES, DETAILS = "state.pt", "curves.parquet", "details.json"
_FILE = re.compile(r"(\d+-[0-9a-f]+)/(.+)")
_CHECKPOINT = re.compile(r"checkpoint-(\d+)\.json")


@dataclass(frozen=True)
class Record:
    """A checkpoint or a result: a small JSON file, written last, that names other files."""

    folder: Folder
    name: str

    @cached_property
    def content(self) -> dict[str, Any]:
        try:
            content = json.loads(self.folder.read(self.name))
        except (FileNotFoundError, ValueError) as error:
            raise DamagedError(f"{self} is unreadable ({error})") from None
        if not isinstance(content, dict):
            raise DamagedError(f"{self} is unreadable")
        return content

    @property
    def is_readable(self) -> bool:
        try:
            return bool(self.content)
        except DamagedError:
            return False

    def read(self, role: str) -> bytes:
        """The file in that role, if its checksum holds."""
        try:
            name, checksum = self.content["files"][role]
            data = self.folder.read(name)
        except (FileNotFoundError, KeyError):
            raise DamagedError(f"the {role} of {self} is missing") from None
        if hashlib.sha256(data).hexdigest() != checksum:
            raise DamagedError(f"{self.folder}/{name} fails its checksum")
        return data

    def __str__(self) -> str:
        return f"{self.folder}/{self.name}"


class History:
    def __init__(self, folder: Folder, names: list[str]) -> None:
        self.folder = folder
        files: dict[str, list[str]] = {}
        for match in filter(None, map(_FILE.fullmatch, names)):
            files.setdefault(match[1], []).append(match[2])
        self.files = dict(sorted(files.items(), key=lambda item: order(item[0])))
        """Of every attempt, oldest first."""
        restarts = [name for name, found in self.files.items() if RESTART in found]
        self.generation = restarts[-1] if restarts else ""
        """Attempts before this one were set aside, and count no more."""
        self.attempts = [
            name for name in self.files if not restarts or order(name) > order(self.generation)
        ]

    def next_attempt(self) -> str:
        """The suffix keeps apart the attempts of two drivers that do not know of each other."""
        number = max((order(name)[0] for name in self.files), default=0) + 1
        return f"{number:04d}-{uuid.uuid4().hex[:6]}"

    def _records(self, name: str, attempts: list[str]) -> Iterator[Record]:
        found = (Record(self.folder / one, name) for one in attempts if name in self.files[one])
        return (record for record in found if record.is_readable)

    @cached_property
    def result(self) -> Record | None:
        return next(self._records(RESULT, self.attempts[::-1]), None)

    @cached_property
    def failure(self) -> dict[str, Any]:
        """Why the latest attempt ended, if it failed."""
        return next((record.content for record in self._records(FAILURE, self.attempts[-1:])), {})

    @cached_property
    def checkpoints(self) -> list[tuple[int, Record]]:
        """With their positions, newest first."""
        found = [
            (order(attempt), int(match[1]), Record(self.folder / attempt, match[0]))
            for attempt in self.attempts
            for match in filter(None, map(_CHECKPOINT.fullmatch, self.files[attempt]))
        ]
        return [item[1:] for item in sorted(found, key=lambda item: item[:2], reverse=True)]

    @property
    def latest(self) -> Record | None:
        """The result, or else the newest checkpoint that can be read."""
        return self.result or next((one for _, one in self.checkpoints if one.is_readable), None)

    @property
    def state(self) -> str:
        """Any but `running`, which only a live driver can tell."""
        if self.result:
            return "diverged" if self.result.content.get("diverged") else "finished"
        if self.failure.get("gave_up"):
            return "failed"
        return "interrupted" if self.attempts else "pending"

    @property
    def position(self) -> int:
        """Batches learnt and saved."""
        if self.result:
            return self.result.content["position"]
        return self.checkpoints[0][0] if self.checkpoints else 0

    @property
    def error(self) -> str | None:
        return self.result.content.get("diverged") if self.result else self.failure.get("error")

    @property
    def log(self) -> str | None:
        logged = [name for name in self.attempts if LOG in self.files[name]]
        return f"{self.folder}/{logged[-1]}/{LOG}" if logged else None


def order(attempt: str) -> tuple[int, str]:
    number, _, suffix = attempt.partition("-")
    return int(number), suffix
