"""A data set in the one form that trials read: a folder with raw uint8 pixels and an index."""

from __future__ import annotations

import contextlib
import hashlib
import io
import json
import math
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from clsweep.files import Folder, cache_folder, digest

PIXELS = "pixels.u8"
"""The file of all images, as the raw bytes of uint8 (N, C, H, W)."""
INDEX = "index.npz"
"""The file of `labels` and `is_test`."""
DESCRIPTION = "dataset.json"
"""The file of `id`, `shape` and `classes`."""
CHECKED = "checked.txt"
"""In the cache: the files' sizes and change times when they last hashed to the id."""


def hash_content(
    shape: Sequence[int],
    classes: Sequence[str],
    pixels_hash: str,
    labels: np.ndarray,
    is_test: np.ndarray,
) -> str:
    """A data set's id."""
    index_hash = hashlib.sha256(labels.astype("<i8").tobytes() + is_test.tobytes()).hexdigest()
    return digest([shape, classes, pixels_hash, index_hash])


@dataclass(frozen=True, eq=False)
class Dataset:
    folder: Folder
    id: str
    """A hash of the content."""
    shape: tuple[int, int, int]
    """Channels, height, width."""
    classes: tuple[str, ...]
    """Empty if the images have no labels."""
    labels: np.ndarray
    """Each row's class, as an index into `classes`: (N,). All 0 if there are none."""
    is_test: np.ndarray
    """A mask of the test split, (N,)."""

    @staticmethod
    def open(folder: Folder) -> Dataset:
        about = json.loads(folder.read(DESCRIPTION))
        index = np.load(io.BytesIO(folder.read(INDEX)))
        shape, classes = tuple(about["shape"]), tuple(about["classes"])
        return Dataset(folder, about["id"], shape, classes, index["labels"], index["is_test"])

    @staticmethod
    def cached(content_id: str) -> Dataset | None:
        """None if the cache lacks it, or if its files no longer hash to its id."""
        path = cache_folder() / "datasets" / content_id
        folder = Folder.at(path)
        try:
            stats = [(path / name).stat() for name in (PIXELS, INDEX, DESCRIPTION)]
            stamp = repr([(one.st_size, one.st_ctime_ns) for one in stats]).encode()
            dataset = Dataset.open(folder)
            if folder.has(CHECKED) and folder.read(CHECKED) == stamp:
                return dataset
            with (path / PIXELS).open("rb") as file:
                pixels_hash = hashlib.file_digest(file, "sha256").hexdigest()
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            return None
        index = (dataset.labels, dataset.is_test)
        if hash_content(dataset.shape, dataset.classes, pixels_hash, *index) != content_id:
            return None
        with contextlib.suppress(OSError):  # The cache may be read-only.
            folder.write(CHECKED, stamp, durable=False)
        return dataset

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def image_bytes(self) -> int:
        return math.prod(self.shape)

    def copy_to(self, folder: Folder) -> None:
        """Copy the data set unless it is there. The description goes last, and marks it whole."""
        if not folder.has(DESCRIPTION):
            self.folder.copy(PIXELS, folder)
            for name in (INDEX, DESCRIPTION):
                folder.write(name, self.folder.read(name))


def stratified(labels: np.ndarray, share: float, random: np.random.Generator) -> np.ndarray:
    """Choose `share` of each class at random: `labels` (N,) to a mask (N,).

    Of a class with two or more rows, at least one is chosen and at least one is left.
    """
    mask = np.zeros(len(labels), bool)
    for rows in group_by(labels).values():
        count = min(max(1, round(share * len(rows))), len(rows) - 1)
        mask[random.permutation(rows)[:count]] = True
    return mask


def group_by(keys: np.ndarray) -> dict[int, np.ndarray]:
    """For each value in `keys` (N,), the indices at which it occurs. Both are in rising order."""
    order = np.argsort(keys, kind="stable")
    values, starts = np.unique(keys[order], return_index=True)
    return dict(zip(values.tolist(), np.split(order, starts[1:]), strict=False))
