"""A folder on local disk, NFS, S3 or Google Cloud Storage, reached through `pyarrow.fs`."""

import contextlib
import hashlib
import json
import os
import uuid
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

import platformdirs
import pyarrow as pa
from pyarrow import fs

from clsweep.errors import InputError

PARTIAL = ".partial"
CREDENTIALS = {
    "s3": "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS",
}
"""For each kind of bucket."""


def typed_path(text: str) -> Path:
    """As a shell would take it: a `~name` that is nobody's home stays as it is."""
    return Path(os.path.expanduser(text))  # noqa: PTH111


def cache_folder() -> Path:
    """Where everything that can be made again is kept."""
    folder = os.environ.get("CLSWEEP_CACHE") or platformdirs.user_cache_dir("clsweep")
    return typed_path(folder).absolute()


def digest(value: Any) -> str:
    """A short hash of plain values, whatever the order of their keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


@dataclass(frozen=True)
class Folder:
    system: fs.FileSystem
    path: str
    uri: str
    """What `Folder.at` takes to give this folder again."""
    copies: dict[str, bytes] = field(default_factory=dict, compare=False, repr=False)
    """Files that never change and need not be read again, by full path. Subfolders share it."""

    @staticmethod
    def at(place: str | os.PathLike[str]) -> Folder:
        text = os.fspath(place)
        if "://" not in text:
            path = str(typed_path(text).resolve())
            return Folder(fs.LocalFileSystem(), path, path)
        parts = urlsplit(text)
        if "@" in parts.netloc or parts.query:
            # The address is logged and stored, so it may not hold a secret.
            raise InputError(
                f"A {parts.scheme}:// folder takes no credentials or options in its address. "
                f"Set {CREDENTIALS.get(parts.scheme, 'them in the environment')} instead."
            )
        if parts.scheme == "file":
            return Folder.at(fs.FileSystem.from_uri(text)[1])
        if parts.scheme not in CREDENTIALS:
            raise InputError(f"{text}: a folder is a path, or an s3:// or gs:// address.")
        path = text.split("://", 1)[1].rstrip("/")
        system = _s3(parts.netloc) if parts.scheme == "s3" else _gcs()
        return Folder(system, path, f"{parts.scheme}://{path}")

    def __truediv__(self, name: str) -> Folder:
        return Folder(self.system, f"{self.path}/{name}", f"{self.uri}/{name}", self.copies)

    def __str__(self) -> str:
        return self.uri

    @property
    def is_local(self) -> bool:
        return isinstance(self.system, fs.LocalFileSystem)

    def has(self, name: str) -> bool:
        return self.system.get_file_info(f"{self.path}/{name}").type != fs.FileType.NotFound

    def names(self, recursive: bool = False) -> list[str]:
        """What the folder holds, as relative paths. A missing folder holds nothing."""
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=recursive)
        start = len(self.path) + 1
        return [info.path[start:] for info in self.system.get_file_info(selector)]

    def sizes(self) -> dict[str, int]:
        """The bytes of every file under the folder, by its relative path."""
        selector = fs.FileSelector(self.path, allow_not_found=True, recursive=True)
        start, found = len(self.path) + 1, self.system.get_file_info(selector)
        return {info.path[start:]: info.size for info in found if info.is_file}

    def read(self, name: str, start: int = 0) -> bytes:
        if (copy := self.copies.get(f"{self.path}/{name}")) is not None:
            return copy[start:]
        with self.system.open_input_file(f"{self.path}/{name}") as file:
            file.seek(start)
            return file.read()

    def write(self, name: str, data: bytes | memoryview, durable: bool = True) -> None:
        """Readers see all of `data` or none of it. If `durable`, it also outlasts a power cut."""
        if not self.is_local:
            with self.system.open_output_stream(f"{self.path}/{name}", compression=None) as file:
                file.write(data)
            return
        path = Path(self.path, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_name(f"{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL}")
        try:
            with partial.open("wb") as file:
                file.write(data)
                if durable:
                    file.flush()
                    os.fsync(file.fileno())
            partial.replace(path)
        except BaseException:
            partial.unlink(missing_ok=True)
            raise

    def copy(self, name: str, to: Folder) -> None:
        """Copy one file, of any size."""
        if to.is_local:
            Path(to.path, name).parent.mkdir(parents=True, exist_ok=True)
        source, target = f"{self.path}/{name}", f"{to.path}/{name}"
        fs.copy_files(
            source, target, source_filesystem=self.system, destination_filesystem=to.system
        )

    def delete(self, name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            self.system.delete_file(f"{self.path}/{name}")

    def delete_empty_folders(self) -> None:
        """Those under this one that hold no file, at any depth."""
        files = self.sizes()
        in_use = {str(parent) for name in files for parent in PurePosixPath(name).parents}
        empty = set(self.names(recursive=True)) - in_use - files.keys()
        for name in empty:
            if name.rpartition("/")[0] not in empty:
                self.system.delete_dir(f"{self.path}/{name}")


def _s3(bucket: str) -> fs.FileSystem:
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    # pyarrow's constructor does not read these itself, and would go to AWS instead.
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or None
    try:
        region = region or ("us-east-1" if endpoint else fs.resolve_s3_region(bucket))
        # A small file is then written in one request, and not in three.
        return fs.S3FileSystem(region=region, endpoint_override=endpoint, allow_delayed_open=True)
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"s3://{bucket} cannot be reached: {error}") from None


def _gcs() -> fs.FileSystem:
    """Google's library heeds that variable itself. By default it would retry for 15 minutes."""
    is_emulated = bool(os.environ.get("CLOUD_STORAGE_EMULATOR_ENDPOINT"))
    return fs.GcsFileSystem(anonymous=is_emulated, retry_time_limit=timedelta(seconds=15))
