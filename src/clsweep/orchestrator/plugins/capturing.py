"""Turn a class or metric that lives in a script or a notebook into files that a worker can import.

It is pickled by value, with the functions, classes and variables that it refers to, as they are
at that moment. A small module loads the pickle, and is then the user's own file like any other.
The script itself is never run again.
"""

import functools
import inspect
import io
import os
import pickle
import re
import sys
import sysconfig
import textwrap
from contextlib import suppress
from pathlib import Path, PurePath
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from clsweep.errors import InputError, describe
from clsweep.files import Folder, cache_folder, digest
from clsweep.orchestrator.plugins import importing, inputs
from clsweep.orchestrator.plugins.code import PICKLE, Code
from clsweep.orchestrator.plugins.descriptions import CACHED_FUNCTION, Describer, imported_names
from clsweep.orchestrator.plugins.fingerprints import fingerprint, imported_sources, module_file
from clsweep.orchestrator.plugins.script_variables import (
    credentials_in_environment,
    trimmed_arguments,
)
from clsweep.orchestrator.plugins.used_files import is_installed

MAIN = "__main__"
MODULE = "__main__.py"
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
MOST_STRINGS, LONGEST_STRING = 2000, 200
"""Of those that are listed, so that the files which they name can be foreseen."""
TEMPLATE = '''"""{name}, from a script or a notebook. {pickle} holds it, and its source is below."""

from clsweep.orchestrator.plugins.capturing import restore

CONTENT = {content!r}
STRINGS = {strings!r}


def _needs():
    """Never called. It tells which of the files beside it belong to it."""
{imports}

restore(globals(), {name!r}, python={python!r}, folders={folders!r})

{source}
'''


def capture(thing: Any, name: str, module: str) -> Code:
    """`thing` is a class or a metric that was defined in `module`. Raises InputError."""
    script = getattr(sys.modules.get(module), "__file__", None)
    home = str(Path(script).resolve().parent if script and Path(script).is_file() else Path.cwd())
    pickler = _Pickler(module, home, {})
    try:
        pickler.dump(thing)
        functions = [one for one in pickler.by_value.values() if isinstance(one, FunctionType)]
        pickler = _Pickler(module, home, trimmed_arguments(functions))
        pickler.dump(thing)
        pickler.dump([one for one in pickler.by_value.values() if one.__module__ == module])
        describer = Describer(lambda one: id(one) in pickler.by_value, pickler.stand_in)
        content = digest(describer.describe(thing))
    except InputError:
        raise
    except Exception as error:  # Any object may refuse, and in any way.
        raise InputError(
            f"{name} refers to {pickler.unpicklable_variable()}, which cannot be sent to a worker "
            f"({describe(error)}). Make that inside the class, or put the class in a file."
        ) from None
    if pickler.buffer.tell() > inputs.MOST_TRAVELLING_BYTES:
        raise InputError(f"{name} refers to over 1 GB of variables. Have it load them from a file.")
    beside, folders = _own_modules(pickler.modules, home)
    strings = sorted(one for one in describer.strings if _may_be_in_a_path(one, home))
    text = TEMPLATE.format(
        name=name,
        pickle=PICKLE,
        content=content,
        strings=[*_module_paths(folders), *strings[:MOST_STRINGS]],
        imports="".join(f"    import {one}\n" for one in beside),
        python=PYTHON,
        folders=folders,
        source=_source(pickler, module),
    )
    return _staged(name, home, {MODULE: text.encode(), PICKLE: pickler.buffer.getvalue()})


def _may_be_in_a_path(text: str, home: str) -> bool:
    if len(text) > LONGEST_STRING or not text.isprintable():
        return False
    return bool(re.search(r"/|\.\w+$", text)) or any(Path(at, text).exists() for at in (home, "."))


def _module_paths(folders: dict[str, str]) -> list[str]:
    forms = ("{}/{}.py", "{}/{}/__init__.py")
    return [form.format(at, name) for name, at in folders.items() for form in forms]


def _staged(name: str, home: str, files: dict[str, bytes]) -> Code:
    """In the cache, with the user's modules that it imports."""
    sources = imported_sources(Path(home), Path(home, MODULE), first_source=files[MODULE])
    files |= {one: Path(home, one).read_bytes() for one in sources if one != MODULE}
    version = fingerprint(sources)
    place = Folder.at(cache_folder() / "code" / version)
    for file, content in files.items():
        place.write(file, content, durable=False)
    return Code(MAIN, name, version, place.path, list(files), original_root=home)


def _own_modules(names: set[str], home: str) -> tuple[list[str], dict[str, str]]:
    """Those beside the script; and for others that are not installed, the way to their folders."""
    editable = "".join(one.read_text() for one in Path(sysconfig.get_path("purelib")).glob("*.pth"))
    beside, folders = [], {}
    for name in sorted(names - {MAIN}):
        file = getattr(sys.modules.get(name), "__file__", None)
        if name not in sys.modules and module_file(Path(home), name):  # A method imports it.
            beside.append(name)
        if not file or is_installed(file):
            continue
        for folder in map(os.path.realpath, [home, *sys.path]):
            found = module_file(Path(folder), name)
            if found and found.samefile(file):
                if folder == home:
                    beside.append(name)
                elif folder not in editable.splitlines():
                    folders[name.partition(".")[0]] = os.path.relpath(folder, home)
                break
    return beside, folders


