"""Base, file and command line become one outline: settings, variants and grid axes.

Settings are flat here, as `learner.lr`, however they were nested, and each knows its origin.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from clsweep.errors import InputError, suggest
from clsweep.files import typed_path
from clsweep.orchestrator.plugins.in_hand import Reference
from clsweep.orchestrator.scoring.metric import Metric
from clsweep.orchestrator.sweep import document, spaces

PRESETS = Path(__file__).parent / "presets"
SECTIONS = ("stream", "learner", "eval", "resources", "published", "search")
"""These may differ from trial to trial."""
TOP_KEYS = ("name", "names", "base", "seeds", "variants", "grid", "run", *SECTIONS)
SHORTHAND = {"learner": "learner.name", "stream": "stream.dataset"}
COMMAND_LINE = "command line"
SPACE = "search.space"

Source = str | os.PathLike[str] | Mapping[str, Any]
Overrides = Sequence[str] | Mapping[str, Any]


@dataclass(frozen=True)
class Entry:
    value: Any
    place: str
    folder: Path
    """What a path in it is relative to."""
    rank: int
    """Higher for a file than for its base, and highest for the command line."""

    def error(self, key: str, cause: str) -> InputError:
        return InputError(f"{self.place}: {key}: {cause}")

    def children(self, key: str) -> Iterator[tuple[str, Entry]]:
        if self.value is not None and not isinstance(self.value, Mapping):
            raise self.error(key, f"expected indented `name: value` lines, not {self.value!r}.")
        places = getattr(self.value, "places", {})
        for name, value in (self.value or {}).items():
            yield str(name), replace(self, value=_plain(value), place=places.get(name, self.place))


def _plain(value: Any) -> Any:
    """From Python, a value may come from NumPy or Tune, or be a range, a class or a metric."""
    if spaces.is_tunes(value):
        return {kind: _plain(arguments) for kind, arguments in spaces.from_tunes(value).items()}
    if isinstance(value, type | Metric):
        return Reference.to(value)
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return list(map(_plain, value)) if isinstance(value, list | tuple | range) else value


Layer = dict[str, Entry]
Grid = dict[str, list[tuple[Any, Layer]]]
"""For each axis, its values or their names, each with what it sets."""


@dataclass
class Variant:
    settings: Layer = field(default_factory=dict)
    grid: Grid = field(default_factory=dict)


@dataclass
class Outline:
    place: str
    top: Layer = field(default_factory=dict)
    """name, seeds and run."""
    names: Layer = field(default_factory=dict)
    """What reports call rows, columns and metrics."""
    layers: list[Layer] = field(default_factory=list)
    """Of the bases, and then of the file."""
    variants: dict[str, Variant] = field(default_factory=dict)
    grid: Grid = field(default_factory=dict)
    overrides: Layer = field(default_factory=dict)


def preset_names() -> list[str]:
    return sorted(file.stem for file in PRESETS.glob("*.yaml"))


def locate(name: str, folder: Path) -> Path:
    """A file, or else a preset."""
    path = folder / typed_path(name)
    if name in preset_names() and not path.is_file():
        return PRESETS / f"{name}.yaml"
    if os.path.isdir(path):  # noqa: PTH112  Unlike Path's, it takes a name of any length.
        raise InputError(f"{path} is a folder. To go on with a sweep, use `clsweep resume`.")
    if not os.path.exists(path):  # noqa: PTH110
        raise InputError(f"{path} is neither a file nor a preset. {suggest(name, preset_names())}")
    return path


def read_outline(source: Source, overrides: Overrides = ()) -> Outline:
    if isinstance(source, Mapping):
        name, files = "sweep", [Entry(source, "sweep", Path(), 0)]
    else:
        path = locate(os.fspath(source), Path())
        name, files = path.stem, [_file(path, rank=0)]
    while (base := dict(files[-1].children("sweep")).get("base")) and base.value is not None:
        try:
            path = locate(str(base.value), base.folder)
        except InputError as error:
            raise base.error("base", str(error)) from None
        if any(path.resolve() == Path(file.place).resolve() for file in files):
            raise base.error("base", f"{path} is its own base. Remove one `base:`.")
        files.append(_file(path, rank=-len(files)))

    result = Outline(files[0].place)
    for file in reversed(files):
        result.top["name"] = replace(file, value=name)  # A base does not hand its name on.
        result.layers.append(_take(result, file))
    apply_overrides(result, overrides)
    return result


def _file(path: Path, rank: int) -> Entry:
    return Entry(document.read(path), str(path), path.parent, rank)


def _take(result: Outline, file: Entry) -> Layer:
    """Put a file's sweep-wide keys into `result`, and give the rest."""
    settings: Layer = {}
    top: Layer = {}
    for key, entry in file.children("sweep"):
        section = key.split(".")[0]
        if key == "variants":
            result.variants = {name: _variant(name, one) for name, one in entry.children(key)}
        elif key == "grid":
            result.grid = _grid(entry)
        elif key == "names":
            result.names |= dict(entry.children(key))
        elif section == "names":
            result.names[key.removeprefix("names.")] = entry
        elif section in SECTIONS:
            _flatten(settings, key, entry)
        elif section == "run" or key in ("name", "seeds"):
            _flatten(top, key, entry)
        elif key != "base":
            raise _unknown(key, entry, TOP_KEYS)
    result.top |= top
    return settings


