"""Ask a learner about images, check its answers, and remember those that stay true."""

import contextlib
from collections.abc import Callable, Hashable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clsweep.learners.base import Learner
from clsweep.orchestrator.guards import answers, modes
from clsweep.orchestrator.scoring import selections
from clsweep.orchestrator.scoring.changes import AttributeWatch
from clsweep.orchestrator.scoring.selections import Selection
from clsweep.orchestrator.seeding import seeded_globals
from clsweep.streams.feed import Feed

DEFAULT_BATCH_SIZE = 1000
BATCH_PIXELS = 4 << 20
"""By default, a batch of large images is cut to this many numbers."""
EMBEDDING_BYTES = 384 << 20
"""Of embeddings that are kept. Those past it are computed again when they are next needed."""
IMAGE_BYTES = 64 << 20
"""Of labelled images that are kept, since they are shown again and again."""
CANARY_IMAGES = 4
"""Embedded first at each step: if their embeddings have changed, no others are worth keeping."""
LONGEST_EMBEDDING = 1e18
"""Squared distances between longer vectors could overflow."""


class DivergedError(Exception):
    """The learner gave a NaN or an infinity."""


def as_input(images: np.ndarray | Tensor, device: torch.device) -> Tensor:
    """uint8 (N, C, H, W) to a new float tensor in [0, 1]. Vectors keep their values."""
    tensor = torch.as_tensor(images).to(device, non_blocking=True)
    return tensor.clone() if tensor.is_floating_point() else tensor.div(255)


