"""A stream's images, fetched from the shards in blocks, one block ahead.

Where this says uint8 (N, C, H, W), a data set of vectors has float32 (N, D).
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from clsweep.streams.shards import Reader
from clsweep.streams.stream import Stream

BLOCK_BYTES = 8 << 20
BLOCK_BATCHES = 500


@dataclass(frozen=True)
class Block:
    """Consecutive batches."""

    batches: list[np.ndarray]
    """The rows of each."""
    images: np.ndarray
    """The images of all, as uint8 (N, C, H, W)."""

    def images_by_batch(self) -> list[np.ndarray]:
        ends = np.cumsum([len(rows) for rows in self.batches])
        return np.split(self.images, ends[:-1])


class Feed:
    def __init__(self, stream: Stream, reader: Reader) -> None:
        self.stream, self._reader = stream, reader
        self.block_rows = max(1, BLOCK_BYTES // stream.dataset.image_bytes)

    def blocks(self, position: int = 0) -> Iterator[Block]:
        """The stream from `position` to its end."""
        return self._fetch(self.plans(position))

    def plans(self, position: int) -> Iterator[list[np.ndarray]]:
        """Those blocks without their images: for each, the rows of its batches."""
        stream = self.stream
        step = min(BLOCK_BATCHES, max(1, self.block_rows // stream.scenario.batch_size))
        for start in range(position, len(stream), step):
            yield [stream.rows(at) for at in range(start, min(start + step, len(stream)))]

    def batches(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The whole stream, as each batch's rows and its uint8 (N, C, H, W) images."""
        for block in self.blocks():
            yield from zip(block.batches, block.images_by_batch(), strict=True)

    def each(self, batches: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """For each array of rows, their images as uint8 (N, C, H, W)."""
        for block in self._fetch(self._in_blocks(batches)):
            yield from block.images_by_batch()

    def _in_blocks(self, batches: Iterable[np.ndarray]) -> Iterator[list[np.ndarray]]:
        """As many at a time as fit in a block, since a request costs more than a small batch."""
        plan: list[np.ndarray] = []
        planned_rows = 0
        for rows in batches:
            if plan and planned_rows + len(rows) > self.block_rows:
                yield plan
                plan, planned_rows = [], 0
            plan.append(rows)
            planned_rows += len(rows)
        if plan:
            yield plan

    def images(self, rows: np.ndarray) -> np.ndarray:
        """(N,) rows to uint8 (N, C, H, W)."""
        pieces = np.split(rows, range(self.block_rows, len(rows), self.block_rows))
        return np.concatenate(list(self.each(pieces)))

    def _fetch(self, plans: Iterator[list[np.ndarray]]) -> Iterator[Block]:
        stored = self.stream.stored_rows
        asked = ((plan, self._reader(stored[np.concatenate(plan)])) for plan in plans)
        ahead = next(asked, None)
        while ahead:
            (plan, pending), ahead = ahead, next(asked, None)
            yield Block(plan, self.stream.show(pending(), np.concatenate(plan)))
