import numpy as np
import pytest
import torch

import clsweep
from clsweep.orchestrator.training import batches
from clsweep.streams import feed as feeds

CPU = torch.device("cpu")
STREAMS = {
    "split": {},
    "drift": {"scenario": "drift"},
    "permuted": {"scenario": "permuted", "tasks": 3},
}


def feed(**settings):
    return clsweep.stream({"dataset": "digits", "batch_size": 50} | settings).feed


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(feeds, "BLOCK_BATCHES", 7)


@pytest.mark.parametrize("position", [0, 33])
@pytest.mark.parametrize("name", STREAMS)
def test_held_images_are_those_that_would_be_fetched(name, position):
    source = feed(batches_per_task=30, **STREAMS[name])
    held = list(batches.held_blocks(source, position, CPU))
    fetched = list(batches.fetched_blocks(source, position, CPU))
    assert sum(len(rows) for rows, _ in held) == len(source.stream) - position
    for (rows, images), (fetched_rows, fetched_images) in zip(held, fetched, strict=True):
        assert np.array_equal(np.concatenate(rows), np.concatenate(fetched_rows))
        assert torch.equal(images, fetched_images)


def test_images_are_held_only_if_they_repeat_and_fit(monkeypatch):
    assert not batches.is_worth_holding(feed())
    assert batches.is_worth_holding(feed(batches_per_task=30))
    monkeypatch.setattr(batches, "HELD_BYTES", 1000 * 64)
    assert not batches.is_worth_holding(feed(batches_per_task=30))


@pytest.mark.cuda
@pytest.mark.parametrize("may_be_views", [False, True])
@pytest.mark.parametrize("batches_per_task", [None, 30])
def test_a_gpu_is_given_the_batches_of_a_cpu(batches_per_task, may_be_views):
    source = feed(batches_per_task=batches_per_task)
    on_gpu = batches.read_batches(source, 3, torch.device("cuda"), may_be_views)
    on_cpu = batches.read_batches(source, 3, CPU, may_be_views)
    for (rows, images), (cpu_rows, cpu_images) in zip(on_gpu, on_cpu, strict=True):
        assert np.array_equal(rows, cpu_rows)
        torch.testing.assert_close(images.cpu(), cpu_images, rtol=2e-7, atol=0)
        assert may_be_views or images.untyped_storage().nbytes() == images.nbytes
