"""Refuse a setting that reaches no trial, because a base's variants or grid set it everywhere."""

from collections.abc import Sequence

from clsweep.orchestrator.sweep.overrides import Entry, Layer, Outline


def refuse_unused(outline: Outline, merged: Sequence[Layer]) -> None:
    """`merged` has each configuration's settings. A setting may still yield to a later one."""
    for key, entry in outline.layers[-1].items():
        if not any(_reaches(key, entry, layer) for layer in merged):
            winner = merged[0].get(key) or merged[0][_chooser(key)]
            raise entry.error(
                key,
                f"it reaches no trial, since the base replaces it at {winner.place}. Give this "
                "file its own `variants:` or `grid:`, which may be empty.",
            )


def _chooser(key: str) -> str:
    """The setting whose change drops this one."""
    return "learner.name" if key.startswith("learner.") else "stream.scenario"


def _reaches(key: str, entry: Entry, layer: Layer) -> bool:
    if key.startswith("published."):
        return True
    if winner := layer.get(key):
        return winner.rank >= entry.rank or winner.value == entry.value
    return layer[_chooser(key)].rank >= entry.rank
