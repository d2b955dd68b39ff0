"""Tell whether the attributes that a learner's method has read have changed since."""

import contextlib
import hashlib
import pickle
from collections.abc import Iterator
from types import FunctionType, ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from clsweep.learners.base import Learner


class AttributeWatch:
    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self._digests: dict[str, bytes | None] = {}

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Note the values of the attributes that are read within."""
        kind, names = type(self.learner), set()
        own, get = vars(kind).get("__getattribute__"), kind.__getattribute__

        def noting(instance: Any, name: str) -> Any:
            names.add(name)
            return get(instance, name)

        kind.__getattribute__ = noting  # type: ignore[method-assign]
        try:
            yield
        finally:
            del kind.__getattribute__
            if own:
                kind.__getattribute__ = own  # type: ignore[method-assign]
        for name in names - self._digests.keys():
            self._digests[name] = self._digest(name)

    def is_unchanged(self) -> bool:
        """False too if one of the values cannot be looked into."""
        return all(old and old == self._digest(name) for name, old in self._digests.items())

    def _digest(self, name: str) -> bytes | None:
        attributes = vars(self.learner)
        return _digest(attributes if name == "__dict__" else attributes.get(name), self.learner)


def _digest(value: Any, learner: Learner) -> bytes | None:
    """A hash of all that `value` holds, which is good within this process only."""
    content = hashlib.sha256()

    class Pickler(pickle.Pickler):
        def persistent_id(self, part: Any) -> Any:
            if isinstance(part, Tensor):
                content.update(part.detach().cpu().reshape(-1).view(torch.uint8).numpy().data)
                return f"{part.dtype} {part.shape}"
            if part is learner:
                return "the learner"
            return id(part) if isinstance(part, type | ModuleType) else None

        def reducer_override(self, part: Any) -> Any:
            if isinstance(part, FunctionType):
                cells = [cell.cell_contents for cell in part.__closure__ or ()]
                return tuple, ((id(part.__code__), part.__defaults__, cells),)
            if isinstance(part, torch.jit.ScriptModule):
                return dict, (part.state_dict(),)
            return NotImplemented

    try:
        Pickler(SimpleNamespace(write=content.update), pickle.HIGHEST_PROTOCOL).dump(value)
    except Exception:  # Any object may refuse to be pickled, and in any way.
        return None
    return content.digest()
