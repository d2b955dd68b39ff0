"""Archives of sweep folders, as `clsweep export` writes them."""

import hashlib
import os
import shutil
import tarfile
import tempfile
import zipfile
import zlib
from pathlib import Path

from clsweep.errors import InputError
from clsweep.files import cache_folder, typed_path

FORMATS = {".zip": "zip", ".tar.gz": "gztar", ".tgz": "gztar", ".tar.xz": "xztar", ".tar": "tar"}
"""The names that `shutil` has for them."""


def suffix_of(path: Path) -> str | None:
    return next((suffix for suffix in FORMATS if path.name.lower().endswith(suffix)), None)


def is_archive(place: str | os.PathLike[str]) -> bool:
    path = typed_path(os.fspath(place))
    return bool(suffix_of(path)) and path.is_file()


def pack(folder: Path, file: Path) -> None:
    """`folder` becomes the one thing at the archive's top. The file appears whole or not at all."""
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".clsweep-") as scratch:
        kind, stem = FORMATS[str(suffix_of(file))], str(Path(scratch, "archive").absolute())
        Path(shutil.make_archive(stem, kind, folder.parent, folder.name)).replace(file)


def unpacked(place: str | os.PathLike[str]) -> Path:
    """The folder in an archive, unpacked once into the cache."""
    path = typed_path(os.fspath(place))
    with path.open("rb") as file:
        target = cache_folder() / "archives" / hashlib.file_digest(file, "sha256").hexdigest()[:16]
    if not target.exists():
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            _unpack(path, Path(scratch, "all"))
            Path(scratch, "all").replace(target)
    inside = list(target.iterdir())
    return inside[0] if len(inside) == 1 and inside[0].is_dir() else target


def _unpack(path: Path, target: Path) -> None:
    kind = FORMATS[str(suffix_of(path))]
    target.mkdir()
    try:
        if kind == "zip":
            shutil.unpack_archive(path, target, kind)
        else:
            shutil.unpack_archive(path, target, kind, filter="data")
    except (shutil.ReadError, tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"{path} cannot be unpacked: {error}") from None
