"""Choose the reader for a data set's name or path."""

from pathlib import Path

from clsweep.errors import InputError, suggest
from clsweep.streams.sources import arrays, folders, splits
from clsweep.streams.sources.builtin import BUILTIN
from clsweep.streams.sources.parquet import parquet
from clsweep.streams.sources.source import DataSettings, Source

KINDS = "a folder of images, Parquet files, an .npz file or IDX files"


def find(settings: DataSettings) -> Source:
    if settings.dataset in BUILTIN:
        return BUILTIN[settings.dataset](settings)
    path = Path(settings.dataset)
    if not path.exists():
        raise InputError(
            f"{path} does not exist, and no built-in data set has that name. "
            + suggest(path.name, BUILTIN)
        )
    if path.is_dir():
        root, files = path, list(splits.walk(path))
    elif arrays.IDX_NAME.search(path.name):
        prefix = arrays.IDX_NAME.sub("", path.name)
        root = path.parent
        files = [file for file in root.iterdir() if arrays.IDX_NAME.sub("", file.name) == prefix]
    elif path.suffix.lower() == ".npz":
        return arrays.npz(path, settings)
    else:
        root, files = path.parent, [path]

    if tables := [file for file in files if file.suffix.lower() == ".parquet"]:
        return parquet(root, tables, settings)
    if idx := [file for file in files if arrays.IDX_NAME.search(file.name)]:
        places = sorted({str(file.parent) for file in idx})
        if len(places) > 1:
            raise InputError(f"{places[0]} and {places[1]} both hold IDX files. Name one folder.")
        return arrays.idx(idx, settings)
    images = [file for file in files if file.suffix.lower() in folders.SUFFIXES]
    if path.is_dir() and images:
        return folders.image_folder(root, images, settings)
    raise InputError(f"{path} is not {KINDS}.")
