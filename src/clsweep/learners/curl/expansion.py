"""When CURL adds a component (section 2.3)."""

import numpy as np
import torch
from torch import Tensor

from clsweep.learners.base import Shape, State
from clsweep.learners.curl.settings import CurlSettings

PAPER_SHAPE, PAPER_THRESHOLD = (1, 28, 28), -200.0
WINDOW = 10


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
        """Note a real minibatch. Once there are enough, give the poor images in minibatches."""
        threshold = self.threshold or self._adapt(elbo)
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

    def _adapt(self, elbo: np.ndarray) -> float:
        """A threshold for any scale of ELBO, from the worst image of each minibatch 11 to 20 ago.

        While the stream is steady it is the lowest of those, which one minibatch in ten falls
        under. When a tenth of the images are under their median, the stream has changed, and for
        the ten minibatches that it takes to show in the window, that is the threshold.
        """
        past = self.worst[:-WINDOW] or [-np.inf]
        self.worst = [*self.worst[1 - 2 * WINDOW :], float(elbo.min())]
        usual = float(np.median(past))
        return usual if (elbo < usual).sum() >= max(3, len(elbo) / 10) else min(past)

    def state_dict(self) -> State:
        return {"wait": self.wait, "worst": self.worst, "images": self.images}

    def load_state_dict(self, state: State, device: torch.device) -> None:
        self.wait, self.worst = state["wait"], state["worst"]
        self.images = [images.to(device) for images in state["images"]]
