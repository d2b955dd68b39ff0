"""Convert a source, once, into a data set in the content-addressed cache."""

import hashlib
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from filelock import FileLock
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from clsweep.errors import InputError
from clsweep.files import Folder, cache_folder, digest
from clsweep.randomness import generator
from clsweep.streams.dataset import DESCRIPTION, INDEX, PIXELS, Dataset, hash_content, stratified
from clsweep.streams.sources.find import find
from clsweep.streams.sources.pixels import finish
from clsweep.streams.sources.source import DataSettings, Part
from clsweep.streams.sources.splits import natural_key

READERS_VERSION = 1
"""Raised whenever a reader would make other pixels from the same files."""
TEST_SHARE = 0.2
"""Of each class, held out when the source has no test split."""
MAX_SIDE = 512
"""In pixels. Larger images must be resized."""
MAX_CLASSES = 5000
"""More suggest that the labels are not classes."""


def prepare(settings: DataSettings) -> Dataset:
    """The data set that `settings` name, downloaded and converted if need be."""
    try:
        source = find(settings)
        stamps = hashlib.sha256()
        for file in source.files:
            # The change time catches an edit that kept the size and put the old time back.
            stat = file.stat()
            stamps.update(
                os.fsencode(f"{file} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}")
            )
        key = digest([READERS_VERSION, settings.model_dump(), stamps.hexdigest()])
        index = Folder.at(cache_folder() / "sources")
        Path(index.path).mkdir(parents=True, exist_ok=True)
        with FileLock(Path(index.path, f"{key}.lock")):
            if index.has(key) and (known := Dataset.cached(index.read(key).decode())):
                return known
            for left_by_a_kill in Path(index.path).glob(f"{key}-*"):
                shutil.rmtree(left_by_a_kill)
            with tempfile.TemporaryDirectory(prefix=f"{key}-", dir=index.path) as scratch:
                dataset = _convert(source.read(Path(scratch)), settings, Path(scratch))
            index.write(key, dataset.id.encode())
            return dataset
    except OSError as error:
        raise InputError(f"{settings.dataset} could not be converted: {error}") from None


def _convert(parts: list[Part], settings: DataSettings, scratch: Path) -> Dataset:
    if _is_labelled(parts[0]):  # Test sets of competitions come without labels, and are no use.
        parts = [part for part in parts if _is_labelled(part)]
    elif _is_labelled(parts[-1]):
        print("The training images have no labels, so the test labels go unused.", file=sys.stderr)
    if sum(part.count for part in parts) < 2 or not all(part.count for part in parts):
        raise InputError(f"{settings.dataset} has too few images to train and test on.")
    classes, labels = _number_classes(parts, settings.dataset)
    is_test = np.repeat([part.is_test for part in parts], [part.count for part in parts])
    if not is_test.any():
        is_test = stratified(labels, TEST_SHARE, generator(0, "test split"))

    print(f"Converting {Path(settings.dataset).name} ({len(labels):,} images)", file=sys.stderr)
    written = _write_pixels(parts, settings, scratch / PIXELS, channels=1)
    if written is None:
        written = _write_pixels(parts, settings, scratch / PIXELS, channels=3)
    assert written
    shape, pixels_hash = written
    content_id = hash_content(shape, classes, pixels_hash, labels, is_test)
    np.savez(scratch / INDEX, labels=labels, is_test=is_test)

    target = cache_folder() / "datasets" / content_id
    target.mkdir(parents=True, exist_ok=True)
    for name in (PIXELS, INDEX):
        (scratch / name).replace(target / name)
    about = {"id": content_id, "shape": shape, "classes": classes}
    Folder.at(target).write(DESCRIPTION, json.dumps(about).encode())
    return Dataset.open(Folder.at(target))


def _is_missing(label: object) -> bool:
    return label is None or label != label  # Only NaN differs from itself.


def _is_labelled(part: Part) -> bool:
    # Hugging Face writes -1 for an unknown label.
    return part.labels is not None and not all(_is_missing(x) or x == -1 for x in part.labels)


def _number_classes(parts: list[Part], name: str) -> tuple[list[str], np.ndarray]:
    if not _is_labelled(parts[0]):
        return [], np.zeros(sum(part.count for part in parts), np.int64)
    names = parts[0].class_names
    texts = []
    for part in parts:
        assert part.labels is not None
        if len(part.labels) != part.count:
            raise InputError(f"{name} has {part.count} images but {len(part.labels)} labels.")
        values = part.labels.tolist() if isinstance(part.labels, np.ndarray) else part.labels
        texts += [_label_text(value, names, name) for value in values]
    classes = sorted(set(texts), key=_class_order)
    if len(classes) == 1:
        raise InputError(
            f"{name} has only the class {classes[0]!r}. If that is a folder around the classes, or "
            "around unlabelled images, name it as the data set."
        )
    if "-1" in classes and classes != ["-1", "1"]:
        raise InputError(f"{name} has images with the label -1, for unknown. Label all or none.")
    if len(classes) > MAX_CLASSES:
        raise InputError(f"{name} has {len(classes):,} classes; the limit is {MAX_CLASSES:,}.")
    if untrained := set(classes) - set(texts[: parts[0].count]):
        raise InputError(
            f"{name} has test images of class {min(untrained)!r} but none to train on."
        )
    numbers = {text: number for number, text in enumerate(classes)}
    labels = np.array([numbers[text] for text in texts], np.int64)
    if names:
        classes = [names[int(text)] for text in classes]
    return classes, labels


def _label_text(label: object, names: object, dataset: str) -> str:
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    if _is_missing(label) or (isinstance(names, list) and label not in range(len(names))):
        raise InputError(f"{dataset} has images with and without labels. Label all or none.")
    if not isinstance(label, int | str):
        raise InputError(f"{dataset} has the label {label!r}. A class is a whole number or a name.")
    return str(label)


def _class_order(text: str) -> tuple:
    """A sort key: whole numbers first, by value, and then names."""
    if re.fullmatch("-?[0-9]+", text):
        return 0, int(text), text
    return 1, natural_key(text), text


def _write_pixels(
    parts: list[Part], settings: DataSettings, path: Path, channels: int
) -> tuple[list[int], str] | None:
    """Write (N, C, H, W) bytes and give their shape and hash, or None if grey will not do."""
    size, first, varied = None, None, False
    content = hashlib.sha256()
    with path.open("wb") as file:
        for name, run in _with_progress(parts):
            run = finish(run, settings)
            if run.shape[-1] > channels:
                return None
            size = size or run.shape[1:3]
            if run.shape[1:3] != size or max(size) > MAX_SIDE:
                if max(size) > MAX_SIDE:
                    conflict = f"the limit is {MAX_SIDE} a side"
                else:
                    conflict = f"those before it are {size[0]}x{size[1]}"
                raise InputError(
                    f"{name} is {run.shape[1]}x{run.shape[2]} and {conflict}. "
                    "Set stream.image_size to resize them all."
                )
            first = run.flat[0] if first is None else first
            varied = varied or bool((run != first).any())
            data = run.transpose(0, 3, 1, 2).repeat(channels // run.shape[-1], axis=1).tobytes()
            content.update(data)
            file.write(data)
        file.flush()
        os.fsync(file.fileno())
    if not varied:
        raise InputError(
            f"Every image of {settings.dataset} is blank. If they are drawn on a transparent "
            "ground, set stream.background to the other colour."
        )
    assert size
    return [channels, *size], content.hexdigest()


def _with_progress(parts: list[Part]) -> Iterator[tuple[str, np.ndarray]]:
    console = Console(stderr=True)
    total = sum(part.count for part in parts)
    columns = (*Progress.get_default_columns()[1:], MofNCompleteColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("", total=total)
        for part in parts:
            for run in part.images():
                yield run
                bar.advance(task, len(run[1]))
