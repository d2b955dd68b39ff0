"""One learner for the family that online self-supervised papers compare.

The protocol and CLA-E: Cignoni, Cossu, Gomez-Villa, van de Weijer and Carta, "CLA: Latent Alignment
for Online Continual Self-Supervised Learning", CoLLAs 2025. LUMP: Madaan et al., ICLR 2022.
"""

import copy
from typing import Literal, Self

import torch
from pydantic import Field, model_validator
from torch import Generator, Tensor, nn
from torch.nn import functional as F

from clsweep.learners.base import Learner, LearnerSettings, Shape
from clsweep.learners.devices import choose_precision, cuda_arithmetic
from clsweep.learners.mixed_precision import forward
from clsweep.learners.self_supervised import losses, networks
from clsweep.learners.self_supervised.memory import Fifo, Memory, MinRed, Reservoir
from clsweep.learners.self_supervised.views import digit_views, photo_views
from clsweep.randomness import generator

MOMENTUM = 0.9
WEIGHT_DECAY = 1e-4
LUMP_CONCENTRATION = 0.4
"""Both parameters of the Beta distribution from which LUMP's weight is drawn."""
MOST_MINRED_IMAGES = 10_000
"""MinRed keeps a cosine for every pair."""
CHANNELS_LAST_FROM = 16
"""The faster layout, from this width on. With fewer channels than a vector register holds, oneDNN's
1x1 convolution overruns its memory: https://github.com/uxlfoundation/oneDNN/issues/6035."""
EMBEDDING_BATCH = 50
"""Images that pass through the network together. More would not stay in a CPU's cache."""


class SelfSupervisedSettings(LearnerSettings):
    loss: Literal["simclr", "simsiam"] = "simclr"
    """How two views of an image are drawn together."""
    memory: Literal["none", "reservoir", "fifo", "minred"] = "reservoir"
    """Which images are kept. With minred, only kept ones are trained on."""
    method: Literal["plain", "lump", "cla-e"] = "plain"
    """lump mixes new views with stored ones. cla-e aligns replayed ones with a moving average."""
    memory_size: int = Field(2000, ge=2, le=100_000)
    """Images that are kept."""
    minibatch: int = Field(10, ge=2, le=10_000)
    """New images in an update, whatever the stream's batch size."""
    replay: int = Field(20, ge=1, le=10_000)
    """Stored images beside them. LUMP takes one for each new image instead."""
    passes: int = Field(1, ge=0, le=1000)
    """Updates for each minibatch. 0 gives the untrained encoder."""
    lr: float = Field(0.01, gt=0)
    """Of SGD, with momentum 0.9 and weight decay 1e-4."""
    temperature: float = Field(0.5, gt=0)
    """Of SimCLR's loss."""
    alignment_weight: float = Field(0.1, ge=0)
    """Of CLA-E's term."""
    average_decay: float = Field(0.999, ge=0, le=1)
    """Of CLA-E's moving average of the network."""
    views: Literal["auto", "photos", "digits"] = "auto"
    """photos: crops, flips and colours. digits: small affine moves. auto: digits if grey."""
    width: int = Field(64, ge=1, le=256)
    """Channels of ResNet-18's first stage. The embedding is 8 times, the projection 32 times it."""
    zero_residuals: bool = False
    """Start each block as its shortcut alone, as the published figures do."""
    exact: bool = False
    """float32 throughout, in place of bfloat16 or TF32 where the hardware has them."""

    @model_validator(mode="after")
    def _parts_fit(self) -> Self:
        if self.method != "plain" and self.memory not in ("reservoir", "fifo"):
            raise ValueError(f"{self.method} needs memory: reservoir or fifo, not {self.memory}")
        if self.memory == "minred" and self.memory_size > MOST_MINRED_IMAGES:
            raise ValueError(f"minred's memory_size is at most {MOST_MINRED_IMAGES:,}")
        return self

    def check(self, shape: Shape) -> None:
        if len(shape) == 1:
            raise ValueError("it learns from views of images, and vectors have none")


