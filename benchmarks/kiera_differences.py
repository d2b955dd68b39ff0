"""KIERA on Permuted MNIST, with each difference from the authors' program undone in turn.

`python -m benchmarks.kiera_differences [CHANGE ...] [--seeds 0 1]`. Join changes with `+`.
"""

import argparse
import contextlib
from unittest.mock import patch

import torch

import clsweep
from clsweep.learners.kiera.layer import Layer
from clsweep.learners.kiera.learner import Kiera
from clsweep.orchestrator.scoring.inference import as_input

STREAM = {"dataset": "mnist", "scenario": "permuted", "tasks": 4, "batch_size": 1000}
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


CHANGES = {
    change.__name__: change
    for change in (farthest_centroid, no_momentum, drop_warned_chunks, labelled_openings)
}


def trial(changes, seed):
    batches = clsweep.stream(STREAM, seed)
    with contextlib.ExitStack() as patches:
        for name in changes:
            patches.enter_context(CHANGES[name](batches))
        learner = clsweep.train("kiera", batches, extractor="dense")
    return clsweep.score(learner, batches, labels_per_class=LABELS_PER_CLASS)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=["none", *CHANGES, "+".join(CHANGES)])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for seed in arguments.seeds:
        for row in arguments.rows:
            scores = trial([] if row == "none" else row.split("+"), seed)
            figures = ", ".join(f"{name} {scores[name]:.4g}" for name in SHOWN)
            print(f"{row}, seed {seed}: {figures}", flush=True)


if __name__ == "__main__":
    main()
