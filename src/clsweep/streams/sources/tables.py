"""Tables with named columns, from CSV as spreadsheets save it, JSON Lines and Parquet."""

import contextlib
import csv
import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, reduce
from itertools import islice
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq

from clsweep.errors import InputError
from clsweep.streams.sources.texts import Texts

CSV, JSON_LINES, PARQUET = (".csv", ".tsv"), (".jsonl", ".ndjson"), (".parquet",)
SUFFIXES = (*CSV, *JSON_LINES, *PARQUET)
SEPARATORS = "\t;,|"
SAMPLE_LINES = 50
BLOCK_BYTES = 4 << 20
"""Of a CSV file, read at a time. No row may be longer."""
MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "null", "NULL")
SUMMARY = re.compile(r"(?i)(grand |sub)?totals?:?|sum|mean|average")
NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?")


class Table:
    """Columns that are in memory. The subclasses read theirs from a file when they are asked."""

    def __init__(self, place: str, columns: Mapping[str, Sequence[Any]], count: int = 0) -> None:
        """`count` is the number of rows, if no column has to be read for it."""
        self.place, self.names, self._count = place, list(columns), count
        self._values = dict(columns)

    def values(self, name: str) -> Sequence[Any]:
        """A whole column, with None where a cell is empty."""
        if name not in self._values:
            self._values[name] = self._read(name)
        return self._values[name]

    def add(self, name: str, cells: Sequence[Any]) -> None:
        """A column from elsewhere, which is never taken for a part of a vector."""
        if len(cells) != len(self):
            raise InputError(f"{self.place} has {len(self):,} rows, and {name} {len(cells):,}.")
        self.types[name] = pa.string()
        self.names, self._values[name] = [*self.names, name], cells

    def _read(self, name: str) -> Sequence[Any]:
        cells = (cell for batch in self.batches([name]) for cell in batch[name].to_pylist())
        return Texts(cells) if self.types[name] in (pa.string(), pa.large_string()) else list(cells)

    def batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        """These columns, some rows at a time."""
        yield pa.record_batch({name: self._values[name] for name in names})

    @cached_property
    def types(self) -> dict[str, pa.DataType]:
        return dict.fromkeys(self.names, pa.string())

    def __len__(self) -> int:
        if not self._count and self.names:
            self._count = len(self.values(self.names[0]))
        return self._count


def read_table(path: Path) -> Table:
    if path.suffix.lower() in PARQUET:
        return ParquetTable(path)
    try:
        return _json_lines(path) if path.suffix.lower() in JSON_LINES else CsvTable(path)
    except UnicodeDecodeError, csv.Error:
        raise _not_text(path) from None


def _not_text(path: Path) -> InputError:
    return InputError(f"{path} is not text in UTF-8. Save it as that, or as 'CSV UTF-8'.")


def _composed(text: str) -> str:
    """A Mac may write é as two characters."""
    return unicodedata.normalize("NFC", text)


def _json_lines(path: Path) -> Table:
    columns: dict[str, Texts | list[Any]] = {}
    with path.open(encoding="utf-8-sig") as file:
        lines = ((number, line) for number, line in enumerate(file, 1) if line.strip())
        for row, (number, line) in enumerate(lines):
            try:
                record = dict(json.loads(line).items())
            except ValueError, AttributeError:
                raise InputError(f"{path}:{number}: expected one JSON object a line.") from None
            for name in [name for name in record if name not in columns]:
                columns[name] = Texts([None] * row)
            for name, cells in columns.items():
                cell = record.get(name)
                if isinstance(cell, str):
                    cell = _composed(cell.strip()) or None
                elif cell is not None and isinstance(cells, Texts):
                    cells = columns[name] = list(cells)
                cells.append(cell)
    if not columns:
        raise InputError(f"{path} has no rows.")
    return Table(str(path), columns)


class ParquetTable(Table):
    def __init__(self, path: Path) -> None:
        super().__init__(str(path), {})
        with self._opened() as file:
            schema, self._count = file.schema_arrow, file.metadata.num_rows
        self.names, self.types = schema.names, dict(zip(schema.names, schema.types, strict=True))
        described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        self._features = described.get("info", {}).get("features", {})

    @contextlib.contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(self.place, buffer_size=1 << 20, pre_buffer=False) as file:
                yield file
        except (OSError, pa.ArrowException) as error:
            raise InputError(f"{self.place} cannot be read as Parquet: {error}") from None

    def batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        with self._opened() as file:
            yield from file.iter_batches(256, columns=names, use_threads=False)

    def class_names(self, column: str) -> list[str] | None:
        """What Hugging Face says that a column's numbers stand for."""
        feature = self._features.get(column)
        return feature.get("names") if isinstance(feature, dict) else None


