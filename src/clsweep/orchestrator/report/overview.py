"""Figures of final metrics across all configurations."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from clsweep.orchestrator.report.drawing import (
    COLOURS,
    DASHES,
    MARKERS,
    Drawing,
    heat_map,
    legend,
    name_ticks,
    panels,
    short,
)
from clsweep.orchestrator.report.table import Line, Table
from clsweep.orchestrator.scoring.metric import MetricInfo
from clsweep.orchestrator.sweep.config import spell

SECTION = "Across configurations"
NAMED_ROWS, PANELS, MAPS = 24, 4, 6


def drawings(table: Table) -> Iterator[Drawing]:
    lines = [line for line in table.lines if line.row.finished]
    metrics = [
        table.info(name) for name in table.metrics if any(line.summaries[name].n for line in lines)
    ][:PANELS]
    if len(lines) < 2 or not metrics:
        return
    if len(lines) <= NAMED_ROWS:
        yield _seeds(lines, metrics)
    axes = _swept(lines)
    for number, axis in enumerate(list(axes)[:MAPS], start=1):
        yield _against(lines, metrics, axis, axes[axis], number)
    if len(axes) > 1:
        yield from _maps(
            lines, metrics[0].name, dict(sorted(axes.items(), key=lambda item: -len(item[1]))[:2])
        )


def _swept(lines: list[Line]) -> dict[str, list[Any]]:
    """The grid's axes with their values, in order if they are numbers."""
    found: dict[str, dict[str, Any]] = defaultdict(dict)
    for line in lines:
        for axis, value in line.row.config.choices.items():
            found[axis][spell(value)] = value
    axes = {
        axis: list(values.values())
        for axis, values in found.items()
        if len(values) > 1 and axis != "variant"
    }
    return {
        axis: sorted(values) if _are_numbers(values) else values for axis, values in axes.items()
    }


def _are_numbers(values: list[Any]) -> bool:
    return all(type(value) in (int, float) for value in values)


def _grouped(lines: list[Line], axes: list[str]) -> dict[str, list[Line]]:
    """The lines that have all of `axes`, by what else tells them apart."""
    groups = defaultdict(list)
    many_sweeps = len({line.row.folder.root.uri for line in lines}) > 1
    for line in lines:
        choices = line.row.config.choices
        if all(axis in choices for axis in axes):
            words = [
                spell(value) if axis == "variant" else f"{axis.rpartition('.')[2]}={spell(value)}"
                for axis, value in choices.items()
                if axis not in axes
            ]
            groups[" ".join([line.row.sweep] * many_sweeps + words)].append(line)
    return groups


def _title(axes: Axes, metric: MetricInfo) -> None:
    axes.set_title(short(metric.name) + {"higher": " ↑", "lower": " ↓", None: ""}[metric.better])


def _seeds(lines: list[Line], metrics: list[MetricInfo]) -> Drawing:
    figure, all_axes = panels(len(metrics), PANELS, 0.8 + 0.3 * len(lines), 2.6)
    for axes, metric in zip(all_axes, metrics, strict=True):
        for y, line in enumerate(lines):
            values, cell = list(line.row.values(metric.name).values()), line.summaries[metric.name]
            axes.plot(values, [y] * len(values), ".", color="0.65")
            if cell.mean is not None:
                half = None if cell.ci_high is None else cell.ci_high - cell.mean
                axes.errorbar(cell.mean, y, xerr=half, fmt="o", color=COLOURS[0], markersize=4)
        labels = [short(line.row.label) if axes is all_axes[0] else "" for line in lines]
        axes.set_yticks(range(len(lines)), labels)
        axes.set_ylim(len(lines) - 0.5, -0.5)
        axes.locator_params(axis="x", nbins=4)
        _title(axes, metric)
    return Drawing(
        SECTION, "seeds", "Each seed in grey, and the mean with its 95% interval.", figure
    )


def _against(
    lines: list[Line], metrics: list[MetricInfo], axis: str, values: list[Any], number: int
) -> Drawing:
    groups, names = _grouped(lines, [axis]), list(map(spell, values))
    is_crowded, is_numeric = len(groups) > len(COLOURS), _are_numbers(values)
    places = dict(zip(names, values if is_numeric else range(len(names)), strict=True))
    figure, all_axes = panels(len(metrics), PANELS, width=2.7)
    handles = {}
    for axes, metric in zip(all_axes, metrics, strict=True):
        means = defaultdict(list)
        for n, (label, members) in enumerate(groups.items()):
            cells = [
                (places[spell(line.row.config.choices[axis])], line.summaries[metric.name])
                for line in members
            ]
            if not (
                points := sorted(
                    (x, cell.mean, cell.std or 0) for x, cell in cells if cell.mean is not None
                )
            ):
                continue
            x, y, deviation = zip(*points, strict=True)
            if is_crowded:
                axes.plot(x, y, color="0.8", linewidth=0.6)
                for place, mean, _ in points:
                    means[place].append(mean)
            else:
                style = {
                    "color": COLOURS[n],
                    "marker": MARKERS[n],
                    "linestyle": DASHES[n % 4] if is_numeric else "",
                }
                handles[label] = axes.errorbar(x, y, deviation, markersize=4, capsize=2, **style)  # type: ignore[arg-type]
        if is_crowded:
            axes.plot(
                sorted(means),
                [np.median(means[x]) for x in sorted(means)],
                "o-",
                color=COLOURS[0],
                markersize=4,
            )
        if not is_numeric:
            name_ticks(axes.xaxis, names)
        elif values[0] > 0 and values[-1] > 20 * values[0] and np.median(values) < values[-1] / 3:
            axes.set_xscale("log")
            shown = values[:: -(-len(values) // 5)]
            axes.set_xticks(shown, [f"{value:g}" for value in shown])
            axes.minorticks_off()
        axes.set_xlabel(short(axis))
        _title(axes, metric)
    if len(handles) > 1:
        legend(figure, list(handles.values()), list(handles))
    detail = (
        "Each combination of the other settings in grey, and their median."
        if is_crowded
        else "Mean ± deviation over seeds."
    )
    return Drawing(SECTION, f"setting-{number}", f"Against {axis}. {detail}", figure)


def _maps(lines: list[Line], metric: str, two: dict[str, list[Any]]) -> Iterator[Drawing]:
    (across, columns), (down, rows) = (
        (axis, list(map(spell, values))) for axis, values in two.items()
    )
    groups = _grouped(lines, [across, down])
    tables = {label: np.full((len(rows), len(columns)), np.nan) for label in list(groups)[:MAPS]}
    for label, values in tables.items():
        for line in groups[label]:
            choices = line.row.config.choices
            values[rows.index(spell(choices[down])), columns.index(spell(choices[across]))] = (
                line.summaries[metric].mean
            )
    if not np.isfinite(everything := np.array(list(tables.values()))).any():
        return
    figure, all_axes = panels(len(tables), height=3.4, width=3.6 if len(tables) > 1 else 6)
    for axes, (label, values) in zip(all_axes, tables.items(), strict=True):
        image = heat_map(
            axes, values, rows, columns, (np.nanmin(everything), np.nanmax(everything)), ".3g"
        )
        axes.set(title=short(label), xlabel=short(across), ylabel=short(down))
    figure.colorbar(image, ax=all_axes, label=short(metric))
    more = f" The first {MAPS} of {len(groups)} combinations of the other settings." * (
        len(groups) > MAPS
    )
    yield Drawing(SECTION, "heat-map", f"Mean {metric} against {across} and {down}.{more}", figure)
