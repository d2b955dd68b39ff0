"""A learner that only reports eight numbers, so that all its time is orchestration."""

from clsweep import Learner


class Idle(Learner):
    def learn(self, images):
        return {f"metric_{number}": float(number) for number in range(8)}

    def embed(self, images):
        return images.flatten(1)
