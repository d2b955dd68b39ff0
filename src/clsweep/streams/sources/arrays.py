"""Images or vectors kept as arrays: `.npy`, `.npz` and IDX files."""

import gzip
import re
import shutil
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from clsweep.errors import InputError
from clsweep.streams.sources import columns, splits
from clsweep.streams.sources.pixels import Mapped, array_loaders
from clsweep.streams.sources.source import Account, DataSettings, Part, Source
from clsweep.streams.sources.tables import Table, read_table

NUMPY = (".npy", ".npz")
IDX_NAME = re.compile(r"(images|labels)[-.]idx\d[-.]\w+(\.gz)?$", re.IGNORECASE)
IDX_TYPES = {8: "u1", 9: "i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}
"""The dtype for each type code in an IDX header."""
DATA_WORDS = {"x", "image", "img", "data", "feature", "feat", "embedding", "emb", "vector"}
MASK_WORDS = {"mask", "idx", "index", "indices", "is"}
LABEL_WORDS = {"y", "label", "target"}
UNREADABLE = (OSError, EOFError, ValueError, zipfile.BadZipFile, zlib.error)

Arrays = Mapping[str, Callable[[], Mapped]]
"""By name. Each is unpacked only if it is needed."""


def numpy(files: Sequence[Path], listings: Sequence[Path], settings: DataSettings) -> Source:
    """A listing has a row for each of an array's."""
    place = str(files[0] if len(files) == 1 else files[0].parent)

    def read(scratch: Path, account: Account) -> list[Part]:
        arrays = {}
        for file in files:
            if file.suffix.lower() == ".npy":
                arrays[file.stem] = partial(_map_npy, file, str(file))
                continue
            prefix = f"{file.stem}/" if len(files) > 1 else ""
            for member in _members(file):
                unpack = partial(_map_member, file, member, scratch / file.name)
                arrays[prefix + member.removesuffix(".npy")] = unpack
        return _parts(place, arrays, listings, settings, account)

    return Source([*files, *listings], read)


def _members(path: Path) -> list[str]:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist()
    except UNREADABLE as error:
        raise InputError(f"{path} is not an .npz file: {error}.") from None


def _map_member(path: Path, member: str, scratch: Path) -> Mapped:
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = Path(archive.extract(member, scratch))
    except UNREADABLE as error:
        raise InputError(f"{path}: {member} is damaged ({error}).") from None
    return _map_npy(unpacked, f"{path}: {member}")


def _map_npy(path: Path, name: str) -> Mapped:
    mapped = partial(np.load, path, mmap_mode="r")
    try:
        mapped()
    except UNREADABLE as error:
        raise InputError(f"{name} is not a plain array of numbers or text ({error}).") from None
    return mapped


def idx(files: Sequence[Path], settings: DataSettings) -> Source:
    # Where a file is there both zipped and not, the unzipped one is read.
    named = {re.sub(r"(?i)\.gz$", "", file.name): file for file in sorted(files, reverse=True)}

    def read(scratch: Path, account: Account) -> list[Part]:
        arrays = {name: partial(_map_idx, file, scratch) for name, file in named.items()}
        return _parts(str(files[0].parent), arrays, [], settings, account)

    return Source(files, read)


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

        def mapped() -> np.ndarray:
            return np.memmap(plain, IDX_TYPES[kind], "r", 4 + 4 * rank, shape)

        mapped()
    except UNREADABLE as error:
        raise InputError(f"{path} is damaged or cut short: {error}.") from None
    return mapped


def _parts(
    place: str, arrays: Arrays, listings: Sequence[Path], settings: DataSettings, account: Account
) -> list[Part]:
    """Arrays go together by the split in their names, as `x_train` and `y_train` do."""
    by_split: dict[str | None, dict[str, str]] = defaultdict(dict)
    for name in arrays:
        by_split[splits.split_named(name)][_without_split(name)] = name
    masks = _take_masks(by_split)
    if "train" in by_split:  # Such as the names of the classes.
        account.passed_over += [f"the array {name}" for name in by_split.pop(None, {}).values()]
    data = {split: _data_array(place, names, settings) for split, names in by_split.items()}
    if not any(data.values()):
        raise InputError(
            f"{place} holds {', '.join(arrays) or 'nothing'}, and it is not clear which are the "
            "images or vectors. Set stream.image_column to that array's name."
        )
    mapped = {split: arrays[by_split[split][name]]() for split, name in data.items() if name}
    loaders = array_loaders(place, list(mapped.values()), settings)
    found = []
    for (split, array), load in zip(mapped.items(), loaders, strict=True):
        others = {key: name for key, name in by_split[split].items() if key != data[split]}
        cells = _columns(place, arrays, others, len(array()), settings, account)
        for file in listings:
            if len(mapped) == 1 or splits.split_named(file.name) == split:
                cells |= _listed(read_table(file), len(array()))
        table = Table(place, cells, len(array()))
        label = columns.label_column(table, settings, ())
        if split in ("train", None) or len(mapped) == 1:
            if not label:
                columns.refuse_overlooked_classes(table, settings, ())
            columns.note(table, label, (), settings, account)
        by_row = _masked(place, arrays, masks, len(table)) or columns.row_splits(table, settings)
        found += columns.parts(
            table, table.values(label) if label else None, by_row or split, load, settings
        )
    return found


def _take_masks(by_split: dict[str | None, dict[str, str]]) -> dict[str, str]:
    """By split, such arrays as `train_mask` or `test_idx`, which choose rows of the others."""
    masks = {}
    for split, names in list(by_split.items()):
        if split and None in by_split and len(names) == 1 and MASK_WORDS.issuperset(names):
            [masks[split]] = by_split.pop(split).values()
    return masks


def _masked(place: str, arrays: Arrays, masks: Mapping[str, str], count: int) -> list[str]:
    """Each row's split, if there are masks. A row in none is for training, unless that has one."""
    found = np.full(count if masks else 0, "extra" if "train" in masks else "train", object)
    is_taken = np.zeros(count, bool)
    for split, name in masks.items():
        rows = np.asarray(arrays[name]()())
        if rows.shape == (count,) and np.isin(rows, (0, 1)).all():
            rows = np.flatnonzero(rows)
        is_valid = rows.ndim == 1 and rows.dtype.kind in "iu" and np.isin(rows, range(count)).all()
        if not is_valid or is_taken[rows].any():
            raise InputError(f"{place}: {name} must choose rows that no other split has.")
        found[rows], is_taken[rows] = split, True
    return found.tolist()


def _without_split(name: str) -> str:
    """`x` for `x_train`, and `label` for `t10k-labels-idx1-ubyte`."""
    if match := IDX_NAME.search(name):
        return match[1].lower().removesuffix("s")
    if not splits.split_named(name):
        return name
    return "_".join(word for word in splits.words(name) if not splits.split_named(word))


def _says(name: str, meaning: set[str]) -> bool:
    words = {word.removesuffix("s") for word in splits.words(name)}
    return bool(words & meaning) and not words & {"name", "id", "path", "file"}


def _data_array(place: str, names: Mapping[str, str], settings: DataSettings) -> str | None:
    if wanted := settings.image_column:
        found = [name for name in names if wanted.lower() in (name.lower(), names[name].lower())]
    else:
        others = [name for name in names if not _says(name, LABEL_WORDS)]
        found = [name for name in others if _says(name, DATA_WORDS)]
        found = found or (others if len(others) == 1 else [])
    if len(found) > 1:
        raise InputError(
            f"{place} has both {names[found[0]]} and {names[found[1]]}. Set stream.image_column "
            f"to {found[0]} or {found[1]}."
        )
    return found[0] if found else None


def _columns(
    place: str,
    arrays: Arrays,
    names: Mapping[str, str],
    count: int,
    settings: DataSettings,
    account: Account,
) -> dict[str, Sequence[Any]]:
    """The arrays that have a value for each row."""
    found = {}
    for key, name in names.items():
        is_label = _says(key, LABEL_WORDS) or key == settings.label_column
        try:
            array = arrays[name]()()
        except InputError:
            if is_label:
                raise
            array = np.zeros(())
        if is_label and array.shape[:1] != (count,):
            raise InputError(f"{place} has {count} images but {array.size} labels in {name}.")
        if is_label or array.shape in ((count,), (count, 1)):
            flat = _flat(place, array)
            found[key] = (flat.astype(str) if flat.dtype.kind == "M" else flat).tolist()
        else:
            account.passed_over.append(f"the array {name}")
    return found


def _listed(table: Table, count: int) -> dict[str, Sequence[Any]]:
    if len(table) != count:
        raise InputError(
            f"{table.place} has {len(table):,} rows, and the array beside it {count:,}. If it is "
            "not about that array, set stream.listing to none."
        )
    if len(table.names) == 1 and table.names[0] == "column1":  # Nothing but labels.
        return {"label": table.values("column1")}
    return {name: table.values(name) for name in table.names}


def _flat(place: str, labels: np.ndarray) -> np.ndarray:
    """Labels as (N,), from (N,), (N, 1) or one-hot (N, classes)."""
    if labels.ndim == 2 and labels.shape[1] == 1:
        return np.array(labels[:, 0])
    if labels.ndim == 2 and np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all():
        return labels.argmax(1)
    if labels.ndim != 1:
        raise InputError(f"{place}: labels of shape {labels.shape} are not one class per image.")
    return np.array(labels)
