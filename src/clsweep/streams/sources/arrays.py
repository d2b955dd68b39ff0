"""Images kept as arrays: `.npz` and IDX files."""

import gzip
import re
import shutil
import zipfile
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from clsweep.errors import InputError
from clsweep.streams.sources.pixels import array_parts
from clsweep.streams.sources.source import DataSettings, Part, Source

IDX_NAME = re.compile(r"(images|labels)[-.]idx\d[-.]\w+(\.gz)?$", re.IGNORECASE)
IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
"""The dtype for each type code in an IDX header."""
IMAGE_WORDS = {"x", "image", "images", "img", "imgs", "data"}
LABEL_WORDS = {"y", "label", "labels", "target", "targets"}
UNREADABLE = (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error)

Mapped = Callable[[], np.ndarray]
"""Maps an array's file into memory afresh."""


def npz(path: Path, settings: DataSettings) -> Source:
    def read(scratch: Path) -> list[Part]:
        def unpack(member: str) -> Mapped:
            try:
                mapped = partial(np.load, archive.extract(member, scratch), mmap_mode="r")
                mapped()
            except UNREADABLE as error:
                raise InputError(
                    f"{path}: {member} is not a plain array of numbers or text ({error})."
                ) from None
            return mapped

        try:
            archive = zipfile.ZipFile(path)
        except UNREADABLE as error:
            raise InputError(f"{path} is not an .npz file: {error}.") from None
        with archive:
            names = {member.removesuffix(".npy"): member for member in archive.namelist()}
            if list(names) == ["arr_0"]:
                names = {"images": names["arr_0"]}
            return _parts(str(path), list(names), lambda name: unpack(names[name]), settings)

    return Source([path], read)


def idx(files: Sequence[Path], settings: DataSettings) -> Source:
    # Where a file is there both zipped and not, the unzipped one is read.
    named = {re.sub(r"(?i)\.gz$", "", file.name): file for file in sorted(files, reverse=True)}

    def read(scratch: Path) -> list[Part]:
        place = str(files[0].parent)
        return _parts(place, list(named), lambda name: _map_idx(named[name], scratch), settings)

    return Source(list(named.values()), read)


def _map_idx(path: Path, scratch: Path) -> Mapped:
    try:
        plain = path
        if path.suffix.lower() == ".gz":
            plain = scratch / path.stem
            with gzip.open(path) as packed, plain.open("wb") as unpacked:
                shutil.copyfileobj(packed, unpacked)
        with plain.open("rb") as file:
            *zeros, kind, rank = file.read(4)
            if zeros != [0, 0] or kind not in IDX_TYPES:
                raise ValueError("it has no IDX header")
            shape = tuple(np.frombuffer(file.read(4 * rank), ">u4").tolist())
        mapped = partial(np.memmap, plain, IDX_TYPES[kind], "r", 4 + 4 * rank, shape)
        mapped()
    except UNREADABLE as error:
        raise InputError(f"{path} is damaged or cut short: {error}.") from None
    return mapped


def _parts(
    place: str, names: list[str], unpack: Callable[[str], Mapped], settings: DataSettings
) -> list[Part]:
    """Pair images with labels by the words in their names, such as `x_train` and `y_train`."""
    found: dict[tuple[bool, str], str] = {}  # By whether it is test data, and what it holds.
    unplaced = []
    for name in names:
        words = set(re.findall(r"[a-z0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))
        if words & {"val", "valid", "validation", "names"}:
            continue
        if not words & (IMAGE_WORDS | LABEL_WORDS):
            unplaced.append(name)
            continue
        role = (bool(words & {"test", "t10k"}), "labels" if words & LABEL_WORDS else "images")
        if found.setdefault(role, name) != name:
            raise InputError(f"{place} has both {found[role]} and {name}. Keep one of them.")
    if (False, "images") not in found or (unplaced and (False, "labels") not in found):
        raise InputError(
            f"{place} holds {', '.join(names) or 'nothing'}, and it is not clear which are the "
            "images and the labels. Name them x_train, y_train, x_test and y_test, or images and "
            "labels."
        )
    splits = {}
    for is_test in (False, True):
        if images := found.get((is_test, "images")):
            labels = found.get((is_test, "labels"))
            splits[is_test] = unpack(images), _flat(place, unpack(labels)()) if labels else None
    return array_parts(place, splits, settings)


def _flat(place: str, labels: np.ndarray) -> np.ndarray:
    """Labels as (N,), from (N,), (N, 1) or one-hot (N, classes)."""
    if labels.ndim == 2 and labels.shape[1] == 1:
        return np.array(labels[:, 0])
    if labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        return labels.argmax(1)
    if labels.ndim != 1:
        raise InputError(f"{place}: labels of shape {labels.shape} are not one class per image.")
    return np.array(labels)
