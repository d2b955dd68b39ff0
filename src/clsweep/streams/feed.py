"""A stream's images, fetched from the shards in blocks, one block ahead."""

from collections.abc import Iterator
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
    """The images of all."""


class Feed:
    def __init__(self, stream: Stream, reader: Reader) -> None:
        self.stream, self._reader = stream, reader
        self._block_rows = max(1, BLOCK_BYTES // stream.dataset.image_bytes)

    def blocks(self, position: int = 0) -> Iterator[Block]:
        """The stream from `position` to its end."""
        stream = self.stream
        step = min(BLOCK_BATCHES, max(1, self._block_rows // stream.scenario.batch_size))
        plans = (
            [stream.rows(at) for at in range(start, min(start + step, len(stream)))]
            for start in range(position, len(stream), step)
        )
        return self._fetch(plans)

    def pieces(self, rows: np.ndarray) -> Iterator[np.ndarray]:
        """The images at `rows`, a bounded number at a time."""
        step = self._block_rows
        plans = ([rows[start : start + step]] for start in range(0, len(rows), step))
        return (block.images for block in self._fetch(plans))

    def images(self, rows: np.ndarray) -> np.ndarray:
        return np.concatenate(list(self.pieces(rows)))

    def _fetch(self, plans: Iterator[list[np.ndarray]]) -> Iterator[Block]:
        asked = ((plan, self._reader(np.concatenate(plan))) for plan in plans)
        ahead = next(asked, None)
        while ahead:
            (plan, pending), ahead = ahead, next(asked, None)
            yield Block(plan, self.stream.show(pending(), np.concatenate(plan)))
