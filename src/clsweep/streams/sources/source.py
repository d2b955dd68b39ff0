"""What every reader takes and gives."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, field_validator

from clsweep.settings import Settings

Side = Annotated[int, Field(ge=4, le=512)]


class DataSettings(Settings):
    """Which images, and how to read them. A trial's id takes the images that result, not these."""

    dataset: str = Field(min_length=1)
    """digits, mnist, fashion-mnist, omniglot, cifar10, or a path."""
    image_size: tuple[Side, Side] | None = None
    """Resize every image to this side, or to [height, width]."""
    channels: Literal["first", "last"] | None = None
    """Where an array keeps its colour channels, if its shape does not tell."""
    pixel_range: tuple[float, float] | None = None
    """The values that stand for black and white in arrays or 16-bit files, if not evident."""
    background: Literal["white", "black"] | None = None
    """What shows through transparent pixels. Unset: white, but an array with alpha must say."""

    @field_validator("image_size", mode="before")
    @classmethod
    def _square(cls, value: Any) -> Any:
        return (value, value) if isinstance(value, int | float | str) else value

    @field_validator("pixel_range")
    @classmethod
    def _two_ends(cls, value: tuple[float, float] | None) -> tuple[float, float] | None:
        if value and value[0] == value[1]:
            raise ValueError("black and white need different values")
        return value


@dataclass(frozen=True)
class Part:
    """The training images or the test images of a source."""

    count: int
    images: Callable[[], Iterator[tuple[str, np.ndarray]]]
    """Runs of images in order, each with a name for error messages, as uint8 (N, H, W, C)."""
    labels: Sequence[Any] | np.ndarray | None
    is_test: bool = False
    class_names: Sequence[str] | None = None
    """What whole-number labels stand for, if the source says."""


@dataclass(frozen=True)
class Source:
    files: Sequence[Path]
    """The conversion is redone when one of these changes."""
    read: Callable[[Path], list[Part]]
    """Takes a scratch folder."""
