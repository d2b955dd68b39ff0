"""A learner of your own: k-means on the codes of a small autoencoder.

clsweep check examples/online_kmeans.py:OnlineKmeans
clsweep run examples/own_learner.yaml
"""

import math

import torch
from pydantic import Field
from torch import nn

from clsweep import Learner, LearnerSettings


class OnlineKmeans(Learner):
    class Settings(LearnerSettings):
        latent: int = Field(16, ge=1)
        clusters: int = Field(30, ge=1)
        lr: float = Field(1e-2, gt=0)

    def __init__(self, settings, shape, seed, device):
        super().__init__(settings, shape, seed, device)
        pixels = math.prod(shape)
        self.encoder = nn.Sequential(nn.Flatten(), nn.Linear(pixels, settings.latent))
        self.network = nn.Sequential(self.encoder, nn.Linear(settings.latent, pixels), nn.Sigmoid())
        self.optimiser = torch.optim.Adam(self.network.to(device).parameters(), settings.lr)
        self.centroids = torch.randn(settings.clusters, settings.latent, device=device)

    def learn(self, images):
        loss = nn.functional.mse_loss(self.network(images), images.flatten(1))
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        with torch.no_grad():
            codes, nearest = self.embed(images), self.cluster(images)
            for number in nearest.unique():
                self.centroids[number].lerp_(codes[nearest == number].mean(0), 0.1)
        return {"loss": loss.item()}

    def embed(self, images):
        return self.encoder(images)

    def cluster(self, images):
        return torch.cdist(self.embed(images), self.centroids).argmin(1)
