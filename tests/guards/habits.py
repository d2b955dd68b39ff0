"""Learners with the habits that researchers have. Few of them write any state method."""

import copy
import itertools
import logging
import os
import signal
import threading
from collections import deque
from pathlib import Path

import numpy as np
import torch
from sklearn.cluster import MiniBatchKMeans
from torch import nn
from torch.nn import functional as F
from torch.utils.data import DataLoader, TensorDataset

from clsweep import Learner


def obey(learner):
    """Die once at the batch that the test has named."""
    order = Path(os.environ["PROBE_ORDERS"], f"{type(learner).__name__}-{learner.steps}")
    if order.exists():
        order.unlink()
        if os.environ.get("HABITS_KILL"):
            os.kill(os.getpid(), signal.SIGKILL)
        raise OSError("cut")
    learner.steps += 1


class Plain(Learner):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.centroids, self.steps = torch.rand(12, 64, dtype=torch.float32), 0

    def learn(self, images):
        obey(self)
        pixels, nearest = images.flatten(1).float(), self.nearest(images)
        for number in nearest.unique():
            self.centroids[number].lerp_(pixels[nearest == number].mean(0), 0.3)
        return {"steps": self.steps}

    def nearest(self, images):
        return torch.cdist(images.flatten(1).float(), self.centroids).argmin(1)

    def embed(self, images):
        return images.flatten(1)

    def cluster(self, images):
        return self.nearest(images)


# Right, though it need not have been


class Dropout(Plain):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.parts = {"deep": [nn.Sequential(nn.Flatten(), nn.Dropout(0.5))]}

    def learn(self, images):
        assert self.parts["deep"][0][1].training
        return super().learn(images)

    def embed(self, images):
        return self.parts["deep"][0](images)


class EmptyMean(Plain):
    def learn(self, images):
        super().learn(images)
        return {"replay": images[: int(self.steps > 6)].mean()}


class Talkative(Plain):
    def learn(self, images):
        logging.getLogger(__name__).info("by logging")
        os.write(2, b"by C\n")
        return super().learn(images)


class Meddler(Plain):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        torch.set_default_dtype(torch.float64)
        torch.set_grad_enabled(False)
        torch.set_float32_matmul_precision("medium")
        torch.backends.mkldnn.enabled = False
        np.seterr(all="raise")
        os.environ["MEDDLED"] = "1"
        os.chdir("/")


SHIFT = torch.zeros(64)


class KeepsOutside(Plain):
    seen = deque(maxlen=3)  # noqa: RUF012
    built = 0

    def __init__(self, *arguments):
        super().__init__(*arguments)
        KeepsOutside.built += 1

    def learn(self, images):
        SHIFT.add_(0.05 * images.flatten(1).mean(0))
        self.seen.append(images.mean())
        return super().learn(images) | {"recent": sum(self.seen) / 3}

    def embed(self, images):
        return (images.flatten(1) - SHIFT).relu()


class Normalised(Plain):
    """Batch norm, a schedule with a lambda, and gradients that add up over three batches."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(64, 8), nn.BatchNorm1d(8))
        self.network = nn.Sequential(self.encoder, nn.Dropout(0.2), nn.Linear(8, 64))
        self.optimiser = torch.optim.AdamW(self.network.parameters(), 0.05)
        self.schedule = torch.optim.lr_scheduler.LambdaLR(self.optimiser, lambda n: 0.7**n)
        self.scaler = torch.amp.GradScaler("cpu")

    def learn(self, images):
        obey(self)
        loss = F.mse_loss(self.network(images), images.flatten(1))
        self.scaler.scale(loss).backward()
        if self.steps % 3 == 0:
            self.scaler.step(self.optimiser)
            self.scaler.update()
            self.optimiser.zero_grad()
            self.schedule.step()
        return {"loss": loss}

    def embed(self, images):
        return self.encoder(images)


class Taught(Plain):
    """An EMA teacher that appears late, a head with weight norm, and a network that grows."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.student, self.teacher = nn.Sequential(nn.Flatten(), nn.Linear(64, 8)), None
        self.head = nn.utils.parametrizations.weight_norm(nn.Linear(8, 64))
        self.optimise()

    def optimise(self):
        parameters = [*self.student.parameters(), *self.head.parameters()]
        self.optimiser = torch.optim.SGD(parameters, 0.1, momentum=0.9)

    def learn(self, images):
        obey(self)
        if self.steps == 3:
            self.student.append(nn.Linear(8, 8))
            self.teacher = copy.deepcopy(self.student).requires_grad_(False)
            self.optimise()
        codes = self.student(images)
        loss = F.mse_loss(self.head(codes), images.flatten(1))
        if self.teacher:
            loss = loss + F.mse_loss(codes, self.teacher(images + 0.1 * torch.randn_like(images)))
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        if self.teacher:
            for slow, fast in zip(
                self.teacher.parameters(), self.student.parameters(), strict=True
            ):
                slow.lerp_(fast.detach(), 0.1)
        return {"loss": loss.item()}

    def embed(self, images):
        return (self.teacher or self.student)(images)


class Reservoir:
    def __init__(self, seed):
        self.random, self.images = np.random.default_rng(seed), []

    def add(self, images):
        self.images.append(images[self.random.integers(len(images))].numpy())


class Scikit(Plain):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.model, self.memory = MiniBatchKMeans(5, n_init=1), Reservoir(self.seed)

    def learn(self, images):
        obey(self)
        self.memory.add(images)
        both = np.concatenate([images.numpy(), self.memory.images])
        self.model.partial_fit(both.reshape(len(both), -1))

    def embed(self, images):
        return self.model.transform(images.flatten(1).numpy())

    def cluster(self, images):
        return self.model.predict(images.flatten(1).numpy())


class Loaded(Plain):
    unsaved = ("lock",)

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.lock, self.loader = threading.Lock(), None
        self.random = torch.Generator().manual_seed(self.seed)

    def learn(self, images):
        for [replayed] in itertools.islice(self.loader or [], 1):
            images = torch.cat([images, replayed])
        self.loader = DataLoader(TensorDataset(images), 7, shuffle=True, generator=self.random)
        return super().learn(images)


# Refused


class Iterating(Plain):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.rates = (0.9**n for n in range(99))


class Forgetful(Plain):
    def state_dict(self):
        return {"steps": self.steps}

    def load_state_dict(self, state):
        self.steps = state["steps"]


class LateSchedule(Plain):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.optimiser = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=1)
        self.schedule = torch.optim.lr_scheduler.StepLR(self.optimiser, 1000)

    def learn(self, images):
        self.optimiser.step()
        self.schedule.step()
        return super().learn(images)

    def state_dict(self):
        return {"steps": self.steps, "centroids": self.centroids}

    def load_state_dict(self, state):
        self.steps, self.centroids = state["steps"], state["centroids"]


class LearnsFromTests(Plain):
    def embed(self, images):
        self.centroids[0] = images.flatten(1).mean(0)
        return images.flatten(1)


class Distances(Plain):
    def cluster(self, images):
        return torch.cdist(images.flatten(1), self.centroids).amin(1)


class NanClusters(Plain):
    def cluster(self, images):
        return torch.full((len(images),), torch.nan)


class ScorePerImage(Plain):
    def class_scores(self, images, labelled, labels):
        return -torch.cdist(images.flatten(1), labelled.flatten(1))


class BareLoss(Plain):
    def learn(self, images):
        return images.mean()


class LossPerImage(Plain):
    def learn(self, images):
        return {"loss": images.mean((1, 2, 3))}


class Segfault(Plain):
    def learn(self, images):
        os.kill(os.getpid(), signal.SIGSEGV)
