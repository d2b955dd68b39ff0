"""Arrays and image files become uint8 pixels, channels last."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO

import numpy as np
from PIL import Image, ImageOps

from clsweep.errors import InputError
from clsweep.streams.sources.source import DataSettings, Part

RUN_BYTES = 8 << 20
"""How much of an array is read at a time."""


def decode(file: Path | IO[bytes], name: str, settings: DataSettings) -> np.ndarray:
    """One image file as (1, H, W, C)."""
    try:
        with Image.open(file) as opened:
            ImageOps.exif_transpose(opened, in_place=True)
            if opened.mode.startswith(("I", "F")):  # Cameras seldom fill such a range.
                if not settings.pixel_range:
                    raise InputError(
                        f"{name} has more than 8 bits, so black and white are not evident. "
                        "Set stream.pixel_range, for example to [0, 4095] or [0, 65535]."
                    )
                return _scaled(np.asarray(opened)[None, :, :, None], *settings.pixel_range, name)
            mode = "L" if opened.mode in ("1", "L", "LA") else "RGB"
            image = opened.convert(mode + "A" if opened.has_transparency_data else mode)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = "its format is unknown" if "cannot identify" in str(error) else error
        raise InputError(f"{name} cannot be read as an image: {cause}.") from None
    return np.asarray(image).reshape(1, image.height, image.width, -1)


def finish(images: np.ndarray, settings: DataSettings) -> np.ndarray:
    """Flatten transparency and resize."""
    if images.shape[-1] in (2, 4):
        alpha = images[..., -1:] / np.float32(255)
        behind = 0 if settings.background == "black" else 255
        images = np.rint(images[..., :-1] * alpha + behind * (1 - alpha)).astype(np.uint8)
    if settings.image_size and settings.image_size != images.shape[1:3]:
        images = np.stack([resize(image, *settings.image_size) for image in images])
    return images


def resize(image: np.ndarray, height: int, width: int) -> np.ndarray:
    picture = Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image)
    resized = picture.resize((width, height), Image.Resampling.BOX)
    return np.asarray(resized).reshape(height, width, -1)


def array_parts(
    name: str,
    splits: dict[bool, tuple[Callable[[], np.ndarray], np.ndarray | None]],
    settings: DataSettings,
) -> list[Part]:
    """Parts from arrays, keyed by whether they are the test split.

    Each array is given as a function that maps it afresh, so that pages already read are let go.
    """
    layouts = {
        test: _layout(name, mapped().shape, settings) for test, (mapped, _) in splits.items()
    }
    black, white = settings.pixel_range or _range(name, [mapped for mapped, _ in splits.values()])

    def part(is_test: bool) -> Part:
        mapped, labels = splits[is_test]

        def images() -> Iterator[tuple[str, np.ndarray]]:
            for run in _runs(mapped):
                yield name, layouts[is_test](_scaled(run, black, white, name))

        return Part(len(mapped()), images, labels, is_test)

    return [part(is_test) for is_test in sorted(splits)]


def _scaled(run: np.ndarray, black: float, white: float, name: str) -> np.ndarray:
    if run.dtype == np.uint8 and (black, white) == (0, 255):
        return run
    scaled = np.rint((run.astype(np.float32) - black) * (255 / (white - black)))
    if not (scaled.min() >= 0 and scaled.max() <= 255):
        raise InputError(
            f"{name} has pixels from {run.min():g} to {run.max():g}, outside "
            f"stream.pixel_range [{black:g}, {white:g}]."
        )
    return scaled.astype(np.uint8)


def _runs(mapped: Callable[[], np.ndarray]) -> Iterator[np.ndarray]:
    step = max(1, RUN_BYTES // max(1, mapped()[:1].nbytes))
    for start in range(0, len(mapped()), step):
        yield np.array(mapped()[start : start + step])


def _layout(
    name: str, shape: tuple[int, ...], settings: DataSettings
) -> Callable[[np.ndarray], np.ndarray]:
    """A function that turns images of an array of this shape into (N, H, W, C)."""
    if len(shape) not in (3, 4) or 0 in shape:
        raise InputError(
            f"{name} holds an array of shape {shape}. Images need (N, H, W), (N, H, W, C) or "
            "(N, C, H, W); reshape flat rows before saving them."
        )
    if len(shape) == 3:
        return lambda run: run[..., None]
    fits = [side for side, size in (("first", shape[1]), ("last", shape[3])) if size <= 4]
    if settings.channels:
        fits = [side for side in fits if side == settings.channels]
    if not fits:
        where = settings.channels or "first or last"
        raise InputError(f"{name}: shape {shape} has no axis of 1 to 4 channels {where}.")
    if len(fits) > 1:
        raise InputError(
            f"{name}: shape {shape} could have its channels first or last. "
            "Set stream.channels to first or last."
        )
    channels_first = fits == ["first"]
    channels = shape[1] if channels_first else shape[3]
    if channels in (2, 4) and not settings.background:
        raise InputError(
            f"{name}: shape {shape} is neither grey nor RGB. If its last channel is alpha, set "
            "stream.background to white or black. Otherwise keep one channel, or three."
        )
    if channels_first:
        return lambda run: run.transpose(0, 2, 3, 1)
    return lambda run: run


def _range(name: str, arrays: list[Callable[[], np.ndarray]]) -> tuple[float, float]:
    """The values of black and white, where the pixels leave no doubt."""
    kind = arrays[0]().dtype
    if kind.kind not in "buif":
        raise InputError(f"{name} holds {kind} values, not pixels.")
    ends = np.array([(run.min(), run.max()) for one in arrays for run in _runs(one)], np.float64)
    if not np.isfinite(ends).all():
        raise InputError(f"{name} has pixels that are NaN or infinite.")
    low, high = ends.min(), ends.max()
    if low >= 0 and high <= 1 and kind.kind in "bf":
        return 0, 1
    # Bytes that are all 0 or 1 may be a mask. Other types must reach the upper half of the range.
    too_dark = 1 if kind == np.uint8 else 127
    if low >= 0 and too_dark < high <= 255:
        return 0, 255
    raise InputError(
        f"{name} has pixels from {low:g} to {high:g}, so black and white are not evident. "
        f"Set stream.pixel_range, for example to [{low:g}, {high:g}]."
    )
