"""Look through all that an object holds: to compare it, to find its modules, or to find a NaN."""

import contextlib
import hashlib
import random
import uuid
from array import array
from collections import deque
from collections.abc import Iterator, Mapping
from enum import Enum
from functools import partial
from types import FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

PLAIN = (type(None), bool, int, float, complex, str, bytes, np.generic, torch.dtype, torch.device)
LEAVES = (*PLAIN, Tensor, np.ndarray)
IMMUTABLE = (*PLAIN, tuple, frozenset, type, FunctionType, ModuleType, Enum)
IN_NUMPY = (torch.float32, torch.int64, torch.uint8)
"""The common types, which are quicker to hash by way of NumPy."""
STACKED = 100
SMALL_TENSOR = 10_000
"""A long list of tensors with at most this many numbers is looked at STACKED at a time."""
MODULE_BOOKKEEPING = frozenset(vars(nn.Module()))
"""The attributes that every module has, `training` among them."""

Digests = dict[str, Any]
"""For each place that holds a value, something that is equal only if the values are."""


def walk(
    value: Any, place: str, skip: Any = (), with_leaves: bool = True, stacks: bool = False
) -> Iterator[tuple[str, Any]]:
    """`value` and all within it, each with the expression that reaches it from `place`.

    Objects of the type `skip` are passed over, and so is an object that is met again. Unless it is
    `with_leaves`, so are modules' tensors, and sequences of LEAVES such as a memory of images.
    If it `stacks`, such a memory comes as copies, many images in each, which is far quicker.
    """
    waiting = [(place, value)]
    seen: dict[int, Any] = {}
    while waiting:
        place, value = waiting.pop()
        if isinstance(value, LEAVES):
            yield place, value
        elif not with_leaves and _holds_only_leaves(value):
            continue
        elif stacks and _is_memory_of_tensors(value):
            tensors = list(value)
            for start in range(0, len(tensors), STACKED):
                run = tensors[start : start + STACKED]
                yield f"{place}[{start}:{start + STACKED}]", torch.stack(run)
        elif id(value) not in seen and not isinstance(value, skip):
            seen[id(value)] = value  # Held, so that no other object gets its id.
            yield place, value
            waiting += [(place + step, part) for step, part in _parts(value, with_leaves)][::-1]


def _holds_only_leaves(value: Any) -> bool:
    is_sequence = type(value) in (list, tuple, deque)
    return is_sequence and all(issubclass(kind, LEAVES) for kind in set(map(type, value)))


def _is_memory_of_tensors(items: Any) -> bool:
    """Many small ones of one kind."""
    is_long = type(items) in (list, tuple, deque) and len(items) >= STACKED
    if not is_long or set(map(type, items)) != {Tensor}:
        return False
    kinds = {(one.shape, one.dtype, one.device, one.layout) for one in items}
    first = items[0]
    is_plain = first.dtype in IN_NUMPY and first.layout == torch.strided
    return len(kinds) == 1 and is_plain and first.numel() <= SMALL_TENSOR


def _parts(value: Any, with_leaves: bool) -> Iterator[tuple[str, Any]]:
    if isinstance(value, nn.Module):
        own = {key: one for key, one in vars(value).items() if key not in MODULE_BOOKKEEPING}
        for hook in value._forward_pre_hooks.values():
            # Pruning and the older weight norms compute this anew in every forward pass.
            if type(hook).__module__.startswith("torch.nn.utils") or hasattr(hook, "_tensor_name"):
                own.pop(getattr(hook, "_tensor_name", None) or getattr(hook, "name", ""), None)
        named = [*value.named_children(), *own.items()]
        if with_leaves:
            tensors = [*value.named_parameters(recurse=False), *value.named_buffers(recurse=False)]
            named = [*tensors, *named]
        yield from ((f".{name}", part) for name, part in named)
    elif isinstance(value, torch.optim.Optimizer):
        yield ".state_dict()", value.state_dict()
    elif isinstance(value, torch.Generator):
        yield "", value.get_state()
    elif isinstance(value, np.random.Generator):
        yield "", value.bit_generator.state
    elif isinstance(value, np.random.RandomState):
        yield "", value.get_state()
    elif isinstance(value, random.Random):
        yield "", hash(value.getstate()[1])
    elif isinstance(value, Mapping):
        for number, (key, part) in enumerate(value.items()):
            yield f"[{key!r}]" if isinstance(key, PLAIN) else f"[key {number}]", part
    elif isinstance(value, list | tuple | deque):
        yield from ((f"[{number}]", part) for number, part in enumerate(value))
    elif isinstance(value, set | frozenset):
        yield (
            "",
            repr(sorted(repr(member) for member in value if isinstance(member, (*PLAIN, tuple)))),
        )
    elif isinstance(value, bytearray | array):
        yield "", bytes(value)
    elif isinstance(value, GeneratorType):
        yield "", (value.gi_frame.f_lasti, dict(value.gi_frame.f_locals)) if value.gi_frame else 0
    elif isinstance(value, Iterator) and not hasattr(value, "__dict__"):
        yield "", _position(value)
    elif isinstance(value, FunctionType):
        yield ".__defaults__", value.__defaults__ or ()
        cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
        for name, cell in cells:
            with contextlib.suppress(ValueError):  # The variable has no value yet.
                yield f".{name}", cell.cell_contents
    elif isinstance(value, MethodType):
        yield "", value.__self__
    elif isinstance(value, partial):
        yield "", (value.func, value.args, value.keywords)
    elif not isinstance(value, type | ModuleType) and not _is_plumbing(value):
        slots = (name for kind in type(value).__mro__ for name in getattr(kind, "__slots__", ()))
        attributes = {name: getattr(value, name, None) for name in slots if name[:2] != "__"}
        for name, part in (attributes | getattr(value, "__dict__", {})).items():
            yield f".{name}", part


