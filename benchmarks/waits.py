"""What users wait for besides training. Arguments name further data sets, or paths, to convert."""

import io
import json
import os
import resource
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from PIL import Image

from benchmarks import measure, orchestration, trials
from clsweep.learners.curl.learner import Curl
from clsweep.orchestrator.store.attempt import Attempt
from clsweep.orchestrator.store.folder import SweepFolder
from clsweep.orchestrator.sweep import expand
from clsweep.orchestrator.trial import neighbours, saving
from clsweep.streams.cache import prepare
from clsweep.streams.feed import Feed
from clsweep.streams.scenarios import Rotated
from clsweep.streams.shards import Shard
from clsweep.streams.sources.source import DataSettings
from clsweep.streams.stream import Stream


def timed(work):
    start = time.perf_counter()
    work()
    return round(time.perf_counter() - start, 3)


def data(name):
    os.environ["CLSWEEP_CACHE"], settings = (
        str(Path("cache").absolute()),
        DataSettings(dataset=name),
    )
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    found = {"convert": timed(lambda: prepare(settings))}
    found["extra MB"] = (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before) >> 10
    found["open again"], dataset = timed(lambda: prepare(settings)), prepare(settings)
    feed = Feed(Stream(dataset, Rotated(), 0), Shard(dataset).ask)
    return found | {"one rotated pass": timed(lambda: [None for _ in feed.blocks()])}


def write_ten_mnists(folder):
    """700,000 images as .npz and as Parquet."""
    dataset = prepare(DataSettings(dataset="mnist"))
    images, files = Shard(dataset).images[:, 0], []
    np.savez(
        Path(folder, "ten.npz"),
        images=np.tile(images, (10, 1, 1)),
        labels=np.tile(dataset.labels, 10),
    )
    for image in images:
        Image.fromarray(image).save(buffer := io.BytesIO(), "PNG")
        files.append({"bytes": buffer.getvalue(), "path": None})
    pq.write_table(
        pa.concat_tables([pa.table({"image": files, "label": dataset.labels})] * 10),
        Path(folder, "ten.parquet"),
        use_dictionary=False,
    )


def knn():
    sizes = {size: torch.randn(70_000, size) for size in (32, 96)}
    return {
        size: timed(lambda x=x: neighbours.nearest_k(x[:10_000], x[10_000:], 10))
        for size, x in sizes.items()
    }


def checkpoint(components):
    learner = Curl(Curl.Settings(components=components), (1, 28, 28), 0, torch.device("cpu"))
    attempt = Attempt(SweepFolder("out").trial("a"), "0001-a")
    return timed(
        lambda: attempt.checkpoint(
            {"position": 1}, {"state": saving.encode_state(learner.state_dict())}, None
        )
    )


def commands(configs):
    """On a finished five-seed sweep that is made of copies of one real trial."""
    sweep = json.loads(Path(orchestration.idle_sweep(1)).read_text()) | {
        "seeds": 5,
        "stream": "digits",
    }
    Path("many.yaml").write_text(
        json.dumps(sweep | {"grid": {"eval.labels_per_class": list(range(1, configs + 1))}})
    )
    measure.clsweep(
        "run", "many.yaml", "--in-process", "--only", "labels_per_class=1 seed=0", "--out", "out"
    )
    folder, first, *others = SweepFolder("out"), *expand.load("many.yaml").trials
    for trial in others:
        shutil.copytree(
            folder.trial(first.id).path, folder.trial(trial.id).path, copy_function=os.link
        )
    asked = {
        "help": ["--help"],
        "dry run": ["run", "many.yaml", "--dry-run", "--out", "out"],
        "status": ["status", "out"],
        "report": ["report", "out"],
    }
    return {name: round(measure.clsweep(*arguments), 2) for name, arguments in asked.items()}


def main():
    from benchmarks import waits

    with tempfile.TemporaryDirectory() as large:
        measure.call(waits.write_ten_mnists, large)
        names = [
            "mnist",
            "omniglot",
            "fashion-mnist",
            *sys.argv[1:],
            f"{large}/ten.npz",
            f"{large}/ten.parquet",
        ]
        tasks = {f"data, {Path(name).name}": (waits.data, name) for name in reversed(names)}
        tasks["k-NN, by embedding size"] = (waits.knn,)
        tasks |= {f"checkpoint, {n} components": (waits.checkpoint, n) for n in (20, 150)}
        tasks |= {f"commands, {5 * n} trials": (waits.commands, n) for n in (2, 2000)}
        wide = ("learner.components=150", "learner.expansion=false", "stream.batches_per_task=20")
        tasks["Omniglot, 150 components"] = (trials.trial, "curl-sequential-omniglot", *wide)
        for batches in (400, 4000):
            tasks[f"demo CURL, {5 * batches} batches"] = (
                trials.trial,
                "demo",
                "variants={curl: {learner: {name: curl, encoder: [256, 128], decoder: [128], "
                "latent: 8}}}",
                f"stream.batches_per_task={batches}",
            )
        measure.on_one_core_each(tasks)


if __name__ == "__main__":
    main()
