"""Classify images from a few labelled ones: by the shared read-out, or by the learner's own."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from clsweep.orchestrator.scoring import neighbours
from clsweep.orchestrator.scoring.inference import Inference
from clsweep.orchestrator.scoring.neighbours import NOBODY, Nearest
from clsweep.orchestrator.scoring.selections import Selection
from clsweep.streams.dataset import group_by

QUERY_BYTES = 256 << 20
"""Of embeddings whose neighbours are looked for in one pass over the references."""
MOST_NEIGHBOURS = 10


class Predictions(NamedTuple):
    """(N,) classes. An image whose class has no labels yet is not classified, and has -1."""

    among_all: np.ndarray
    within_task: np.ndarray
    """Chosen among the classes of the image's own task."""


@dataclass
class _Search:
    """How far the shared read-out has come for each image. More labels only add to it."""

    nearest: Nearest
    compared: np.ndarray
    """With this many labelled images."""

    @staticmethod
    def unbegun(count: int) -> _Search:
        return _Search(Nearest.unknown(count, 1), np.zeros(count, np.int64))


class ReadOuts:
    """For the `scored` images, from the labelled images of the tasks up to `task`."""

    def __init__(
        self, inference: Inference, scored: Selection, labelled: Selection, task: int
    ) -> None:
        self.inference, self.scored, self.labelled, self.task = inference, scored, labelled, task
        dataset = inference.stream.dataset
        self.labels = dataset.labels[labelled.rows[: labelled.task_ends[task]]]
        self.has_labels = np.bincount(self.labels, minlength=len(dataset.classes)) > 0
        self.is_known = self.has_labels[dataset.labels[scored.rows]]

    @cached_property
    def shared(self) -> np.ndarray:
        """The class of the nearest labelled embedding. A tie goes to the lowest class."""
        places, everything = np.flatnonzero(self.is_known), np.arange(len(self.labels))
        search = self._search("among all")
        self._extend(search, places, everything)
        return search.nearest.ids[:, 0].copy()

    @cached_property
    def shared_within_task(self) -> np.ndarray:
        """The same among the labelled images of the classes of each image's task."""
        predictions, search = self.shared.copy(), self._search("within task")
        for classes, places in self._known_by_task():
            # Where the nearest of all is of the task, it is the nearest of those too.
            astray = places[~classes[predictions[places]]]
            if (search.compared[astray] < len(self.labels)).any():
                self._extend(search, astray, np.flatnonzero(classes[self.labels]))
            predictions[astray] = search.nearest.ids[astray, 0]
        return predictions

    @cached_property
    def own(self) -> Predictions | None:
        """The classes with the highest `class_scores`, or None if the learner gives none."""
        inference, places = self.inference, np.flatnonzero(self.is_known)
        if not inference.defines("class_scores") or not len(places):
            return None
        labelled = inference.images_at(self.labelled, np.arange(len(self.labels)))
        found = Predictions(np.full(len(self.scored), NOBODY), np.full(len(self.scored), NOBODY))
        known, size = (
            np.flatnonzero(self.has_labels),
            inference.class_scores_batch_size(len(labelled)),
        )
        runs = np.split(places, range(size, len(places), size))
        batches = inference.feed.each(self.scored.rows[run] for run in runs)
        for number, (run, images) in enumerate(zip(runs, batches, strict=True)):
            scores = inference.class_scores(images, labelled, self.labels, self.scored.name, number)
            if scores is None:
                return None
            found.among_all[run] = known[scores[:, known].argmax(1)]
            for task, rows in group_by(self.scored.tasks[run]).items():
                classes = np.flatnonzero(self._classes_of(task))
                if len(classes):
                    found.within_task[run[rows]] = classes[scores[np.ix_(rows, classes)].argmax(1)]
        return found

    def _classes_of(self, task: int) -> np.ndarray:
        """A mask of the task's classes that have labels."""
        mask = np.zeros_like(self.has_labels)
        mask[self.inference.stream.tasks[task].classes] = True
        return mask & self.has_labels

    def _known_by_task(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        places = np.flatnonzero(self.is_known)
        for task, rows in group_by(self.scored.tasks[places]).items():
            yield self._classes_of(task), places[rows]

    def _search(self, kind: str) -> _Search:
        """The test images' is carried on from earlier steps, while the embedding is the same."""
        if self.scored.kind != "test":
            return _Search.unbegun(len(self.scored))
        key = (kind, self.labelled.name)
        return self.inference.for_embedding(key, lambda: _Search.unbegun(len(self.scored)))

    def _extend(self, search: _Search, places: np.ndarray, candidates: np.ndarray) -> None:
        """Compare the images at `places` with those labelled `candidates` that are new to them."""
        for compared, rows in group_by(search.compared[places]).items():
            behind, new = places[rows], candidates[candidates >= compared]
            if len(new):
                nearest = Nearest(search.nearest.squares[behind], search.nearest.ids[behind])
                references = (self.labelled, new, self.labels[new])
                _find_nearest(self.inference, self.scored, behind, *references, nearest)
                search.nearest.squares[behind] = nearest.squares
                search.nearest.ids[behind] = nearest.ids
            search.compared[behind] = len(self.labels)


def neighbour_labels(inference: Inference, scored: Selection) -> np.ndarray:
    """(N, k): the classes of each image's nearest training images, nearest first."""
    train = inference.train
    nearest = Nearest.unknown(len(scored), min(MOST_NEIGHBOURS, len(train)))
    places = np.arange(len(train))
    _find_nearest(inference, scored, np.arange(len(scored)), train, places, places, nearest)
    return inference.stream.dataset.labels[train.rows[nearest.ids]]


def _find_nearest(
    inference: Inference,
    queries: Selection,
    query_places: np.ndarray,
    references: Selection,
    reference_places: np.ndarray,
    ids: np.ndarray,
    nearest: Nearest,
) -> None:
    """In bounded memory, however many images there are and however wide their embeddings."""
    size = max(1, QUERY_BYTES // (4 * inference.width))
    for start in range(0, len(query_places), size):
        run = slice(start, start + size)
        block = np.empty((len(query_places[run]), inference.width), np.float32)
        filled = 0
        for embeddings in inference.embeddings(queries, query_places[run]):
            block[filled : filled + len(embeddings)] = embeddings
            filled += len(embeddings)
        neighbours.search(
            block, inference.embeddings(references, reference_places), ids, nearest[run]
        )
