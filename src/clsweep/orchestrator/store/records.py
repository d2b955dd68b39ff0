"""Checkpoints and results: small JSON files, written last, that name other files."""

import hashlib
import json
import re
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from clsweep.errors import DamagedError
from clsweep.files import Folder
from clsweep.orchestrator.store import curves

# The files of an attempt. docs/folder.md describes them.
ATTEMPT = "attempt.json"
RESTART = "restart.json"
FAILURE = "failure.json"
RESULT = "result.json"
LOG = "log.txt"
STATE = "state.pt"
CURVES = "curves.parquet"
DETAILS = "details.json"
CHECKPOINT = re.compile(r"checkpoint-(\d+)\.json")
TASK_STATE = re.compile(r"state-(\d+)\.pt")


def task_state(position: int) -> str:
    """The name of the state that is kept from a task's end."""
    return f"state-{position:09d}.pt"


@dataclass(frozen=True)
class Record:
    training: Folder
    attempt: str
    name: str

    @cached_property
    def content(self) -> dict[str, Any]:
        try:
            content = json.loads(self.training.read(f"{self.attempt}/{self.name}"))
        except (FileNotFoundError, ValueError) as error:
            raise DamagedError(f"{self} is unreadable ({error})") from None
        if not isinstance(content, dict):
            raise DamagedError(f"{self} is unreadable")
        return self._upgraded(content)

    def _upgraded(self, content: dict[str, Any]) -> dict[str, Any]:
        return content

    @property
    def is_readable(self) -> bool:
        try:
            return bool(self.content)
        except DamagedError:
            return False

    def path(self, role: str) -> str:
        """Of the file in that role, under the training's folder. It may be an earlier attempt's."""
        name = self.content["files"][role][0]
        return name if "/" in name else f"{self.attempt}/{name}"

    def read(self, role: str) -> bytes:
        """The file in that role, if its checksum holds."""
        try:
            data = self.training.read(self.path(role))
        except FileNotFoundError, KeyError:
            raise DamagedError(f"the {role} of {self} is missing") from None
        if hashlib.sha256(data).hexdigest() != self.content["files"][role][1]:
            raise DamagedError(f"{self.training}/{self.path(role)} fails its checksum")
        return data

    def task_states(self) -> dict[int, str]:
        """The roles of the states from tasks' ends, by position. The final state is STATE."""
        matches = filter(None, map(TASK_STATE.fullmatch, self.content["files"]))
        return {int(match[1]): match[0] for match in matches}

    def curves(self) -> curves.Curves:
        return _decoded_curves(self.read(CURVES))

    def details(self) -> dict[str, Any]:
        return json.loads(self.read(DETAILS))

    def __str__(self) -> str:
        return f"{self.training}/{self.attempt}/{self.name}"


_decoded_curves = lru_cache(maxsize=8)(curves.decode)
"""Trials that share a training are read one after another, from the same file."""
