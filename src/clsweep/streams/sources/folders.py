"""A folder of image files, with a subfolder for each class."""

from collections.abc import Sequence
from pathlib import Path

from clsweep.errors import InputError
from clsweep.streams.sources import layout
from clsweep.streams.sources.pixels import decode
from clsweep.streams.sources.source import Part, Source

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
SPLITS = layout.TRAIN | layout.TEST | layout.VALIDATION


def image_folder(root: Path, files: Sequence[Path]) -> Source:
    depth = len(root.parts)

    def read(scratch: Path) -> list[Part]:
        tops = {file.parts[depth].lower() for file in files if len(file.parts) > depth + 1}
        if not tops or not (tops & layout.TRAIN or tops <= SPLITS):
            return [_part(files, depth, False)]
        if others := tops - SPLITS:
            raise InputError(
                f"{root} has the folder {min(others)!r} beside its train folder. Move it into a "
                "split, or out of the data set."
            )
        words = {file: {file.parts[depth].lower()} for file in files}
        return [_part(found, depth + 1, test) for test, found in layout.by_split(words).items()]

    return Source(files, read)


def _part(files: Sequence[Path], depth: int, is_test: bool) -> Part:
    loose = [file for file in files if len(file.parts) == depth + 1]
    if 0 < len(loose) < len(files):
        raise InputError(f"{loose[0]} is in no class's folder. Move it into one, or remove it.")
    labels = None if loose else [file.parts[depth] for file in files]
    return Part(
        len(files),
        lambda: ((str(file), decode(file, str(file))) for file in files),
        labels,
        is_test,
    )
