"""Follow a file's imports, and hash the code that is found."""

import ast
import re
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path

from clsweep.errors import InputError
from clsweep.files import digest
from clsweep.orchestrator.plugins.code import Code

SAME_RESULTS = {
    "c4715f1437bbd16f": "2cd2c00658de1bea",  # kiera
    "f280cd96ae9d9f3f": "754692503bed5b01",  # self-supervised
    "ece05df2dba48e0a": "dd0c4240b8d8d6e0",  # stam
    "0fa1b67aaa195ee5": "0320f78a3cc833e8",  # dcn and ae-kmeans
    "21afaaa7195d5bc7": "e53340e327d1c8a3",  # labels-only
    "87c70dca60429b5d": "c405766c77be517a",  # finetune
    "e3c8a1f2f6858be1": "0215a214b7645634",  # ewc, si and mas
    "d847ab1496bb01fc": "8e8a2fa089f065db",  # lwf and dgr
    "4ba64f96d8e72b6c": "7ad1d14a9954bad0",  # rehearsal, gem and icarl
    "b408741e846efef7": "33498e4653e60d97",  # vae, sbvae, dirvae and vade
    "d43225cf140dcea4": "",  # the streams
    "d1310ba343989532": "",  # the scoring
}
"""A fingerprint of our own code, and the one under which the same results were first released.

So an edit that changes no result does not stop users' sweeps. CONTRIBUTING.md has the procedure.
"""
STAGES = {
    "streams": (
        "randomness.py",
        *(f"streams/{name}.py" for name in ("stream", "division", "scenarios/*")),
    ),
    "scoring": (
        "orchestrator/scoring/*.py",
        *(f"learners/kernels/{name}.py" for name in ("neighbours", "tiles")),
    ),
}
"""The files of each. As first released, both have the empty fingerprint."""


def fingerprint(sources: dict[str, str]) -> str:
    """Of what `imported_sources` gives."""
    own = digest(sorted(sources.values()))
    return SAME_RESULTS.get(own, own)


@cache
def stage_fingerprint(stage: str) -> str:
    """Of our code that makes the streams, or that scores."""
    package = Path(__file__).parents[2]
    files = [file for pattern in STAGES[stage] for file in package.glob(pattern)]
    return fingerprint({str(file): _parse(file.read_bytes(), ())[0] for file in files})


def source_fingerprint(source: bytes) -> str:
    """Of one file, whatever it imports."""
    return digest(_parse(source, ())[0])


def is_unchanged(code: Code) -> bool:
    """Whether the user's files are still as they were when they were found."""
    return fingerprint_at(code) == code.fingerprint


def fingerprint_at(code: Code) -> str:
    """Of the user's files that are now under the code's root."""
    root = Path(str(code.root))
    return fingerprint(imported_sources(root, root / code.files[0]))


def module_file(root: Path, module: str) -> Path | None:
    """The file under `root` that `import module` would run."""
    base = root.joinpath(*module.split("."))
    forms = (base / "__init__.py", base.with_name(f"{base.name}.py"))
    return next((path for path in forms if path.is_file()), None)


def imported_sources(
    root: Path, first: Path, package: str | None = None, first_source: bytes | None = None
) -> dict[str, str]:
    """The code of `first` and of all under `root` that it imports, directly or not, by file.

    With `package`, only that package's files count. `first_source` stands in for the first file.
    """
    sources: dict[str, str] = {}
    waiting = [first]
    while waiting:
        path = waiting.pop()
        name = path.relative_to(root).as_posix()
        # Our own __init__ files list names, which no result depends on.
        if name in sources or (package == "clsweep" and path.name == "__init__.py"):
            continue
        parents = tuple(name.split("/")[:-1])
        try:
            source = first_source if first_source and path == first else path.read_bytes()
            sources[name], modules = _parse(source, parents)
        except (SyntaxError, ValueError, OSError) as error:
            raise InputError(f"{path} cannot be read: {error}") from None
        if package != "clsweep":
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
    return ast.unparse(_PlainStrings().visit(tree)), modules


class _PlainStrings(ast.NodeTransformer):
    """Python versions quote an f-string differently if it holds quotes, so it becomes a tuple."""

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        texts = [one.value for one in ast.walk(node) if isinstance(one, ast.Constant)]
        inner = (one.value for one in node.values if isinstance(one, ast.FormattedValue))
        holds_text = any(re.search("['\"{]", ast.unparse(expression)) for expression in inner)
        if holds_text or any(re.search(r"['\"\\]|[^ -~]", str(text)) for text in texts):
            return self._as_tuple(node)
        return node

    def _as_tuple(self, node: ast.JoinedStr) -> ast.Tuple:
        parts: list[ast.expr] = [ast.Name("f")]
        for part in node.values:
            if isinstance(part, ast.FormattedValue):
                parts += [self.visit(part.value), ast.Constant(part.conversion)]
                if isinstance(part.format_spec, ast.JoinedStr):
                    parts.append(self._as_tuple(part.format_spec))
            elif isinstance(part, ast.Constant) and part.value:
                parts.append(ast.Constant(part.value))
        return ast.Tuple(parts)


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
