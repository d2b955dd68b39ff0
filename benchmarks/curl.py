"""CURL: the time of an update, and what a trial adds to a bare loop."""

import math
import time
from itertools import pairwise

import torch
from torch import nn
from torch.distributions import Normal, kl_divergence
from torch.nn import functional as F

import clsweep
from benchmarks import measure
from clsweep.learners.curl.learner import Curl
from clsweep.orchestrator.plugins.learners import learner_settings
from clsweep.orchestrator.plugins.scenarios import build_scenario
from clsweep.orchestrator.sweep import expand
from clsweep.orchestrator.training import runtime
from clsweep.streams.dataset import Dataset
from clsweep.streams.shards import Shard
from clsweep.streams.stream import Stream

PRESET, COMPONENTS, CPU = "curl-sequential-mnist", 20, torch.device("cpu")


def bare(overrides):
    """A learner and a generator that teaches it one batch at a time, from images in memory."""
    [config] = expand.load(PRESET, overrides).configs
    dataset = Dataset.cached(config.data_id)
    stream = Stream(dataset, build_scenario(config.stream, None), seed=0)
    images = torch.tensor(Shard(dataset).images)
    learner = Curl(learner_settings(Curl, config.learner), dataset.shape, 0, CPU)

    def steps():
        for position in range(len(stream)):
            if position in stream.starts:
                task = stream.tasks[stream.task_at(position)]
                learner.begin_task(task.batches, task.images)
            batch = images[stream.rows(position)] / 255
            learner.learn(batch)
            yield batch

    return learner, steps()


def plain_update():
    """The update as it is usually written: float32 modules, with every component decoded."""

    def perceptron(*widths):
        return nn.Sequential(
            *(m for pair in pairwise(widths) for m in (nn.Linear(*pair), nn.ReLU()))
        )

    def gaussian(rows):
        return Normal(rows[..., :32], F.softplus(rows[..., 32:]).sqrt(), validate_args=False)

    encoder, decoder = perceptron(784, 1200, 600, 300, 150), perceptron(32, 500, 500, 784)[:-1]
    y, z, prior = (
        nn.Linear(150, COMPONENTS),
        nn.Linear(150, 64 * COMPONENTS),
        nn.Linear(COMPONENTS, 64),
    )
    adam = torch.optim.Adam(nn.ModuleList([encoder, decoder, y, z, prior]).parameters())

    def update(x):
        hidden = encoder(x)
        log_q, posterior = (
            y(hidden).log_softmax(1),
            gaussian(z(hidden).view(len(x), COMPONENTS, 64)),
        )
        logits = decoder(posterior.rsample())
        error = F.binary_cross_entropy_with_logits(
            logits, x[:, None].expand_as(logits), reduction="none"
        )
        kl = kl_divergence(posterior, gaussian(prior(torch.eye(COMPONENTS))))
        loss = (
            (log_q.exp() * (error.sum(2) + kl.sum(2) + log_q + math.log(COMPONENTS))).sum(1).mean()
        )
        adam.zero_grad()
        loss.backward()
        adam.step()

    return update


def update_seconds():
    """Ours and the plain one, in turns. A stricter threshold brings the 20th component early."""
    with runtime.configured(threads=1, gpu=0):
        early = {"learner.expansion_threshold": -150, "learner.expansion_wait": 40}
        learner, steps = bare(
            early | {"stream.batches_per_task": 400, "learner.max_components": COMPONENTS}
        )
        while learner.components < COMPONENTS or not learner.replay.snapshot:
            batch = next(steps)
        update, ours, plain, updates = plain_update(), 0, 0, learner.updates
        update(batch.flatten(1).round())
        for _ in range(10):
            start = time.perf_counter()
            batches = [next(steps) for _ in range(50)]
            middle = time.perf_counter()
            for batch in batches[:8]:
                update(batch.flatten(1).round())
            ours, plain = ours + middle - start, plain + time.perf_counter() - middle
        return {"ours": ours / (learner.updates - updates), "plain": plain / 80}


def bare_seconds(batches_per_task):
    with runtime.configured(threads=1, gpu=0):
        _, steps = bare({"stream.batches_per_task": batches_per_task})
        start = time.perf_counter()
        for _ in steps:
            pass
        return time.perf_counter() - start


def run_seconds(batches_per_task, seeds=1):
    """Of the whole command, and of its trials' learning alone."""
    overrides = f"stream.batches_per_task={batches_per_task}", f"seeds={seeds}", "resources.gpu=0"
    whole = measure.clsweep("run", PRESET, *overrides, "--out", "out")
    rows = clsweep.results("out").to_pylist()
    return {"whole": whole} | {row["metric"]: row["mean"] for row in rows if row["metric"] in SHOWN}


SHOWN = ("train_seconds", "cluster_accuracy", "knn_error_10", "clusters")
