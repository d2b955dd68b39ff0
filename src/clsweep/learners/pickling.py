"""Save objects whole, for learners that write no `state_dict` of their own.

Pickling keeps what a `state_dict` would not: layers that have grown, a teacher that was copied at
a task's end, and which parameters an optimiser holds.
"""

import io
import pickle
from collections.abc import Iterator, Mapping
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

import cloudpickle
import torch
from torch import Tensor, nn

from clsweep.errors import ContractError

_loading_into: ContextVar[Any] = ContextVar("loading_into")


def dump(values: Mapping[str, Any], owner: Any, device: torch.device) -> dict[str, Any]:
    """`values` are attributes of `owner`, which they may refer to. Raises ContractError.

    A module that refuses to be pickled, as one with `weight_norm` does, is saved by its
    `state_dict`, and loaded into the module of that name that the new owner has built.
    """
    try:
        return {"pickled": _pickled(values, owner, {}), "modules": {}, "device": device.type}
    except Exception:  # Any object may refuse, and in any way.
        modules = {
            name: value
            for name, value in values.items()
            if isinstance(value, nn.Module) and _refusal(value, owner, {})
        }
    rest = {name: value for name, value in values.items() if name not in modules}
    for name, value in rest.items():
        if refusal := _refusal(value, owner, modules):
            raise ContractError(
                f"{name} is a {type(value).__name__}, which cannot be saved ({refusal}). If it "
                "never changes, name it in the class's `unsaved`. Otherwise keep what it has "
                "reached as a number or a tensor, or write state_dict and load_state_dict."
            )
    states = {name: module.state_dict() for name, module in modules.items()}
    return {"pickled": _pickled(rest, owner, modules), "modules": states, "device": device.type}


def load(state: Mapping[str, Any], owner: Any, device: torch.device) -> dict[str, Any]:
    """The values that `dump` was given, for a newly built `owner`."""
    for name, module_state in state["modules"].items():
        getattr(owner, name).load_state_dict(module_state)
    token = _loading_into.set(owner)
    try:
        return torch.load(
            io.BytesIO(state["pickled"].numpy()),
            map_location=None if state["device"] == device.type else device,
            weights_only=False,
        )
    finally:
        _loading_into.reset(token)


def _refusal(value: Any, owner: Any, modules: Mapping[str, nn.Module]) -> Exception | None:
    try:
        _pickled(value, owner, modules)
    except Exception as error:
        return error
    return None


def _pickled(value: Any, owner: Any, modules: Mapping[str, nn.Module]) -> Tensor:
    """As uint8. `owner`, and all that is in its `modules`, are only referred to."""
    places = {id(part): place for place, part in _parts(owner, modules)}

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, part: Any) -> Any:
            if id(part) in places:
                return _owners_part, (places[id(part)],)
            if isinstance(part, Tensor) and part.is_leaf and part.grad is not None:
                # Gradients may add up over several batches, and torch leaves them out.
                rebuild, arguments = part.__reduce_ex__(pickle.DEFAULT_PROTOCOL)[:2]
                return _with_gradient, (rebuild, arguments, part.grad)
            return super().reducer_override(part)

    buffer, module = io.BytesIO(), SimpleNamespace(__name__="cloudpickle", Pickler=Pickler)
    torch.save(value, buffer, pickle_module=module, pickle_protocol=pickle.DEFAULT_PROTOCOL)
    return torch.frombuffer(buffer.getbuffer(), dtype=torch.uint8)


def _parts(owner: Any, modules: Mapping[str, nn.Module]) -> Iterator[tuple[str, Any]]:
    """Each with the dotted names that lead to it from `owner`."""
    yield "", owner
    for name, module in modules.items():
        yield from module.named_modules(prefix=name)
        yield from module.named_parameters(prefix=name)
        yield from module.named_buffers(prefix=name)


# Saved states name these two functions, so they may not be renamed or moved.


def _owners_part(place: str) -> Any:
    part = _loading_into.get()
    for name in filter(None, place.split(".")):
        part = getattr(part, name)
    return part


def _with_gradient(rebuild: Any, arguments: tuple, gradient: Tensor) -> Tensor:
    tensor = rebuild(*arguments)
    tensor.grad = gradient
    return tensor
