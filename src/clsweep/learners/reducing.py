"""Pickle what would otherwise come back subtly different: hooks, views, and closures' globals."""

import ast
import importlib
import itertools
import pickle
import sys
from bisect import bisect_right
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np
import torch
from torch import Tensor

Reduced = Any
"""What `__reduce__` gives, or NotImplemented."""
TENSOR_HOOKS = ("_backward_hooks", "_post_accumulate_grad_hooks")


class Reducer:
    """For one value. If it then `finds_shared_memory`, pickle the value with it again."""

    def __init__(self) -> None:
        self._arrays: dict[int, np.ndarray] = {}
        """Those that own their memory, by its address."""
        self._foreign_storages: set[int] = set()
        self._array_under: dict[int, np.ndarray] = {}
        """For the storages that `torch.from_numpy` has made of one of them."""

    def reduce(self, part: Any, otherwise: Callable[[Any], Reduced]) -> Reduced:
        if isinstance(part, Tensor):
            return self._tensor(part)
        if type(part) is np.ndarray:
            return self._array(part)
        if type(part) is itertools.count:  # It has no pickle, and only its text tells its place.
            return itertools.count, tuple(ast.literal_eval(f"[{repr(part)[len('count(') : -1]}]"))
        if isinstance(part, torch.optim.Optimizer):
            # Its own pickle leaves out its hooks, and all that a subclass adds. A scheduler's
            # wrapper of `step` only serves a warning.
            state = dict(vars(part))
            if hasattr(state.get("step"), "_wrapped_by_lr_sched"):
                del state["step"]
            return _blank, (type(part),), state
        reduced = otherwise(part)
        is_copied = isinstance(part, FunctionType) and reduced is not NotImplemented
        return _with_its_modules_globals(part, reduced) if is_copied else reduced

    def _tensor(self, tensor: Tensor) -> Reduced:
        if type(tensor) is Tensor and tensor.layout == torch.strided and tensor.is_cpu:
            storage = tensor.untyped_storage()
            if (array := self._array_under.get(storage.data_ptr())) is not None:
                layout = (tensor.dtype, tuple(tensor.shape), tensor.stride(), tensor.requires_grad)
                return _tensor_over, (array, tensor.data_ptr() - _address(array), *layout)
            if not storage.resizable():
                self._foreign_storages.add(storage.data_ptr())
        # Gradients may add up over several batches, and torch leaves them out, as it does hooks.
        names = ("grad", *TENSOR_HOOKS) if tensor.is_leaf else ()
        more = {name: one for name in names if (one := getattr(tensor, name)) is not None}
        if not more:
            return NotImplemented
        rebuild, arguments = tensor.__reduce_ex__(pickle.DEFAULT_PROTOCOL)[:2]
        return rebuild, arguments, more, None, None, _set_attributes

    def _array(self, array: np.ndarray) -> Reduced:
        base = array
        while isinstance(base.base, np.ndarray):
            base = base.base
        if array.dtype.hasobject or not array.size or type(base) is not np.ndarray:
            return NotImplemented
        layout = (array.shape, array.dtype, array.strides)
        if isinstance(tensor := base.base, Tensor):
            whole = torch.empty(0, dtype=tensor.dtype).set_(tensor.untyped_storage())
            return _view_of, (whole, _address(array) - whole.data_ptr(), *layout)
        if not base.flags.forc:
            return NotImplemented
        if base is array:
            self._arrays[_address(array)] = array
            return NotImplemented
        return _view_of, (base, _address(array) - _address(base), *layout)

    def finds_shared_memory(self) -> bool:
        starts = sorted(self._arrays)
        for address in self._foreign_storages:
            if place := bisect_right(starts, address):
                array = self._arrays[starts[place - 1]]
                if address < _address(array) + array.nbytes:
                    self._array_under[address] = array
        return bool(self._array_under)


def _address(array: np.ndarray) -> int:
    return array.__array_interface__["data"][0]


class _Globals:
    def __init__(self, module: str) -> None:
        self._module = module

    def __reduce__(self) -> Reduced:
        return _globals_of, (self._module,)


def _with_its_modules_globals(function: FunctionType, reduced: Reduced) -> Reduced:
    """cloudpickle would cut a closure off from its module's variables, and give it copies."""
    name = function.__globals__.get("__name__", "")
    if getattr(sys.modules.get(name), "__dict__", None) is not function.__globals__:
        return reduced
    make, (code, _, *arguments), (attributes, slots), *rest = reduced
    return (
        make,
        (code, _Globals(name), *arguments),
        (attributes, slots | {"__globals__": {}}),
        *rest,
    )


# Saved states name the functions below, so they may not be renamed or moved.


def _blank(kind: type) -> Any:
    return object.__new__(kind)


def _set_attributes(tensor: Tensor, attributes: dict[str, Any]) -> None:
    for name, value in attributes.items():
        setattr(tensor, name, value)


def _globals_of(module: str) -> dict[str, Any]:
    return vars(importlib.import_module(module))


def _view_of(
    whole: np.ndarray | Tensor, offset: int, shape: tuple, dtype: np.dtype, strides: tuple
) -> np.ndarray:
    memory = whole.cpu().numpy() if isinstance(whole, Tensor) else whole.ravel("K")
    return np.ndarray(shape, dtype, memory, offset, strides)


def _tensor_over(
    array: np.ndarray, offset: int, dtype: torch.dtype, shape: tuple, strides: tuple, learns: bool
) -> Tensor:
    flat = torch.from_numpy(array.ravel("K").view(np.uint8)[offset:])
    whole = flat[: len(flat) - len(flat) % dtype.itemsize].view(dtype)
    return whole.as_strided(shape, strides).detach().requires_grad_(learns)
