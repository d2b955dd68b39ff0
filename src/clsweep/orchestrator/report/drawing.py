"""The style and the few kinds of panel that all figures share."""

import io
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from clsweep.orchestrator.report.cells import printable

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
"""Okabe and Ito's, which colour-blind readers can tell apart, with grey for their yellow."""
DASHES = ("-", "--", "-.", ":")
MARKERS = "osD^v<>P"
STYLE: Any = {
    "font.size": 9,
    "axes.titlesize": 9.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "figure.constrained_layout.h_pad": 0.08,
    "figure.constrained_layout.w_pad": 0.08,
    "legend.frameon": False,
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
    "text.parse_math": False,
    "text.usetex": False,
}


@dataclass(frozen=True)
class Drawing:
    section: str
    name: str
    caption: str
    figure: Figure

    def encode(self, kind: str, dpi: int) -> bytes:
        buffer = io.BytesIO()
        self.figure.savefig(buffer, format=kind, dpi=dpi)
        return buffer.getvalue()


def styled() -> Any:
    return matplotlib.rc_context(STYLE)


def short(text: str, width: int = 44) -> str:
    return "\n".join(textwrap.wrap(printable(text), width, max_lines=3, placeholder="…"))


def panels(
    count: int, across: int = 3, height: float = 2.7, width: float = 3.4
) -> tuple[Figure, list[Axes]]:
    across = min(across, count)
    down = -(-count // across)
    figure = Figure((max(4.5, width * across), height * down), layout="constrained")
    return figure, [figure.add_subplot(down, across, number + 1) for number in range(count)]


def legend(figure: Figure, handles: Sequence[Any], labels: Sequence[str]) -> None:
    across = max(1, int(figure.get_figwidth() * 13 / (min(44, max(map(len, labels))) + 8)))
    figure.set_figheight(figure.get_figheight() + 0.22 * -(-len(labels) // across))
    figure.legend(
        handles, [f" {short(label)}" for label in labels], loc="outside lower center", ncols=across
    )


def time_axis(axes: Axes, tasks: int, colour: str = "0.88") -> None:
    axes.set(xlim=(0, tasks), xlabel="tasks seen")
    if tasks > 1:
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    for boundary in range(1, tasks) if tasks <= 20 else ():
        axes.axvline(boundary, color=colour, linewidth=0.8, zorder=1.5)


def name_ticks(axis: Any, names: Sequence[str], most: int = 16) -> None:
    step = -(-len(names) // most)
    axis.set_ticks(range(0, len(names), step), [short(name, 22) for name in names[::step]])
    if axis.axis_name == "x" and sum(len(name) + 1 for name in names[::step]) > 36:
        axis.set_tick_params(rotation=90)


def heat_map(
    axes: Axes,
    values: np.ndarray,
    rows: Sequence[str],
    columns: Sequence[str],
    limits: tuple[Any, Any] = (0, 100),
    digits: str = ".0f",
) -> Any:
    image: Any = axes.imshow(
        values,
        cmap="viridis",
        vmin=limits[0],
        vmax=limits[1],
        aspect="auto",
        interpolation="nearest",
    )
    name_ticks(axes.yaxis, rows)
    name_ticks(axes.xaxis, columns)
    if max(values.shape) <= 10:
        for (y, x), value in np.ndenumerate(values):
            if np.isfinite(value) and format(value, digits) != "0":
                ink = "black" if image.norm(value) > 0.6 else "white"
                axes.text(
                    x,
                    y,
                    format(value, digits),
                    color=ink,
                    ha="center",
                    va="center",
                    fontsize=7,
                    in_layout=False,
                )
    return image


def over_time(
    axes: Axes, times: np.ndarray, values: np.ndarray, rows: Sequence[str], top: float | None = None
) -> Any:
    """Each column of `values` holds for the stretch that ends at its time."""
    edges = np.arange(len(rows) + 1) - 0.5
    mesh = axes.pcolormesh(
        [0, *times],
        edges,
        values,
        cmap="viridis",
        vmin=0 if top else None,
        vmax=top,
        rasterized=True,
    )
    axes.invert_yaxis()
    name_ticks(axes.yaxis, rows)
    return mesh
