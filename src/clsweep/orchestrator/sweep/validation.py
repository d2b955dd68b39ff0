"""Build typed settings from a layer, and word what is wrong with its file, line and key."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from clsweep.errors import InputError, suggest
from clsweep.orchestrator.sweep.overrides import Entry, Layer

Model = TypeVar("Model", bound=BaseModel)


def section(layer: Layer, name: str) -> Layer:
    start = f"{name}."
    return {key.removeprefix(start): one for key, one in layer.items() if key.startswith(start)}


def validate(
    model: type[Model], name: str, entries: Layer, place: str, also: Iterable[str] = ()
) -> Model:
    """Build `model` from one section. `also` are the section's keys that others take."""
    values: dict[str, Any] = {}
    for key, entry in entries.items():
        *parents, last = key.split(".")
        inner = values
        for parent in parents:
            inner[parent] = dict(inner[parent]) if isinstance(inner.get(parent), dict) else {}
            inner = inner[parent]
        inner[last] = entry.value
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise _explain(error, [*model.model_fields, *also], name, entries, place) from None


def _explain(
    error: ValidationError, keys: list[str], name: str, entries: Layer, place: str
) -> InputError:
    problems = error.errors()
    first = next((one for one in problems if one["type"] == "extra_forbidden"), problems[0])
    path = ".".join(map(str, first["loc"]))
    blamed = (
        key for key in entries if f"{path}.".startswith(f"{key}.") or key.startswith(f"{path}.")
    )
    key = next(blamed, path)
    latest = max(
        entries.values(), key=lambda entry: entry.rank, default=Entry(None, place, Path(), 0)
    )
    entry, full_key = entries.get(key, latest), f"{name}.{key}".strip(".")
    if first["type"] == "extra_forbidden":
        return entry.error(full_key, f"unknown setting. {suggest(path, keys)}")
    if first["type"] == "missing" and key not in entries:
        return entry.error(full_key, "it has no default. Set it.")
    # A setting that takes several kinds of value gives one complaint for each kind.
    causes = [one["msg"] for one in problems if one["loc"][:1] == first["loc"][:1]]
    cause = ", or ".join(
        dict.fromkeys(c.removeprefix("Value error, ").removeprefix("Input ") for c in causes)
    )
    cause = cause.replace("valid tuple", "list, such as [1, 2]").replace("Tuple", "the list")
    given = f"got {entry.value!r:.80}; " if key in entries else ""
    return entry.error(full_key, f"{given}{cause}.")
