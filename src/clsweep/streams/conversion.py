"""Write rows, with their labels and columns, as a data set in the cache."""

import hashlib
import json
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from clsweep.errors import InputError
from clsweep.files import Folder
from clsweep.randomness import generator
from clsweep.streams import dataset
from clsweep.streams.dataset import COLUMN, DESCRIPTION, INDEX, PIXELS, Dataset
from clsweep.streams.sources import columns, splits
from clsweep.streams.sources.labels import number_classes
from clsweep.streams.sources.pixels import finish
from clsweep.streams.sources.source import Account, DataSettings, Part, Runs

TEST_SHARE = 0.2
"""Of each class, held out when the source has no test split."""
MAX_SIDE = 512
"""In pixels. Larger images must be resized."""
MAX_WIDTH = 3 * MAX_SIDE**2
"""Of a vector."""


@dataclass(frozen=True)
class Content:
    """A data set that has yet to be written. Each array is (N,)."""

    name: str
    runs: Callable[[], Runs]
    classes: Sequence[str]
    labels: np.ndarray
    is_test: np.ndarray
    """If it marks no row, some are held out."""
    columns: Mapping[str, np.ndarray]


def from_parts(parts: list[Part], settings: DataSettings, account: Account) -> Content:
    name = settings.name
    if sum(part.count for part in parts) < 2:
        raise InputError(f"{name} has too few images to train and test on.")
    train, test = splits.choose([part for part in parts if part.count], account)
    parts = [*train, *test]
    classes, labels = number_classes(train, test, name)
    is_test = np.arange(len(labels)) >= sum(part.count for part in train)
    found = {}
    for column in settings.columns:
        if lacking := [part for part in parts if column not in part.columns]:
            others = list(dict.fromkeys(account.columns))
            raise columns.no_such_column("column", column, lacking[0].place, others)
        found[column] = columns.typed(column, [one for p in parts for one in p.columns[column]])

    def runs() -> Runs:
        for part in parts:
            yield from ((place, finish(run, settings)) for place, run in part.runs())

    return Content(name, runs, classes, labels, is_test, found)


def write(content: Content, scratch: Path, account: Account) -> Dataset:
    print(f"Converting {Path(content.name).name}", file=sys.stderr)
    written = _write_rows(content, scratch / PIXELS, channels=1)
    if written is None:
        written = _write_rows(content, scratch / PIXELS, channels=3)
    assert written
    labels, is_test, originals = content.labels, content.is_test, written.originals
    if not is_test.any():
        is_test = dataset.held_out(labels, originals, TEST_SHARE, generator(0, "test split"))
        account.understood.append("a fifth of each class is held out for testing")
    if not is_test.any():
        raise InputError(f"{content.name} has too few different images to train and test on.")
    content_id = dataset.hash_content(
        written.shape, content.classes, written.hash, labels, is_test, content.columns
    )
    arrays: dict[str, Any] = {"labels": labels, "is_test": is_test, "originals": originals}
    arrays |= {COLUMN + name: values for name, values in content.columns.items()}
    np.savez(scratch / INDEX, **arrays)

    target = dataset.cache_path(content_id)
    target.mkdir(parents=True, exist_ok=True)
    for name in (PIXELS, INDEX):
        (scratch / name).replace(target / name)
    about = {"id": content_id, "shape": written.shape, "classes": content.classes}
    Folder.at(target).write(DESCRIPTION, json.dumps(about).encode())
    return Dataset.open(Folder.at(target))


class _Written(NamedTuple):
    shape: list[int]
    hash: str
    originals: np.ndarray


def _write_rows(content: Content, path: Path, channels: int) -> _Written | None:
    """Images get this many channels. None if grey will not do."""
    shape, first, is_varied = None, None, False
    whole, hashes = hashlib.sha256(), bytearray()
    with path.open("wb") as file:
        for name, run in _with_progress(content):
            if run.ndim == 4:
                if run.shape[-1] > channels:
                    return None
                run = run.transpose(0, 3, 1, 2).repeat(channels // run.shape[-1], axis=1)
            shape = shape or run.shape[1:]
            _check_shape(name, run.shape[1:], shape)
            first = run.flat[0] if first is None else first
            is_varied = is_varied or bool((run != first).any())
            run = np.ascontiguousarray(run)
            whole.update(run.data)
            hashes += dataset.row_hashes(run)
            file.write(run.data)
        file.flush()
        os.fsync(file.fileno())
    assert shape
    if len(hashes) != 8 * len(content.labels):
        raise InputError(f"{content.name} has changed while it was read. Run it again.")
    if not is_varied:
        raise InputError(
            f"Every image of {content.name} is blank. If they are drawn on a transparent "
            "ground, set stream.background to the other colour."
        )
    return _Written(list(shape), whole.hexdigest(), dataset.first_copies(hashes))


def _check_shape(name: str, shape: tuple[int, ...], first: tuple[int, ...]) -> None:
    if len(shape) != len(first):
        raise InputError(f"{name} cannot be joined to what comes before: images are not vectors.")
    if len(shape) == 1:
        if shape != first:
            raise InputError(
                f"{name} has vectors of {shape[0]}, and those before it of {first[0]}."
            )
        if shape[0] > MAX_WIDTH:
            raise InputError(f"{name} has vectors of {shape[0]:,}; the limit is {MAX_WIDTH:,}.")
        return
    if max(first[1:]) > MAX_SIDE:
        conflict = f"the limit is {MAX_SIDE} a side"
    elif shape != first:
        conflict = f"those before it are {first[1]}x{first[2]}"
    else:
        return
    raise InputError(
        f"{name} is {shape[1]}x{shape[2]} and {conflict}. Set stream.image_size to resize them all."
    )


def _with_progress(content: Content) -> Iterator[tuple[str, np.ndarray]]:
    console = Console(stderr=True)
    shown = (*Progress.get_default_columns()[1:], MofNCompleteColumn())
    with Progress(*shown, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("", total=len(content.labels))
        for run in content.runs():
            yield run
            bar.advance(task, len(run[1]))
