"""Which files a folder holds, and which split each belongs to."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

TRAIN, TEST, VALIDATION = {"train", "training"}, {"test", "testing"}, {"val", "valid", "validation"}


def natural(text: str) -> list[str | int]:
    """A sort key under which `2` comes before `10`."""
    pieces = re.split(r"([0-9]+)", text)
    return [int(piece) if place % 2 else piece for place, piece in enumerate(pieces)]


def walk(folder: Path) -> Iterator[Path]:
    """Every file under `folder` in natural order, but for hidden ones and those of archivers."""
    with os.scandir(folder) as scan:
        entries = sorted(scan, key=lambda entry: (natural(entry.name), entry.name))
    for entry in entries:
        if entry.name.startswith(".") or entry.name in ("__MACOSX", "@eaDir"):
            continue
        if entry.is_dir():
            yield from walk(folder / entry.name)
        else:
            yield folder / entry.name


def by_split(words: dict[Path, set[str]]) -> dict[bool, list[Path]]:
    """Group files, given the words that name each, by whether they are test data.

    A validation split stands in for a missing test split, and is otherwise left out.
    """
    train, test, validation = (
        [file for file, found in words.items() if found & names]
        for names in (TRAIN, TEST, VALIDATION)
    )
    held_out = test or validation
    if not train:
        others = {*test, *validation}
        train = [file for file in words if file not in others]
    if not train:
        return {False: held_out}
    return {False: train, True: held_out} if held_out else {False: train}
