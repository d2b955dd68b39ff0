"""Run a learner through the trial loop on a small made-up stream, and look for broken promises."""

import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clsweep.errors import InputError
from clsweep.files import Folder
from clsweep.learners.base import Learner, LearnerSettings, Shape
from clsweep.orchestrator.contract.differences import differences
from clsweep.orchestrator.plugins.learners import build_learner, learner_class, learner_settings
from clsweep.orchestrator.scoring.builtin import BUILTIN, DEFAULTS
from clsweep.orchestrator.scoring.inference import DivergedError, Inference
from clsweep.orchestrator.scoring.scorer import Scorer
from clsweep.orchestrator.scoring.settings import EvalSettings
from clsweep.orchestrator.sweep.overrides import read_outline
from clsweep.orchestrator.sweep.resolve import Resolver
from clsweep.orchestrator.training import runtime, saving
from clsweep.orchestrator.training.loop import Loop
from clsweep.randomness import generator
from clsweep.streams.dataset import Dataset
from clsweep.streams.feed import Feed
from clsweep.streams.scenarios import Split
from clsweep.streams.stream import Stream

SHAPES: dict[str, Shape] = {
    "8x8 grey": (1, 8, 8),
    "32x32 colour": (3, 32, 32),
    "28x28 grey": (1, 28, 28),
}
CLASSES = 6
PER_CLASS = 40
TRIAL = "check"
"""The key of the loop's one scorer."""
SCENARIO = Split(batch_size=24, batches_per_task=4)


class BreachError(Exception):
    """The learner breaks the contract. The message says how, and what to do."""


@dataclass(frozen=True)
class Subject:
    learner: type[Learner]
    settings: LearnerSettings
    device: torch.device
    shape: Shape

    def loop(self, seed: int = 0, is_scored: bool = True, is_misled: bool = False) -> Loop:
        """If it `is_misled`, scoring sees each task's two classes under each other's labels."""
        random, labels = generator(0, "contract"), np.arange(CLASSES * PER_CLASS) % CLASSES
        patterns = (
            random.random((CLASSES, *self.shape))
            < np.linspace(0.1, 0.9, CLASSES)[:, None, None, None]
        )
        images = (
            180 * patterns[labels] + random.integers(0, 76, (len(labels), *self.shape))
        ).astype(np.uint8)
        names, is_test = (
            tuple(map(str, range(CLASSES))),
            np.arange(len(labels)) >= 0.8 * len(labels),
        )
        dataset = Dataset(Folder.at("."), "", self.shape, names, labels, is_test)

        def feed() -> Feed:
            return Feed(Stream(dataset, SCENARIO, seed), lambda rows: lambda: images[rows])

        learner = build_learner(self.learner, self.settings, self.shape, seed, self.device)
        inference, metrics = Inference(learner, feed(), None), [BUILTIN[n] for n in DEFAULTS]
        scorer = Scorer(inference, EvalSettings(labels_per_class=5), metrics)
        if is_misled:
            scorer.stream.dataset = replace(dataset, labels=labels ^ 1)
        return Loop(learner, feed(), {TRIAL: scorer} if is_scored else {})


def _state(loop: Loop) -> dict[str, Any]:
    """A copy, by way of the bytes of a checkpoint."""
    return saving.decode_state(saving.encode_state(loop.state_dict()))


def _ending(loop: Loop) -> dict[str, Any]:
    while not loop.is_done:
        loop.step()
    curves = {
        f"{p.metric} at batch {p.step}": p.value for p in loop.curves if p.metric != "train_seconds"
    }
    for scorer in loop.scorers.values():
        if scorer.divergence:
            raise DivergedError(scorer.divergence)
        for name, measurements in scorer.measurements.items():
            curves |= {f"{name} at batch {one.step}": one.value for one in measurements}
    return {"state_dict()": _state(loop)["learner"], "metrics": curves}


def _where(
    a: dict[str, Any], b: dict[str, Any], keys: Sequence[str] = ("state_dict()", "metrics")
) -> str:
    return ", ".join(
        islice((place for key in keys for place in differences(a[key], b[key], key)), 3)
    )


def runs(subject: Subject) -> None:
    loop = subject.loop()
    _ending(loop)
    images = torch.rand(7, *subject.shape, device=subject.device)
    with torch.no_grad():
        embeddings, clusters = loop.learner.embed(images), loop.learner.cluster(images)
        saving.encode_pictures(loop.learner.pictures())
    if not isinstance(embeddings, Tensor) or embeddings.ndim != 2:
        raise BreachError("embed must give a tensor with one row for each image.")
    if clusters is not None and (
        not isinstance(clusters, Tensor) or clusters.ndim != 1 or clusters.is_floating_point()
    ):
        raise BreachError(
            "cluster must give a tensor with one whole number for each image, or None."
        )


