"""CURL's settings. The defaults are the paper's for sequential MNIST."""

from typing import Literal, Self

from pydantic import Field, model_validator

from clsweep.learners.base import LearnerSettings, Needs, Shape
from clsweep.learners.perceptron import Width


class CurlSettings(LearnerSettings):
    encoder: tuple[Width, ...] = Field((1200, 600, 300, 150), min_length=1)
    """Widths of the shared encoder's layers."""
    decoder: tuple[Width, ...] = (500, 500)
    """Widths of the decoder's hidden layers."""
    latent: Width = 32
    """Size of z."""
    lr: float = Field(1e-3, gt=0)
    """Adam's rate."""
    minibatch: int = Field(100, ge=1)
    """A larger stream batch is cut into updates of this many images."""
    epochs: int = Field(1, ge=1)
    """Passes over each stream batch."""
    binarise: Literal["auto", "all", "generated", "none"] = "auto"
    """Rounded to 0 and 1: real and generated images, or the generated. auto: all only if grey."""
    likelihood: Literal["auto", "bernoulli", "gaussian"] = Field(
        "auto", exclude_if=lambda value: value == "auto"
    )
    """p(x|z). auto: Bernoulli for images, as published, and Gaussian for vectors."""
    deviation: float = Field(1, gt=0, exclude_if=lambda value: value == 1)
    """The Gaussian's, as a share of the first batch's."""

    components: int = Field(1, ge=1)
    """Components at the start."""
    max_components: int = Field(512, ge=1)
    """Expansion stops here, and the trial says so."""
    expansion: bool = True
    """Add a component whenever enough images are poorly modelled."""
    expansion_threshold: float | None = Field(None, lt=0)
    """The ELBO, in nats, under which an image is poor. Unset: -200 on 28x28 grey, else adaptive."""
    expansion_buffer: int = Field(100, ge=1)
    """Poor images that make a component."""
    expansion_wait: int = Field(100, ge=0)
    """Real minibatches to let pass at the start and after each expansion."""
    expansion_passes: int = Field(10, ge=0)
    """Passes that fit a new component to its images."""

    replay: Literal["fixed", "dynamic", "none"] = "fixed"
    """When to take snapshots: every replay_period, before each expansion, or never."""
    replay_period: float = Field(1, gt=0)
    """In tasks; 1 is the paper's T."""
    replay_loss: Literal["mgr", "smgr"] = "mgr"
    """Generated batches train with equation 3, or with equation 4. If supervised, always 4."""

    supervised: bool = False
    """Train with equation 4 and one component for each class, in place of expansion."""
    embedding: Literal["mean", "sampled"] = "mean"
    """The likeliest component's mean, or a sampled component's latent, drawn for each batch."""
    exact: bool = False
    """Decode every component for every image, in plain float32."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.components > self.max_components:
            raise ValueError("components is over max_components; raise max_components")
        if self.replay == "dynamic" and (self.supervised or not self.expansion):
            raise ValueError("dynamic replay needs expansion; set replay to fixed or none")
        return self

    def check(self, shape: Shape) -> None:
        if len(shape) == 1 and not self.is_gaussian(shape):
            raise ValueError("vectors need learner.likelihood to be gaussian or auto")
        if self.is_gaussian(shape) and self.binarised(shape) != "none":
            raise ValueError("a Gaussian likelihood takes no rounding. Remove learner.binarise")

    def is_gaussian(self, shape: Shape) -> bool:
        return self.likelihood == "gaussian" or (self.likelihood == "auto" and len(shape) == 1)

    def binarised(self, shape: Shape) -> str:
        """`binarise`, with auto decided."""
        if self.binarise != "auto":
            return self.binarise
        return "all" if shape[0] == 1 and not self.is_gaussian(shape) else "none"

    def needs(self) -> Needs:
        return Needs(boundaries=self.replay == "fixed", labels=self.supervised)
