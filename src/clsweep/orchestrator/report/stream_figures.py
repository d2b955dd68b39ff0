"""What `clsweep data show` draws: samples of each class and task, and the classes over time."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure

from clsweep.orchestrator.report.sheet import printable
from clsweep.streams.feed import Feed
from clsweep.streams.stream import Stream

SHEET_CLASSES, SHEET_TASKS, SHEET_COLUMNS = 100, 20, 24
"""The most that a sheet shows. Its columns of samples are shared among the tasks."""
SHEET_SIDE = 64
"""Larger images are thinned to about this."""
TIMELINE_COLUMNS = 400
MOST_TICKS = 25


def sample_sheet(feed: Feed) -> Figure:
    """A row for each class and a block for each task, with images as the learner is shown them."""
    stream = feed.stream
    tasks, names = stream.tasks[:SHEET_TASKS], stream.dataset.classes[:SHEET_CLASSES] or ("all",)
    samples = max(2, SHEET_COLUMNS // len(tasks))
    height, width, _ = _tiles(feed.images(tasks[0].train[:1])).shape[1:]
    block = samples * (width + 1) + width // 2
    pixels = np.ones((len(names) * (height + 1), len(tasks) * block, 3))
    for number, task in enumerate(tasks):
        labels = stream.dataset.labels[task.train]
        for label in task.classes[task.classes < len(names)]:
            rows = task.train[labels == label]
            spread = np.unique(np.linspace(0, len(rows) - 1, samples).astype(int))
            for place, tile in enumerate(_tiles(feed.images(rows[spread]))):
                top, left = label * (height + 1), number * block + place * (width + 1)
                pixels[top : top + height, left : left + width] = tile
    inches = 0.4 / max(height, width)
    size = (2 + inches * pixels.shape[1], 0.9 + inches * pixels.shape[0])
    figure = Figure(size, layout="constrained")
    axes = figure.subplots()
    axes.imshow(pixels, interpolation="nearest")
    middles = np.arange(len(tasks)) * block + samples * (width + 1) / 2
    axes.set_xticks(middles, [f"task {number}" for number in range(1, len(tasks) + 1)])
    axes.set_yticks((np.arange(len(names)) + 0.5) * (height + 1), list(map(printable, names)))
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    axes.set_frame_on(False)
    if len(tasks) < len(stream.tasks) or len(names) < len(stream.dataset.classes):
        axes.set_xlabel(f"At most the first {SHEET_CLASSES} classes and {SHEET_TASKS} tasks")
    return figure


def _tiles(images: np.ndarray) -> np.ndarray:
    """Images or vectors to (N, H, W, 1 or 3) in [0, 1]. A vector is folded into a square."""
    if images.ndim == 2:
        side = int(np.ceil(np.sqrt(images.shape[1])))
        ranks = images.argsort(1).argsort(1) / images.shape[1]
        images = 255 * np.pad(ranks, [(0, 0), (0, side**2 - ranks.shape[1])])
        images = images.reshape(-1, 1, side, side)
    step = max(1, max(images.shape[2:]) // SHEET_SIDE)
    return images[:, :, ::step, ::step].transpose(0, 2, 3, 1) / 255


def timeline(stream: Stream) -> Figure:
    figure = Figure((8, 3.2), layout="constrained")
    figure.colorbar(draw_timeline(figure.subplots(), stream), label="% of a batch")
    return figure


def draw_timeline(axes: Axes, stream: Stream) -> ScalarMappable:
    """Each class's share of the batches over time, with a line between tasks."""
    names = stream.dataset.classes or ("all",)
    positions = np.linspace(0, len(stream) - 1, min(len(stream), TIMELINE_COLUMNS)).round()
    batches = (stream.dataset.labels[stream.rows(int(position))] for position in positions)
    shares = [100 * np.bincount(one, minlength=len(names)) / len(one) for one in batches]
    image = axes.imshow(
        np.transpose(shares),
        cmap="Blues",
        norm=PowerNorm(0.5, vmin=0),  # So that a few stray images show.
        aspect="auto",
        interpolation="nearest",
        extent=(0, len(stream), len(names) - 0.5, -0.5),
    )
    for start in stream.starts[1:-1] if len(stream.tasks) <= MOST_TICKS else ():
        axes.axvline(start, color="black", linewidth=0.6)
    ticks = range(0, len(names), -(-len(names) // MOST_TICKS))
    axes.set_yticks(ticks, [printable(names[tick]) for tick in ticks])
    axes.set(xlabel="batch", ylabel="class")
    return image
