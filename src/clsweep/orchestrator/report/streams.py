"""What `clsweep data show` prints: a data set's classes, and a stream's tasks."""

from collections.abc import Iterator, Sequence

import numpy as np

from clsweep.errors import listed
from clsweep.orchestrator.report.sheet import printable
from clsweep.streams import summary
from clsweep.streams.cache import Prepared
from clsweep.streams.stream import Stream

CLASSES_NAMED = 12
"""In a task's line."""


def describe_data(name: str, prepared: Prepared) -> Iterator[str]:
    dataset, account = prepared
    yield printable(f"{name}: {summary.headline(dataset)}.")
    yield from map(printable, summary.remarks(dataset, account, most=None))
    if account.columns:
        yield printable(f"Columns: {', '.join(dict.fromkeys(account.columns))}.")
    if dataset.classes:
        splits = (dataset.labels[~dataset.is_test], dataset.labels[dataset.is_test])
        counts = [np.bincount(labels, minlength=len(dataset.classes)) for labels in splits]
        yield ""
        yield from _aligned(("class", "train", "test"), dataset.classes, *counts)


def describe_stream(stream: Stream) -> Iterator[str]:
    names, tasks = stream.dataset.classes, stream.tasks
    columns: dict[str, Sequence] = {
        "task": [str(number) for number in range(1, len(tasks) + 1)],
        "batches": [task.batches for task in tasks],
        "train": [len(task.train) for task in tasks],
    }
    if stream.scores_by_task:
        columns["test"] = [len(task.test) for task in tasks]
    if names:
        classes = ([names[label] for label in task.classes] for task in tasks)
        columns["classes"] = [listed(one, CLASSES_NAMED) for one in classes]
    yield from _aligned(tuple(columns), *columns.values())
    if not stream.scores_by_task:
        count = sum(len(task.test) for task in tasks)
        yield f"The {count:,} test images belong to no task, so the metrics by task are absent."


def _aligned(header: tuple[str, ...], *columns: Sequence | np.ndarray) -> Iterator[str]:
    """Text to the left, and numbers to the right."""
    padded = []
    for title, column in zip(header, columns, strict=True):
        is_text = isinstance(column[0], str)
        cells = [title, *(printable(one) if is_text else f"{one:,}" for one in column)]
        width = max(map(len, cells))
        padded.append([cell.ljust(width) if is_text else cell.rjust(width) for cell in cells])
    return ("  ".join(row).rstrip() for row in zip(*padded, strict=True))
