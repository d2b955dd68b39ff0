"""A trial's state and pictures as bytes."""

import io
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional as F

from clsweep.errors import ContractError

SHEET_WIDTH = 4096
PLAIN = (type(None), bool, int, float, complex, str, bytes, torch.Size, torch.dtype, torch.device)


def encode_state(state: dict[str, Any]) -> memoryview:
    """Refuses now what `decode_state` would refuse when the state is needed."""
    _check(state.get("learner", state), "state_dict()")
    buffer = io.BytesIO()
    torch.save(state, buffer)
    return memoryview(buffer.getvalue())


def decode_state(data: bytes | memoryview) -> dict[str, Any]:
    return torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)


def _check(value: Any, place: str) -> None:
    kind = type(value)
    if kind.__name__ in ("dict", "OrderedDict", "Counter"):
        for key, item in value.items():
            _check(key, f"a key of {place}")
            _check(item, f"{place}[{key!r}]")
    elif kind in (list, tuple, set):
        for number, item in enumerate(value):
            _check(item, f"{place}[{number}]")
    elif kind not in PLAIN and kind not in (Tensor, torch.nn.Parameter):
        raise ContractError(
            f"{place} is a {kind.__module__}.{kind.__name__}. A state may hold only tensors, "
            "numbers, text, None, and lists, tuples and dicts of these."
        )


def encode_pictures(pictures: Mapping[str, Tensor]) -> dict[str, bytes]:
    """Each sheet of images as a PNG file, with grey lines between the images."""
    encoded = {}
    for name, sheet in pictures.items():
        sheet = sheet[:, : max(1, SHEET_WIDTH // sheet.shape[-1])].detach().float().cpu()
        tiles = F.pad(sheet.nan_to_num().clamp(0, 1), (0, 1, 0, 1), value=0.5).permute(
            0, 3, 1, 4, 2
        )
        pixels = np.rint(255 * tiles.flatten(2, 3).flatten(0, 1)[:-1, :-1].numpy()).astype(np.uint8)
        buffer = io.BytesIO()
        Image.fromarray(pixels[..., 0] if pixels.shape[-1] == 1 else pixels).save(buffer, "PNG")
        encoded[str(name)] = buffer.getvalue()
    return encoded
