"""When CURL adds a component (section 2.3)."""

import numpy as np
import torch
from torch import Tensor

from clsweep.learners.base import Shape, State
from clsweep.learners.curl.settings import CurlSettings

PAPER_SHAPE, PAPER_THRESHOLD = (1, 28, 28), -200.0
WINDOW = 10
"""The adaptive threshold is the worst ELBO of the minibatches that came 11 to 20 before.

About one minibatch in ten then has a poor image while the stream is steady, whatever the scale of
the ELBO, and most images are poor for ten minibatches after a change.
"""


class PoorImages:
    """Collects the real images that the model explains badly: the paper's D_new."""

    def __init__(self, settings: CurlSettings, shape: Shape) -> None:
        self.settings = settings
        self.threshold = settings.expansion_threshold
        if self.threshold is None and shape == PAPER_SHAPE:
            self.threshold = PAPER_THRESHOLD
        self.wait = settings.expansion_wait
        self.worst: list[float] = []
        self.images: list[Tensor] = []

    def __len__(self) -> int:
        return sum(map(len, self.images))

    def observe(self, x: Tensor, elbo: np.ndarray) -> tuple[Tensor, ...]:
        """Note a real minibatch. Once there are enough, hand over the poor images in minibatches."""
        threshold = self.threshold
        if threshold is None:
            threshold = min(self.worst[:-WINDOW], default=-np.inf)
            self.worst = [*self.worst[1 - 2 * WINDOW :], float(elbo.min())]
        if self.wait:
            self.wait -= 1
            return ()
        if (poor := elbo < threshold).any():
            self.images.append(x[torch.from_numpy(np.flatnonzero(poor))])
        if len(self) < self.settings.expansion_buffer:
            return ()
        images, size = torch.cat(self.images), min(len(x), len(self))
        self.images, self.wait = [], self.settings.expansion_wait
        return images[len(images) % size :].split(size)

    def state_dict(self) -> State:
        return {"wait": self.wait, "worst": self.worst, "images": self.images}

    def load_state_dict(self, state: State, device: torch.device) -> None:
        self.wait, self.worst = state["wait"], state["worst"]
        self.images = [images.to(device) for images in state["images"]]
