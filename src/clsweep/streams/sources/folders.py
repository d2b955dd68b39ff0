"""A folder of image files, with a subfolder for each class."""

from collections.abc import Sequence
from pathlib import Path

from clsweep.errors import InputError
from clsweep.streams.sources import splits
from clsweep.streams.sources.pixels import decode
from clsweep.streams.sources.source import DataSettings, Part, Source

SUFFIXES = {
    ".bmp",
    ".gif",
    ".jpeg",
    ".jpg",
    ".pbm",
    ".pgm",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
}


def image_folder(root: Path, files: Sequence[Path], settings: DataSettings) -> Source:
    depth = len(root.parts)

    def read(scratch: Path) -> list[Part]:
        tops = {file: file.parts[depth] for file in files}
        holding_images = {top for file, top in tops.items() if len(file.parts) <= depth + 2}
        # A folder of images called `train` may be a class, unless all beside it are splits too.
        all_splits = all(
            any(top.lower() in words for words in splits.SPLIT_WORDS.values())
            for top in set(tops.values())
        )
        split_of = {
            top: splits.split_named(top) if all_splits or top not in holding_images else None
            for top in set(tops.values())
        }
        if not any(split_of.values()):
            return [_part(files, depth, False, settings)]
        groups = splits.by_split({file: split_of[top] for file, top in tops.items()})
        return [_part(found, depth + 1, is_test, settings) for is_test, found in groups.items()]

    return Source(files, read)


def _part(files: Sequence[Path], depth: int, is_test: bool, settings: DataSettings) -> Part:
    loose = [file for file in files if len(file.parts) == depth + 1]
    if 0 < len(loose) < len(files):
        raise InputError(f"{loose[0]} is in no class's folder. Move it into one, or remove it.")
    labels = None if loose else [file.parts[depth] for file in files]
    return Part(
        len(files),
        lambda: ((str(file), decode(file, str(file), settings)) for file in files),
        labels,
        is_test,
    )
