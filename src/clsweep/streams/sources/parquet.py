"""Parquet files in the Hugging Face layout: an `image{bytes, path}` column and a `label`."""

import io
import json
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from clsweep.errors import InputError
from clsweep.streams.sources import splits
from clsweep.streams.sources.pixels import decode
from clsweep.streams.sources.source import DataSettings, Part, Source


def parquet(root: Path, files: Sequence[Path], settings: DataSettings) -> Source:
    def split_of(file: Path) -> str | None:
        """The split that the file is named for, or else the innermost of its folders."""
        if len(files) == 1:
            return None
        for name in reversed(file.relative_to(root).parts):
            if split := splits.split_named(name):
                return split
        return None

    def read(scratch: Path) -> list[Part]:
        groups = splits.by_split({file: split_of(file) for file in files})
        return [_part(found, is_test, settings) for is_test, found in groups.items()]

    return Source(files, read)


@contextmanager
def _opened(file: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False) as table:
            yield table
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"{file} cannot be read as Parquet: {error}") from None


def _part(files: Sequence[Path], is_test: bool, settings: DataSettings) -> Part:
    with _opened(files[0]) as table:
        schema = table.schema_arrow
    image, label = _columns(files[0], schema)
    if not label and len(schema.names) > 1:
        print(
            f"{files[0]} has no column named 'label', so it is read as unlabelled.", file=sys.stderr
        )
    count = 0
    labels: list[object] = []
    for file in files:
        with _opened(file) as table:
            if _columns(file, table.schema_arrow) != (image, label):
                raise InputError(f"{file} and {files[0]} have different columns.")
            count += table.metadata.num_rows
            if label:
                labels += table.read([label])[label].to_pylist()

    def images() -> Iterator[tuple[str, np.ndarray]]:
        for file in files:
            with _opened(file) as table:
                batches = table.iter_batches(256, columns=[image], use_threads=False)
                cells = (cell for batch in batches for cell in batch[image].to_pylist())
                for row, cell in enumerate(cells):
                    yield _decode(file, row, cell, settings)

    described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    names = described.get("info", {}).get("features", {}).get(label, {}).get("names")
    return Part(count, images, labels if label else None, is_test, names)


def _decode(
    file: Path, row: int, cell: dict | bytes | None, settings: DataSettings
) -> tuple[str, np.ndarray]:
    data, path = (cell["bytes"], cell.get("path")) if isinstance(cell, dict) else (cell, None)
    name = f"{file}, row {row}"
    if path:
        name += f" ({path})"
    if path and not data:
        return name, decode(file.parent / path, name, settings)
    return name, decode(io.BytesIO(data or b""), name, settings)


def _columns(file: Path, schema: pa.Schema) -> tuple[str, str | None]:
    def holds_files(kind: pa.DataType) -> bool:
        if pa.types.is_struct(kind):
            return kind.get_field_index("bytes") >= 0
        return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)

    images = [field.name for field in schema if holds_files(field.type)]
    labels = [name for name in schema.names if re.search("label|class|target", name.lower())]
    images = [name for name in images if name.lower() == "image"] or images
    labels = [name for name in labels if name.lower() == "label"] or labels
    if len(images) != 1 or len(labels) > 1:
        raise InputError(
            f"{file} has the columns {', '.join(schema.names)}. Name the one with the image files "
            "'image', and the one with the classes 'label'."
        )
    return images[0], labels[0] if labels else None
