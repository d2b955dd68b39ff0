"""KIERA on Permuted MNIST, with each difference from the authors' program undone in turn.

`python -m benchmarks.kiera_differences [CHANGE ...] [--seeds 0 1] [--their-data]`.
Join changes with `+`.
"""

import argparse
import contextlib
from unittest.mock import patch

import numba
import numpy as np
import torch
from torchvision import datasets

import clsweep
from clsweep.learners.kernels import clusters as kernel
from clsweep.learners.kiera import clusters
from clsweep.learners.kiera.chunks import Chunk
from clsweep.learners.kiera.layer import Layer
from clsweep.learners.kiera.learner import Kiera
from clsweep.orchestrator.scoring.inference import as_input
from clsweep.streams.sources.builtin import data_folder

STREAM = {"dataset": "mnist", "scenario": "permuted", "tasks": 4, "batch_size": 1000}
SHAPE = (1, 28, 28)
LABELS_PER_CLASS = 125
SHOWN = ("task_accuracy", "embedding_accuracy", "layers", "nodes", "clusters", "memories")


def farthest_centroid(batches):
    """The clustering loss pulls a code towards the farthest centroid."""
    step = Layer.step

    def changed(layer, x, centroids, clustering_weight):
        if centroids is not None:
            centroids.nearest = lambda h: centroids.ranks(h).argmax(1)
        step(layer, x, centroids, clustering_weight)

    return patch.object(Layer, "step", changed)


def no_momentum(batches):
    """The layers lose their momentum at every minibatch."""
    step = Layer.step

    def changed(layer, *arguments):
        layer.sgd.reset_momentum()
        step(layer, *arguments)

    return patch.object(Layer, "step", changed)


def drop_warned_chunks(batches):
    """A chunk under a drift warning is never learnt."""
    learn_chunk = Kiera._learn_chunk

    def changed(learner, chunk):
        learner.postponed = learner.postponed[:0]
        return learn_chunk(learner, chunk._replace(ends_task=False))

    return patch.object(Kiera, "_learn_chunk", changed)


def labelled_openings(batches):
    """A task opens on its labelled images."""
    learn_opening, stream = Kiera._learn_opening, batches.feed.stream
    tasks = iter(range(len(stream.tasks)))

    def changed(learner, chunk):
        rows = stream.labelled(next(tasks), LABELS_PER_CLASS)
        images = as_input(batches.feed.images(rows), learner.device)
        return learn_opening(learner, chunk._replace(images=images))

    return patch.object(Kiera, "_learn_opening", changed)


@numba.njit
def _update_from_squares(centroid, statistics, code, distance, is_first_epoch):
    """As `kernel.update_cluster`, but it keeps the deviation, from a difference of squares."""
    if is_first_epoch:
        statistics[kernel.COUNT] += 1
    count, before, deviation = statistics
    centroid -= ((centroid - code) / count).astype(np.float32)
    distance = np.sqrt(np.square(centroid - code).sum())
    mean = before - (before - distance) / count
    mean_square = deviation**2 + before**2
    deviation = np.sqrt(mean_square - mean**2 + (distance**2 - mean_square) / count)
    statistics[1:] = mean, deviation
    return distance, distance > mean + (2 * np.exp(-distance) + 2) * deviation


@contextlib.contextmanager
def nan_deviations(batches):
    """Rounding takes a cluster's variance below 0, and then it never starts another cluster."""
    with (
        patch.object(kernel, "update_cluster", _update_from_squares),
        patch.object(clusters, "fit_epoch", numba.njit(kernel.fit_epoch.py_func)),
    ):
        yield


CHANGES = {
    change.__name__: change
    for change in (
        farthest_centroid,
        no_momentum,
        drop_warned_chunks,
        labelled_openings,
        nan_deviations,
    )
}


@contextlib.contextmanager
def applied(changes, batches):
    with contextlib.ExitStack() as patches:
        for name in changes:
            patches.enter_context(CHANGES[name](batches))
        yield


def trial(changes, seed):
    batches = clsweep.stream(STREAM, seed)
    with applied(changes, batches):
        learner = clsweep.train("kiera", batches, extractor="dense")
    return clsweep.score(learner, batches, labels_per_class=LABELS_PER_CLASS)


def their_tasks(seed):
    """Each task's labelled, test and stream images with their labels, as the authors divide them.

    The labelled ones are from the official test split, whose rest follows the training split. A
    task has 16 chunks of that, and the first is held out for testing.
    """
    torch.manual_seed(seed)
    train, test = (datasets.MNIST(data_folder(), is_train) for is_train in (True, False))
    images = torch.cat([train.data, test.data]).flatten(1) / 255
    labels = torch.cat([train.targets, test.targets])
    tasks, chunk = STREAM["tasks"], STREAM["batch_size"]
    by_class = [(test.targets == label).nonzero()[:, 0] for label in range(10)]
    labelled = len(train) + torch.cat([rows[: tasks * LABELS_PER_CLASS] for rows in by_class])
    labelled = labelled[torch.randperm(len(labelled))]
    rest = torch.from_numpy(np.setdiff1d(np.arange(len(images)), labelled))
    for own, share in zip(labelled.chunk(tasks), rest.split(16 * chunk)[:tasks], strict=True):
        order = torch.randperm(images.shape[1])
        parts = own, share[:chunk], share[chunk:]
        yield [(images[rows][:, order].view(-1, *SHAPE), labels[rows]) for rows in parts]


def trial_on_their_data(changes, seed):
    """There a task always opens on its labelled images."""
    learner = Kiera(Kiera.Settings(extractor="dense"), SHAPE, seed, torch.device("cpu"))
    labelled, tests, streams = zip(*their_tasks(seed), strict=True)
    with applied([name for name in changes if name != "labelled_openings"], None):
        for (opening, _), (images, _) in zip(labelled, streams, strict=True):
            chunks = images.split(STREAM["batch_size"])
            learner.begin_task(len(chunks), len(images))
            learner._learn_opening(Chunk(opening, opens_task=True, ends_task=False))
            for chunk in chunks:
                learner._learn_chunk(Chunk(chunk, opens_task=False, ends_task=chunk is chunks[-1]))
    images, labels = map(torch.cat, zip(*tests, strict=True))
    with torch.no_grad():
        scores = learner.class_scores(images, *map(torch.cat, zip(*labelled, strict=True)))
    return learner.sizes() | {"task_accuracy": 100 * (scores.argmax(1) == labels).float().mean()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=["none", *CHANGES, "+".join(CHANGES)])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--their-data", action="store_true")
    arguments = parser.parse_args()
    run = trial_on_their_data if arguments.their_data else trial
    torch.set_num_threads(1)
    for seed in arguments.seeds:
        for row in arguments.rows:
            scores = run([] if row == "none" else row.split("+"), seed)
            figures = ", ".join(f"{name} {scores[name]:.4g}" for name in SHOWN if name in scores)
            print(f"{row}, seed {seed}: {figures}", flush=True)


if __name__ == "__main__":
    main()
