"""Find the code of a class or a metric that a Python program has given as the object itself."""

import inspect
import sys
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from clsweep.errors import InputError
from clsweep.orchestrator.plugins import capturing, finding, importing
from clsweep.orchestrator.plugins.code import Code
from clsweep.orchestrator.plugins.descriptions import instructions, own_attributes
from clsweep.orchestrator.plugins.used_files import is_installed
from clsweep.orchestrator.scoring.metric import Metric

SIMPLE = (type(None), bool, int, float, str)


class Reference(str):
    """`module:name`, which stands in a sweep's settings for an object, and still holds it."""

    thing: Any

    @staticmethod
    def to(thing: type | Metric) -> Reference:
        name = thing.name if isinstance(thing, Metric) else thing.__name__
        if not name.isidentifier():
            raise InputError(f"{name} cannot name a column. Write the metric with `def`.")
        defined = inspect.unwrap(thing.measure) if isinstance(thing, Metric) else thing
        reference = Reference(f"{defined.__module__}:{name}")
        reference.thing = thing
        return reference

    def __repr__(self) -> str:
        """Tells two objects of one name apart."""
        return f"<{self} at {id(self.thing):#x}>"


def find(reference: str, folder: Path) -> Code:
    """As `finding.find`, but also for a `Reference`, and for `__main__:name`."""
    module, _, name = reference.rpartition(":")
    if not isinstance(reference, Reference) and module != capturing.MAIN:
        return finding.find(reference, folder)
    importing.give_back_modules()
    holder = sys.modules.get(module)
    thing = reference.thing if isinstance(reference, Reference) else getattr(holder, name, None)
    if thing is None:
        raise InputError(
            f"the running program has no {name}. `__main__:` is for a script or a notebook that "
            f"calls clsweep.run. From the command line, write FILE.py:{name}."
        )
    file = getattr(holder, "__file__", None)
    if module == capturing.MAIN or not file or getattr(holder, name, None) is not thing:
        return capturing.capture(thing, name, module)
    assert holder
    code = _of_module(module, name, Path(file).resolve())
    if code.root:
        _refuse_if_altered(holder, importing.import_code(code), name)
    return code


def _of_module(module: str, name: str, file: Path) -> Code:
    if is_installed(str(file)):
        return finding.installed(module, name)
    depth = module.count(".") + (file.name == "__init__.py")
    return finding.find(f"{module}:{name}", file.parents[depth])


def _refuse_if_altered(in_memory: ModuleType, from_file: ModuleType, name: str) -> None:
    """Trials import the file, and would silently miss what the program has changed since."""
    theirs, ours = _outline(in_memory), _outline(from_file)
    for place in (place for place in theirs if theirs[place] != ours.get(place)):
        raise InputError(
            f"{place} is not as {Path(str(in_memory.__file__)).name} has it, and trials run that "
            f"file. If you have edited it, import it again. To change {name}, subclass it."
        )


def _outline(module: ModuleType) -> dict[str, Any]:
    """The code of its functions and methods, and the numbers and text in it and in its classes."""
    values = {name: one for name, one in vars(module).items() if not name.startswith("_")}
    for name, kind in list(values.items()):
        if isinstance(kind, type) and kind.__module__ == module.__name__:
            values |= {f"{name}.{key}": one for key, one in own_attributes(kind).items()}
    outline: dict[str, Any] = {}
    for name, value in values.items():
        if isinstance(value, FunctionType):
            steps = instructions(value.__code__)
            outline[name] = [step for step in steps if isinstance(step[1], SIMPLE)]
        elif isinstance(value, SIMPLE):
            outline[name] = repr(value)
    return outline
