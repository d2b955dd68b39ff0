"""The interface between a learner and a trial."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor

from clsweep.learners import pickling
from clsweep.randomness import derive
from clsweep.settings import Settings

Shape = tuple[int, ...]
"""Of an image: channels, height and width. Of a vector: its length alone."""
State = dict[str, Any]
"""Tensors and plain values: numbers, text, None, and lists, tuples and dicts of these."""


class Needs(NamedTuple):
    """What a learner is told besides the images."""

    boundaries: bool = False
    """`begin_task` is called before each task's first batch."""
    labels: bool = False
    """`learn_labelled` is called in place of `learn`."""


class LearnerSettings(Settings):
    def needs(self) -> Needs:
        return Needs()

    def check(self, shape: Shape) -> None:
        """Raise ValueError, with the remedy, if the learner cannot run on images of this shape."""


class Learner(ABC):
    """An unsupervised continual learner: write `learn` and `embed`. See docs/own-learner.md.

    Images are float32 (N, C, H, W) in [0, 1], on `device`; vectors are (N, D), as the data has
    them. Only `begin_task`, `learn`, `learn_labelled` and `load_state_dict` may change the learner.
    The other methods are called without gradients, and with its modules in evaluation mode.
    """

    Settings: ClassVar[type[LearnerSettings]] = LearnerSettings
    unsaved: ClassVar[Collection[str]] = ()
    """Attributes that need no saving: those that never change, and caches."""
    state_version: ClassVar[int] = 1
    """Raise it when `load_state_dict` can no longer take what earlier code saved."""
    packable: ClassVar[bool] = False
    """Whether trials may share a process on a GPU. Only our own learners say so.

    Such a one draws nothing from the global generators, prints nothing, changes no global, and
    waits for the GPU with `devices.HostCopy`. It keeps no batch without copying it, since its
    batches are views of a larger tensor.
    """
    precision = "float32"
    """Recorded with each attempt. Reports flag a row whose seeds differ in it."""

    def __init__(self, settings: Any, shape: Shape, seed: int, device: torch.device) -> None:
        self.settings, self.shape, self.seed, self.device = settings, shape, seed, device

    @abstractmethod
    def learn(self, images: Tensor) -> Mapping[str, float] | None:
        """Learn one batch and give scalars to log. Names like `use/3` are drawn as one family."""

    @abstractmethod
    def embed(self, images: Tensor) -> Tensor:
        """(N, C, H, W) to (N, D)."""

    def cluster(self, images: Tensor) -> Tensor | None:
        """(N, C, H, W) to (N,) cluster numbers, or None if there are no clusters."""
        return None

    def saved_attributes(self) -> dict[str, Any]:
        """All but those that it is given when it is built, and the `unsaved`."""
        left_out = {"settings", "shape", "seed", "device", "precision", *unsaved_names(self)}
        return {name: value for name, value in vars(self).items() if name not in left_out}

    def state_dict(self) -> State:
        """All that has changed since the learner was built. By default, every attribute."""
        return pickling.dump(self.saved_attributes(), self, self.device).state

    def load_state_dict(self, state: State) -> None:
        """Take a state into a newly built learner. Its tensors arrive on the CPU."""
        vars(self).update(pickling.load(state, self, self.device))

    def begin_task(self, batches: int, images: int) -> None:
        """A task of this length begins."""
        raise NotImplementedError("A learner that needs boundaries must define begin_task.")

    def learn_labelled(self, images: Tensor, labels: Tensor) -> Mapping[str, float]:
        """Like `learn`, with the images' (N,) class numbers on the CPU."""
        raise NotImplementedError("A learner that needs labels must define learn_labelled.")

    def class_scores(self, images: Tensor, labelled: Tensor, labels: Tensor) -> Tensor | None:
        """The learner's own read-out, from (M, C, H, W) labelled images and their (M,) labels.

        Gives (N, labels.max() + 1) scores, of which the highest wins.
        """
        return None

    def sizes(self) -> Mapping[str, float]:
        """Counts to follow over time: `clusters`, `updates`, `stored_images` and any others."""
        return {}

    def pictures(self) -> Mapping[str, Tensor]:
        """Sheets for the report, each (rows, columns, C, H, W) in [0, 1]."""
        return {}

    def notes(self) -> list[str]:
        """What a reader of the results must know, such as a bound that was reached."""
        return []

    def generator(self, *place: int | str, device: torch.device | str = "cpu") -> torch.Generator:
        """Random numbers that depend only on the seed and `place`, as in ("noise", update)."""
        return seeded(self.seed, *place, device=device)


def unsaved_names(learner: Learner) -> Collection[str]:
    return [learner.unsaved] if isinstance(learner.unsaved, str) else learner.unsaved


def seeded(seed: int, *place: int | str, device: torch.device | str = "cpu") -> torch.Generator:
    return torch.Generator(device).manual_seed(derive(seed, *place))
