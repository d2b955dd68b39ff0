"""Follow a file's imports, and hash the code that is found."""

import ast
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from clsweep.errors import InputError
from clsweep.files import digest
from clsweep.orchestrator.plugins.code import Code

SAME_RESULTS = {
    "53ff85392bdf8166": "d7f14b0599e6807e",  # curl
    "1dec65bbabe19d2a": "2cd2c00658de1bea",  # kiera
    "579ef260918b618e": "dd0c4240b8d8d6e0",  # stam
    "46c84944bebd6b7e": "0320f78a3cc833e8",  # dcn and ae-kmeans
}
"""A built-in learner's fingerprint, and the one under which the same results were first released.

So an edit that changes no result does not stop users' sweeps. CONTRIBUTING.md has the procedure.
"""


def fingerprint(sources: dict[str, str]) -> str:
    """Of what `imported_sources` gives."""
    own = digest(sorted(sources.values()))
    return SAME_RESULTS.get(own, own)


def is_unchanged(code: Code) -> bool:
    """Whether the user's files are still as they were when they were found."""
    root = Path(str(code.root))
    return fingerprint(imported_sources(root, root / code.files[0])) == code.fingerprint


def module_file(root: Path, module: str) -> Path | None:
    """The file under `root` that `import module` would run."""
    base = root.joinpath(*module.split("."))
    forms = (base / "__init__.py", base.with_name(f"{base.name}.py"))
    return next((path for path in forms if path.is_file()), None)


def imported_sources(root: Path, first: Path, package: str | None = None) -> dict[str, str]:
    """The code of `first` and of all under `root` that it imports, directly or not, by file.

    With `package`, only that package's files count.
    """
    sources: dict[str, str] = {}
    waiting = [first]
    while waiting:
        path = waiting.pop()
        name = path.relative_to(root).as_posix()
        if name in sources:
            continue
        parents = tuple(name.split("/")[:-1])
        try:
            sources[name], modules = _parse(path.read_bytes(), parents)
        except (SyntaxError, ValueError, OSError) as error:
            raise InputError(f"{path} cannot be read: {error}") from None
        if package != "clsweep":  # Our own __init__ files list names, which no result depends on.
            holders = [one.rpartition(".")[0] for one in modules if module_file(root, one)]
            modules = [*modules, *holders, ".".join(parents)]
        for module in filter(None, modules):
            if package in (None, module.split(".")[0]) and (file := module_file(root, module)):
                waiting.append(file)
    return sources


@lru_cache(maxsize=512)
def _parse(source: bytes, parents: tuple[str, ...]) -> tuple[str, list[str]]:
    """A file's code without comments, docstrings or layout, and the modules that it may import."""
    tree = ast.parse(source)
    modules: list[str] = []
    for node in ast.walk(tree):
        modules += _imported_modules(node, parents)
        if isinstance(body := getattr(node, "body", None), list):
            body[:] = [line for line in body if not _is_docstring(line)]
    return ast.unparse(tree), modules


def _is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _imported_modules(node: ast.AST, parents: tuple[str, ...]) -> Iterator[str]:
    """`from a import b` gives both `a` and `a.b`, since `b` may be a module."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        above = parents[: len(parents) + 1 - node.level] if node.level else ()
        if base := ".".join([*above, *filter(None, [node.module])]):
            yield base
            yield from (f"{base}.{alias.name}" for alias in node.names)
