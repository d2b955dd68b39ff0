"""The time and memory of one whole trial, evaluation and saving included."""

import resource
import time

from clsweep.orchestrator.driver.plan import Plan
from clsweep.orchestrator.sweep import expand
from clsweep.orchestrator.trial.worker import Worker
from clsweep.streams.shards import Shard


def trial(preset, *overrides):
    plan = Plan.make(expand.load(preset, [*overrides, "seeds=1"]), "out")
    plan.write("stop")
    plan.stage_data(for_cluster=False)
    [one] = plan.trials
    job = plan.job(one, gpu=0)
    start, worker = (
        time.perf_counter(),
        Worker(job, lambda dataset: Shard(dataset).ask, capture=False),
    )
    while (report := worker.advance(lambda: False)).state == "running":
        pass
    if report.state != "finished":
        raise RuntimeError(report.error)
    seconds, metrics = (
        time.perf_counter() - start,
        plan.folder.history(one.id).result.content["metrics"],
    )
    return {
        "seconds": seconds,
        "learning": metrics["train_seconds"],
        "task_accuracy": metrics.get("task_accuracy"),
        "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }
