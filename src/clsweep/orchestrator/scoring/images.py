"""A set of images as a metric sees it: with the learner's embeddings and clusters."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from torch import Tensor

from clsweep.orchestrator.scoring.inference import Inference, as_input
from clsweep.orchestrator.scoring.selections import Selection


class Images:
    """N images. Each array is computed when it is first read, and is the reader's own copy."""

    def __init__(self, inference: Inference, selection: Selection, count: int) -> None:
        """The first `count` images of `selection`."""
        self._inference, self._selection = inference, selection
        self._places = np.arange(count)

    def __len__(self) -> int:
        return len(self._places)

    @cached_property
    def labels(self) -> np.ndarray:
        """(N,) class numbers."""
        dataset = self._inference.stream.dataset
        if not dataset.classes:
            raise ValueError("The images have no labels. Give the metric needs_labels=True.")
        return dataset.labels[self._selection.rows[: len(self)]]

    @cached_property
    def embeddings(self) -> np.ndarray:
        """float32 (N, D)."""
        return np.concatenate(list(self._inference.embeddings(self._selection, self._places)))

    @cached_property
    def clusters(self) -> np.ndarray | None:
        """(N,) cluster numbers, or None if the learner has no clusters."""
        key = ("clusters", self._selection.name, len(self))
        clusters = self._inference.for_state(key, self._cluster)
        return None if clusters is None else clusters.copy()

    def images(self) -> Tensor:
        """All at once: float32 (N, C, H, W) in [0, 1], on the learner's device."""
        pixels = self._inference.images_at(self._selection, self._places)
        return as_input(pixels, self._inference.learner.device)

    def batches(self) -> Iterator[Tensor]:
        """The same, `eval.batch_size` at a time at most."""
        wanted = self._selection.by_batch(self._places)
        batches = self._inference.images(self._selection, list(wanted))
        for pixels, within in zip(batches, wanted.values(), strict=True):
            yield as_input(pixels[: len(within)], self._inference.learner.device)

    def _cluster(self) -> np.ndarray | None:
        inference, selection = self._inference, self._selection
        if not inference.defines("cluster"):
            return None
        numbers, found = list(selection.by_batch(self._places)), []
        for number, pixels in zip(numbers, inference.images(selection, numbers), strict=True):
            clusters = inference.cluster(pixels, selection.name, number)
            if clusters is None:
                return None
            found.append(clusters)
        return np.concatenate(found)[: len(self)]
