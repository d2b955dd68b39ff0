"""A learner whose result depends on every batch, and which does what the test's orders say."""

import os
import signal
import time
from pathlib import Path

import torch

from clsweep import Learner, LearnerSettings


class Probe(Learner):
    class Settings(LearnerSettings):
        scale: float = 1
        scalar: str = "loss"
        note: str = ""

    def __init__(self, settings, shape, seed, device):
        super().__init__(settings, shape, seed, device)
        self.mean, self.batches = torch.zeros(shape), 0

    def learn(self, images):
        value = self._obey() if "PROBE_ORDERS" in os.environ else 0
        self.mean = value + 0.9 * self.mean + self.settings.scale * images.mean(0) * torch.rand(())
        self.batches += 1
        return {self.settings.scalar: self.mean.sum().item()}

    def _obey(self):
        folder = Path(os.environ["PROBE_ORDERS"])
        with (folder / "trace").open("a") as trace:
            print(self.seed, self.batches, file=trace)
        files = [
            folder / f"{seed}-{batch}" for seed in (self.seed, "*") for batch in (self.batches, "*")
        ]
        file = next((file for file in files if file.exists()), None)
        order, _, detail = file.read_text().partition(" ") if file else ("", "", "")
        if order == "kill":
            file.unlink()
        if order in ("kill", "crash"):
            os.kill(os.getpid(), signal.SIGKILL)
        elif order == "raise":
            raise ValueError(detail)
        elif order == "sleep":
            time.sleep(float(detail))
        elif order == "wait":
            while file.exists():
                time.sleep(0.02)
        elif order == "needs":
            import ray

            if ray.get_runtime_context().get_assigned_resources()["GPU"] < float(detail):
                raise torch.OutOfMemoryError("CUDA out of memory")
        return float(detail) if order == "add" else 0

    def embed(self, images):
        return (images * (1 + self.mean)).flatten(1)

    def cluster(self, images):
        return self.embed(images).argmax(1)

    def pictures(self):
        return {"mean": self.mean[None, None] / 10}

    def notes(self):
        return [self.settings.note] if self.settings.note else []

    def state_dict(self):
        return {"mean": self.mean, "batches": self.batches}

    def load_state_dict(self, state):
        self.mean, self.batches = state["mean"], state["batches"]
