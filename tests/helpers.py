"""What the tests share: small sweeps, the command line, and a learner that fails on demand."""

import contextlib
import json
import shutil
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
from typer.testing import CliRunner

import clsweep
from clsweep.orchestrator.cli import app
from clsweep.orchestrator.store.folder import SweepFolder

ROOT = Path(__file__).parents[1]
PROBE = Path(__file__).with_name("probe.py")
OWN_METRICS = Path(__file__).with_name("own_metrics.py")
SMALL_CURL = {
    "name": "curl",
    "encoder": [32],
    "decoder": [32],
    "latent": 4,
    "expansion_threshold": -25,
    "expansion_wait": 2,
    "expansion_buffer": 20,
}
SMALL_KIERA = {
    "name": "kiera",
    "extractor": "pooling",
    "chunk": 40,
    "opening_epochs": 2,
    "nodes": 12,
}


def sweep(file="sweep.yaml", learner=None, **keys):
    """Write a sweep of twelve batches of the probe learner. JSON is YAML too."""
    shutil.copy(PROBE, Path(file).with_name("probe.py"))
    plain = {
        "seeds": 2,
        "stream": {
            "dataset": "digits",
            "classes_per_task": 5,
            "batch_size": 20,
            "batches_per_task": 6,
        },
        "eval": {"labels_per_class": 5},
        "learner": {"name": "probe.py:Probe"} | (learner or {}),
    }
    Path(file).write_text(json.dumps(plain | keys))
    return file


def invoke(*arguments):
    """The command line in this process. An InputError is raised, not printed."""
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    return result.exit_code, result.stdout, result.stderr


def run_here(file, *more, out="out"):
    return invoke("run", file, "--in-process", "--out", out, *more)


def command(*arguments, timeout=300, **options):
    return subprocess.run(
        [sys.executable, "-m", "clsweep", *map(str, arguments)],
        capture_output=True,
        text=True,
        timeout=timeout,
        **options,
    )


@contextlib.contextmanager
def started(*arguments, log="driver.log", **options):
    with Path(log).open("a") as output:
        process = subprocess.Popen(
            [sys.executable, "-m", "clsweep", *map(str, arguments)],
            stdout=output,
            stderr=output,
            start_new_session=True,
            **options,
        )
    try:
        yield process
    finally:
        process.kill()
        process.wait()


def status(folder="out"):
    return json.loads(invoke("status", folder, "--json")[1])


def states(folder="out"):
    return [trial["state"] for trial in status(folder)]


def outcome(folder):
    """Every final metric and every point of every curve, but for timings."""
    tables = clsweep.results(folder, per_seed=True), clsweep.curves(folder)
    return [
        row for table in tables for row in table.to_pylist() if row["metric"] != "train_seconds"
    ]


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return found


def descendants(process, title=""):
    """The living processes under `process` whose command line holds `title`."""
    found = []
    with contextlib.suppress(psutil.NoSuchProcess):
        for child in psutil.Process(process.pid).children(recursive=True):
            with contextlib.suppress(psutil.Error):
                found += [child] if title in " ".join(child.cmdline()) and is_alive(child) else []
    return found


def is_alive(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def kill(processes):
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


class Orders:
    """What the probe does at a seed and batch. Orders are not settings, so they leave ids alone."""

    def __init__(self, folder):
        self.folder = folder

    def give(self, seed, batch, order):
        (self.folder / f"{seed}-{batch}").write_text(order)

    def clear(self):
        for file in self.folder.glob("*-*"):
            file.unlink()

    def learnt(self, seed=None):
        """The batches that probes have begun to learn, in order."""
        trace = self.folder / "trace"
        pairs = (
            [tuple(map(int, line.split())) for line in trace.read_text().splitlines()]
            if trace.exists()
            else []
        )
        return pairs if seed is None else [batch for own, batch in pairs if own == seed]


def mlflow_runs(uri, name="sweep"):
    """The client, and the runs that stand for trials."""
    from mlflow import MlflowClient

    if "://" not in str(uri):  # MLflow keeps its connections, and the file may have been replaced.
        copy = Path(f"mlflow-{time.monotonic_ns()}.db").absolute()
        uri = f"sqlite:///{shutil.copy(Path(uri, 'mlflow.db'), copy)}"
    client = MlflowClient(uri)
    experiment = client.get_experiment_by_name(name)
    runs = client.search_runs([experiment.experiment_id]) if experiment else []
    return client, [run for run in runs if "trial_id" in run.data.tags]


def assert_mirrored(folder, uri=None, name="sweep"):
    """One run for each trial, finished, with each point of its curves once."""
    client, runs = mlflow_runs(uri or folder, name)
    sweep_id = SweepFolder.for_reading(folder).manifest().id
    runs = [run for run in runs if run.data.tags["sweep_id"] == sweep_id]
    assert sorted(run.data.tags["trial_id"] for run in runs) == sorted(
        t["id"] for t in status(folder)
    )
    points = clsweep.curves(folder).to_pylist()
    for run in runs:
        assert run.info.status == "FINISHED"
        config, seed = run.data.tags["config"], int(run.data.tags["seed"])
        own = [
            (p["metric"], p["step"], p["value"])
            for p in points
            if (p["config"], p["seed"]) == (config, seed)
        ]
        logged = [
            (key, m.step, m.value)
            for key in run.data.metrics
            for m in client.get_metric_history(run.info.run_id, key)
        ]
        assert len({point[:2] for point in logged}) == len(logged) > 0
        if "sample=" not in config:  # A search's samples are not among the table's curves.
            assert sorted(logged) == sorted(own)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def random_images(count=60, shape=(8, 8), classes=3):
    return np.random.default_rng(0).integers(0, 256, (count, *shape), np.uint8), np.arange(
        count
    ) % classes
