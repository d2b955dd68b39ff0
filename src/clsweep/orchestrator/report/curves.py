"""Figures of metrics over time, with a panel for each benchmark and a line for each method."""

from collections.abc import Iterator
from itertools import product

from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from clsweep.orchestrator.report import catalogue
from clsweep.orchestrator.report.drawing import (
    LOG_SCALE_RATIO,
    MAX_TASK_BOUNDARIES,
    Drawing,
    Styles,
    legend,
    panels,
    time_axis,
    wrap_label,
)
from clsweep.orchestrator.report.lines import Line
from clsweep.orchestrator.report.series import Series
from clsweep.orchestrator.report.table import Table

ACCURACIES = ("task_accuracy", "embedding_accuracy", "cluster_accuracy", "batch_accuracy")
BUILTIN_SIZES = ("clusters", "stored_images")
"""The built-in metrics that are drawn beside the sizes that a learner reports."""
CAPTIONS = {
    "accuracy": (
        "Accuracy in percent. batch_accuracy is on stream batches before they are learnt."
    ),
    "own": "Your own metrics.",
    "structure": "The learners' structure.",
    "training": "What the learners report as they train.",
}
MAX_METRICS = 12
MAX_PANELS = 24
MAX_MARKED_POINTS = 12
"""A curve with more points has no markers."""


def drawings(table: Table, plotted: dict[Line, Series], styles: Styles) -> Iterator[Drawing]:
    """One figure for each group of metrics."""
    all_series, user_metrics = plotted.values(), table.user_metrics
    names = [
        name
        for series in all_series
        for name, curve in series.curves.items()
        if len(curve.times) > 1
    ]
    names = list(dict.fromkeys(names))
    accuracies = [name for name in ACCURACIES if name in names]
    if "accuracy" in table.metrics or any(_is_scored_as_a_whole(one) for one in all_series):
        accuracies.insert(0, "accuracy")
    groups = {
        "accuracy": [name for name in accuracies if name in names],
        "own": [name for name in names if name in user_metrics],
        "structure": [name for name in names if name not in user_metrics and _is_size(name)],
        "training": [name for name in names if name.startswith("train/")],
    }
    for group, metrics in groups.items():
        if metrics:
            yield _draw_group(table, plotted, styles, group, metrics)


def _is_scored_as_a_whole(series: Series) -> bool:
    return "accuracy" in series.curves and "task_accuracy" not in series.curves


def _is_size(metric: str) -> bool:
    if metric in catalogue.METRICS:
        return metric in BUILTIN_SIZES
    return metric not in ACCURACIES and not metric.startswith("train/")


def _draw_group(
    table: Table, plotted: dict[Line, Series], styles: Styles, group: str, metrics: list[str]
) -> Drawing:
    """With several benchmarks, each is a column of panels, and each metric a row."""
    benchmarks = list(dict.fromkeys(line.benchmark for line in plotted))
    metrics = metrics[: min(MAX_METRICS, MAX_PANELS // len(benchmarks))]
    if len(benchmarks) > 1:
        figure, all_axes = panels(len(metrics) * len(benchmarks), len(benchmarks), height=2.4)
    elif len(metrics) in (2, 4):  # Full rows of two look better than a row of three with gaps.
        figure, all_axes = panels(len(metrics), columns=2, width=4.6)
    else:
        figure, all_axes = panels(len(metrics))
    in_tasks = len({series.tasks for series in plotted.values()}) == 1
    handles: dict[str, Line2D] = {}
    for axes, (metric, benchmark) in zip(all_axes, product(metrics, benchmarks), strict=True):
        own = {line: series for line, series in plotted.items() if line.benchmark == benchmark}
        handles |= _draw_metric(axes, own, styles, metric, group == "structure", in_tasks)
        title = filter(None, [table.heading(benchmark), table.shown(metric)])
        axes.set_title(wrap_label(": ".join(title)))
    methods = [one for one in dict.fromkeys(line.method for line in plotted) if one in handles]
    if len(plotted) > 1:
        legend(figure, [handles[one] for one in methods], list(map(table.shown, methods)))
    caption = f"{CAPTIONS[group]} Bands are ± one deviation over seeds."
    if any(1 < series.tasks <= MAX_TASK_BOUNDARIES for series in plotted.values()):
        caption += " Upright lines are task boundaries."
    return Drawing("Over time", group, caption, figure)


def _draw_metric(
    axes: Axes,
    plotted: dict[Line, Series],
    styles: Styles,
    metric: str,
    is_size: bool,
    in_tasks: bool,
) -> dict[str, Line2D]:
    """Draw one panel, and give each method's line for the legend.

    Unless time is `in_tasks`, it is a share of the stream, which streams of any tasks have alike.
    """
    drawn = {line: series for line, series in plotted.items() if metric in series.curves}
    if not drawn:
        axes.text(0.5, 0.5, "not measured", ha="center", va="center", transform=axes.transAxes)
        axes.set_yticks([])
    handles = {}
    for line, series in drawn.items():
        curve, colour = series.curves[metric], styles.colour(line.method)
        times = curve.times if in_tasks else 100 * curve.times / series.tasks
        [handles[line.method]] = axes.plot(
            times,
            curve.mean,
            color=colour,
            linestyle=styles.dashes(line.method),
            marker="." if len(times) <= MAX_MARKED_POINTS else "",
            linewidth=1.3,
            clip_on=len(times) > 1,  # A lone point is at the panel's edge.
        )
        low, high = curve.mean - curve.std, curve.mean + curve.std
        if metric in ("accuracy", *ACCURACIES):
            low, high = low.clip(0, 100), high.clip(0, 100)
        elif is_size:
            low = low.clip(0)
        opacity = min(0.18, 0.5 / len(drawn))
        axes.fill_between(times, low, high, color=colour, alpha=opacity, linewidth=0)
    if is_size and drawn:
        _size_axis(axes, [series.curves[metric].mean.max() for series in drawn.values()])
    time_axis(axes, max(series.tasks for series in plotted.values()), in_tasks=in_tasks)
    return handles


def _size_axis(axes: Axes, peaks: list[float]) -> None:
    """Whole numbers from 0, or a log scale if the curves' highest values are far apart."""
    if min(peaks) > 0 and max(peaks) > LOG_SCALE_RATIO * min(peaks):
        axes.set_yscale("symlog", linthresh=1)
        axes.yaxis.set_major_formatter("{x:g}")
    else:
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
