"""A sweep's folder: its manifest, and its copies of the user's code, files and data."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from clsweep.errors import InputError
from clsweep.files import PARTIAL, Folder, cache_folder
from clsweep.orchestrator.plugins.code import Code
from clsweep.orchestrator.plugins.inputs import content_fingerprint, file_fingerprint
from clsweep.orchestrator.store import archives, format1
from clsweep.orchestrator.store.history import TRAININGS, History, list_attempts
from clsweep.orchestrator.store.index import Index
from clsweep.orchestrator.store.manifest import Manifest
from clsweep.orchestrator.store.records import FAILURE, RESULT
from clsweep.orchestrator.sweep.config import Trial

MANIFEST = "sweep.json"
CLAIM = "driver.json"
CODE = "code"
FILES = "files"
DATA = "data"
SEARCH = "search"
HARMLESS = re.compile(rf"\..*|Thumbs\.db|lost\+found|{CLAIM}|.*{PARTIAL}|nohup\.out")
"""What a folder may hold and still count as empty."""

Listing = dict[str, list[str]]
"""All that each folder in some subfolder holds."""


class SweepFolder:
    def __init__(self, place: str | os.PathLike[str]) -> None:
        self.root = Folder.at(place)
        self.index = Index(self.root)
        self.settled: dict[str, Listing] = {}
        """By subfolder, the listings that are known to hold."""
        self._latest: dict[str, Listing] = {}

    @staticmethod
    def for_reading(place: str | os.PathLike[str]) -> SweepFolder:
        """`place` may also be an archive from `clsweep export`."""
        return SweepFolder(archives.unpacked(place) if archives.is_archive(place) else place)

    def __str__(self) -> str:
        return str(self.root)

    def manifest(self) -> Manifest:
        if manifest := self.manifest_if_any():
            return manifest
        raise InputError(f"{self} holds no sweep. Give the folder that `clsweep run` wrote.")

    def manifest_if_any(self) -> Manifest | None:
        """None if the folder is missing or empty. Refuses one that holds something else."""
        if archives.is_archive(str(self)):
            raise InputError(
                f"{self} is an archive, which `report`, `status`, `logs` and `ui` can read. "
                "For anything else, unpack it."
            )
        try:
            names = [name for name in self.root.names() if not HARMLESS.fullmatch(name)]
            text = self.root.read(MANIFEST) if MANIFEST in names else None
        except OSError as error:
            raise InputError(f"{self} cannot be read as a folder: {error}") from None
        if text is None and names:
            raise InputError(
                f"{self} holds something other than a sweep ({min(names)}). "
                "Choose a sweep's folder, or for a new sweep an empty one."
            )
        try:
            return None if text is None else Manifest.decode(text, str(self))
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{self}/{MANIFEST} is damaged, or is not clsweep's ({error!r}). Choose another "
                "folder, and move `trainings` and `trials` into it afterwards to keep finished "
                "work."
            ) from None

    def write_manifest(self, manifest: Manifest) -> None:
        self.root.write(MANIFEST, manifest.encode())

    def histories(self, trials: Iterable[Trial]) -> dict[str, History]:
        """By training: those of `trials`, and all others that the folder has, from one listing."""
        training_of = {trial.id: trial.training_id for trial in trials}
        own = self._listing(TRAININGS)
        earlier: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for trial_id, names in self._listing(format1.TRIALS).items():
            training_id = training_of.get(trial_id) or self._format_1_training(trial_id, names)
            earlier[training_id][trial_id] = names
        histories = {
            one: History(self.root, one, own.get(one, []), earlier.get(one, {}))
            for one in {*training_of.values(), *own, *earlier}
        }
        self.read_ahead(histories[one] for one in set(training_of.values()))
        return histories

    def history(self, histories: dict[str, History], training_id: str) -> History:
        """From what `histories` gave, to which a training that has not begun is added."""
        if training_id not in histories:
            histories[training_id] = History(self.root, training_id, [], {})
        return histories[training_id]

    def read_ahead(self, histories: Iterable[History]) -> None:
        """Their results and failures, if the folder is remote."""
        paths = (
            f"{attempt.folder}/{name}".removeprefix(f"{self}/")
            for history in histories
            for attempt in history.attempts
            for name in (RESULT, FAILURE)
            if name in attempt.files
        )
        self.index.read_ahead(paths)

    def settle(self) -> None:
        """No attempt will be added from here on, so a bucket need not be listed again."""
        self.settled = self._latest

    def _listing(self, subfolder: str) -> Listing:
        if subfolder in self.settled:
            return self.settled[subfolder]
        files = defaultdict(list)
        for name in (self.root / subfolder).names(recursive=True):
            folder, _, rest = name.partition("/")
            if rest:
                files[folder].append(rest)
        if not self.root.is_local:
            self._latest[subfolder] = files
        return files

    def _format_1_training(self, trial_id: str, names: list[str]) -> str:
        """The trial's own id stands in if no attempt got far enough to say."""
        for attempt in list_attempts(self.root / format1.TRIALS / trial_id, names, trial_id):
            for trial in attempt.trials():
                return trial.training_id
        return trial_id

    def has_code(self, code: Code) -> bool:
        return all(map((self.root / CODE / code.fingerprint).has, code.files))

    def keep_code(self, code: Code) -> None:
        copy = self.root / CODE / code.fingerprint
        for name in code.files:
            copy.write(name, Path(str(code.root), name).read_bytes())

    def kept_code(self, code: Code) -> Code:
        """`code`, with its root at this folder's copy or, if that is remote, at a local one."""
        if not code.root:
            return code
        copy = self.root / CODE / code.fingerprint
        local = copy if copy.is_local else Folder.at(cache_folder() / "code" / code.fingerprint)
        for name in code.files:
            if not copy.has(name):
                raise InputError(f"{copy}/{name} is missing. Run the sweep from its file again.")
            if not local.has(name):
                local.write(name, copy.read(name))
        return replace(code, root=local.path, original_root=code.home)

    def has_input(self, path: str, version: str) -> bool:
        """Whether there is a copy of the user's file in that version."""
        return (self.root / FILES / version).has(Path(path).name)

    def keep_input(self, path: str, version: str) -> None:
        """Unless the file is no longer that version."""
        if not self.has_input(path, version) and file_fingerprint(path) == version:
            content = Path(path).read_bytes()
            if content_fingerprint(path, content) == version:
                (self.root / FILES / version).write(Path(path).name, content)

    def read_input(self, path: str, version: str) -> bytes:
        return (self.root / FILES / version).read(Path(path).name)

    def data(self, data_id: str) -> Folder:
        return self.root / DATA / data_id

    def local(self, manifest: Manifest) -> Path:
        """Where files go that need a real disk: the folder itself, or else a place in the cache."""
        path = (
            Path(self.root.path) if self.root.is_local else cache_folder() / "sweeps" / manifest.id
        )
        path.mkdir(parents=True, exist_ok=True)
        return path
