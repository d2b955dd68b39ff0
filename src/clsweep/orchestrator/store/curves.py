"""Metrics over time, as Parquet."""

from collections import defaultdict
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

SCHEMA = pa.schema(
    {
        "step": pa.int64(),
        "metric": pa.string(),
        "value": pa.float64(),
        "time": pa.float64(),
        "trial": pa.string(),
    }
)
TRAINING = ""
"""In place of a trial's id, for the points that all of a training's trials share."""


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


Curves = dict[str, list[Point]]
"""By trial, or TRAINING."""


def encode(curves: Curves) -> bytes:
    rows = [(*point, trial) for trial, points in curves.items() for point in points]
    columns = list(zip(*rows, strict=True)) or [()] * len(SCHEMA)
    arrays = [pa.array(column, kind) for column, kind in zip(columns, SCHEMA.types, strict=True)]
    sink = pa.BufferOutputStream()
    pq.write_table(pa.Table.from_arrays(arrays, schema=SCHEMA), sink)
    return sink.getvalue().to_pybytes()


def decode(data: bytes) -> Curves:
    """A file with no `trial` column, as format 1 wrote them, is all the training's."""
    columns = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False).to_pydict()
    points = list(map(Point, *(columns[name] for name in Point._fields), strict=True))
    curves: Curves = defaultdict(list)
    for trial, point in zip(columns.get("trial", [TRAINING] * len(points)), points, strict=True):
        curves[trial].append(point)
    return curves
