"""A control that learns nothing, so that the shared read-out is 1-NN on raw pixels."""

from torch import Tensor

from clsweep.learners.base import Learner, State


class LabelsOnly(Learner):
    def learn(self, images: Tensor) -> dict[str, float]:
        return {}

    def embed(self, images: Tensor) -> Tensor:
        return images.flatten(1)

    def cluster(self, images: Tensor) -> None:
        return None

    def sizes(self) -> dict[str, float]:
        return {"updates": 0, "stored_images": 0}

    def state_dict(self) -> State:
        return {}

    def load_state_dict(self, state: State) -> None:
        pass
