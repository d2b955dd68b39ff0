"""The systems that CURL's Table 4 quotes. They have no remedy for forgetting.

latents.py has each one's mathematics and reference.
"""

from typing import Any, ClassVar, Literal

import torch
from pydantic import Field
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from clsweep.learners.base import Learner, LearnerSettings, Shape
from clsweep.learners.devices import choose_precision, cuda_arithmetic
from clsweep.learners.perceptron import Width
from clsweep.learners.variational.autoencoder import Autoencoder
from clsweep.learners.variational.latents import Dirichlet, Gaussian, Latent, Mixture, StickBreaking
from clsweep.randomness import derive

VADE_DECAY = 0.9
VADE_LOWEST_SHARE = 0.1
"""The authors lower their rate by a tenth at a time, from 2e-3 to 2e-4."""
VADE_EPSILON = 1e-4
"""Their Adam's."""
MIXTURE_UPDATES = 100
"""VaDE's mixture is fitted to the images of this many last updates of its pre-training."""
MIXTURE_STARTS = 10


class VaeSettings(LearnerSettings):
    encoder: tuple[Width, ...] = Field((500, 500), min_length=1)
    """Widths of the encoder's hidden layers."""
    decoder: tuple[Width, ...] = Field((500,), min_length=1)
    """Widths of the decoder's."""
    latent: int = Field(50, ge=2, le=16_384)
    """Size of z."""
    lr: float = Field(5e-4, gt=0)
    """Adam's rate."""
    minibatch: int = Field(100, ge=1)
    """A larger stream batch is cut into updates of this many images."""
    binarise: bool = False
    """Round grey images to 0 and 1, as the quoted figures do for MNIST."""
    embedding: Literal["mean", "sampled"] = "mean"
    """The centre of q(z|x), or a draw from it."""
    initial_deviation: float | None = Field(None, gt=0, exclude_if=lambda value: value is None)
    """Start from normal weights of this deviation, and biases of 0."""
    exact: bool = False
    """float32 throughout, in place of bfloat16 or TF32 where the hardware has them."""


class SbvaeSettings(VaeSettings):
    concentration: float = Field(5, gt=0)
    """The prior's. The higher, the more pieces are used."""


class VadeSettings(VaeSettings):
    encoder: tuple[Width, ...] = Field((500, 500, 2000), min_length=1)
    """Widths of the encoder's hidden layers."""
    decoder: tuple[Width, ...] = Field((2000, 500, 500), min_length=1)
    """Widths of the decoder's."""
    latent: int = Field(10, ge=2, le=16_384)
    """Size of z."""
    lr: float = Field(2e-3, gt=0)
    """Adam's rate, before it decays."""
    components: int = Field(10, ge=1, le=1000)
    """Gaussians in the mixture, which are its clusters."""
    pretraining: int = Field(6000, ge=1)
    """Updates as a plain autoencoder, before the mixture is fitted."""
    pretraining_lr: float = Field(1e-3, gt=0)
    """Adam's rate for those."""
    decay_period: int = Field(6000, ge=1)
    """From then on, the rate falls by a tenth after each so many updates, to a tenth of itself."""


class Vae(Learner):
    """Takes one step of Adam up the ELBO for each minibatch."""

    Settings: ClassVar[type[VaeSettings]] = VaeSettings

    def __init__(self, settings: Any, shape: Shape, seed: int, device: torch.device) -> None:
        super().__init__(settings, shape, seed, device)
        self.precision = choose_precision(device, settings.exact)
        latent = self.new_latent()
        self.network = Autoencoder(shape, settings.encoder, latent, settings.decoder)
        for layer in self.network.modules():
            if isinstance(layer, nn.Linear):
                self.initialise(layer)
        self.network.to(device)
        self.adam = torch.optim.Adam(self.network.parameters(), settings.lr, fused=True)
        self.updates = 0

    def new_latent(self) -> Latent:
        return Gaussian(self.settings.latent)

    def initialise(self, layer: nn.Linear) -> None:
        """It comes with torch's own weights."""
        if self.settings.initial_deviation:
            nn.init.normal_(layer.weight, std=self.settings.initial_deviation)
            nn.init.zeros_(layer.bias)

    def learn(self, images: Tensor) -> dict[str, float]:
        with cuda_arithmetic(self.precision):
            losses = [self.update(x) for x in self._pixels(images).split(self.settings.minibatch)]
        return {"loss": torch.stack(losses).mean().item()}

    def update(self, x: Tensor) -> Tensor:
        """Learn a minibatch, and give its loss."""
        loss = self.loss(x)
        loss.backward()
        self.adam.step()
        self.adam.zero_grad()
        self.updates += 1
        return loss.detach()

    def loss(self, x: Tensor) -> Tensor:
        return self.network.loss(x, self.precision).mean()

    def _pixels(self, images: Tensor) -> Tensor:
        is_grey = len(self.shape) == 3 and self.shape[0] == 1
        return images.round() if self.settings.binarise and is_grey else images

    def _encode(self, images: Tensor) -> Tensor:
        return self.network.encode(self._pixels(images), self.precision)

    def embed(self, images: Tensor) -> Tensor:
        """(N, C, H, W) to z, (N, latent)."""
        latent, outputs = self.network.latent, self._encode(images)
        is_sampled = self.settings.embedding == "sampled"
        return latent.sample(outputs) if is_sampled else latent.centre(outputs)

    def sizes(self) -> dict[str, float]:
        return {"updates": self.updates, "stored_images": 0}


