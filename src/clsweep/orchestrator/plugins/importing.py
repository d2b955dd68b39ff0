"""Import code that has been found, from wherever its files now are."""

import importlib
import importlib.abc
import importlib.util
import sys
import traceback
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from clsweep.errors import InputError
from clsweep.orchestrator.plugins.code import Code

_imported: dict[tuple[str, str, str], ModuleType] = {}


def import_code(code: Code) -> ModuleType:
    """The module that holds `code`, imported once for each version of it."""
    key = (code.module, code.attribute, code.fingerprint)
    if key not in _imported:
        try:
            if code.root:
                _imported[key] = _import_own(code, Path(code.root))
            else:
                _imported[key] = importlib.import_module(code.module)
        except (Exception, SystemExit) as error:
            where = _last_own_line(error, code)
            raise InputError(f"importing {code.module} raised {error!r}{where}.") from None
    return _imported[key]


def forget(code: Code) -> None:
    """So that the next import runs the code again, and no variable of it is as a trial left it."""
    if code.module.startswith("clsweep."):
        return
    _imported.pop((code.module, code.attribute, code.fingerprint), None)
    if not code.root:
        for module in own_modules(code):
            del sys.modules[module.__name__]


def own_modules(code: Code) -> list[ModuleType]:
    """The imported Python files that are the user's: under its root, or of its package."""
    if code.module.startswith("clsweep."):
        return []
    tops = {code.module.partition(".")[0]}
    if code.root:
        tops = {_lone_name(code), *(file.split("/")[0].removesuffix(".py") for file in code.files)}
    candidates = [one for name, one in sys.modules.items() if name.partition(".")[0] in tops]
    return [
        module
        for module in candidates
        if (file := getattr(module, "__file__", None) or "").endswith(".py")
        and file.startswith(code.root or "")
    ]


def _lone_name(code: Code) -> str:
    """A lone file gets a name of its own, so that it may be called `random.py` or `test.py`.

    Saved states refer to their classes by it.
    """
    return "clsweep_plugin_" + code.module.replace(".", "_")


def _last_own_line(error: BaseException, code: Code) -> str:
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if code.root and frame.filename.startswith(code.root):
            return f" at {frame.filename}:{frame.lineno}"
    return ""


class _OwnFiles(importlib.abc.MetaPathFinder):
    """Finds the user's modules under their latest root, before anything on `sys.path`.

    Ray puts the current folder there, and that holds the live files and not the sweep's copy.
    """

    def __init__(self) -> None:
        self.roots: dict[str, Path] = {}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, [str(self.roots[name])]) if name in self.roots else None
        if spec and spec.submodule_search_locations is not None:
            spec.submodule_search_locations = [str(self.roots[name] / name)]
        return spec


_own_files = _OwnFiles()


def _import_own(code: Code, root: Path) -> ModuleType:
    """Import the user's files afresh: earlier code may have had files of the same names."""
    is_in_package = "/" in code.files[0]
    top_names = {file.split("/")[0].removesuffix(".py") for file in code.files}
    if not is_in_package:
        top_names.discard(code.module)
    top_names -= {*sys.stdlib_module_names, "clsweep"}
    for name in [name for name in sys.modules if name.split(".")[0] in top_names]:
        del sys.modules[name]
    _own_files.roots |= dict.fromkeys(top_names, root)
    if _own_files not in sys.meta_path:
        sys.meta_path.insert(0, _own_files)
    importlib.invalidate_caches()
    if is_in_package:
        return importlib.import_module(code.module)
    path = root / code.files[0]
    spec = importlib.util.spec_from_file_location(_lone_name(code), path)
    assert spec
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    # Compiled from source, since Python's cache misses an edit made within the same second.
    exec(compile(path.read_bytes(), str(path), "exec"), vars(module))
    return module
