"""The time and memory of one whole trial, evaluation and saving included."""

import resource
import time

from clsweep.orchestrator.driver.plan import Plan
from clsweep.orchestrator.store.status import TrialState
from clsweep.orchestrator.sweep import expand
from clsweep.orchestrator.training.worker import Worker
from clsweep.streams.shards import Shard


def trial(preset, *overrides):
    """`preset` may also be a sweep file. Rows that share the training are all scored."""
    plan = Plan.to_run(expand.load(preset, [*overrides, "seeds=1"]), "out")
    plan.write()
    plan.stage_data(for_cluster=False)
    [work] = plan.work.values()
    start = time.perf_counter()
    worker = Worker(plan.job(work, gpu=0), lambda dataset: Shard(dataset).ask, capture=False)
    while (progress := worker.advance(lambda: False)).state == TrialState.RUNNING:
        pass
    if {ending.state for ending in progress.endings.values()} != {TrialState.FINISHED}:
        raise RuntimeError(progress.error or progress.endings)
    seconds = time.perf_counter() - start
    metrics = plan.histories[work.id].reread().scores(work.trial.id).metrics(["task_accuracy"])
    return {
        "seconds": seconds,
        "learning": metrics["train_seconds"],
        "task_accuracy": metrics.get("task_accuracy"),
        "megabytes": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024,
    }
