"""The data sets that have a name, in torchvision's layout under the data folder."""

import contextlib
import os
import socket
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from http.client import HTTPException
from pathlib import Path
from typing import Any

import numpy as np
from filelock import FileLock

from clsweep.errors import InputError
from clsweep.files import cache_folder, typed_path
from clsweep.streams.sources import arrays, splits
from clsweep.streams.sources.pixels import array_parts, decode, resize
from clsweep.streams.sources.source import DataSettings, Part, Source

IDX_FILES = tuple(
    f"{split}-{kind}-ubyte"
    for split in ("train", "t10k")
    for kind in ("images-idx3", "labels-idx1")
)
CIFAR_FILES = (*(f"data_batch_{number}" for number in range(1, 6)), "test_batch", "batches.meta")
DOWNLOAD_TIMEOUT = 10
"""Seconds of silence after which a download fails."""
OMNIGLOT_TRAIN_DRAWERS = 15
"""Of the 20 people who drew each character, the first so many make the training split."""


def data_folder() -> Path:
    named = os.environ.get("CLSWEEP_DATA")
    return typed_path(named).absolute() if named else cache_folder() / "data"


@dataclass(frozen=True)
class Download:
    """A data set that torchvision can fetch."""

    torchvision_class: str
    folder: str
    files: tuple[str, ...]
    read: Callable[[list[Path], DataSettings], Source]
    calls: tuple[dict[str, Any], ...] = ({},)

    def __call__(self, settings: DataSettings) -> Source:
        if len(self._present()) < len(self.files):
            self._fetch(settings.dataset)
        return self.read(self._present(), settings)

    def _present(self) -> list[Path]:
        folder = data_folder() / self.folder
        forms = [(folder / name, folder / f"{name}.gz") for name in self.files]
        return [
            plain if plain.exists() else gz for plain, gz in forms if plain.exists() or gz.exists()
        ]

    def _fetch(self, name: str) -> None:
        import torchvision

        root, before = data_folder(), socket.getdefaulttimeout()
        socket.setdefaulttimeout(DOWNLOAD_TIMEOUT)  # torchvision would wait for ever.
        try:
            root.mkdir(parents=True, exist_ok=True)
            with FileLock(root / f".{name}.lock"), contextlib.redirect_stdout(sys.stderr):
                for call in self.calls:
                    getattr(torchvision.datasets, self.torchvision_class)(
                        root, download=True, **call
                    )
        except (OSError, RuntimeError, HTTPException) as error:
            cause = str(error).strip().splitlines()[-1]
            raise InputError(
                f"{name} is not in {root} and could not be downloaded ({cause}). Put "
                f"{', '.join(self.files)} in {root / self.folder}, or point CLSWEEP_DATA at a "
                f"folder that `clsweep data fetch {name}` has filled."
            ) from None
        finally:
            socket.setdefaulttimeout(before)


def _digits(settings: DataSettings) -> Source:
    def read(scratch: Path) -> list[Part]:
        from sklearn.datasets import load_digits

        digits = load_digits()
        scaled = DataSettings(dataset="digits", pixel_range=(0, 16))
        return array_parts("digits", {False: (lambda: digits.images, digits.target)}, scaled)

    return Source([], read)


def _cifar10(files: list[Path], settings: DataSettings) -> Source:
    def part(is_test: bool) -> Part:
        from torchvision.datasets import CIFAR10

        try:
            # The files are pickles, and torchvision checks their MD5 sums before it loads them.
            split = CIFAR10(data_folder(), train=not is_test)
        except RuntimeError:
            raise InputError(f"{files[0].parent} is damaged. Delete it and run again.") from None
        [read] = array_parts("cifar10", {is_test: (lambda: split.data, split.targets)}, settings)
        return replace(read, class_names=split.classes)

    return Source(files, lambda scratch: [part(False), part(True)])


def _omniglot(folders: list[Path], settings: DataSettings) -> Source:
    """Classes are alphabets. The two official sets share none, so drawers make the split."""
    files = [file for folder in folders for file in splits.walk(folder) if file.suffix == ".png"]
    size = settings.image_size or (28, 28)

    def ink(file: Path) -> tuple[str, np.ndarray]:
        return str(file), resize(255 - decode(file, str(file), settings)[0], *size)[None]

    def part(is_test: bool) -> Part:
        chosen = [
            file for file in files if (int(file.stem[-2:]) > OMNIGLOT_TRAIN_DRAWERS) == is_test
        ]
        return Part(len(chosen), lambda: map(ink, chosen), [f.parts[-3] for f in chosen], is_test)

    return Source(files, lambda scratch: [part(False), part(True)])


BUILTIN: dict[str, Callable[[DataSettings], Source]] = {
    "digits": _digits,
    "mnist": Download("MNIST", "MNIST/raw", IDX_FILES, arrays.idx),
    "fashion-mnist": Download("FashionMNIST", "FashionMNIST/raw", IDX_FILES, arrays.idx),
    "omniglot": Download(
        "Omniglot",
        "omniglot-py",
        ("images_background", "images_evaluation"),
        _omniglot,
        ({"background": True}, {"background": False}),
    ),
    "cifar10": Download("CIFAR10", "cifar-10-batches-py", CIFAR_FILES, _cifar10),
}
