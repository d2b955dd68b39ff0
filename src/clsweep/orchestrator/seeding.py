"""The global random generators of torch, NumPy and Python, seeded for each use.

So code that draws from them repeats, and resumes, exactly.
"""

import contextlib
import random
from collections.abc import Iterator

import numpy as np
import torch

from clsweep.randomness import derive


def seed_globals(device: torch.device, seed: int, *place: int | str) -> None:
    """`place` names the use, as in ("learn", position)."""
    number = derive(seed, "globals", *place) % 2**32
    torch.default_generator.manual_seed(number)
    np.random.seed(number)
    random.seed(number)
    if device.type == "cuda":
        torch.cuda.manual_seed(number)


@contextlib.contextmanager
def restored_globals(device: torch.device) -> Iterator[None]:
    """Put the generators back as they were afterwards."""
    with contextlib.ExitStack() as undo:
        undo.callback(random.setstate, random.getstate())
        undo.callback(np.random.set_state, np.random.get_state())
        undo.callback(torch.set_rng_state, torch.get_rng_state())
        if device.type == "cuda":
            undo.callback(torch.cuda.set_rng_state, torch.cuda.get_rng_state())
        yield


@contextlib.contextmanager
def seeded_globals(device: torch.device, seed: int, *place: int | str) -> Iterator[None]:
    """Seed the generators for one use, which the code around it does not notice."""
    with restored_globals(device):
        seed_globals(device, seed, *place)
        yield
