"""The control: what the labelled images achieve with no learner."""

from torch import Tensor

from clsweep.learners.base import Learner, State


class LabelsOnly(Learner):
    """Learns nothing, so that the shared read-out is 1-NN on raw pixels. It is from no paper."""

    def learn(self, images: Tensor) -> dict[str, float]:
        return {}

    def embed(self, images: Tensor) -> Tensor:
        """(N, C, H, W) to (N, C * H * W)."""
        return images.flatten(1)

    def sizes(self) -> dict[str, float]:
        return {"updates": 0, "stored_images": 0}

    def state_dict(self) -> State:
        return {}

    def load_state_dict(self, state: State) -> None:
        pass