def repeats(subject: Subject) -> None:
    first = _ending(subject.loop())
    _ending(subject.loop(seed=1))  # A reused worker has run other trials.
    if where := _where(first, _ending(subject.loop())):
        raise BreachError(
            f"Two runs at one seed differ in {where}. Draw random numbers from self.generator(...) "
            "or the global generators, and keep nothing in the class or the module."
        )


def resumes(subject: Subject) -> None:
    expected, original = _ending(subject.loop()), subject.loop()
    while not original.is_done:
        resumed = subject.loop()
        state = _state(original)
        resumed.load_state_dict(state, original.curves)
        resumed.scorers[TRIAL].load_state_dict(state["scorers"][TRIAL], DEFAULTS)
        lost = sorted(set(differences(original.learner, resumed.learner, "self")), key=len)[:4]
        if where := _where(expected, _ending(resumed)):
            hint = (
                f"Loading does not bring back {', '.join(lost)}"
                if lost
                else "Something is not saved"
            )
            raise BreachError(
                f"Saved and loaded after {original.position} batches, it ends with other {where}. "
                f"{hint}: see that state_dict and load_state_dict cover all that learn changes."
            )
        original.step()
    if where := _where(expected, _ending(original)):
        raise BreachError(f"Calling state_dict changes {where}.")


def ignores_evaluation(subject: Subject) -> None:
    unwatched, watched = subject.loop(is_scored=False), subject.loop()
    while not watched.is_done:
        watched.step()
        with torch.no_grad():
            watched.learner.pictures()
    if where := _where(_ending(unwatched), _ending(watched), ["state_dict()"]):
        raise BreachError(
            f"With evaluation it ends with another {where}. embed, cluster, class_scores and "
            "pictures must change nothing; a network with batch norm needs .eval() in them."
        )


def ignores_labels(subject: Subject) -> None:
    misled = subject.loop(is_misled=True)
    if where := _where(_ending(subject.loop()), _ending(misled), ["state_dict()"]):
        raise BreachError(
            f"Other labels for the read-out lead to another {where}. class_scores must keep "
            "nothing."
        )


PROMISES: dict[str, Callable[[Subject], None]] = {
    "the same seed gives the same bits": repeats,
    "saving and loading at any position changes nothing": resumes,
    "evaluation changes nothing": ignores_evaluation,
    "the read-out's labels are not learnt from": ignores_labels,
}


def subjects(name: str, settings: Sequence[str], device: str) -> dict[str, Subject]:
    """One for each shape of image that the learner accepts."""
    if device not in ("cpu", "cuda") or (device == "cuda" and not torch.cuda.is_available()):
        raise InputError(f"--device: {device} is not available here.")
    overrides = [f"learner.{one.removeprefix('learner.')}" for one in settings]
    outline = read_outline({"learner": name, "stream": "digits"}, overrides)
    resolver = Resolver(outline.place, seed=0)
    config = resolver.config(resolver.merge([*outline.layers, outline.overrides]))
    learner = learner_class(config.code)
    built = learner_settings(learner, config.learner)
    found, refusals = {}, []
    for label, shape in SHAPES.items():
        try:
            built.check(shape)
            found[label] = Subject(learner, built, torch.device(device), shape)
        except ValueError as error:
            refusals.append(f"{label}: {error}")
    if not found:
        raise InputError(
            f"{name} takes none of the images that it could be checked on ({'; '.join(refusals)})."
        )
    return found


def problem(check: Callable[[Subject], None], subject: Subject) -> str | None:
    try:
        with runtime.configured(threads=1, gpu=subject.device.type == "cuda"):
            check(subject)
    except BreachError as breach:
        return str(breach)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [
            one
            for one in frames
            if "site-packages" not in one.filename
            and "orchestrator" not in Path(one.filename).parts
        ]
        return f"{type(error).__name__}: {error}" + (
            f" ({own[-1].filename}:{own[-1].lineno})" if own else ""
        )
    return None


def run_all(name: str, settings: Sequence[str], device: str) -> Iterator[tuple[str, str | None]]:
    """Each check's name, and what is wrong if anything is."""
    working = []
    for label, subject in subjects(name, settings, device).items():
        yield f"it runs on {label} images", (found := problem(runs, subject))
        if not found:
            working.append(subject)
    if not working:
        return
    for promise, check in PROMISES.items():
        problems = (problem(check, subject) for subject in working)
        yield promise, next(filter(None, problems), None)
