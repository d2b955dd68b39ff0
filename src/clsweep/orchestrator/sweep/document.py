"""YAML 1.2 becomes plain values that remember where they were written."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, Node, SequenceNode

from clsweep.errors import InputError

MAX_BYTES, MAX_DEPTH, MAX_VALUES = 256 << 10, 16, 200_000
TAG = "tag:yaml.org,2002:"
TEXT_KEYS = {"name", "base", "dataset", "stream.dataset", "class_order", "stream.class_order"}
"""Their values are taken as typed: `name: 1.10` is not the number 1.1."""


class Block(dict[str, Any]):
    """A mapping that knows the file and line of each key."""

    def __init__(self) -> None:
        self.places: dict[str, str] = {}


def read(path: Path) -> Block:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}.") from None
    if len(data) > MAX_BYTES:
        raise InputError(f"{path}: a sweep file may hold at most {MAX_BYTES >> 10} KiB.")
    document = parse(data, str(path))
    if not isinstance(document, Block):
        raise InputError(
            f"{path}: a sweep file holds keys such as `stream:` and `learner:`, and this one has "
            "none. `clsweep presets demo` prints an example."
        )
    return document


def parse(text: bytes | str, name: str, key: str = "") -> Any:
    """`name` says where `text` is from, and `key` whose value it is."""
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    budget = MAX_VALUES

    def place(at: Any) -> str:
        return f"{name}:{at.line + 1}" if isinstance(text, bytes) and at else name

    def convert(node: Node, depth: int, key: str) -> Any:
        nonlocal budget
        budget -= 1
        if budget < 0 or depth > MAX_DEPTH:
            limit = f"{MAX_VALUES:,} values" if budget < 0 else f"{MAX_DEPTH} levels"
            raise InputError(f"{place(node.start_mark)}: aliases expand past the limit of {limit}.")
        if isinstance(node, SequenceNode):
            return [convert(item, depth + 1, key) for item in node.value]
        if isinstance(node, MappingNode):
            return mapping(node, depth)
        kind = str(node.tag).removeprefix(TAG)
        if kind == "null" or (kind in ("int", "float", "bool") and key not in TEXT_KEYS):
            return yaml.constructor.construct_object(node)
        if kind not in ("str", "timestamp", "value", "int", "float", "bool"):
            raise InputError(f"{place(node.start_mark)}: the tag {node.tag} is not supported.")
        return node.value.strip()

    def mapping(node: Node, depth: int) -> Block:
        block, merged = Block(), []
        for key_node, value_node in node.value:
            where = place(key_node.start_mark)
            if not isinstance(key_node.value, str):
                raise InputError(f"{where}: a key must be a plain word.")
            key = key_node.value.strip()
            value = convert(value_node, depth + 1, key)
            if key_node.tag == TAG + "merge":
                merged += value if isinstance(value, list) else [value]
            elif key in block:
                raise InputError(f"{where}: {key}: repeated, after {block.places[key]}. Keep one.")
            else:
                block[key], block.places[key] = value, where
        for other in merged:
            if not isinstance(other, Block):
                raise InputError(f"{place(node.start_mark)}: `<<` takes a mapping.")
            for key in other:
                block.setdefault(key, other[key])
                block.places.setdefault(key, other.places[key])
        return block

    try:
        documents = [convert(root, 0, key) for root in yaml.compose_all(_stream(text))]
    except MaxDepthExceededError:
        raise InputError(f"{name}: nested past the limit of {MAX_DEPTH} levels.") from None
    except (YAMLError, ValueError, KeyError) as error:
        where = place(getattr(error, "problem_mark", None))
        raise InputError(f"{where}: not valid YAML: {_explain(error)}") from None
    documents = [document for document in documents if document is not None]
    if len(documents) > 1:
        raise InputError(
            f"{name}: holds {len(documents)} documents. Remove the `---` between them."
        )
    return documents[0] if documents else None


def _stream(text: bytes | str) -> io.IOBase:
    return io.BytesIO(text) if isinstance(text, bytes) else io.StringIO(text)


def _explain(error: Exception) -> str:
    problem = getattr(error, "problem", None) or str(error).splitlines()[0]
    if "'\\t'" in problem:
        return "it has a tab. Indent with spaces."
    if hasattr(error, "encoding"):
        return f"{problem}. Save the file as UTF-8."
    return (
        f"{problem}. Look here and just above for wrong indents, brackets, quotes or no-break "
        "spaces."
    )
