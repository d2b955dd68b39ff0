"""Time the features on made-up data, small and large: `python -m benchmarks.features [SIZE ...]`.

Commands are timed from start to exit. Calls from Python are timed after the imports.
"""

import argparse
import contextlib
import json
import tempfile
from collections import deque
from pathlib import Path

import numpy as np

import clsweep
from benchmarks import measure

SIZES = {"small": (3000, 12), "large": (300_000, 600)}
"""Images, and classes."""
SIDE = 12
"""Of the images, which have three colours."""
CLASSES_PER_TASK = 3
LEARNER = f"{measure.ROOT}/examples/online_kmeans.py:OnlineKmeans"


def write_data(count, classes):
    """Each class is noise around a pattern of its own. The rows have a site and a time."""
    random = np.random.default_rng(0)
    labels = random.integers(classes, size=count)
    patterns = random.integers(0, 100, (classes, SIDE, SIDE, 3), np.uint8)
    images = patterns[labels] + random.integers(0, 156, (count, SIDE, SIDE, 3), np.uint8)
    sites = random.integers(classes // CLASSES_PER_TASK, size=count)
    np.savez("data.npz", images=images, labels=labels, site=sites, time=random.random(count))


def scenarios(tasks):
    named = {
        "split": {"classes_per_task": CLASSES_PER_TASK},
        "drift": {"classes_per_task": CLASSES_PER_TASK, "imbalance": 10},
        "blurry": {"tasks": tasks},
        "recurring": {"tasks": tasks},
        "domains": {"column": "site"},
        "ordered": {"tasks": tasks, "column": "time"},
    }
    return {name: {"dataset": "data.npz", "scenario": name} | more for name, more in named.items()}


def command(*arguments):
    print(f"{measure.clsweep(*arguments):7.2f} s  clsweep {' '.join(arguments)}", flush=True)


def call(name, function, *arguments, **keywords):
    answer = []
    seconds = measure.timed(lambda: answer.append(function(*arguments, **keywords)))
    print(f"{seconds:7.2f} s  {name}", flush=True)
    return answer[0]


def from_python(streams):
    for name, settings in streams.items():
        batches = call(f"stream: {name}", clsweep.stream, settings)
        call("  a pass over it", deque, batches, maxlen=0)
    batches = clsweep.stream(streams["split"])
    learner = call("train", clsweep.train, LEARNER, batches)
    call("score", clsweep.score, learner, batches)
    for metric in ("matched_accuracy", "linear_accuracy", "kmeans_accuracy"):
        call(f"score: {metric}", clsweep.score, learner, batches, metrics=metric, skip="knn_error")
    mosaic = call("train: mosaic", clsweep.train, "mosaic", batches)
    call("score: mosaic", clsweep.score, mosaic, batches)


def from_the_command_line(streams):
    command("data", "show", "data.npz")
    command("data", "show", "data.npz", "--sheet", "sheet.png", "--timeline", "timeline.png")
    variants = {name: {"stream": stream} for name, stream in streams.items()}
    sweep = {"seeds": 1, "learner": LEARNER, "variants": variants}
    Path("sweep.yaml").write_text(json.dumps(sweep))
    command("run", "sweep.yaml", "--dry-run")
    command("run", "sweep.yaml", "--only", "split", "--out", "out")
    command("evaluate", "out", "eval.labels_per_class=5", "--only", "split")
    command("status", "out")
    command("logs", "out", "split")
    command("report", "out", "--metric", "all")
    command("report", "out", "--format", "html")
    command("report", "out", "--figures", "figures")
    command("export", "out", "out.zip")
    call("results", clsweep.results, "out")
    call("curves", clsweep.curves, "out")
    call("load_learner", clsweep.load_learner, "out", "split")
    command("clean", "out", "--keep", "none", "--yes")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=list(SIZES))
    for size in parser.parse_args().sizes:
        count, classes = SIZES[size]
        print(f"{count:,} images of {classes} classes")
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            write_data(count, classes)
            streams = scenarios(classes // CLASSES_PER_TASK)
            from_python(streams)
            from_the_command_line(streams)


if __name__ == "__main__":
    main()
