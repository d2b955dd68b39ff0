"""A row's curves and matrices, read from its finished seeds and averaged over them."""

from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from clsweep.orchestrator.report.results import Row


@dataclass(frozen=True)
class Band:
    tasks: np.ndarray
    """Time in tasks, so that streams of any length share their boundaries."""
    mean: np.ndarray
    deviation: np.ndarray


class Series:
    def __init__(self, row: Row) -> None:
        self.label = row.label
        self.seed, self.first = next(iter(row.finished.items()))
        self._details: list[dict[str, Any]] = [one.details() for one in row.finished.values()]
        self._points = [one.curves() for one in row.finished.values()]
        self.classes: list[str] = self._details[0]["classes"]
        self.tasks = len(self._details[0]["starts"]) - 1

    def _in_tasks(self, seed: int, steps: Any) -> np.ndarray:
        starts = self._details[seed]["starts"]
        return np.interp(steps, starts, np.arange(len(starts)))

    @cached_property
    def bands(self) -> dict[str, Band]:
        lines = defaultdict(list)
        for seed, points in enumerate(self._points):
            by_metric = defaultdict(list)
            for point in points:
                if not point.family:
                    by_metric[point.metric].append((point.step, point.value))
            for metric, pairs in by_metric.items():
                steps, values = zip(*pairs, strict=True)
                lines[metric].append((self._in_tasks(seed, steps), values))
        bands = {}
        for metric, seeds in lines.items():
            # A shuffled class order moves the steps, so all seeds are read at the first one's.
            # A seed that was scored later may have the last point alone, and no curve to read.
            seeds = [line for line in seeds if len(line[0]) > 1] or seeds
            tasks = seeds[0][0]
            table = np.array([np.interp(tasks, *line) for line in seeds])
            bands[metric] = Band(tasks, table.mean(0), table.std(0, ddof=min(1, len(seeds) - 1)))
        return bands

    @cached_property
    def families(self) -> dict[str, tuple[np.ndarray, list[str], np.ndarray]]:
        """Of the first seed, since members do not match across seeds: times, members and values."""
        found: dict[str, dict[str, dict[int, float]]] = defaultdict(lambda: defaultdict(dict))
        for point in self._points[0]:
            if point.family:
                found[point.family][point.metric.rpartition("/")[2]][point.step] = point.value
        families = {}
        for name, members in found.items():
            steps = sorted({step for values in members.values() for step in values})
            table = np.array(
                [[values.get(step, np.nan) for step in steps] for values in members.values()]
            )
            families[name] = self._in_tasks(0, steps), list(members), table
        return families

    def accuracies(self) -> np.ndarray:
        """R, with NaN where it was not measured."""
        matrices = np.full((len(self._details), self.tasks, self.tasks), np.nan)
        for matrix, details in zip(matrices, self._details, strict=True):
            for task, row in details["accuracies"]:
                matrix[task] = np.array(row, float)
        return _mean(matrices)

    def views(self) -> list[str]:
        return [
            view
            for view in ("read-out", "clusters")
            if all(view in one["confusion"] for one in self._details)
        ]

    def by_class(self, view: str) -> tuple[np.ndarray, np.ndarray]:
        """Times, and each class's accuracy at them."""
        steps = [step for step, _ in self._details[0]["by_class"][view]]
        tables = [[row for _, row in details["by_class"][view]] for details in self._details]
        return self._in_tasks(0, steps), _mean([one for one in tables if len(one) == len(steps)]).T

    def confusion(self, view: str) -> np.ndarray:
        """In percent of each true class."""
        counts = np.zeros((len(self.classes),) * 2)
        for details in self._details:
            true, predicted, count = np.array(details["confusion"][view]).T
            counts[true, predicted] += count
        return 100 * counts / np.maximum(1, counts.sum(1, keepdims=True))

    def pictures(self) -> dict[str, bytes]:
        return self.first.pictures()


def _mean(tables: Any) -> np.ndarray:
    return np.ma.masked_invalid(np.array(tables, float)).mean(0).filled(np.nan)
