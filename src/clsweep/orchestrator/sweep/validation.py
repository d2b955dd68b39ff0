"""Build typed settings from a layer, and report a mistake with its file, line and key."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError

from clsweep.errors import InputError, suggest
from clsweep.orchestrator.sweep.overrides import Entry, Layer


def section(layer: Layer, name: str) -> Layer:
    """The entries under `name`, without that prefix: `learner.lr` becomes `lr`."""
    prefix = f"{name}."
    return {
        key.removeprefix(prefix): entry for key, entry in layer.items() if key.startswith(prefix)
    }


def required(layer: Layer, key: str, example: str, place: str, may_be_list: bool = False) -> Entry:
    """The entry of a name that has no default."""
    if key not in layer:
        name, _, wanted = key.partition(".")
        for other, entry in section(layer, name).items():
            if suggest(other, [wanted]).startswith("Did"):
                raise entry.error(f"{name}.{other}", f"unknown setting. Did you mean {wanted!r}?")
        raise InputError(f"{place}: {key}: it is missing. Set it, for example to {example}.")
    given = layer[key].value
    names = given if may_be_list and isinstance(given, list) and given else [given]
    if not all(one and isinstance(one, str | Path) for one in names):
        raise layer[key].error(
            key, f"got {given!r}; expected one name, such as {example}. Several go under `grid:`."
        )
    return layer[key]


def validate[Model: BaseModel](
    model: type[Model], name: str, entries: Layer, place: str, also: Iterable[str] = ()
) -> Model:
    """Build `model` from the `entries` of the section `name`, or raise InputError.

    place: where an error is said to be if there are no entries.
    also: the section's keys that other models take, to suggest for a misspelt one.
    """
    # A plain pydantic model within the settings would pass over a misspelt key.
    extra = None if model.model_config.get("extra") == "allow" else "forbid"
    try:
        return model.model_validate(_nest(entries), extra=extra)  # type: ignore[arg-type]
    except ValidationError as error:
        raise _explain(error, [*_keys(model), *also], name, entries, place) from None


def _keys(model: type[BaseModel]) -> list[str]:
    """Its fields, and with dots those of the models among them."""
    keys = list(model.model_fields)
    for name, field in model.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, BaseModel):
            keys += [f"{name}.{key}" for key in field.annotation.model_fields]
    return keys


def _nest(entries: Layer) -> dict[str, Any]:
    """The values under dotted keys as nested dicts: `a.b` becomes `{"a": {"b": ...}}`."""
    values: dict[str, Any] = {}
    for key, entry in entries.items():
        *parents, last = key.split(".")
        inner = values
        for parent in parents:
            # A copy, since the dict that is there may be an entry's own value.
            inner[parent] = dict(inner[parent]) if isinstance(inner.get(parent), dict) else {}
            inner = inner[parent]
        inner[last] = entry.value
    return values


def _explain(
    error: ValidationError, known_keys: list[str], name: str, entries: Layer, place: str
) -> InputError:
    """One of pydantic's complaints, at the line that caused it."""
    problems = error.errors()
    # An unknown key comes first, since a misspelling also makes the right key seem missing.
    unknown = [problem for problem in problems if problem["type"] == "extra_forbidden"]
    problem = unknown[0] if unknown else problems[0]
    path = ".".join(map(str, problem["loc"]))
    key = _key_for_path(path, entries)
    full_key = f"{name}.{key}".strip(".")
    entry = entries[key] if key in entries else _highest_ranked(entries, place)

    if unknown:
        return entry.error(full_key, f"unknown setting. {suggest(path, known_keys)}")
    if problem["type"] == "missing" and key not in entries:
        return entry.error(full_key, "it has no default. Set it.")
    # A setting that takes several kinds of value gives one complaint for each kind.
    messages = [other["msg"] for other in problems if other["loc"][:1] == problem["loc"][:1]]
    cause = _reword(messages)
    if key in entries:
        cause = f"got {entry.value!r:.80}; {cause}"
    return entry.error(full_key, f"{cause}.")


def _key_for_path(path: str, entries: Layer) -> str:
    """The first key that is pydantic's `path`, or lies above or below it. Else `path` itself."""
    for key in entries:
        if key == path or path.startswith(f"{key}.") or key.startswith(f"{path}."):
            return key
    return path


def _highest_ranked(entries: Layer, place: str) -> Entry:
    """The entry to point at when no single key is at fault."""
    if not entries:
        return Entry(value=None, place=place, folder=Path(), rank=0)
    return max(entries.values(), key=lambda entry: entry.rank)


def _reword(messages: list[str]) -> str:
    """pydantic's messages as one clause, in the words of YAML and not of Python."""
    causes = [text.removeprefix("Value error, ").removeprefix("Input ") for text in messages]
    cause = ", or ".join(dict.fromkeys(causes))
    return cause.replace("valid tuple", "list, such as [1, 2]").replace("Tuple", "the list")
