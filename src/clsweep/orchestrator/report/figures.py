"""All of a report's figures. None of them knows a learner by name."""

import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from matplotlib.ticker import MaxNLocator
from PIL import Image

from clsweep.orchestrator.report import catalogue, overview
from clsweep.orchestrator.report.drawing import (
    COLOURS,
    DASHES,
    Drawing,
    heat_map,
    legend,
    over_time,
    panels,
    short,
    styled,
    time_axis,
)
from clsweep.orchestrator.report.series import Series
from clsweep.orchestrator.report.table import Line, Table, why_unrankable

SCORES = ("task_accuracy", "embedding_accuracy", "cluster_accuracy", "batch_accuracy")
MOST_PANELS, MOST_CLASSES = 12, 200


def followed(table: Table) -> tuple[list[Line], str | None]:
    """The lines that are drawn over time, and a sentence on the choice if there was one."""
    lines = [line for line in table.lines if line.row.finished]
    if len(lines) <= len(COLOURS):
        return lines, None
    metric = next(
        (
            name
            for name in table.metrics
            if table.info(name).better and not why_unrankable(lines, name)
        ),
        None,
    )
    which = f"first {len(COLOURS)}"
    if metric and not table.is_ranked:
        sign, which = (
            table.info(metric).sign,
            f"{len(COLOURS)} with the best {metric} on the {table.splits[0]} images",
        )
        lines.sort(key=lambda line: (line.mean(metric) is None, -sign * (line.mean(metric) or 0)))
    return (
        lines[: len(COLOURS)],
        f"Of {len(lines)} configurations, the {which} are followed below. Choose others with "
        "--where.",
    )


def drawings(table: Table) -> Iterator[Drawing]:
    """Draw and encode these under `styled()`."""
    yield from overview.drawings(table)
    series = [Series(line.row) for line in followed(table)[0]]
    names = list(
        {name: None for one in series for name, band in one.bands.items() if len(band.tasks) > 1}
    )
    own = {name for line in table.lines for name in line.row.config.columns.own}
    groups = {
        "accuracy": (
            [name for name in SCORES if name in names],
            "Accuracy in percent. batch_accuracy is on stream batches before they are learnt.",
        ),
        "own": ([name for name in names if name in own], "Your own metrics."),
        "structure": (
            [
                name
                for name in names
                if name not in catalogue.METRICS.keys() - {"clusters", "stored_images"}
                and name not in own
                and name not in SCORES
                and not name.startswith("train/")
            ],
            "The learners' structure.",
        ),
        "training": (
            [name for name in names if name.startswith("train/")],
            "What the learners report as they train.",
        ),
    }
    for name, (metrics, caption) in groups.items():
        if metrics:
            yield _curves(series, name, metrics[:MOST_PANELS], caption)
    for number, one in enumerate(series, start=1):
        yield from _details(one, f"config-{number}")


def save(table: Table, folder: Path) -> int:
    """Write each figure as PDF and PNG, and their captions. Gives how many there are."""
    folder.mkdir(parents=True, exist_ok=True)
    captions = []
    with styled():
        for drawing in drawings(table):
            for kind in ("pdf", "png"):
                (folder / f"{drawing.name}.{kind}").write_bytes(drawing.encode(kind, dpi=200))
            captions.append(f"{drawing.name}: {drawing.section}. {drawing.caption}\n")
    (folder / "captions.txt").write_text("".join([f"{table.caption}\n", *captions]), "utf-8")
    return len(captions)


