"""A stream's batches as a learner is given them: float32 tensors on its device."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from clsweep.orchestrator.scoring.inference import as_input
from clsweep.streams.feed import Feed

HELD_BYTES = 64 << 20
"""A GPU holds a stream's images if they fit in this, as MNIST's do."""

Blocks = Iterator[tuple[list[np.ndarray], Tensor]]
"""For each block, the rows of its batches, and all their images as uint8 (N, C, H, W)."""


def read_batches(
    feed: Feed, position: int, device: torch.device, may_be_views: bool
) -> Iterator[tuple[np.ndarray, Tensor]]:
    """From `position` on, each batch's rows and its images as float32 (N, C, H, W).

    A batch is a new tensor, unless it `may_be_views`: a GPU then converts a block in one launch.
    """
    is_gpu = device.type == "cuda"
    source = held_blocks if is_gpu and is_worth_holding(feed) else fetched_blocks
    for batches, images in source(feed, position, device):
        sizes = list(map(len, batches))
        if is_gpu and may_be_views:
            yield from zip(batches, as_input(images, device).split(sizes), strict=True)
        else:
            for rows, batch in zip(batches, images.split(sizes), strict=True):
                yield rows, as_input(batch, device)


def fetched_blocks(feed: Feed, position: int, device: torch.device) -> Blocks:
    for block in feed.blocks(position):
        yield block.batches, torch.from_numpy(block.images).to(device)


def held_blocks(feed: Feed, position: int, device: torch.device) -> Blocks:
    """The same, but each image is fetched only once, and then stays on the device."""
    rows = feed.stream.training_rows
    held = torch.from_numpy(feed.images(rows)).to(device)
    place_of_row = np.zeros(len(feed.stream.dataset), np.int64)
    place_of_row[rows] = np.arange(len(rows))
    for batches in feed.plans(position):
        places = torch.from_numpy(place_of_row[np.concatenate(batches)])
        yield batches, held.index_select(0, places.to(device, non_blocking=True))


def is_worth_holding(feed: Feed) -> bool:
    """Whether the stream's images fit, and it shows each at least twice on average."""
    stream = feed.stream
    distinct, shown = len(stream.training_rows), sum(task.images for task in stream.tasks)
    return distinct * stream.dataset.image_bytes <= HELD_BYTES and shown >= 2 * distinct