def _source(pickler: _Pickler, module: str) -> str:
    """As comments, for a reader of the folder."""
    texts = []
    for one in pickler.by_value.values():
        if isinstance(one, FunctionType) and one.__module__ == module:
            with suppress(OSError, TypeError, SyntaxError):
                texts.append(f"{one.__qualname__}:\n{inspect.getsource(one)}")
    return textwrap.indent("\n".join(texts), "# ")


class _Pickler(cloudpickle.Pickler):
    def __init__(self, module: str, home: str, trimmed: dict[int, dict[str, Any]]) -> None:
        """`trimmed` gives some objects, by their ids, fewer attributes."""
        self.buffer = io.BytesIO()
        super().__init__(self.buffer, pickle.DEFAULT_PROTOCOL)
        self.by_value: dict[int, Any] = {}
        self.modules: set[str] = set()
        """Those that it refers to, or from which it takes something by name."""
        self._module, self._home = module, home
        self._namespace = {"__name__": module}
        """Stands for the script's variables, in whose place the new module's are put."""
        self._trimmed, self._secrets = trimmed, credentials_in_environment()

    def stand_in(self, value: Any) -> tuple | None:
        """What a value counts as in the fingerprint, if not as itself."""
        return (
            (self._trimmed[id(value)],) if id(value) in self._trimmed else self.persistent_id(value)
        )

    def persistent_id(self, value: Any) -> tuple | None:
        """What is looked up where the pickle is loaded, and is not written into it."""
        if value is self._namespace:
            return ("namespace",)
        if value is os.environ:
            return ("environment",)
        if type(value) is str and value in self._secrets:
            return ("environment", self._secrets[value])
        is_path = type(value) is str or isinstance(value, PurePath)
        if is_path and self._home != "/" and inputs.is_within(str(value), self._home):
            return ("beside", str(value).removeprefix(self._home), isinstance(value, PurePath))
        return None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            self.modules.add(value.__name__)
        if id(value) in self._trimmed:
            return type(value), (), self._trimmed[id(value)]
        if isinstance(value, CACHED_FUNCTION) and value.__module__ == self._module:
            self.by_value[id(value)] = value
            return _cached, (value.__wrapped__, value.cache_parameters())
        if not isinstance(value, type | FunctionType):
            return NotImplemented
        if isinstance(value, FunctionType):
            self._note_function(value)
        if (reduced := super().reducer_override(value)) is NotImplemented:
            self.modules.add(value.__module__)
            return reduced
        if len(reduced) < 3:  # One of Python's own types.
            return reduced
        self.by_value[id(value)] = value
        if isinstance(value, FunctionType):
            return reduced
        # With its tracking id, loading would give the caller's own class back, and not a fresh one.
        make, (*arguments, _, extra), (attributes, slots), *rest = reduced
        attributes.pop("__pydantic_parent_namespace__", None)  # All the variables around it.
        return make, (*arguments, None, extra), (attributes, slots), *rest

    def _note_function(self, function: FunctionType) -> None:
        if function.__globals__.get("__name__", "builtins") == self._module:
            self.globals_ref[id(function.__globals__)] = self._namespace
            self.modules.update(imported_names(function.__code__))

    def unpicklable_variable(self) -> str:
        """Of those that the functions met so far refer to, the first that cannot be pickled."""
        for function in (one for one in self.by_value.values() if isinstance(one, FunctionType)):
            variables = inspect.getclosurevars(function)
            for name, value in {**variables.globals, **variables.nonlocals}.items():
                try:
                    if not isinstance(value, type | FunctionType):
                        cloudpickle.dumps(value)
                except Exception:
                    return f"the variable {name}"
        return "something"


# The modules and pickles in sweep folders name the next two functions, so they may not be moved.


def _cached(function: FunctionType, options: dict[str, Any]) -> Any:
    return functools.lru_cache(**options)(function)


def restore(namespace: dict[str, Any], name: str, python: str, folders: dict[str, str]) -> None:
    """Fill the module that `capture` wrote."""
    if python != PYTHON:
        raise InputError(f"{name} was defined in Python {python}, and loads only in that version")
    file = namespace["__file__"]
    home = str(Path(file).parent)
    for module, folder in folders.items():
        importing.adopt(module, inputs.absolute(folder, home))

    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, attribute: str) -> Any:
            if module == MAIN:  # It would be found here, and on no worker.
                raise InputError(f"{attribute} cannot be sent to a worker. Put it in a file")
            return super().find_class(module, attribute)

        def persistent_load(self, key: tuple) -> Any:
            match key:
                case ("environment", variable):
                    return os.environ[variable]
                case ("beside", rest, is_path):
                    return Path(home + rest) if is_path else home + rest
            return namespace if key == ("namespace",) else os.environ

    own = {key: namespace[key] for key in ("__name__", "__file__")}
    with Path(namespace["__spec__"].origin).with_name(PICKLE).open("rb") as pickled:
        unpickler = Unpickler(pickled)
        thing, defined = unpickler.load(), unpickler.load()
    namespace.update(own, **{name: thing})
    # A saved state refers to these by their names in this module.
    for one in defined:
        one.__module__ = own["__name__"]
        if isinstance(one, type) or "." not in one.__qualname__:
            key = one.__name__
            while namespace.setdefault(key, one) is not one:
                key += "_"
            one.__qualname__ = key
