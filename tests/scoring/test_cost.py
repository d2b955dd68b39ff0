"""Scoring asks a learner no more than it must, and what it remembers changes no result."""

import threading
from unittest.mock import patch

import pytest
import torch
from torch import nn

from clsweep.orchestrator.scoring import inference, readouts
from clsweep.orchestrator.scoring.builtin import DEFAULTS
from clsweep.orchestrator.scoring.changes import AttributeWatch
from clsweep.orchestrator.scoring.inference import Inference
from tests.scoring.learners import Centroids, Pixels, digits, finished

asked = []


class Frozen(Pixels):
    """A fixed network, with clusters on top that go on learning."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        torch.manual_seed(0)
        self.network = nn.Sequential(nn.Flatten(), nn.Linear(64, 16)).requires_grad_(False)
        self.network.register_forward_hook(lambda *_: None)
        self.centroids, self.steps = torch.rand(5, 64), 0

    def learn(self, images):
        self.centroids[self.steps % 5] = images.flatten(1).mean(0)
        self.steps += 1
        return {}

    def embed(self, images):
        asked.append(len(images))
        return self.network(images)

    def cluster(self, images):
        return torch.cdist(images.flatten(1), self.centroids).argmin(1)


class Sly(Pixels):
    """Its embedding changes only for images of a kind that the canary is not."""

    steps = 0

    def learn(self, images):
        self.steps += 1
        return {}

    def embed(self, images):
        pixels = images.flatten(1)
        if len(images) <= inference.CANARY_IMAGES:
            return pixels
        return pixels * (torch.arange(64) % 7 != self.steps % 7)


class Locked(Sly):
    """What it reads cannot be looked into."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.hidden = {"lock": threading.Lock(), "steps": 0}

    steps = property(
        lambda self: self.hidden["steps"], lambda self, value: self.hidden.update(steps=value)
    )


class Noisy(Pixels):
    def embed(self, images):
        return images.flatten(1) + 0.3 * torch.randn(len(images), 64)


def everything(scorer):
    curves = {name: [one[:2] for one in points] for name, points in scorer.curves().items()}
    return scorer.values(), curves, scorer.details


def test_a_frozen_network_embeds_the_data_set_about_twice():
    """The training images come once for k-NN, and once as labelled images or stream batches."""
    asked.clear()
    finished(Frozen, digits(batch_size=30), DEFAULTS, labels_per_class=60)
    assert sum(asked) < 2 * 1797


@pytest.mark.parametrize(("kind", "has_clusters"), [(Pixels, False), (Centroids, True)])
def test_images_are_fetched_for_clustering_only_if_there_are_clusters(kind, has_clusters):
    with patch.object(Inference, "images", autospec=True, side_effect=Inference.images) as images:
        values = finished(kind, digits(), ["cluster_accuracy"]).values()
    assert images.called == ("cluster_accuracy" in values) == has_clusters


@pytest.mark.parametrize("kind", [Frozen, Sly, Locked, Noisy, Centroids])
@pytest.mark.parametrize("scenario", ["split", "permuted"])
def test_remembering_changes_nothing(kind, scenario, monkeypatch):
    stream = digits(scenario=scenario, batch_size=100)
    remembered = everything(finished(kind, stream, DEFAULTS, per_task=2))
    monkeypatch.setattr(AttributeWatch, "is_unchanged", lambda self: False)
    assert everything(finished(kind, stream, DEFAULTS, per_task=2)) == remembered


@pytest.mark.parametrize("kind", [Frozen, Noisy])
def test_little_memory_changes_nothing(kind, monkeypatch):
    expected = everything(finished(kind, digits(), DEFAULTS, labels_per_class=40))
    monkeypatch.setattr(inference, "EMBEDDING_BYTES", 10_000)
    monkeypatch.setattr(inference, "IMAGE_BYTES", 10_000)
    monkeypatch.setattr(readouts, "QUERY_BYTES", 3000)
    assert everything(finished(kind, digits(), DEFAULTS, labels_per_class=40)) == expected


def test_a_metric_is_the_same_whichever_others_are_measured():
    together = finished(Noisy, digits()).values()
    for name, value in together.items():
        assert finished(Noisy, digits(), [name]).values() == {name: value}


def test_the_batch_size_bounds_every_call():
    sizes = []

    class Counting(Centroids):
        def embed(self, images):
            sizes.append(len(images))
            return super().embed(images)

        def class_scores(self, images, labelled, labels):
            sizes.append(len(images))

    found = finished(Counting, digits(), DEFAULTS, batch_size=3).values()
    assert max(sizes) == 3
    assert found == finished(Counting, digits(), DEFAULTS).values()


def test_a_metric_that_is_left_out_costs_nothing():
    asked.clear()
    assert list(finished(Frozen, digits(), ["nmi"]).values()) == ["nmi"]
    assert asked == []
