"""Kill anything at random moments. `make chaos` runs the long one.

Each round trains, searches and evaluates the same sweep in a new folder, on a private Ray or on a
cluster of two nodes. A checkpoint follows every batch, so most kills fall in the middle of one.
"""

import contextlib
import math
import os
import random
import shutil
import signal
import time
from collections import Counter
from pathlib import Path

import psutil
import pytest

import clsweep
from tests.helpers import (
    OWN_METRICS,
    SMALL_CURL,
    SMALL_KIERA,
    assert_mirrored,
    descendants,
    kill,
    outcome,
    started,
    status,
    sweep,
    wait_for,
)
from tests.ray_cluster import ray_cluster
from tests.search.sweeps import tried

ANYWHERE = {"learner": 8, "shard": 6, "mirror": 1, "driver": 2, "learner's SIGTERM": 2}
PRIVATE = ANYWHERE | {"ray": 1, "everything": 1, "everything's SIGTERM": 1}
JOINED = ANYWHERE | {"node": 2, "driver's SIGTERM": 1}
"""How often each is chosen."""
TITLES = {
    "learner": ["ray::ResourceTrainable"],
    "shard": ["ray::ShardActor"],
    "mirror": ["orchestrator.mirror"],
    "ray": ["raylet", "gcs_server", "ray::"],
    "everything": [""],
    "driver": [],
}
RESCORING = "eval.labels_per_class=9"
PATIENCE = 600
KILLS, PARTS = 1000, 13


def chaotic_sweep():
    searched = {"learner": SMALL_CURL, "search.space": {"learner.lr": {"uniform": [1e-3, 1e-2]}}}
    kiera = {"learner": SMALL_KIERA | {"chunk": 200}}
    sharing_its_training = kiera | {"eval.labels_per_class": 2}
    return sweep(
        stream={"dataset": "digits", "batch_size": 20, "batches_per_task": 20},
        variants={"curl": searched, "kiera": kiera, "few labels": sharing_its_training},
        search={"metric": "task_accuracy", "samples": 3, "seeds": 2},
        eval={"labels_per_class": 5, "metrics": [f"{OWN_METRICS}:sensitivity"]},
        run={"checkpoint_seconds": 0, "retries": 20, "keep": "tasks"},
    )


def records():
    """Their names change with every checkpoint and result."""
    with contextlib.suppress(FileNotFoundError):
        return {one for one in Path("out").glob("trainings/*/*/*.json") if one.stem != "attempt"}
    return records()


class Chaos:
    def __init__(self, targets, chance, cluster=None):
        """`targets` are taken from the list's end, as they are hit."""
        self.targets, self.chance, self.cluster, self.hits = targets, chance, cluster, Counter()
        self.nodes = [cluster.add(cpus=1) for _ in range(2)] if cluster else []

    def carry_out(self, *arguments):
        """Give the command again whenever it has been ended, until it has finished."""
        environment = os.environ | (self.cluster.environment if self.cluster else {})
        address = ("--address", self.cluster.address) if self.cluster else ()
        code, saved = None, {}
        while code != 0:
            with started(*arguments, *address, env=environment) as driver:
                is_ended = False
                while self.targets and not is_ended and self._gets_further(driver):
                    time.sleep(self.chance.uniform(0, 0.2))
                    is_ended = self._hit(driver, arguments[0])
                    earlier, saved = saved, {one["id"]: one["position"] for one in status()}
                    assert all(saved[key] >= at for key, at in earlier.items())
                code = driver.wait(PATIENCE)
            assert code == 0 or is_ended, Path("driver.log").read_text()

    def _gets_further(self, driver):
        before = records()
        wait_for(lambda: driver.poll() is not None or records() - before, PATIENCE)
        return driver.poll() is None

    def _hit(self, driver, command):
        """Tells whether the driver was among the victims. A target that is absent is passed by."""
        target = self.targets[-1]
        whom, _, sigterm = target.partition("'s ")
        victims = [] if whom == "node" else victims_of(whom, driver, self.chance, self.cluster)
        if whom == "node":
            self.cluster.kill(self.nodes.pop(self.chance.randrange(2)))
            self.nodes.append(self.cluster.add(cpus=1))
        elif not victims or driver.poll() is not None:
            self.targets.insert(0, self.targets.pop())
            return False
        elif sigterm:
            for victim in victims:
                with contextlib.suppress(psutil.NoSuchProcess):
                    victim.send_signal(signal.SIGTERM)
        else:
            kill(victims)
        self.hits.update([self.targets.pop(), f"during {command}"])
        return driver in victims


def victims_of(whom, driver, chance, cluster=None):
    parents = [driver, cluster.process] if cluster else [driver]
    found = [p for one in parents for title in TITLES[whom] for p in descendants(one, title)]
    if whom in ("learner", "shard") and found:
        return [chance.choice(found)]
    return [*found, driver] if whom in ("driver", "everything") else found


def play_round(targets, chance, is_joined):
    shutil.rmtree("out", ignore_errors=True)
    with ray_cluster() if is_joined else contextlib.nullcontext() as cluster:
        chaos = Chaos(targets, chance, cluster)
        kept_back = [targets.pop(0) for _ in range(len(targets) // 4)]
        chaos.carry_out("run", "sweep.yaml", "--out", "out")
        targets += kept_back
        chaos.carry_out("evaluate", "out", RESCORING)
    assert tried("out", per_seed=True) == tried("unbroken", per_seed=True)
    assert outcome("out") == outcome("unbroken")
    assert_mirrored("out")
    return chaos.hits


@pytest.fixture
def unbroken():
    file, rarely = chaotic_sweep(), ["run.checkpoint_seconds=1000"]
    assert clsweep.run(file, rarely, out="unbroken", in_process=True).finished
    assert clsweep.evaluate("unbroken", RESCORING, in_process=True).finished


@pytest.mark.slow
def test_a_few_kills_change_nothing(unbroken):
    targets = ["learner", "learner's SIGTERM", "everything", "shard", "learner"]
    hits = play_round(targets, random.Random(0), is_joined=False)
    assert hits["during run"] == 4


@pytest.mark.chaos
@pytest.mark.parametrize("part", range(PARTS))
def test_a_thousand_kills_change_nothing(part, unbroken):
    """Each part has its own seed, so one that failed or was stopped can be run by itself."""
    chance, hits = random.Random(part), Counter()
    weights = JOINED if part % 2 else PRIVATE
    while (missing := math.ceil(KILLS / PARTS) - hits["during run"] - hits["during evaluate"]) > 0:
        # A quarter are kept back for `evaluate`, which ends before it has met most of them.
        targets = chance.choices(list(weights), list(weights.values()), k=missing * 4 // 3 + 1)
        hits += play_round(targets, chance, is_joined=weights is JOINED)
    print(f"Part {part}: {dict(sorted(hits.items()))}", flush=True)
