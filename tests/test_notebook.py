"""`clsweep.stream`, `train` and `score`, which need no sweep."""

from pathlib import Path

import pytest
import torch

import clsweep
from clsweep.errors import InputError
from tests import own_metrics
from tests.helpers import SMALL_KIERA, run_here, sweep
from tests.scoring.learners import Centroids

STREAM = {"dataset": "digits", "classes_per_task": 5, "batch_size": 20, "batches_per_task": 6}


@pytest.mark.parametrize("split", ["test", "validation"])
def test_they_give_a_trials_final_metrics_to_the_bit(split, no_mirror):
    stream = clsweep.stream(STREAM, seed=1, split=split)
    settings = {key: value for key, value in SMALL_KIERA.items() if key != "name"}
    learner = clsweep.train("kiera", stream, **settings)
    extra = ["linear_accuracy", own_metrics.sensitivity]
    found = clsweep.score(learner, stream, labels_per_class=5, metrics=extra)
    assert list(Path().iterdir()) == []

    file = sweep(variants={"v": {"learner": SMALL_KIERA}}, seeds=[1])
    reference = f"{own_metrics.__file__}:sensitivity"
    run_here(file, f"eval.split={split}", f"eval.metrics=[linear_accuracy, {reference}]")
    rows = clsweep.results("out").to_pylist()
    assert found.items() < {(row["metric"], row["mean"]) for row in rows}
    assert {"task_accuracy", "knn_error_10", "linear_accuracy", "sensitivity"} < found.keys()
    assert not {"bwt", "prequential_accuracy", "average_accuracy"} & found.keys()


def test_a_loop_of_ones_own_over_a_stream_is_the_trials():
    stream = clsweep.stream(STREAM)
    learner = Centroids(Centroids.Settings(), stream.shape, 0, torch.device("cpu"))
    for images in stream:
        learner.learn(images)
    assert torch.equal(learner.weights, clsweep.train(Centroids, stream).weights)
    batches = list(stream.with_labels())
    assert (
        [batch.task for batch in batches]
        == [0] * 6 + [1] * 6
        == [n // 6 for n in range(len(stream))]
    )
    assert set(batches[-1].labels.tolist()) <= {5, 6, 7, 8, 9}
    assert all(
        torch.equal(batch.images, images) for batch, images in zip(batches, stream, strict=True)
    )


def test_scoring_leaves_the_callers_random_numbers_alone():
    stream = clsweep.stream("digits")
    before = torch.get_rng_state()
    clsweep.score(clsweep.train(Centroids, stream), stream, metrics=own_metrics.sensitivity)
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda *_: clsweep.stream({"dataset": "digits", "batch": 3}), "Did you mean 'batch_size'"),
        (lambda *_: clsweep.stream("digits", split="train"), "split: got 'train'"),
        (lambda _, stream: clsweep.train("kiera", stream, node=3), "Did you mean 'nodes'"),
        (lambda learner, stream: clsweep.score(stream, learner), "takes a clsweep.Learner"),
        (lambda *both: clsweep.score(*both, metrics=["bwt"]), "needs the learner's earlier states"),
        (lambda *both: clsweep.score(*both, labels_per_class=0), "labels_per_class: got 0"),
    ],
)
def test_bad_input_is_named(call, message):
    stream = clsweep.stream("digits")
    with pytest.raises(InputError, match=message):
        call(clsweep.train(Centroids, stream), stream)
