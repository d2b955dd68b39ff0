"""Foresee the files that trials will read, so that they reach a cluster before any trial has run.

Code builds paths in many ways: `HERE / "configs" / f"{name}.yaml"`. So no path is parsed. A file is
named if every word of its path occurs in the code's strings, or in the settings.
"""

import ast
import contextlib
import os
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from clsweep.errors import InputError
from clsweep.files import typed_path
from clsweep.orchestrator.plugins import inputs
from clsweep.orchestrator.plugins.code import Code
from clsweep.orchestrator.plugins.fingerprints import imported_sources
from clsweep.orchestrator.plugins.mentions import mentions

WORD = re.compile(r"[^\W\d_]+|\d+")
CONFIGURATION = (".yaml", ".yml", ".json", ".toml", ".ini", ".cfg")
"""Files that may name further ones."""
NOT_INPUTS = ("sweep.json", "pyvenv.cfg", "conda-meta")
"""What marks a folder as a sweep's or an environment's."""


def setting_texts(value: Any) -> Iterator[str]:
    """The strings and whole numbers in settings, at any depth."""
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from setting_texts(item)
    elif isinstance(value, str | int) and value != "" and "\0" not in str(value):
        yield str(value)


def named_files(code: Code, settings: Iterable[str], start_folder: str) -> set[str]:
    """The absolute paths of those that are here, but for the code's own files."""
    search = _Search(code, start_folder)
    own = {f"{code.home}/{name}" for name in code.files}
    if code.root:
        for name in (name for name in code.files if name.endswith(".py")):
            search.add_source(Path(code.root, name))
    for text in settings:
        search.add_text(text, with_folder=True)
    # What is found may name more.
    read = set(own)
    while unread := search.search() - read:
        read |= unread
        for path in unread:
            search.add_file(Path(path))
    return search.found - own


class _Search:
    def __init__(self, code: Code, start_folder: str) -> None:
        self.found: set[str] = set()
        self._words: set[str] = set()
        self._listed: set[str] = set()
        """The names of folders of which the code may read all."""
        self._home, self._bases = code.home, {start_folder}
        """Where a relative path may begin."""
        if code.home:
            self._bases |= {code.home, *(str(Path(code.home, one).parent) for one in code.files)}

    def add_text(self, text: str, with_folder: bool = False) -> None:
        """It may also be a whole path, which can lead anywhere."""
        self._words.update(WORD.findall(text.lower()))
        if "\0" in text or "\n" in text:
            return
        for path in {inputs.absolute(str(typed_path(text)), base) for base in self._bases}:
            if os.path.isfile(path):  # noqa: PTH113  Unlike Path's, it takes text of any length.
                self.found.add(path)
            elif with_folder and os.path.isdir(path):  # noqa: PTH112
                self._add_folder(path)

    def add_source(self, path: Path) -> None:
        try:
            found = mentions(ast.parse(path.read_bytes()))
        except OSError, SyntaxError, ValueError:
            return
        if found.looks_above and self._home:
            self._bases.add(str(Path(self._home).parent))
        for text in found.strings:
            self.add_text(text, with_folder=text in found.listed)
        self._listed.update(part for text in found.listed for part in text.split("/"))

    def add_file(self, path: Path) -> None:
        with contextlib.suppress(OSError, InputError):
            if path.suffix == ".py":
                self.add_source(path)
                self._add_imported(path)
            elif path.suffix in CONFIGURATION:
                # A key is followed by a colon or an equals sign.
                for text in re.findall(r"[\w./~-]++(?!\"? *[:=])", inputs.short_text(str(path))):
                    self.add_text(text)

    def _add_imported(self, module: Path) -> None:
        is_own = inputs.is_within(str(module), self._home)
        root = Path(str(self._home)) if is_own else module.parent
        self.found.update(str(root / name) for name in imported_sources(root, module))

    def search(self) -> set[str]:
        """All that has been found, with what the words now lead to."""
        waiting = list(self._bases)
        while waiting:
            for entry in _entries(waiting.pop()):
                words = WORD.findall(entry.name.lower())
                if not words or not self._words.issuperset(words):
                    continue
                if entry.is_file():
                    self.found.add(entry.path)
                elif entry.is_dir() and not self._is_passed_over(entry.path):
                    waiting.append(entry.path)
                    if entry.name in self._listed:
                        self._add_folder(entry.path)
        return self.found

    def _add_folder(self, folder: str) -> None:
        """Whole or not at all, since a part of it would pass for the whole."""
        files = list(islice(self._files_under(folder), inputs.MOST_TRAVELLING_FILES + 1))
        sizes = {entry.path: entry.stat().st_size for entry in files}
        if len(inputs.travelling(sizes)) == len(sizes):
            self.found.update(sizes)

    def _files_under(self, folder: str) -> Iterator[os.DirEntry]:
        if not self._is_passed_over(folder):
            for entry in _entries(folder):
                if entry.is_file():
                    yield entry
                elif entry.is_dir(follow_symlinks=False):
                    yield from self._files_under(entry.path)

    def _is_passed_over(self, folder: str) -> bool:
        """Such as "." or "/", which hold everything."""
        holds_a_base = any(inputs.is_within(base, folder) for base in self._bases)
        return holds_a_base or any(os.path.exists(f"{folder}/{one}") for one in NOT_INPUTS)  # noqa: PTH110


def _entries(folder: str) -> list[os.DirEntry]:
    try:
        with os.scandir(folder) as scan:
            return [one for one in scan if one.name[0] != "." and one.name != "__pycache__"]
    except OSError:
        return []
