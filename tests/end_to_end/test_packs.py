"""Trials that share a process on a GPU have the bits that they would have alone."""

import json
from pathlib import Path

import pytest
import torch

import clsweep
from clsweep.learners.curl.learner import Curl
from tests.helpers import (
    SMALL_CURL,
    descendants,
    kill,
    outcome,
    started,
    status,
    sweep,
    wait_for,
)
from tests.ray_cluster import ray_cluster

ROWS = {
    "plain": {},
    "exact": {"learner.exact": True},
    "constrained": {"learner.replay_loss": "smgr", "learner.embedding": "sampled"},
}


def packable_sweep(batches):
    stream = {"dataset": "digits", "batch_size": 20, "batches_per_task": batches}
    learner = SMALL_CURL | {"max_components": 8}
    return sweep(learner=learner, variants=ROWS, stream=stream, resources={"gpu": 0.125})


def attempts(folder):
    trainings = (Path(folder, "trainings", trial["training"]) for trial in status(folder))
    return [
        [json.loads(file.read_text()) for file in sorted(one.glob("*/attempt.json"))]
        for one in trainings
    ]


@pytest.mark.slow
def test_a_pack_is_one_actor_and_goes_on_after_a_kill(monkeypatch):
    """Without a GPU, the node claims one and the trials run on the CPU."""
    file = packable_sweep(batches=600 if torch.cuda.is_available() else 150)
    with ray_cluster() as cluster:
        for name, value in cluster.environment.items():
            monkeypatch.setenv(name, value)
        cluster.add(cpus=1, gpus=1)
        options = ("--out", "out", "--address", cluster.address, "run.checkpoint_seconds=0.3")
        with started("run", file, *options) as driver:
            wait_for(lambda: len({one.parent for one in Path().glob("out/*/*/*/check*.json")}) == 6)
            [actor] = descendants(cluster.process, "ray::ResourceTrainable")
            kill([actor])
            assert driver.wait(300) == 0, Path("driver.log").read_text()
    assert {len(one) for one in attempts("out")} == {2}
    alone = ["run.pack=false", *([] if torch.cuda.is_available() else ["resources.gpu=0"])]
    assert clsweep.run(file, alone, out="alone", in_process=True).finished
    assert outcome("out") == outcome("alone")


@pytest.mark.cuda
@pytest.mark.parametrize("mishap", ["none", "exception", "out of memory"])
def test_a_neighbours_mishap_changes_no_bit(mishap, monkeypatch, no_mirror):
    file, learn, order = packable_sweep(batches=30), Curl.learn, []
    assert clsweep.run(file, ["run.pack=false"], out="alone", in_process=True).finished

    def learn_or_fail(self, images):
        order.append(id(self))
        if len(order) == 400 and mishap == "exception":
            raise RuntimeError("no good")
        if len(order) == 400 and mishap == "out of memory":
            torch.empty(torch.cuda.mem_get_info()[1] * 4 // 5, dtype=torch.uint8, device="cuda")
        return learn(self, images)

    monkeypatch.setattr(Curl, "learn", learn_or_fail)
    changes = ["run.checkpoint_seconds=0.2", "run.retries=1"]
    assert clsweep.run(file, changes, out="out", in_process=True).finished
    assert outcome("out") == outcome("alone")
    assert len(set(order[300:312])) > 1
    assert sorted(map(len, attempts("out"))) == [1] * 5 + [1 if mishap == "none" else 2]
