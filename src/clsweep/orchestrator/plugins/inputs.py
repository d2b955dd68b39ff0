"""The files that trials read besides their code: their versions, and which of them travel."""

import contextlib
import hashlib
import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path

from clsweep.orchestrator.plugins import fingerprints

MOST_TRAVELLING_FILES = 1000
MOST_TRAVELLING_BYTES = 10**9
SECRET = re.compile(
    r"(?i)(?<![a-z])(secrets?|credentials?|passwords?|token|(api)?key|pem)(?![a-z])"
)
"""A word by which a file or an environment variable seems to hold a credential."""
CREDENTIAL = (
    r"(api|access|private|wandb)_?key|secret|password|credential"
    r"|((hf|hub|auth|api|access|bot)_?token)|(?<![\w.-])token"
)
"""The same for a variable or a setting, of which many are keys and tokens of other kinds."""
SHORTEST_CREDENTIAL = 8
SHORT_TEXT_BYTES = 64 << 10
IN_START_FOLDER = "./"
"""How a record's name for a file begins, if the trial opened it by a relative path."""

Versions = dict[str, str]
"""Fingerprints, by the files' absolute paths on the machine where the sweep was started."""


@dataclass(frozen=True)
class Inputs:
    """What every trial of a sweep must see, on whichever node."""

    start_folder: str = ""
    """The current folder of `clsweep run`, and so of its trials."""
    named: Versions = field(default_factory=dict)
    """Those that the code or the settings name, and that trials may therefore need."""
    used: Versions = field(default_factory=dict)
    """Those that a trial has read."""

    @property
    def versions(self) -> Versions:
        return self.named | self.used

    def with_used(self, files: Mapping[str, str]) -> Inputs:
        """A file keeps the version that was known first."""
        known = self.versions
        new = {path: known.get(path, version) for path, version in files.items()}
        return replace(self, used=self.used | new)

    def path_of(self, name: str, code_folder: str | None) -> str:
        """Of a file in a record, whose name may be relative to the learner's folder."""
        base = self.start_folder if name.startswith(IN_START_FOLDER) else code_folder
        return absolute(name, base or "")


def absolute(name: str, base: str = "") -> str:
    """Links stay, since they may be pointed anew."""
    return os.path.abspath(os.path.join(base, name))  # noqa: PTH100, PTH118


def is_within(path: str, folder: str | None) -> bool:
    return bool(folder) and f"{path}/".startswith(f"{str(folder).rstrip('/')}/")


def is_hidden(path: str, folders: Iterable[str | None]) -> bool:
    """Hidden folders hold caches, tokens and environments. Those above `folders` do not count."""
    above = max((one for one in folders if one and is_within(path, one)), key=len, default="")
    return any(part.startswith(".") for part in path.removeprefix(above).split("/"))


def may_travel(path: str, folders: Iterable[str | None]) -> bool:
    """What may hold a credential is never copied. `folders` are as for `is_hidden`."""
    seems_secret = SECRET.search(Path(path).name) or "/secrets/" in path
    if seems_secret or is_hidden(path, folders):
        return False
    assigned = rf"({CREDENTIAL})[\"']? *[:=] *[\"']?[\w+/=.-]{{{SHORTEST_CREDENTIAL}}}"
    return path.endswith(".py") or not re.search(assigned, short_text(path), re.IGNORECASE)


def short_text(path: str) -> str:
    """What a file of a configuration's size holds. Of another, or a missing one, nothing."""
    with contextlib.suppress(OSError):
        if Path(path).stat().st_size <= SHORT_TEXT_BYTES:
            return Path(path).read_text("utf-8", "replace")
    return ""


def is_credential(name: str, value: object) -> bool:
    is_long = isinstance(value, str) and len(value) >= SHORTEST_CREDENTIAL
    return is_long and bool(re.search(rf"({CREDENTIAL})s?$", name, re.IGNORECASE))


def travelling(sizes: Mapping[str, int]) -> list[str]:
    """The smallest of these files, as far as the limits allow."""
    chosen, total = [], 0
    for path in sorted(sizes, key=sizes.__getitem__)[:MOST_TRAVELLING_FILES]:
        total += sizes[path]
        if total > MOST_TRAVELLING_BYTES:
            break
        chosen.append(path)
    return chosen


def file_fingerprint(path: str) -> str | None:
    """None if there is no such file. Python's is that of its code, without comments or layout."""
    try:
        stat = Path(path).stat()
        return _fingerprint(path, stat.st_size, stat.st_ctime_ns) if Path(path).is_file() else None
    except OSError:
        return None


@lru_cache(maxsize=20_000)
def _fingerprint(path: str, *stamp: int) -> str:
    if path.endswith(".py"):
        return content_fingerprint(path, Path(path).read_bytes())
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


def content_fingerprint(path: str, content: bytes) -> str:
    if path.endswith(".py"):
        with contextlib.suppress(SyntaxError, ValueError):
            return fingerprints.source_fingerprint(content)
    return hashlib.sha256(content).hexdigest()[:16]
