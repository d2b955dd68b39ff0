"""Learners for the tests of scoring, and a way to score one with no sweep around it."""

import numpy as np
import torch

import clsweep
from clsweep.orchestrator.scoring.builtin import BUILTIN
from clsweep.orchestrator.scoring.inference import Inference
from clsweep.orchestrator.scoring.scorer import Scorer
from clsweep.orchestrator.scoring.settings import EvalSettings
from clsweep.orchestrator.training.loop import Loop


class Pixels(clsweep.Learner):
    def learn(self, images):
        return {}

    def embed(self, images):
        return images.flatten(1)


class Centroids(Pixels):
    """It weighs the pixels by their running mean, and its read-out is the nearest class mean."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.weights = torch.ones(int(np.prod(self.shape)))

    def learn(self, images):
        self.weights = 0.7 * self.weights + 0.3 * (0.05 + images.flatten(1).mean(0))
        return {}

    def embed(self, images):
        return images.flatten(1) * self.weights

    def cluster(self, images):
        return 3 * self.embed(images)[:, 20:36].argmax(1)

    def class_scores(self, images, labelled, labels):
        scores = torch.full((len(images), int(labels.max()) + 1), 1e9)  # For unknown classes.
        for label in labels.unique():
            mean = self.embed(labelled[labels == label]).double().mean(0)
            scores[:, label] = -(self.embed(images) - mean).square().sum(1).float()
        return scores


def watched(kind, stream, metrics=BUILTIN, **settings):
    """A loop that has not begun, and its one scorer."""
    learner = kind(kind.Settings(), stream.shape, 0, torch.device("cpu"))
    settings = EvalSettings(**{"labels_per_class": 7} | settings)
    chosen = [BUILTIN[one] if isinstance(one, str) else one for one in metrics]
    scorer = Scorer(Inference(learner, stream.feed, settings.batch_size), settings, chosen)
    return Loop(learner, stream.feed, {"trial": scorer}), scorer


def finished(kind, stream, metrics=BUILTIN, **settings):
    loop, scorer = watched(kind, stream, metrics, **settings)
    while not loop.is_done:
        loop.step()
    return scorer


def digits(**settings):
    return clsweep.stream({"dataset": "digits", "batch_size": 60} | settings)
