"""Put saved contents into the objects that are there, so that all who hold them see the change."""

import random
from collections import deque
from typing import Any

import numpy as np
import torch
from torch import Tensor

from clsweep.orchestrator.guards.contents import IMMUTABLE


def refilled(old: Any, new: Any) -> Any:
    """`old` with the contents of `new`, or else `new`."""
    if type(old) is not type(new) or isinstance(old, IMMUTABLE):
        return new
    if isinstance(old, Tensor):
        old.data = new.data
    elif isinstance(old, np.ndarray) and (old.shape, old.dtype) == (new.shape, new.dtype):
        old[...] = new
    elif isinstance(old, torch.optim.Optimizer):
        old.load_state_dict(new.state_dict())
    elif isinstance(old, torch.Generator | np.random.RandomState):
        old.set_state(new.get_state())
    elif isinstance(old, np.random.Generator):
        old.bit_generator.state = new.bit_generator.state
    elif isinstance(old, random.Random):
        old.setstate(new.getstate())
    elif isinstance(old, set):
        old.clear()
        old.update(new)
    elif isinstance(old, dict):
        items = {key: refilled(old.get(key), value) for key, value in new.items()}
        old.clear()
        old.update(items)
    elif isinstance(old, list | deque):
        entries = [*map(refilled, old, new, strict=False), *list(new)[len(old) :]]
        old.clear()
        old.extend(entries)
    elif hasattr(old, "__dict__") and type(old).__reduce__ is object.__reduce__:
        refilled(vars(old), vars(new))
    else:
        return new
    return old
