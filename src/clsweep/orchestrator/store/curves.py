"""A trial's metrics over time, as Parquet."""

from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

SCHEMA = pa.schema(
    {"step": pa.int64(), "metric": pa.string(), "value": pa.float64(), "time": pa.float64()}
)


class Point(NamedTuple):
    step: int
    """Batches learnt."""
    metric: str
    value: float
    time: float

    @property
    def family(self) -> str | None:
        """`train/use` for `train/use/3`: such scalars mean something only beside each other."""
        family, _, member = self.metric.rpartition("/")
        return family if "/" in family and member.isdigit() else None


def encode(points: list[Point]) -> bytes:
    columns = list(zip(*points, strict=True)) or [()] * len(SCHEMA)
    arrays = [pa.array(column, kind) for column, kind in zip(columns, SCHEMA.types, strict=True)]
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_arrays(arrays, schema=SCHEMA), sink)
    return sink.getvalue().to_pybytes()


def decode(data: bytes) -> list[Point]:
    table = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
    return list(map(Point, *(table[name].to_pylist() for name in Point._fields)))
