"""Draw streams.png, each scenario's classes over time on digits: `python docs/streams.py`."""

import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.datasets import load_digits

import clsweep
from clsweep.orchestrator.report import drawing, stream_figures

PANELS = {
    "iid, and each task of permuted and rotated": {"scenario": "iid"},
    "split": {},
    "split: classes_per_task [5, 1, 1, 3]": {"classes_per_task": [5, 1, 1, 3]},
    "split: imbalance 10": {"imbalance": 10},
    "drift": {"scenario": "drift", "batches_per_task": 20},
    "blurry": {"scenario": "blurry"},
    "recurring": {"scenario": "recurring"},
    "ordered: by how much ink an image has": {"scenario": "ordered", "column": "ink"},
    "domains: by which half has more ink": {"scenario": "domains", "column": "half"},
    "split: a list of two data sets": {"classes_per_task": 4},
}


def draw(folder):
    digits = load_digits()
    ink = digits.images.sum(2)
    half = np.where(ink[:, :4].sum(1) > ink[:, 4:].sum(1), "upper", "lower")
    file = Path(folder, "inverted.npz")
    np.savez(file, x=1 - digits.images / 16, y=digits.target, ink=ink.sum(1), half=half)
    figure = Figure((10, 12), layout="constrained")
    for axes, (title, settings) in zip(figure.subplots(5, 2).flat, PANELS.items(), strict=True):
        dataset = ["digits", file] if "list" in title else file
        stream = clsweep.stream({"dataset": dataset, "batch_size": 25} | settings)
        stream_figures.draw_timeline(axes, stream.feed.stream)
        axes.set_title(title)
        axes.tick_params(axis="y", labelsize=6)
    return figure


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, drawing.styled():
        draw(scratch).savefig(Path(__file__).with_name("streams.png"), dpi=90)