class Inference:
    """All of scoring's calls to one learner. Each call has random numbers of its own."""

    def __init__(self, learner: Learner, feed: Feed, batch_size: int | None) -> None:
        self.learner, self.feed, self.stream = learner, feed, feed.stream
        fitting = max(1, BATCH_PIXELS // self.stream.dataset.image_bytes)
        self.batch_size = batch_size or min(DEFAULT_BATCH_SIZE, fitting)
        self._chosen_batch_size = batch_size
        self.test = selections.scored_images(self.stream, self.batch_size)
        self._of_state: dict[Hashable, Any] = {}
        self._of_embedding: dict[Hashable, Any] = {}
        self._embedding_bytes = self._image_bytes = 0
        self._images: dict[tuple[str, int], np.ndarray] = {}
        self._canary: np.ndarray | None = None
        self._watch: AttributeWatch | None = None
        self._is_checked = False
        self.has_given_class_scores = False

    @cached_property
    def train(self) -> Selection:
        return selections.training_images(self.stream, self.batch_size)

    # What is remembered

    def learner_may_have_changed(self) -> None:
        self._of_state, self._is_checked = {}, False

    def turn_to(self, learner: Learner) -> None:
        """Another learner of the same trial, which holds another of its states."""
        self.learner = learner
        if self._watch:
            self._watch.learner = learner
        self.learner_may_have_changed()

    def for_state[Value](self, key: Hashable, make: Callable[[], Value]) -> Value:
        """`make()`, remembered until the learner may have changed."""
        if key not in self._of_state:
            self._of_state[key] = make()
        return self._of_state[key]

    def for_embedding[Value](self, key: Hashable, make: Callable[[], Value]) -> Value:
        """`make()`, remembered for as long as `embed` gives the same answers."""
        self._check_embedding()
        if key not in self._of_embedding:
            self._of_embedding[key] = make()
        return self._of_embedding[key]

    def _check_embedding(self) -> None:
        """Forget all embeddings, unless the canary's are the same and so is all that `embed` read.

        So a frozen network embeds each image once, whatever else of its learner goes on learning.
        """
        if self._is_checked:
            return
        self._is_checked, watch, self._watch = True, self._watch, None
        before, self._canary = self._canary, self.embed(self._canary_images, "canary")
        is_steady = before is None or np.array_equal(before, self._canary)
        if is_steady and watch and watch.is_unchanged():
            self._watch = watch
            return
        self._of_embedding, self._embedding_bytes = {}, 0
        self._watch = AttributeWatch(self.learner) if is_steady else None

    @cached_property
    def _canary_images(self) -> np.ndarray:
        return self.feed.images(self.stream.tasks[0].train[: min(CANARY_IMAGES, self.batch_size)])

    # Images

    def images(self, selection: Selection, numbers: list[int]) -> Iterator[np.ndarray]:
        """These batches, as uint8 (N, C, H, W)."""
        missing = [number for number in numbers if (selection.name, number) not in self._images]
        fetched, is_missing = self.feed.each(map(selection.batch, missing)), set(missing)
        for number in numbers:
            if number not in is_missing:
                yield self._images[selection.name, number]
                continue
            images = next(fetched)
            has_room = self._image_bytes + images.nbytes <= IMAGE_BYTES
            if has_room and selection.kind == "labelled":
                self._images[selection.name, number] = images
                self._image_bytes += images.nbytes
            yield images

    def images_at(self, selection: Selection, places: np.ndarray) -> np.ndarray:
        """At ascending `places`, as uint8 (N, C, H, W)."""
        wanted = selection.by_batch(places)
        batches = zip(self.images(selection, list(wanted)), wanted.values(), strict=True)
        return np.concatenate([_take(images, within) for images, within in batches])

    # Embeddings

    def embeddings(self, selection: Selection, places: np.ndarray) -> Iterator[np.ndarray]:
        """At ascending `places`, in blocks of float32 (N, D), which must not be written to."""
        self._check_embedding()
        kept, wanted = self._of_embedding, selection.by_batch(places)
        missing = [number for number in wanted if (selection.name, number) not in kept]
        images, is_missing = self.images(selection, missing), set(missing)
        for number, within in wanted.items():
            key = (selection.name, number)
            if number not in is_missing:
                yield _take(kept[key], within)
                continue
            embeddings = self.embed(next(images), *key)
            has_room = self._embedding_bytes + embeddings.nbytes <= EMBEDDING_BYTES
            if has_room and selection.kind != "batch" and key not in kept:
                kept[key] = embeddings
                self._embedding_bytes += embeddings.nbytes
            yield _take(embeddings, within)

    @property
    def width(self) -> int:
        """D, the numbers in an embedding."""
        self._check_embedding()
        assert self._canary is not None
        return self._canary.shape[1]

    def embed(self, images: np.ndarray, *place: int | str) -> np.ndarray:
        """One batch: uint8 (N, C, H, W) to float32 (N, D). `place` seeds the global generators."""
        watching = self._watch.recording() if self._watch else contextlib.nullcontext()
        with watching, self.reading("embed", *place):
            given = self.learner.embed(as_input(images, self.learner.device))
        vectors = answers.embeddings(given, len(images))
        if not torch.linalg.vector_norm(vectors, dim=1).max() < LONGEST_EMBEDDING:
            raise DivergedError("an embedding is not finite")
        return vectors.numpy()

    # Clusters and class scores

    def cluster(self, images: np.ndarray, *place: int | str) -> np.ndarray | None:
        """One batch: uint8 (N, C, H, W) to (N,), or None if the learner has no clusters."""
        return answers.clusters(self._ask("cluster", images, place), len(images))

    def defines(self, method: str) -> bool:
        """Whether `cluster` or `class_scores` is the learner's own. It may still give None."""
        function = getattr(getattr(self.learner, method), "__func__", None)
        return function is not getattr(Learner, method)

    def class_scores_batch_size(self, labelled: int) -> int:
        """Each call goes over all the labelled images again, so by default it gets as many."""
        return self._chosen_batch_size or max(self.feed.block_rows, labelled)

    def class_scores(
        self, images: np.ndarray, labelled: np.ndarray, labels: np.ndarray, *place: int | str
    ) -> np.ndarray | None:
        """uint8 (N, C, H, W) and (M, C, H, W), and (M,) labels, to (N, labels.max() + 1)."""
        device = self.learner.device
        more = as_input(labelled, device), torch.tensor(labels, device=device)
        given = self._ask("class_scores", images, place, *more)
        classes = len(self.stream.dataset.classes)
        scores = answers.class_scores(given, len(images), labels.max() + 1, classes)
        self.has_given_class_scores |= scores is not None
        if scores is not None and np.isnan(scores[:, np.unique(labels)]).any():
            raise DivergedError("a class score is NaN")
        return scores

    @contextlib.contextmanager
    def reading(self, *place: int | str) -> Iterator[None]:
        """How a learner is read: in evaluation mode, and with random numbers for `place` alone."""
        modules = self.for_state("modules", lambda: modes.modules_of(self.learner))
        with modes.reading(modules), seeded_globals(self.learner.device, self.stream.seed, *place):
            yield

    def _ask(
        self, method: str, images: np.ndarray, place: tuple[int | str, ...], *more: Tensor
    ) -> Any:
        with self.reading(method, *place):
            return getattr(self.learner, method)(as_input(images, self.learner.device), *more)


def _take(batch: np.ndarray, within: np.ndarray) -> np.ndarray:
    """The rows at ascending places, with no copy if they are consecutive."""
    if within[-1] - within[0] + 1 == len(within):
        return batch[within[0] : within[-1] + 1]
    return batch[within]