def _unknown(key: str, entry: Entry, choices: Sequence[str]) -> InputError:
    section = key.split(".")[0]
    if section in TOP_KEYS:
        return entry.error(key, f"write `{section}:` as a key of its own, at the top of the file.")
    return entry.error(key, f"unknown key. {suggest(section, choices)}")


def _flatten(layer: Layer, key: str, entry: Entry) -> None:
    if key in SHORTHAND and isinstance(entry.value, str):
        key = SHORTHAND[key]
    has_children = isinstance(entry.value, Mapping) and entry.value and "." in key
    if key.startswith(f"{SPACE}."):  # A range stays whole, so that a later one replaces it.
        parent, _, last = key.rpartition(".")
        if last in spaces.KINDS and parent != SPACE:
            key, entry = parent, replace(entry, value={last: entry.value})
            has_children = False
    if key in (*SECTIONS, "run") or has_children:
        for name, child in entry.children(key):
            _flatten(layer, f"{key}.{name}", child)
    elif key in layer:
        raise entry.error(key, f"repeated, after {layer[key].place}. Keep one.")
    else:
        layer[key] = entry


def _settings(name: str, entry: Entry, besides: str | None = None) -> Layer:
    layer: Layer = {}
    for key, child in entry.children(name):
        if key.split(".")[0] in SECTIONS:
            _flatten(layer, key, child)
        elif key != besides:
            raise _unknown(key, child, SECTIONS)
    return layer


def _variant(name: str, entry: Entry) -> Variant:
    grid = dict(entry.children(name)).get("grid")
    return Variant(_settings(name, entry, besides="grid"), _grid(grid) if grid else {})


def _grid(entry: Entry) -> Grid:
    grid: Grid = {}
    axes: Layer = {}
    for key, child in entry.children("grid"):
        if key.split(".")[0] in SECTIONS:
            _flatten(axes, SHORTHAND.get(key, key) if isinstance(child.value, list) else key, child)
        elif isinstance(child.value, Mapping) and key not in TOP_KEYS:
            axes[key] = child
        else:
            raise _unknown(key, child, SECTIONS)
    for key, axis in axes.items():
        if key.split(".")[0] not in SECTIONS:
            grid[key] = [(name, _settings(name, one)) for name, one in axis.children(key)]
        elif isinstance(axis.value, list | tuple):
            grid[key] = [(value, {key: replace(axis, value=value)}) for value in axis.value]
        else:
            example = f"[{axis.value}]" if axis.value is not None else "[1, 2, 3]"
            raise axis.error(key, f"a grid axis is a list of values, such as {example}.")
        if not grid[key]:
            raise axis.error(key, "this grid axis is empty. Give it values, or remove it.")
    if not grid and entry.value is not None:
        raise entry.error("grid", "the grid is empty. Give it an axis, or remove it.")
    return grid


def apply_overrides(result: Outline, overrides: Overrides) -> None:
    seen = set()
    for key, value in (
        overrides.items() if isinstance(overrides, Mapping) else map(_pair, overrides)
    ):
        entry = Entry(value, COMMAND_LINE, Path(), rank=1)
        section, _, rest = key.partition(".")
        if key in seen or key == "base":
            raise entry.error(key, "repeated. Keep one." if key in seen else "set it in a file.")
        seen.add(key)
        if section == "grid" and rest:
            result.grid |= _grid(replace(entry, value={rest: value}))
        elif section == "variants" and rest:
            name = next((name for name in result.variants if rest.startswith(f"{name}.")), None)
            if name is None:
                choices = suggest(rest.split(".")[0], result.variants)
                raise entry.error(
                    key, f"write variants.NAME.KEY=VALUE, with a variant's name. {choices}"
                )
            changes = replace(entry, value={rest.removeprefix(f"{name}."): value})
            result.variants[name].settings |= _settings(name, changes)
        else:
            result.overrides |= _take(result, replace(entry, value={key: value}))


def _pair(text: str) -> tuple[str, Any]:
    key, equals, value = text.partition("=")
    if not equals or not key.strip():
        raise InputError(f"{COMMAND_LINE}: {text!r} is not KEY=VALUE, as in learner.lr=1e-4.")
    return key.strip(), document.parse(value, f"{COMMAND_LINE}: {key}", key.strip())
