"""A bucket's copy of its small records in one file, so that reading them all takes one request.

The records are written once, so a copy stays true. Which ones exist is told by a listing alone.
The file is gzipped JSON Lines of [path, text], and may be deleted at any time.
"""

import contextlib
import gzip
import json
import zlib
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor

from clsweep.files import Folder

INDEX = "index/records.jsonl.gz"
PARALLEL_READS = 32


class Index:
    """Paths are under the sweep's folder. On a disk, which needs no index, it does nothing."""

    def __init__(self, root: Folder) -> None:
        self._root = root
        self._stored: dict[str, bytes] = {}
        """As the file was when it was last read."""

    def _read(self) -> dict[str, bytes]:
        try:
            lines = gzip.decompress(self._root.read(INDEX)).splitlines()
            return {path: text.encode() for path, text in map(json.loads, lines)}
        except OSError, EOFError, ValueError, zlib.error:
            return {}

    def read_ahead(self, paths: Iterable[str]) -> None:
        """Have the folder hold copies of these records, which a listing has shown."""
        if self._root.is_local:
            return
        top, copies = self._root.path, self._root.copies
        wanted = [path for path in paths if f"{top}/{path}" not in copies]
        if any(path not in self._stored for path in wanted):
            self._stored = self._read()
        found = {path: self._stored[path] for path in wanted if path in self._stored}
        found |= fetch(self._root, [path for path in wanted if path not in found])
        copies.update({f"{top}/{path}": data for path, data in found.items()})

    def records(self) -> dict[str, bytes]:
        """Those that have been read ahead."""
        top = f"{self._root.path}/"
        return {path.removeprefix(top): data for path, data in self._root.copies.items()}

    def is_current(self) -> bool:
        """Whether the file has just those."""
        return self._stored.keys() == self.records().keys()


def fetch(root: Folder, paths: list[str]) -> dict[str, bytes]:
    """Many at once, but for those that are gone or damaged."""

    def read(path: str) -> bytes | None:
        with contextlib.suppress(FileNotFoundError, ValueError):
            json.loads((data := root.read(path)).decode())
            return data
        return None

    with ThreadPoolExecutor(PARALLEL_READS) as pool:
        return {path: data for path, data in zip(paths, pool.map(read, paths), strict=True) if data}


def encode(records: Mapping[str, bytes]) -> bytes:
    """What this gives can be appended to the file."""
    lines = (json.dumps([path, data.decode()]) + "\n" for path, data in records.items())
    return gzip.compress("".join(lines).encode(), compresslevel=6)
