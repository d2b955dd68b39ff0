"""A data set in the one form that trials read: a folder with its raw rows and an index."""

import contextlib
import hashlib
import io
import json
import math
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from clsweep.files import Folder, cache_folder, digest

PIXELS = "pixels.u8"
"""The file of all rows, as the raw bytes of uint8 images (N, C, H, W) or float32 vectors (N, D)."""
INDEX = "index.npz"
"""The file of `labels`, `is_test`, `originals` and the columns."""
SOURCE = "dataset"
"""The column that says which of several data sets a row is from."""
COLUMN = "column "
"""What a column's name has before it there."""
DESCRIPTION = "dataset.json"
"""The file of `id`, `shape` and `classes`."""
CHECKED = "checked.txt"
"""In the cache: the files' sizes and change times when they last hashed to the id."""
RUN_BYTES = 8 << 20
"""How much of a large array is read at a time."""


def hash_content(
    shape: Sequence[int],
    classes: Sequence[str],
    pixels_hash: str,
    labels: np.ndarray,
    is_test: np.ndarray,
    columns: Mapping[str, np.ndarray],
) -> str:
    """A data set's id."""
    index_hash = hashlib.sha256(labels.astype("<i8").tobytes() + is_test.tobytes()).hexdigest()
    column_hashes = [
        [name, str(values.dtype), hashlib.sha256(values.tobytes()).hexdigest()]
        for name, values in sorted(columns.items())
    ]
    return digest([shape, classes, pixels_hash, index_hash, *column_hashes])


def cache_path(content_id: str) -> Path:
    """Of a data set's folder in the cache."""
    return cache_folder() / "datasets" / content_id


def row_hashes(rows: np.ndarray) -> bytes:
    """Eight bytes for each of contiguous (N, ...) rows."""
    return b"".join(hashlib.blake2b(row, digest_size=8).digest() for row in rows)


def first_copies(hashes: bytes | bytearray) -> np.ndarray:
    """From all rows' hashes, for each the first row with the same content: (N,)."""
    _, first, which = np.unique(np.frombuffer(hashes, np.uint64), True, True)
    return first[which]


@dataclass(frozen=True, eq=False)
class Dataset:
    folder: Folder
    id: str
    """A hash of the content."""
    shape: tuple[int, ...]
    """Of one row: channels, height and width, or a vector's length."""
    classes: tuple[str, ...]
    """Empty if the images have no labels."""
    labels: np.ndarray
    """Each row's class, as an index into `classes`: (N,). All 0 if there are none."""
    is_test: np.ndarray
    """A mask of the test split, (N,)."""
    columns: Mapping[str, np.ndarray] = field(default_factory=dict)
    """Those that the settings have asked for, each (N,)."""
    stored_originals: np.ndarray | None = None

    @staticmethod
    def open(folder: Folder) -> Dataset:
        about = json.loads(folder.read(DESCRIPTION))
        index = np.load(io.BytesIO(folder.read(INDEX)))
        shape, classes = tuple(about["shape"]), tuple(about["classes"])
        columns = {key.removeprefix(COLUMN): index[key] for key in index if key.startswith(COLUMN)}
        arrays = (index["labels"], index["is_test"], columns, index.get("originals"))
        return Dataset(folder, about["id"], shape, classes, *arrays)

    @staticmethod
    def cached(content_id: str) -> Dataset | None:
        """None if the cache lacks it, or if its files no longer hash to its id."""
        path = cache_path(content_id)
        folder = Folder.at(path)
        try:
            stats = [(path / name).stat() for name in (PIXELS, INDEX, DESCRIPTION)]
            stamp = repr([(one.st_size, one.st_ctime_ns) for one in stats]).encode()
            dataset = Dataset.open(folder)
            if folder.has(CHECKED) and folder.read(CHECKED) == stamp:
                return dataset
            with (path / PIXELS).open("rb") as file:
                pixels_hash = hashlib.file_digest(file, "sha256").hexdigest()
        except OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile:
            return None
        index = (dataset.labels, dataset.is_test, dataset.columns)
        if hash_content(dataset.shape, dataset.classes, pixels_hash, *index) != content_id:
            return None
        with contextlib.suppress(OSError):  # The cache may be read-only.
            folder.write(CHECKED, stamp, durable=False)
        return dataset

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def holds_vectors(self) -> bool:
        return len(self.shape) == 1

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float32 if self.holds_vectors else np.uint8)

    @property
    def image_bytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    @cached_property
    def originals(self) -> np.ndarray:
        """For each row, the first with the same content: (N,). A sweep of format 1 stores none."""
        if self.stored_originals is not None:
            return self.stored_originals
        return first_copies(b"".join(map(row_hashes, self.runs())))

    def runs(self) -> Iterator[np.ndarray]:
        """All rows in order, some at a time."""
        size = max(1, RUN_BYTES // self.image_bytes) * self.image_bytes
        with self.folder.system.open_input_file(f"{self.folder.path}/{PIXELS}") as file:
            while data := file.read(size):
                yield np.frombuffer(data, self.dtype).reshape(-1, *self.shape)

    def copy_to(self, folder: Folder) -> None:
        """Copy the data set unless it is there. The description goes last, and marks it whole."""
        if not folder.has(DESCRIPTION):
            self.folder.copy(PIXELS, folder)
            for name in (INDEX, DESCRIPTION):
                folder.write(name, self.folder.read(name))


def held_out(
    labels: np.ndarray, originals: np.ndarray, share: float, random: np.random.Generator
) -> np.ndarray:
    """Choose `share` of each class at random: `labels` (N,) to a mask (N,).

    Rows with the same `originals` (N,) count as one, and go the same way. Of a class with two or
    more such, at least one is chosen and at least one is left.
    """
    _, first, which = np.unique(originals, return_index=True, return_inverse=True)
    distinct, mask = np.sort(first), np.zeros(len(labels), bool)
    for places in group_by(labels[distinct]).values():
        count = min(max(1, round(share * len(places))), len(places) - 1)
        mask[random.permutation(distinct[places])[:count]] = True
    return mask[first[which]]


def group_by(keys: np.ndarray) -> dict[int, np.ndarray]:
    """For each value in `keys` (N,), the indices at which it occurs. Both are in rising order."""
    order = np.argsort(keys, kind="stable")
    values, starts = np.unique(keys[order], return_index=True)
    return dict(zip(values.tolist(), np.split(order, starts[1:]), strict=False))
