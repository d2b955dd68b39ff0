"""Record the files that a trial really reads or imports, beyond the code that its imports name."""

import contextlib
import hashlib
import os
import sys
import sysconfig
import threading
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

from clsweep.errors import ContractError
from clsweep.files import cache_folder
from clsweep.orchestrator.plugins import fingerprints

MOST_FILES = 10_000
SYSTEM_FOLDERS = ("/proc", "/sys", "/dev", "/etc", "/usr/lib", "/usr/share", "/run")

_recording: "UsedFiles | None" = None


def file_fingerprint(path: Path) -> str | None:
    """None if there is no such file. Python's is that of its code, without comments or layout."""
    try:
        stat = path.stat()
        return _fingerprint(path, stat.st_size, stat.st_ctime_ns) if path.is_file() else None
    except OSError:
        return None


@lru_cache(maxsize=2 * MOST_FILES)
def _fingerprint(path: Path, *stamp: int) -> str:
    if path.suffix == ".py":
        with contextlib.suppress(SyntaxError, ValueError):
            return fingerprints.source_fingerprint(path)
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]


class UsedFiles:
    def __init__(self, root: str | None, sweep_folder: str) -> None:
        """Files under `root`, which holds the user's code, are named relative to it."""
        self.found: dict[str, str] = {}
        """Each file's fingerprint, from when it was first read."""
        self._root, self._thread = root, threading.get_ident()
        ours = (sweep_folder, cache_folder(), Path(__file__).parents[2])
        libraries = (sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
        self._passed_over = tuple(f"{one}/" for one in (*ours, *libraries, *SYSTEM_FOLDERS))
        self._met: set[str] = set()
        self._modules_before = set(sys.modules)

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        global _recording
        _add_hook()
        _recording = self
        try:
            yield
        finally:
            _recording = None

    def add(self, name: str) -> None:
        path = os.path.abspath(name)  # noqa: PTH100  Links stay, since they may be pointed anew.
        if path in self._met:
            return
        self._met.add(path)
        is_own = bool(self._root) and path.startswith(f"{self._root}/")
        short = path.removeprefix(f"{self._root}/") if is_own else path
        # Hidden folders hold caches, tokens and environments.
        is_hidden = any(part[0] == "." or part == "site-packages" for part in Path(short).parts)
        if is_hidden or path.startswith(self._passed_over):
            return
        if fingerprint := file_fingerprint(Path(path)):
            self.found[short] = fingerprint

    def add_settings(self, value: Any) -> None:
        """A file that a setting names may be opened by compiled code, which no hook sees."""
        if isinstance(value, dict | list):
            for item in value.values() if isinstance(value, dict) else value:
                self.add_settings(item)
        elif isinstance(value, str) and "\0" not in value:
            self.add(value)

    def add_modules(self, own: Sequence[ModuleType]) -> None:
        """The user's own, those that they hold, and all imported since the trial began."""
        names = sys.modules.keys() - self._modules_before
        names.update(module.__name__ for module in own)
        for value in (value for module in own for value in list(vars(module).values())):
            is_module = isinstance(value, ModuleType)
            names.add(value.__name__ if is_module else str(getattr(value, "__module__", "")))
        for module in filter(None, map(sys.modules.get, names)):
            spec = vars(module).get("__spec__")
            if spec and spec.has_location:
                self.add(spec.origin)

    def check_count(self) -> None:
        if len(self.found) > MOST_FILES:
            raise ContractError(
                f"It has read over {MOST_FILES:,} files, which is too many to watch for edits. "
                "Pack them into one."
            )

    def _on_open(self, name: Any, flags: int) -> None:
        if threading.get_ident() != self._thread or isinstance(name, int):
            return
        path = os.fsdecode(name)
        if flags & (os.O_WRONLY | os.O_RDWR):  # What it writes itself is no input.
            self._met.add(os.path.abspath(path))  # noqa: PTH100
        elif not path.endswith((".py", ".pyc")):  # Tracebacks read these, and imports are apart.
            self.add(path)


@cache
def _add_hook() -> None:
    """Once, since Python cannot take a hook away."""

    def hook(event: str, arguments: tuple) -> None:
        if _recording and event == "open":
            _recording._on_open(arguments[0], arguments[2])

    sys.addaudithook(hook)
