"""A resolved sweep as plain records, which is also how its folder keeps it."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from clsweep.errors import InputError
from clsweep.files import digest
from clsweep.settings import Settings


class EvalSettings(Settings):
    split: Literal["test", "validation"] = "test"
    """validation scores on a sixth of the training images, which are then never trained on."""
    labels_per_class: int = Field(100, ge=1)
    """Labelled images that the read-outs get, for each class of each task."""
    per_task: int = Field(1, ge=1, le=100)
    """Evaluations in each task, evenly spaced, the last at its end."""


class Resources(Settings):
    cpu: float = Field(1, ge=0.01, le=1024)
    """Cores for each trial. Their whole number is its thread count."""
    gpu: Literal["auto"] | Annotated[float, Field(ge=0, le=1)] = "auto"
    """0, a fraction, 1, or auto: a quarter where there are GPUs."""

    @field_validator("gpu")
    @classmethod
    def _usable(cls, value: str | float) -> str | float:
        if isinstance(value, float) and 0 < value < 0.01:
            raise ValueError("the smallest share of a GPU is 0.01")
        return value


class RunSettings(Settings):
    shards: int = Field(2, ge=1, le=256)
    """Actors that serve each data set."""
    retries: int = Field(3, ge=0, le=1000)
    """A trial gives up after this many attempts in a row without a new checkpoint."""
    checkpoint_seconds: float = Field(60, ge=0)
    """Time between checkpoints."""
    stall_seconds: float = Field(600, gt=0)
    """`status` flags a trial that has finished no batch for this long."""


@dataclass(frozen=True)
class Code:
    """Where a learner's class is, and which version of it."""

    module: str
    class_name: str
    fingerprint: str
    root: str | None = None
    """The folder of the user's own files. None if the learner is installed."""
    files: list[str] = field(default_factory=list)
    """The user's own files, relative to `root`, the class's first."""


@dataclass(frozen=True)
class Config:
    """One row of the table: a trial but for its seed. Every default is filled in."""

    label: str
    choices: dict[str, Any]
    """Its variant and its value on each grid axis."""
    data: dict[str, Any]
    data_id: str
    stream: dict[str, Any]
    learner: dict[str, Any]
    eval: dict[str, Any]
    resources: dict[str, Any]
    code: Code
    told: list[str]
    """Which of boundaries and labels the learner gets."""
    published: dict[str, list[float]]
    """A paper's mean, and perhaps its deviation, for some metrics."""

    @staticmethod
    def from_plain(plain: dict[str, Any]) -> Config:
        return replace(Config(**plain), code=Code(**plain["code"]))

    @cached_property
    def id(self) -> str:
        return digest([self.data_id, self.stream, self.learner, self.eval])

    @cached_property
    def stream_id(self) -> str:
        """Configurations that share this see the same images at the same seed."""
        return digest([self.data_id, self.stream, self.eval["split"]])

    def settings(self) -> dict[str, Any]:
        """All that decides the result, under the keys of a sweep file."""
        sections = {"stream": self.data | self.stream, "learner": self.learner, "eval": self.eval}
        return {
            f"{section}.{key}": value
            for section, values in sections.items()
            for key, value in values.items()
        }


@dataclass(frozen=True)
class Trial:
    config: Config
    seed: int

    @cached_property
    def id(self) -> str:
        return digest([self.config.id, self.seed])

    @property
    def name(self) -> str:
        return f"{self.config.label} seed={self.seed}"


@dataclass(frozen=True)
class Sweep:
    name: str
    configs: list[Config]
    seeds: list[int]
    run: dict[str, Any]

    @staticmethod
    def from_plain(plain: dict[str, Any]) -> Sweep:
        return replace(Sweep(**plain), configs=list(map(Config.from_plain, plain["configs"])))

    @cached_property
    def trials(self) -> list[Trial]:
        """Each once, although two configurations may come to the same settings."""
        trials: dict[str, Trial] = {}
        for config in self.configs:
            for seed in self.seeds:
                trial = Trial(config, seed)
                trials.setdefault(trial.id, trial)
        return list(trials.values())


def spell(value: Any) -> str:
    """A setting's value as it would be typed."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spell, value))}]"
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return value if isinstance(value, str) else json.dumps(value, default=str)


def matches(pattern: str, name: str) -> bool:
    """Whether `pattern` is `name`, or each of its words matches one of the name's, with `*`."""
    words = name.split()
    wanted = [re.compile(".*".join(map(re.escape, word.split("*")))) for word in pattern.split()]
    return pattern == name or all(any(map(one.fullmatch, words)) for one in wanted)


def select(sweep: Sweep, patterns: Sequence[str]) -> list[Trial]:
    """The trials that any pattern picks, by the start of an id or by words like `curl seed=0`."""
    if not patterns:
        return sweep.trials
    trials, chosen = (
        [Trial(config, seed) for config in sweep.configs for seed in sweep.seeds],
        set(),
    )
    for pattern in patterns:
        found = {t.id for t in trials if matches(pattern, t.name)}
        found = found or {t.id for t in trials if len(pattern) >= 4 and t.id.startswith(pattern)}
        if not found:
            raise InputError(
                f"No trial matches {pattern!r}. Give an id, or words of a name such as "
                f"{trials[0].name!r}."
            )
        chosen |= found
    return [trial for trial in sweep.trials if trial.id in chosen]
