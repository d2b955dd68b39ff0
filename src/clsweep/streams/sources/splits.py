"""Which files a folder holds, and which split each belongs to."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from clsweep.errors import InputError

SPLIT_WORDS = {
    "train": {"train", "training"},
    "test": {"test", "testing"},
    "validation": {"val", "valid", "validation", "dev", "eval"},
}
"""The words in a file's or folder's name that say which split it is."""


def natural_key(text: str) -> list[str | int]:
    """A sort key under which `2` comes before `10`."""
    pieces = re.split(r"([0-9]+)", text)
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)]


def walk(folder: Path) -> Iterator[Path]:
    """Every file under `folder` in natural order, but for hidden ones and those of archivers."""
    with os.scandir(folder) as scan:
        entries = sorted(scan, key=lambda entry: (natural_key(entry.name), entry.name))
    for entry in entries:
        if entry.name.startswith(".") or entry.name in ("__MACOSX", "@eaDir"):
            continue
        if entry.is_dir():
            yield from walk(folder / entry.name)
        else:
            yield folder / entry.name


def split_named(name: str) -> str | None:
    """train, test or validation, if a word of `name` says so."""
    words = set(re.findall("[a-z]+", name.lower()))
    found = [split for split, known in SPLIT_WORDS.items() if words & known]
    if len(found) > 1:
        raise InputError(f"{name} is named for both {found[0]} and {found[1]}. Rename it.")
    return found[0] if found else None


def by_split(splits: dict[Path, str | None]) -> dict[bool, list[Path]]:
    """Group files, given the split that each is named for, by whether they are test data.

    A validation split stands in for a missing test split, and is otherwise left out.
    """
    train, test, validation, unnamed = (
        [file for file, named in splits.items() if named == split] for split in (*SPLIT_WORDS, None)
    )
    if train and unnamed:
        raise InputError(
            f"{unnamed[0]} lies beside a train split, and is in no split. Move it into one, or "
            "out of the data set."
        )
    train = train or unnamed
    held_out = test or validation
    if train and held_out:
        return {False: train, True: held_out}
    return {False: train or held_out}  # A lone split is for training, whatever its name.
