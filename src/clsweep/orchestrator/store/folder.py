"""A sweep's folder: its manifest, and its copies of the user's code and data."""

from __future__ import annotations

import json
import os
import re
import uuid
from collections import defaultdict
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path

from clsweep.errors import InputError
from clsweep.files import PARTIAL, Folder, cache_folder
from clsweep.orchestrator.store.history import History
from clsweep.orchestrator.sweep.records import Code, Sweep

FORMAT = 1
MANIFEST, CLAIM = "sweep.json", "driver.json"
HARMLESS = re.compile(rf"\..*|Thumbs\.db|lost\+found|{CLAIM}|.*{PARTIAL}|nohup\.out")
"""What a folder may hold and still count as empty."""


@dataclass(frozen=True)
class Manifest:
    sweep: Sweep
    id: str = field(default_factory=lambda: uuid.uuid4().hex[:16])
    """Tells this folder's runs from those of other folders on a shared MLflow server."""
    kept: dict[str, list[str]] = field(default_factory=dict)
    """For a fingerprint of a learner's code, the earlier ones that the user kept beside it."""


class SweepFolder:
    def __init__(self, place: str | os.PathLike[str]) -> None:
        self.root = Folder.at(place)

    def __str__(self) -> str:
        return str(self.root)

    def manifest(self) -> Manifest:
        if manifest := self.manifest_if_any():
            return manifest
        raise InputError(f"{self} holds no sweep. Give the folder that `clsweep run` wrote.")

    def manifest_if_any(self) -> Manifest | None:
        """None if the folder is missing or empty. Refuses one that holds something else."""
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
            return None if text is None else self._parse(text)
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(
                f"{self}/{MANIFEST} is damaged, or is not clsweep's ({error!r}). Choose another "
                "folder, and move `trials` into it afterwards to keep finished work."
            ) from None

    def _parse(self, text: bytes) -> Manifest:
        plain = json.loads(text)
        if plain["format"] > FORMAT:
            raise InputError(
                f"{self} has format {plain['format']}, and this clsweep reads up to {FORMAT}. "
                "Upgrade clsweep."
            )
        return Manifest(Sweep.from_plain(plain["sweep"]), plain["id"], plain["kept"])

    def write_manifest(self, manifest: Manifest) -> None:
        sweep = manifest.sweep

        def plain(record: object) -> dict[str, object]:
            return {name: getattr(record, name) for name in record.__dataclass_fields__}  # type: ignore[attr-defined]

        content = {"format": FORMAT, "id": manifest.id, "kept": manifest.kept, "sweep": sweep}
        self.root.write(MANIFEST, json.dumps(content, default=plain).encode())

    def trial(self, trial_id: str) -> Folder:
        return self.root / "trials" / trial_id

    def history(self, trial_id: str) -> History:
        folder = self.trial(trial_id)
        return History(folder, folder.names(recursive=True))

    def histories(self, trial_ids: Iterable[str]) -> dict[str, History]:
        """From one listing of the whole folder."""
        files = defaultdict(list)
        for name in (self.root / "trials").names(recursive=True):
            trial_id, _, rest = name.partition("/")
            files[trial_id].append(rest)
        histories = {one: History(self.trial(one), files[one]) for one in trial_ids}
        if not self.root.is_local:
            with ThreadPoolExecutor(32) as pool:
                list(pool.map(lambda history: history.state, histories.values()))
        return histories

    def has_code(self, code: Code) -> bool:
        return all(map((self.root / "code" / code.fingerprint).has, code.files))

    def keep_code(self, code: Code) -> None:
        copy = self.root / "code" / code.fingerprint
        for name in code.files:
            copy.write(name, Path(str(code.root), name).read_bytes())

    def kept_code(self, code: Code) -> Code:
        """`code`, with its root at this folder's copy or, if that is remote, at a local one."""
        if not code.root:
            return code
        copy = self.root / "code" / code.fingerprint
        local = copy if copy.is_local else Folder.at(cache_folder() / "code" / code.fingerprint)
        for name in code.files:
            if not copy.has(name):
                raise InputError(f"{copy}/{name} is missing. Run the sweep from its file again.")
            if not local.has(name):
                local.write(name, copy.read(name))
        return replace(code, root=local.path)

    def data(self, data_id: str) -> Folder:
        return self.root / "data" / data_id

    def local(self, manifest: Manifest) -> Path:
        """Where files go that need a real disk: the folder itself, or else a place in the cache."""
        path = (
            Path(self.root.path) if self.root.is_local else cache_folder() / "sweeps" / manifest.id
        )
        path.mkdir(parents=True, exist_ok=True)
        return path
