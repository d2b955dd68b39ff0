"""What a learner keeps outside itself: in its files' variables, and in its classes."""

from collections.abc import Iterable, Iterator
from types import ModuleType
from typing import Any

from pydantic import BaseModel

from clsweep.learners import pickling
from clsweep.learners.base import Learner
from clsweep.orchestrator.guards import contents
from clsweep.orchestrator.guards.contents import Digests


class ModuleState:
    def __init__(self, modules: Iterable[ModuleType]) -> None:
        """`modules` are the learner's own, newly imported."""
        self._owners: dict[str, Any] = {}
        for module in modules:
            self._owners[module.__name__] = module
            for value in vars(module).values():
                is_own_class = isinstance(value, type) and value.__module__ == module.__name__
                if is_own_class and not issubclass(value, BaseModel):
                    self._owners[f"{module.__name__}.{value.__qualname__}"] = value
        self._at_import = self.digests()

    def _variables(self) -> Iterator[tuple[str, Any]]:
        for place, owner in self._owners.items():
            for name, value in vars(owner).items():
                if not name.startswith("__") and not isinstance(value, type | ModuleType):
                    yield f"{place}.{name}", value

    def digests(self) -> dict[str, Digests]:
        return {
            name: contents.digests({name: value}, skip=Learner) for name, value in self._variables()
        }

    def state_dict(self, learner: Learner) -> dict[str, Any] | None:
        """The variables that have changed since the import, if any have."""
        now = self.digests()
        changed = {
            name: value
            for name, value in self._variables()
            if now[name] != self._at_import.get(name, {})
            and name.rpartition(".")[2] not in learner.unsaved
        }
        return pickling.dump(changed, learner, learner.device) if changed else None

    def load_state_dict(self, state: dict[str, Any] | None, learner: Learner) -> None:
        if state:
            for name, value in pickling.load(state, learner, learner.device).items():
                place, _, variable = name.rpartition(".")
                setattr(self._owners[place], variable, value)
