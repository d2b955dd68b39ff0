"""Where two states, or two objects, differ."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

MAX_DEPTH = 8


def differences(a: Any, b: Any, place: str, depth: int = 0) -> Iterator[str]:
    """The places under `place` whose bits differ. What cannot be compared counts as the same."""
    if isinstance(a, Tensor | np.ndarray) and isinstance(b, Tensor | np.ndarray):
        if a.shape != b.shape or a.dtype != b.dtype or _bits(a) != _bits(b):
            yield place
    elif isinstance(a, Mapping) and isinstance(b, Mapping):
        for key in (*a, *(key for key in b if key not in a)):
            yield from differences(a.get(key), b.get(key), f"{place}[{key!r}]", depth + 1)
    elif isinstance(a, list | tuple) and isinstance(b, list | tuple):
        if len(a) != len(b):
            yield place
        for number, pair in enumerate(zip(a, b, strict=False)):
            yield from differences(*pair, f"{place}[{number}]", depth + 1)
    elif type(a) is not type(b) or (
        isinstance(a, int | float | str | bytes | set) and repr(a) != repr(b)
    ):
        yield place
    elif isinstance(a, torch.nn.Module | torch.optim.Optimizer):
        yield from [place] if any(differences(a.state_dict(), b.state_dict(), place)) else []
    elif isinstance(a, torch.Generator):
        yield from differences(a.get_state(), b.get_state(), place)
    elif isinstance(a, np.random.Generator):
        yield from [place] if a.bit_generator.state != b.bit_generator.state else []
    elif hasattr(a, "__dict__") and not callable(a) and depth < MAX_DEPTH:
        for name in vars(a).keys() | vars(b).keys():
            yield from differences(
                vars(a).get(name), vars(b).get(name), f"{place}.{name}", depth + 1
            )


def _bits(array: Tensor | np.ndarray) -> bytes:
    if isinstance(array, Tensor):
        array = array.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy()
    return array.tobytes()
