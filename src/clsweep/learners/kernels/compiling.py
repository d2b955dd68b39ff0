"""Compile a kernel on first use, and keep it on disk for as long as no kernel's file changes."""

import contextlib
import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache


@cache
def _sources_hash() -> str:
    files = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()


class _Cache(FunctionCache):
    """numba's own watches only the function's file, and not those of the functions it calls."""

    def _index_key(self, *arguments: Any) -> Any:
        return super()._index_key(*arguments), _sources_hash()


def compiled(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """As `numba.njit(cache=True, **options)`."""

    def decorate(function: Callable[..., Any]) -> Any:
        kernel = numba.njit(**options)(function)
        with contextlib.suppress(RuntimeError):  # No folder can be written: compile each time.
            kernel._cache = _Cache(function)
        return kernel

    return decorate
