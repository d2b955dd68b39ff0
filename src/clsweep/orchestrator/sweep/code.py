"""Find a learner's class, fingerprint its code, and import it again elsewhere."""

import ast
import importlib
import importlib.abc
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from inspect import isabstract
from pathlib import Path
from typing import Any

from clsweep.errors import InputError, suggest
from clsweep.files import digest, typed_path
from clsweep.learners import BUILTIN
from clsweep.learners.base import Learner, LearnerSettings
from clsweep.orchestrator.sweep.records import Code

_loaded: dict[tuple[str, str, str], type[Learner]] = {}


def find(name: str, folder: Path) -> tuple[str, Code]:
    """The name under which a learner's results are kept, which holds no path, and its code."""
    builtin = name.lower() if name.lower() in BUILTIN else None
    place, _, class_name = (BUILTIN[builtin] if builtin else name).rpartition(":")
    if not place or not class_name.isidentifier():
        raise InputError(
            f"there is no learner {name!r}. {suggest(name, BUILTIN)} "
            "Your own is written file.py:Class or package.module:Class."
        )
    if place.endswith(".py"):
        path = (folder / typed_path(place)).resolve()
        if not path.is_file():
            raise InputError(f"{path} does not exist.")
        return f"{path.stem}:{class_name}", _describe(path.stem, class_name, path.parent, path)
    for root in () if builtin else (folder.resolve(), Path.cwd()):
        if own := _module_file(root, place):
            return name, _describe(place, class_name, root, own)
    return builtin or name, installed(place, class_name)


def installed(module: str, class_name: str) -> Code:
    """Only the files of the learner's own package count towards its fingerprint."""
    package = module.split(".")[0]
    spec = importlib.util.find_spec(package) if package.isidentifier() else None
    places = spec and (spec.submodule_search_locations or [spec.origin or ""])
    for root in (Path(place).parent for place in places or [] if place):
        if path := _module_file(root, module):
            return Code(module, class_name, _fingerprint(_imported(root, path, package)))
    raise InputError(f"the module {module} is not installed, nor beside the sweep file.")


def _describe(module: str, class_name: str, root: Path, path: Path) -> Code:
    files = _imported(root, path)
    return Code(module, class_name, _fingerprint(files), str(root), list(files))


def is_unchanged(code: Code) -> bool:
    """Whether the user's files are still as they were when they were described."""
    root = Path(str(code.root))
    return _fingerprint(_imported(root, root / code.files[0])) == code.fingerprint


def _fingerprint(files: dict[str, str]) -> str:
    return digest(sorted(files.values()))


def _module_file(root: Path, module: str) -> Path | None:
    base = root.joinpath(*module.split("."))
    forms = (base / "__init__.py", base.with_name(f"{base.name}.py"))
    return next((path for path in forms if path.is_file()), None)


def _imported(root: Path, first: Path, package: str | None = None) -> dict[str, str]:
    """The code of `first` and of all under `root` that it imports, directly or not."""
    found: dict[str, str] = {}
    waiting = [first]
    while waiting:
        path = waiting.pop()
        if (name := path.relative_to(root).as_posix()) in found:
            continue
        parents = tuple(name.split("/")[:-1])
        try:
            found[name], modules = _read(path.read_bytes(), parents)
        except (SyntaxError, ValueError, OSError) as error:
            raise InputError(f"{path} cannot be read: {error}") from None
        # The built-in packages' own __init__ files list names, which no result depends on.
        holders = [] if package == "clsweep" else [".".join(parents)] * bool(parents)
        for module in (*modules, *holders):
            pieces = module.split(".")
            if package in (None, pieces[0]) and (file := _module_file(root, module)):
                waiting.append(file)
                if package != "clsweep" and len(pieces) > 1:
                    waiting += filter(None, [_module_file(root, ".".join(pieces[:-1]))])
    return found


@lru_cache(maxsize=512)
def _read(source: bytes, parents: tuple[str, ...]) -> tuple[str, list[str]]:
    """A file's code without comments, docstrings or layout, and the modules that it may import."""
    tree = ast.parse(source)
    modules: list[str] = []
    for node in ast.walk(tree):
        modules += _modules(node, parents)
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [line for line in body if not _is_docstring(line)]
    return ast.unparse(tree), modules


def _is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _modules(node: ast.AST, parents: tuple[str, ...]) -> Iterator[str]:
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        above = parents[: len(parents) + 1 - node.level] if node.level else ()
        if base := ".".join([*above, *filter(None, [node.module])]):
            yield base
            yield from (f"{base}.{alias.name}" for alias in node.names)


def load(code: Code) -> type[Learner]:
    """The learner's class, imported once for each version of its code."""
    key = (code.module, code.class_name, code.fingerprint)
    if key in _loaded:
        return _loaded[key]
    try:
        module = (
            _import_own(code, Path(code.root))
            if code.root
            else importlib.import_module(code.module)
        )
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if code.root and frame.filename.startswith(code.root)]
        where = f" at {own[-1].filename}:{own[-1].lineno}" if own else ""
        raise InputError(f"importing {code.module} raised {error!r}{where}.") from None
    learners = {
        name: value
        for name, value in vars(module).items()
        if isinstance(value, type) and issubclass(value, Learner) and value is not Learner
    }
    if code.class_name not in learners:
        hint = suggest(code.class_name, learners) if learners else ""
        raise InputError(
            f"{code.module} has no subclass of clsweep.Learner named {code.class_name}. {hint}"
        )
    learner = learners[code.class_name]
    if isabstract(learner):
        raise InputError(
            f"{code.class_name} must define {', '.join(sorted(learner.__abstractmethods__))}."
        )
    if not (isinstance(learner.Settings, type) and issubclass(learner.Settings, LearnerSettings)):
        raise InputError(
            f"{code.class_name}.Settings must be a subclass of clsweep.LearnerSettings."
        )
    _loaded[key] = learner
    return learner


class _OwnFiles(importlib.abc.MetaPathFinder):
    """Finds the user's modules under the latest learner's root, before anything on `sys.path`.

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


def _import_own(code: Code, root: Path) -> object:
    """Import the user's files afresh: an earlier learner may have had files of the same names."""
    tops = {file.split("/")[0].removesuffix(".py") for file in code.files}
    if "/" not in code.files[0]:
        tops.discard(code.module)
    tops -= {*sys.stdlib_module_names, "clsweep"}
    for name in [name for name in sys.modules if name.split(".")[0] in tops]:
        del sys.modules[name]
    _own_files.roots |= dict.fromkeys(tops, root)
    if _own_files not in sys.meta_path:
        sys.meta_path.insert(0, _own_files)
    importlib.invalidate_caches()
    if "/" in code.files[0]:
        return importlib.import_module(code.module)
    # A lone file gets a name of its own, so that it may be called `random.py` or `test.py`.
    spec = importlib.util.spec_from_file_location(
        f"learner_{code.fingerprint}", root / code.files[0]
    )
    assert spec
    sys.modules[spec.name] = module = importlib.util.module_from_spec(spec)
    # Compiled from source, since Python's cache misses an edit made within the same second.
    exec(compile((root / code.files[0]).read_bytes(), str(spec.origin), "exec"), vars(module))
    return module