class SelfSupervised(Learner):
    """A ResNet-18 that learns to project two views of an image alike. It is told nothing."""

    Settings = SelfSupervisedSettings
    settings: SelfSupervisedSettings

    def __init__(
        self, settings: SelfSupervisedSettings, shape: Shape, seed: int, device: torch.device
    ) -> None:
        super().__init__(settings, shape, seed, device)
        self.precision = choose_precision(device, settings.exact)
        self.backbone = networks.ResNet18(shape, settings.width)
        if settings.zero_residuals:
            self.backbone.zero_residuals()
        features, projection = self.backbone.features, 4 * self.backbone.features
        self.network = nn.Sequential(self.backbone, networks.projector(features, projection))
        self.network.to(device, memory_format=self._layout)  # type: ignore[call-overload]
        self.heads = nn.ModuleDict()
        if settings.loss == "simsiam":
            self.heads["predictor"] = networks.predictor(features, projection).to(device)
        if settings.method == "cla-e":
            self.heads["aligner"] = networks.predictor(features, projection).to(device)
            self.average = copy.deepcopy(self.network).requires_grad_(False)
        weights = [*self.network.parameters(), *self.heads.parameters()]
        self.optimiser = torch.optim.SGD(weights, settings.lr, MOMENTUM, weight_decay=WEIGHT_DECAY)
        self.memory = self._new_memory(projection)
        self.waiting = torch.zeros(0, *shape, device=device)
        """Images that do not yet fill a minibatch."""
        self.updates = self.views = 0

    def _new_memory(self, projection: int) -> Memory:
        kind, size = self.settings.memory, self.settings.memory_size
        if kind == "none" or not self.settings.passes:
            return Reservoir(0, self.shape, self.device)
        if kind == "minred":
            return MinRed(size, self.shape, self.device, projection)
        return (Fifo if kind == "fifo" else Reservoir)(size, self.shape, self.device)

    def learn(self, images: Tensor) -> dict[str, float]:
        if not self.settings.passes:
            return {}
        minibatches = list(torch.cat([self.waiting, images]).split(self.settings.minibatch))
        is_short = len(minibatches[-1]) < self.settings.minibatch
        self.waiting = (minibatches.pop() if is_short else images[:0]).clone()
        with cuda_arithmetic(self.precision):
            found = [self._learn_minibatch(minibatch) for minibatch in minibatches]
        return {"loss": torch.stack(found).mean().item()} if found else {}

    def _learn_minibatch(self, new: Tensor) -> Tensor:
        """Gives the last pass's loss."""
        random = self.generator("minibatch", self.updates)
        if isinstance(self.memory, MinRed):
            with torch.no_grad():
                self.memory.add_projected(new, self._forward(self.network, new))
        for _ in range(self.settings.passes):
            loss = self._loss(new, random)
            self._step(loss)
        if not isinstance(self.memory, MinRed):
            self.memory.add(new, random)
        return loss.detach()

    def _loss(self, new: Tensor, random: Generator) -> Tensor:
        slots, views = self._two_views(new, random)
        first, second = (self._forward(self.network, view) for view in views)
        self.views += 2 * len(first)
        if self.settings.loss == "simclr":
            loss = losses.simclr(first, second, self.settings.temperature)
        else:
            loss = losses.simsiam(first, second, self.heads["predictor"])
        if isinstance(self.memory, MinRed):
            self.memory.refresh(slots, (first + second).detach() / 2)
        if self.settings.method == "cla-e" and (replayed := len(slots)):
            targets = self._forward(self.average, torch.cat([view[:replayed] for view in views]))
            aligned = self.heads["aligner"](torch.cat([first[:replayed], second[:replayed]]))
            loss = loss + self.settings.alignment_weight * losses.alignment(aligned, targets)
        return loss

    def _two_views(self, new: Tensor, random: Generator) -> tuple[Tensor, list[Tensor]]:
        """The slots that are replayed, and two views of an update's images. Stored ones lead."""
        if self.settings.memory == "minred":
            slots = self.memory.draw(len(new) + self.settings.replay, random)
            return slots, [self._view(self.memory[slots], random) for _ in range(2)]
        if self.settings.method == "lump" and len(self.memory):
            slots = self.memory.draw(len(new), random)
            slots = slots[torch.arange(len(new)) % len(slots)]
            beta = generator(self.seed, "lump", self.updates).beta
            weight, stored = beta(LUMP_CONCENTRATION, LUMP_CONCENTRATION), self.memory[slots]
            pairs = [(self._view(stored, random), self._view(new, random)) for _ in range(2)]
            return slots, [torch.lerp(*pair, weight) for pair in pairs]
        slots = self.memory.draw(self.settings.replay, random)
        images = torch.cat([self.memory[slots], new])
        return slots, [self._view(images, random) for _ in range(2)]

    def _view(self, images: Tensor, random: Generator) -> Tensor:
        is_grey = self.shape[0] == 1
        if self.settings.views == "digits" or (self.settings.views == "auto" and is_grey):
            return digit_views(images, random)
        return photo_views(images, random)

    @property
    def _layout(self) -> torch.memory_format:
        is_wide = self.settings.width >= CHANNELS_LAST_FROM
        return torch.channels_last if is_wide else torch.contiguous_format

    def _forward(self, network: nn.Module, images: Tensor) -> Tensor:
        return forward(network, images.contiguous(memory_format=self._layout), self.precision)

    def _step(self, loss: Tensor) -> None:
        loss.backward()
        self.optimiser.step()
        self.optimiser.zero_grad()
        self.updates += 1
        if self.settings.method == "cla-e":
            pairs = zip(self.average.parameters(), self.network.parameters(), strict=True)
            for average, weight in pairs:
                average.lerp_(weight.detach(), 1 - self.settings.average_decay)

    def embed(self, images: Tensor) -> Tensor:
        """The backbone's features at unit length: (N, C, H, W) to (N, 8 * width)."""
        with cuda_arithmetic(self.precision):
            parts = [self._forward(self.backbone, part) for part in images.split(EMBEDDING_BATCH)]
        return F.normalize(torch.cat(parts))

    def sizes(self) -> dict[str, float]:
        stored = len(self.memory) + len(self.waiting)
        return {"updates": self.updates, "views": self.views, "stored_images": stored}

    def notes(self) -> list[str]:
        if not len(self.waiting):
            return []
        return [
            f"the last {len(self.waiting)} of the images filled no minibatch, and went unlearnt"
        ]
