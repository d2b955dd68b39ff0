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
from benchmarks.orchestration import REPORTS
from clsweep.learners.curl.learner import Curl
from clsweep.orchestrator.store.attempt import Attempt
from clsweep.orchestrator.store.folder import SweepFolder
from clsweep.orchestrator.sweep import expand
from clsweep.orchestrator.training import saving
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


def checkpoint(components):
    learner = Curl(Curl.Settings(components=components), (1, 28, 28), 0, torch.device("cpu"))
    attempt = Attempt(SweepFolder("out").root, "a", "0001-a")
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
    sweep["grid"] = {"stream.batches_per_task": list(range(REPORTS, REPORTS + configs))}
    Path("many.yaml").write_text(json.dumps(sweep))
    first, *others = expand.load("many.yaml").trials
    measure.clsweep("run", "many.yaml", "--in-process", "--only", first.id, "--out", "out")
    source = Path("out/trainings", first.training_id)
    [result] = source.glob("*/result.json")
    for trial in others:
        copy = shutil.copytree(source, source.with_name(trial.training_id), copy_function=os.link)
        (own := copy / result.relative_to(source)).unlink()
        own.write_text(result.read_text().replace(first.id, trial.id))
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
