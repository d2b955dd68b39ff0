"""Record the files that a trial really reads or imports, beyond the code that its imports name."""

import contextlib
import os
import re
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType

from clsweep.errors import ContractError
from clsweep.files import cache_folder
from clsweep.orchestrator.plugins import inputs

MOST_FILES = 10_000
SYSTEM_FOLDERS = ("proc", "sys", "dev", "etc", "lib", "run", "var/run", "usr/lib")
NOT_THE_USERS = re.compile(r"/((site|dist)-packages|torchinductor_[^/]*)/")
"""Other installations of packages, and what `torch.compile` has made."""
FROM_A_HUB = re.compile(r".*(\.(pth?|ckpt|bin|safetensors|onnx|np[yz]|py)|/refs/[^/]+)")
"""What counts in a hidden folder: weights, their code, and the revision that a name stands for."""
OPENED_UNSEEN = (".safetensors", ".onnx", ".h5", ".hdf5", ".parquet", ".arrow", ".faiss", ".so")
"""Compiled code opens these, and no hook sees it. So they count as used if they are named."""

_recording: UsedFiles | None = None


def is_installed(path: str) -> bool:
    """Whether it belongs to the system, to Python or to a package."""
    return path.startswith(_installed_folders()) or bool(NOT_THE_USERS.search(path))


@cache
def _installed_folders() -> tuple[str, ...]:
    libraries = (sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
    shared = (
        f"{prefix}/{name}" for prefix in ("/usr", sys.base_prefix) for name in ("share", "ssl")
    )
    system = (f"/{name}" for name in SYSTEM_FOLDERS)
    return tuple(f"{one}/" for one in (*libraries, *shared, *system, Path(__file__).parents[2]))


class UsedFiles:
    def __init__(
        self,
        code_folder: str | None,
        start_folder: str,
        sweep_folder: str,
        original_path: Callable[[str], str],
    ) -> None:
        """`original_path` gives where the user has a file, if the trial reads a copy."""
        self.found: dict[str, str] = {}
        """Each file's fingerprint from when it was first read, by its name in the records."""
        self.paths: dict[str, str] = {}
        """Where each was read, by the same names."""
        self._code_folder, self._start_folder = code_folder, start_folder
        self._original_path = original_path
        self._ours = (f"{sweep_folder}/", f"{cache_folder()}/")
        self._met: set[str] = set()
        self._modules_met = set(sys.modules)
        self._other_threads = set(sys._current_frames()) - {threading.get_ident()}

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        global _recording
        _add_hook()
        _recording = self
        try:
            yield
        finally:
            _recording = None

    def add(self, given: str, is_named: bool = False) -> None:
        """A file that `is_named` by a setting counts even in a hidden folder."""
        path = inputs.absolute(given)
        if path in self._met or not os.path.isfile(path):  # noqa: PTH113  It takes any length.
            return
        self._met.add(path)
        original = self._original_path(path)
        is_cached = inputs.is_hidden(original, (self._code_folder, self._start_folder))
        if is_cached and not is_named and not FROM_A_HUB.fullmatch(original):
            return
        if original.startswith(self._ours) or is_installed(original):
            return
        if not (fingerprint := inputs.file_fingerprint(path)):
            return
        if not given.startswith("/"):
            name = inputs.IN_START_FOLDER + os.path.relpath(original, self._start_folder)
        else:
            name = original.removeprefix(f"{self._code_folder}/")
        self.found[name], self.paths[name] = fingerprint, path

    def add_written(self, name: str) -> None:
        """What the trial writes before it reads it is no input."""
        self._met.add(inputs.absolute(name))

    def add_modules(self, own: Sequence[ModuleType]) -> None:
        """The user's own, those that they hold, and all imported since the trial began."""
        names = sys.modules.keys() - self._modules_met
        self._modules_met |= names
        names.update(module.__name__ for module in own)
        for value in (value for module in own for value in list(vars(module).values())):
            is_module = isinstance(value, ModuleType)
            names.add(value.__name__ if is_module else str(getattr(value, "__module__", "")))
        for module in filter(None, map(sys.modules.get, names)):
            spec = vars(module).get("__spec__")
            if spec and spec.has_location and not is_installed(spec.origin):
                self.add(inputs.absolute(spec.origin))

    def check_count(self) -> None:
        if len(self.found) > MOST_FILES:
            raise ContractError(
                f"It has read over {MOST_FILES:,} files, which is too many to watch for edits. "
                "Pack them into one."
            )

    def _on_open(self, name: str | bytes | int, flags: int) -> None:
        if threading.get_ident() in self._other_threads or isinstance(name, int):
            return
        path = os.fsdecode(name)
        if flags & os.O_TRUNC or (flags & os.O_ACCMODE) == os.O_WRONLY:
            self.add_written(path)
        elif not path.endswith(".pyc") and not (path.endswith(".py") and _is_for_a_traceback()):
            self.add(path)


def _is_for_a_traceback() -> bool:
    """Tracebacks, warnings and `inspect` read the source of whatever is on the stack."""
    return sys._getframe(3).f_globals.get("__name__") in ("tokenize", "linecache")


@cache
def _add_hook() -> None:
    """Once, since Python cannot take a hook away."""

    def hook(event: str, arguments: tuple) -> None:
        if _recording and event == "open":
            _recording._on_open(arguments[0], arguments[2])

    sys.addaudithook(hook)