def _curves(series: list[Series], name: str, metrics: list[str], caption: str) -> Drawing:
    figure, all_axes = panels(
        len(metrics), 2 if len(metrics) == 4 else 3, width=4.6 if len(metrics) in (2, 4) else 3.4
    )
    handles = {}
    for axes, metric in zip(all_axes, metrics, strict=True):
        drawn = [(n, one) for n, one in enumerate(series) if metric in one.bands]
        for n, one in drawn:
            band, colour = one.bands[metric], COLOURS[n]
            marker = "." if len(band.tasks) <= 12 else ""
            [handles[one.label]] = axes.plot(
                band.tasks,
                band.mean,
                color=colour,
                linestyle=DASHES[n % 4],
                marker=marker,
                linewidth=1.3,
            )
            low, high = band.mean - band.deviation, band.mean + band.deviation
            if metric in SCORES:
                low, high = low.clip(0, 100), high.clip(0, 100)
            elif name == "structure":
                low = low.clip(0)
            axes.fill_between(
                band.tasks, low, high, color=colour, alpha=min(0.18, 0.5 / len(drawn)), linewidth=0
            )
        ends = [one.bands[metric].mean.max() for _, one in drawn]
        if name == "structure" and min(ends) > 0 and max(ends) > 20 * min(ends):
            axes.set_yscale("symlog", linthresh=1)
            axes.yaxis.set_major_formatter("{x:g}")
        elif name == "structure":
            axes.set_ylim(bottom=0)
            axes.yaxis.set_major_locator(MaxNLocator(5, integer=True))
        time_axis(axes, max(one.tasks for _, one in drawn))
        axes.set_title(short(metric))
    if len(series) > 1:
        order = [one.label for one in series if one.label in handles]
        legend(figure, [handles[label] for label in order], order)
    return Drawing(
        "Over time",
        name,
        f"{caption} Bands are ± one deviation over seeds; upright lines are task boundaries.",
        figure,
    )


def _details(series: Series, name: str) -> Iterator[Drawing]:
    for view in series.views() if len(series.classes) <= MOST_CLASSES else ():
        has_matrix = view == "read-out" and series.tasks > 1
        figure, all_axes = panels(
            2 + has_matrix, height=3.1 + 0.8 * (max(map(len, series.classes)) > 3)
        )
        if has_matrix:
            tasks = [str(number + 1) for number in range(series.tasks)]
            heat_map(all_axes[0], series.accuracies(), tasks, tasks)
            all_axes[0].set(
                title="accuracy, task by task", xlabel="scored on task", ylabel="after task"
            )
        over_time(all_axes[-2], *series.by_class(view), series.classes, top=100)
        time_axis(all_axes[-2], series.tasks, "white")
        all_axes[-2].set(title="accuracy of each class", ylabel="class")
        image = heat_map(all_axes[-1], series.confusion(view), series.classes, series.classes)
        all_axes[-1].set(
            title="confusion at the end", xlabel="predicted class", ylabel="true class"
        )
        figure.colorbar(image, ax=all_axes, label="percent")
        how = (
            "by the read-out; blank cells have no labels yet"
            if view == "read-out"
            else "by each cluster's most frequent class"
        )
        yield Drawing(
            series.label, f"{name}-{view}", f"Images classified {how}. Means over seeds.", figure
        )

    for number, (family, (times, members, values)) in enumerate(
        list(series.families.items())[:MOST_PANELS], start=1
    ):
        figure, [axes] = panels(1, height=3.2, width=7)
        figure.colorbar(over_time(axes, times, values, members), label=short(family))
        time_axis(axes, series.tasks, "white")
        yield Drawing(
            series.label,
            f"{name}-family-{number}",
            f"{family} over time, one row for each member, at seed {series.seed}.",
            figure,
        )

    for number, (title, png) in enumerate(series.pictures().items(), start=1):
        pixels = np.asarray(Image.open(io.BytesIO(png)).convert("RGB"))
        scale = min(10 / pixels.shape[1], 3.5 / pixels.shape[0])
        figure, [axes] = panels(
            1, height=pixels.shape[0] * scale + 0.1, width=pixels.shape[1] * scale
        )
        axes.imshow(pixels, interpolation="nearest")
        axes.set_axis_off()
        yield Drawing(
            series.label,
            f"{name}-picture-{number}",
            f"{title[:1].upper()}{title[1:]}, at seed {series.seed}.",
            figure,
        )