class Sbvae(Vae):
    """The stick-breaking VAE."""

    Settings = SbvaeSettings

    def new_latent(self) -> Latent:
        return StickBreaking(self.settings.latent, self.settings.concentration)


class Dirvae(Vae):
    """The Dirichlet VAE."""

    def new_latent(self) -> Latent:
        return Dirichlet(self.settings.latent)


class Vade(Vae):
    """Variational Deep Embedding: pre-train an autoencoder, fit a mixture, then train both."""

    Settings = VadeSettings

    def __init__(self, settings: Any, shape: Shape, seed: int, device: torch.device) -> None:
        super().__init__(settings, shape, seed, device)
        self.adam.param_groups[0]["lr"] = settings.pretraining_lr
        self.recent: list[Tensor] = []
        """Minibatches that wait for the mixture to be fitted."""
        self.fitted_at: int | None = None

    def new_latent(self) -> Latent:
        self.mixture = Mixture(self.settings.latent, self.settings.components)
        return self.mixture

    def initialise(self, layer: nn.Linear) -> None:
        """As Keras, in which the authors wrote it. torch's smaller weights give worse clusters."""
        nn.init.xavier_uniform_(layer.weight)
        nn.init.zeros_(layer.bias)
        super().initialise(layer)

    def update(self, x: Tensor) -> Tensor:
        settings = self.settings
        if self.fitted_at is not None:
            decay = VADE_DECAY ** ((self.updates - self.fitted_at) // settings.decay_period)
            self.adam.param_groups[0]["lr"] = settings.lr * max(decay, VADE_LOWEST_SHARE)
        elif self.updates >= settings.pretraining - MIXTURE_UPDATES:
            self.recent.append(x.clone())
            has_enough = sum(map(len, self.recent)) > settings.components
            if self.updates >= settings.pretraining and has_enough:
                self._fit_mixture(torch.cat(self.recent))
                self.recent, self.fitted_at = [], self.updates
        return super().update(x)

    def loss(self, x: Tensor) -> Tensor:
        is_variational = self.fitted_at is not None
        return self.network.loss(x, self.precision, is_variational).mean()

    @torch.no_grad()
    def _fit_mixture(self, x: Tensor) -> None:
        from sklearn.mixture import GaussianMixture

        means, log_variances = self._encode(x).chunk(2, 1)
        codes = means.double().cpu().numpy()
        fitted = GaussianMixture(
            self.settings.components,
            covariance_type="diag",
            n_init=MIXTURE_STARTS,
            random_state=derive(self.seed, "mixture") % 2**32,
        )
        with threadpool_limits(1):  # Else the result would depend on the machine's cores.
            fitted.fit(codes)
        self.mixture.logits.copy_(torch.tensor(fitted.weights_).log())
        self.mixture.means.copy_(torch.tensor(fitted.means_))
        self.mixture.log_variances.copy_(torch.tensor(fitted.covariances_).log())
        # Pre-training taught no variances. Draws wider than the components would merge them.
        excess = log_variances.mean() - self.mixture.log_variances.mean()
        self.network.head.bias[self.settings.latent :] -= excess.clamp(min=0)
        self.adam.state.clear()  # The loss is another from here on.
        self.adam.param_groups[0].update(lr=self.settings.lr, eps=VADE_EPSILON)

    def embed(self, images: Tensor) -> Tensor:
        """Pre-training teaches no variances, so until it ends a draw would be mostly noise."""
        if self.fitted_at is None:
            return self.mixture.centre(self._encode(images))
        return super().embed(images)

    def cluster(self, images: Tensor) -> Tensor | None:
        """The likeliest component at the mean of q(z|x): (N, C, H, W) to (N,)."""
        if self.fitted_at is None:
            return None
        z = self.mixture.centre(self._encode(images))
        return self.mixture.responsibilities(z).argmax(1)

    def sizes(self) -> dict[str, float]:
        return super().sizes() | {"stored_images": sum(map(len, self.recent))}

    def notes(self) -> list[str]:
        if self.fitted_at is None:
            return ["it has no mixture, since the stream ended within learner.pretraining"]
        return []