def _position(iterator: Iterator) -> Any:
    """How far one of Python's own has come, as well as it tells."""
    with contextlib.suppress(TypeError):
        return iterator.__reduce__()[1:]
    text, has_address, _ = repr(iterator).partition(" at 0x")
    if has_address and type(iterator).__module__ == "itertools":
        return uuid.uuid4().hex  # It tells nothing, so it counts as changed, and is then refused.
    return text


def _is_plumbing(value: Any) -> bool:
    """Such as a logger, through which all of the process could be reached."""
    if type(value).__module__.startswith("clsweep.orchestrator."):
        return True
    package = type(value).__module__.partition(".")[0]
    return package in ("logging", "threading", "queue", "multiprocessing", "pathlib", "tqdm")


def digests(values: Mapping[str, Any], skip: Any = ()) -> Digests:
    """Of named values. Objects of the type `skip` are not looked into."""
    found: Digests = {}
    for name, value in values.items():
        for place, part in walk(value, name, skip, stacks=True):
            if isinstance(part, Tensor | np.ndarray):
                found[place] = _array_digest(part)
            elif isinstance(part, PLAIN):
                found[place] = repr(part.item() if isinstance(part, np.generic) else part)
    return found


def differences(first: Digests, second: Digests) -> list[str]:
    """The places that hold other values, or that only one side has."""
    return [place for place in first | second if first.get(place) != second.get(place)]


def _array_digest(values: Tensor | np.ndarray) -> Any:
    data: bytes | memoryview
    if isinstance(values, np.ndarray):
        data = repr(values.tolist()).encode() if values.dtype.hasobject else values.tobytes()
    elif nn.parameter.is_lazy(values):
        return "uninitialised"
    elif values.dtype in IN_NUMPY and values.layout == torch.strided:
        data = values.numpy(force=True).tobytes()
    else:
        dense = values.detach().cpu()
        dense = dense.dequantize() if dense.is_quantized else dense.to_dense()
        data = dense.contiguous().reshape(-1).view(torch.uint8).numpy().data
    return str(values.dtype), tuple(values.shape), hashlib.sha256(data).digest()


def modules(values: Mapping[str, Any]) -> list[nn.Module]:
    """Every module and submodule in the values."""
    parts = walk(values, "", skip=torch.optim.Optimizer, with_leaves=False)
    return [part for _, part in parts if isinstance(part, nn.Module)]


def not_finite(values: Mapping[str, Any], skip: Any = ()) -> list[str]:
    """The places of the arrays that hold a NaN, and of the parameters that hold an infinity.

    Other infinities are in common use, as masks and as the start of a minimum.
    """
    found = []
    for name, value in values.items():
        for place, part in walk(value, name, skip, stacks=True):
            if isinstance(part, np.ndarray) and part.dtype.kind == "f":
                is_bad = bool(np.isnan(part).any())
            elif (
                isinstance(part, Tensor)
                and part.is_floating_point()
                and not nn.parameter.is_lazy(part)
            ):
                dense = part.detach().to_dense()
                is_bad = bool((~dense.isfinite() if part.requires_grad else dense.isnan()).any())
            else:
                continue
            if is_bad:
                found.append(place)
    return found
