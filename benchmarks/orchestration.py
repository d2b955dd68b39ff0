"""The cost of a trial that does nothing but report 8 metrics 20 times."""

import json
import os
import secrets
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import measure
from clsweep.orchestrator.driver.ray_process import PRIVATE_RAY_ENVIRONMENT
from clsweep.orchestrator.mirror.target import QUIET

REPORTS, METRICS = 20, 8


def idle_sweep(trials):
    np.savez("images.npz", images=np.random.default_rng(0).integers(0, 256, (50, 4, 4), np.uint8))
    stream = {
        "dataset": "images.npz",
        "scenario": "iid",
        "batch_size": 2,
        "batches_per_task": REPORTS,
    }
    learner = f"{Path(__file__).with_name('idle.py')}:Idle"
    Path("idle.yaml").write_text(
        json.dumps({"seeds": trials, "stream": stream, "learner": learner})
    )
    return "idle.yaml"


def compare(trials):
    """One after another: side by side they would wait for each other's writes to the disk."""
    cores = sorted(os.sched_getaffinity(0))
    return {
        "ours": measure.call(ours, trials, cores=cores),
        "floor": measure.call(stock_tune, trials, False, cores=cores),
        "stock": measure.call(stock_tune, trials, True, cores=cores),
    }


def ours(trials):
    """Seconds for each trial, with start-up, the MLflow mirror and its report."""
    return measure.clsweep("run", idle_sweep(trials), "--out", "out") / trials


def stock_tune(trials, with_mlflow):
    """Likewise, with reused actors, and either Tune's MLflow callback or no logger at all."""
    start = time.perf_counter()
    os.environ.update(
        QUIET | PRIVATE_RAY_ENVIRONMENT,
        RAY_AUTH_TOKEN=secrets.token_hex(32),
        RAY_USAGE_STATS_ENABLED="0",
    )
    os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = str(int(not with_mlflow))
    import ray
    from ray import tune
    from ray.air.integrations.mlflow import MLflowLoggerCallback

    from clsweep.orchestrator.cluster.connection import connect

    def trainable(config):
        for _ in range(REPORTS):
            tune.report({f"metric_{number}": float(number) for number in range(METRICS)})

    with tempfile.TemporaryDirectory(dir="/tmp") as scratch:
        connect(None, Path(scratch))
        callbacks = (
            [MLflowLoggerCallback(f"sqlite:///{Path.cwd()}/mlflow.db", experiment_name="idle")]
            if with_mlflow
            else []
        )
        results = tune.Tuner(
            trainable,
            tune_config=tune.TuneConfig(num_samples=trials, reuse_actors=True),
            run_config=tune.RunConfig(storage_path=str(Path.cwd()), callbacks=callbacks, verbose=0),
        ).fit()
        ray.shutdown()
    if results.num_terminated != trials:
        raise RuntimeError(results.errors)
    return (time.perf_counter() - start) / trials