class CsvTable(Table):
    """A title above the header, blank rows, padding and a decimal comma change nothing."""

    def __init__(self, path: Path, has_header: bool | None = None) -> None:
        """Unless it is told, it `has_header` if the first row does not look like the others."""
        super().__init__(str(path), {})
        with path.open(encoding="utf-8-sig", newline="") as file:
            lines = list(islice(file, SAMPLE_LINES))
        if any("\0" in line for line in lines):
            raise _not_text(path)
        separators = SEPARATORS + (" " if path.suffix.lower() == ".txt" else "")
        self._separator = max(separators, key=lambda one: _usual_width(_rows(lines, one)))
        rows = _rows(lines, self._separator)
        if not rows:
            raise InputError(f"{path} has no rows.")
        self._skipped = _first_of_table(rows)
        self.first_row, *below = (row for line, row in rows.items() if line >= self._skipped)
        self._sample = below or [self.first_row]
        self.has_header = self._looks_like_a_header() if has_header is None else has_header
        self._all_names = self._names()
        self._skipped += self.has_header
        filled = {place for row in rows.values() for place, cell in enumerate(row) if cell}
        self.names = [name for place, name in enumerate(self._all_names) if place in filled]
        self._telling = list(dict.fromkeys([*self.names[:8], *self.names[-8:]]))
        """A row is blank if these are, whichever columns are asked for."""
        cells = (cell for row in self._sample for cell in row if NUMBER.fullmatch(cell))
        has_commas = self._separator != "," and any("," in cell for cell in cells)
        self._decimal_point = "," if has_commas else "."

    def _looks_like_a_header(self) -> bool:
        """A number is no name, unless they count up from 0 or 1, as pandas writes them."""
        numbers = [cell for cell in self.first_row if NUMBER.fullmatch(cell)]
        counts = ([str(start + n) for n in range(len(numbers))] for start in (0, 1))
        return not numbers or (len(numbers) > 1 and numbers in counts)

    def _names(self) -> list[str]:
        given = self.first_row if self.has_header else [""] * len(self.first_row)
        names = [name or f"column{place}" for place, name in enumerate(given, 1)]
        if self.has_header and not given[0]:
            names[0] = "(index)"
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise InputError(f"{self.place} has two columns called {repeated[0]!r}. Rename one.")
        return names

    @cached_property
    def types(self) -> dict[str, pa.DataType]:
        """Numbers, if most of a column's first cells are, so that a stray word is an error."""
        types = {}
        for name, cells in zip(self._all_names, zip(*self._sample, strict=False), strict=False):
            is_number = [bool(NUMBER.fullmatch(cell)) for cell in cells if cell not in MISSING]
            types[name] = pa.float64() if 2 * sum(is_number) > len(is_number) else pa.string()
        return {name: types.get(name, pa.string()) for name in self.names}

    def _read(self, name: str) -> Sequence[Any]:
        """As text, since a name may begin with a zero."""
        has_decimal_commas = self._decimal_point == "," and self.types[name] != pa.string()
        cells = Texts()
        for batch in self._batches([name], pa.string()):
            for cell in pc.utf8_trim_whitespace(batch[name]).to_pylist():
                cell = cell.replace(",", ".") if has_decimal_commas else cell
                cells.append(None if cell in MISSING else _composed(cell))
        if name == self.names[0] and cells and _is_a_summary(cells):
            raise InputError(f"{self.place} ends in a row called {cells[-1]!r}. Delete that.")
        return cells

    def batches(self, names: list[str]) -> Iterator[pa.RecordBatch]:
        """Of columns of numbers."""
        return self._batches(names, pa.float64())

    def _batches(self, names: list[str], kind: pa.DataType) -> Iterator[pa.RecordBatch]:
        telling = self._telling
        types = dict.fromkeys(telling, pa.string()) | dict.fromkeys(names, kind)
        options = {
            "read_options": pa.csv.ReadOptions(
                use_threads=False,
                block_size=BLOCK_BYTES,
                skip_rows=self._skipped,
                column_names=self._all_names,
            ),
            "parse_options": pa.csv.ParseOptions(
                delimiter=self._separator,
                newlines_in_values=True,
                invalid_row_handler=self._skip_if_blank,
            ),
            "convert_options": pa.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                decimal_point=self._decimal_point,
                null_values=[""],
            ),
        }
        try:
            with pa.csv.open_csv(self.place, **options) as reader:
                for batch in reader:
                    is_filled = reduce(pc.or_, (_is_filled(batch[name]) for name in telling))
                    yield batch.select(names).filter(is_filled)
        except pa.ArrowException as error:
            if "UTF8" in str(error):
                raise _not_text(Path(self.place)) from None
            raise InputError(f"{self.place}: {str(error)[:300]}") from None

    def _skip_if_blank(self, row: pa.csv.InvalidRow) -> str:
        return "error" if row.text.strip(f' "{self._separator}') else "skip"


def _is_a_summary(cells: Texts) -> bool:
    """Whether the first column's last cell marks a row of totals."""
    return bool(SUMMARY.fullmatch(cells[-1] or "")) and cells.count(cells[-1]) == 1


def _is_filled(column: pa.Array) -> pa.Array:
    if pa.types.is_string(column.type):
        return pc.not_equal(pc.utf8_trim_whitespace(column), "")
    return column.is_valid()


def _rows(lines: list[str], separator: str) -> dict[int, list[str]]:
    """Those that are not blank, by how many lines come before each."""
    reader, rows, before = csv.reader(lines, delimiter=separator), {}, 0
    for row in reader:
        if any(cells := [cell.strip() for cell in row]):
            rows[before] = cells
        before = reader.line_num
    return rows


def _usual_width(rows: dict[int, list[str]]) -> tuple[bool, int]:
    """Whether most rows have several cells, and how many rows agree on their number."""
    width, count = max(Counter(map(len, rows.values())).most_common(1), default=(0, 0))
    return width > 1, count


def _first_of_table(rows: dict[int, list[str]]) -> int:
    """The line of the header. A title or `sep=;` above it fills one cell, or fewer than a row."""
    width = Counter(map(len, rows.values())).most_common(1)[0][0]
    is_narrow = sum(map(bool, list(rows.values())[-1])) == 1
    for line, row in rows.items():
        if len(row) >= width and (is_narrow or sum(map(bool, row)) > 1 or not row[0]):
            return line
    return next(iter(rows))
