"""When CURL adds a component (section 2.3)."""

import numpy as np
import torch
from torch import Tensor

from clsweep.learners.base import Shape, State
from clsweep.learners.curl.settings import CurlSettings

PAPER_THRESHOLD = -200.0
"""The paper's c_new: the ELBO, in nats, under which an image is poorly modelled."""
PAPER_SHAPE = (1, 28, 28)
"""The images that it suits. Others get the adaptive threshold, which is ours."""
WINDOW = 10
"""Minibatches that set the adaptive threshold, and also minibatches by which they lag."""
SHIFT_ONE_IN = 10
"""The stream has shifted when one image in this many is unusually bad."""
SHIFT_MIN_IMAGES = 3
"""The fewest such images, so that one outlier in a small minibatch is no shift."""


class PoorImages:
    """The buffer of real images that the model explains badly: the paper's D_new."""

    def __init__(self, settings: CurlSettings, shape: Shape) -> None:
        self.settings = settings
        self.threshold = settings.expansion_threshold
        if self.threshold is None and shape == PAPER_SHAPE and not settings.is_gaussian(shape):
            self.threshold = PAPER_THRESHOLD
        self.wait = settings.expansion_wait
        """Minibatches still to pass before images are collected."""
        self.worst: list[float] = []
        """The lowest ELBO of each recent minibatch, oldest first."""
        self.images: list[Tensor] = []
        self._count = 0

    def __len__(self) -> int:
        return self._count

    def observe(self, x: Tensor, elbo: np.ndarray) -> tuple[Tensor, ...]:
        """Collect the poor images of a real minibatch `x` (N, P), given each one's `elbo` (N,).

        Returns nothing until the buffer is full. Then it is emptied, and the newest images are
        returned as whole minibatches, each (at most N, P), to fit a new component to.
        """
        threshold = self.threshold
        if threshold is None:
            threshold = self._adaptive_threshold(elbo)
        if self.wait:
            self.wait -= 1
            return ()
        poor = np.flatnonzero(elbo < threshold)
        if len(poor):
            self.images.append(x[torch.from_numpy(poor).to(x.device, non_blocking=True)])
            self._count += len(poor)
        if self._count < self.settings.expansion_buffer:
            return ()
        images = torch.cat(self.images)
        self.images, self._count = [], 0
        self.wait = self.settings.expansion_wait
        size = min(len(x), len(images))
        return images[len(images) % size :].split(size)

    def _adaptive_threshold(self, elbo: np.ndarray) -> float:
        """A threshold that suits any scale of ELBO, and so any size of image.

        Take the lowest ELBO of each of the minibatches 11 to 20 before this one.

        - Normally the threshold is the lowest of those ten, which few images fall under.
        - If a tenth of this minibatch is under their median, the stream has shifted, and the
          threshold is that median. This lasts until the shift reaches those ten minibatches.
        """
        past = self.worst[:-WINDOW]
        self.worst = [*self.worst, float(elbo.min())][-2 * WINDOW :]
        if not past:
            return -np.inf
        median = float(np.median(past))
        has_shifted = (elbo < median).sum() >= max(SHIFT_MIN_IMAGES, len(elbo) / SHIFT_ONE_IN)
        return median if has_shifted else min(past)

    def state_dict(self) -> State:
        return {"wait": self.wait, "worst": self.worst, "images": self.images}

    def load_state_dict(self, state: State, device: torch.device) -> None:
        self.wait, self.worst = state["wait"], state["worst"]
        self.images = [images.to(device) for images in state["images"]]
        self._count = sum(map(len, self.images))
