"""Metrics as a user would write them."""

import os

import numpy as np
import torch

import clsweep


@clsweep.metric(better="lower")
def spread(test):
    if os.environ.get("SPREAD_RAISES"):
        raise ValueError("not today")
    return float(test.embeddings.std())


@clsweep.metric(better="higher", at="evaluations", decimals=4)
def sensitivity(test):
    images = test.images()
    return (
        test.learner.embed(images + torch.randn_like(images)) - test.learner.embed(images)
    ).std()


@clsweep.metric(better="higher", at="task ends", combine=min, needs_labels=True)
def worst_class(test):
    right = test.predictions == test.labels
    return min(right[test.labels == label].mean() for label in np.unique(test.labelled.labels))
