"""A row's search as plain records: its settings, a sample, and the winner."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from pydantic import Field, field_validator

from clsweep.files import digest
from clsweep.orchestrator.sweep.spaces import Dimension
from clsweep.settings import Settings

MAX_SAMPLES = 10_000
BUILTIN_ALGORITHMS = ("tpe", "random")
PACE = ("stream.batch_size", "stream.batches_per_task")
"""The settings of a stream that say how it is taught, and not what. They may be searched."""

Space = dict[str, Dimension]
"""By setting."""


class SearchSettings(Settings):
    metric: str = "accuracy"
    """The one to tune for: a built-in's name, or that of one in `eval.metrics`."""
    samples: int = Field(30, ge=1, le=MAX_SAMPLES)
    """Settings to try for each row. Raising it extends the search."""
    seeds: int = Field(5, ge=1, le=100)
    """How many the finalists get. They are none of the sweep's own."""
    algorithm: str = "tpe"
    """tpe, random, or package.module:Class for any Searcher of Ray Tune."""
    options: dict[str, Any] = Field({})
    """Arguments for that class, or for Optuna's sampler."""
    parallel: int | None = Field(None, ge=1)
    """A row's samples that may run at once. Unset: 6, or a quarter of those so far if more."""
    seed: int = Field(0, ge=0, lt=2**32)
    """Of the searcher's own random numbers."""
    failures: Literal["wait", "worst"] = "wait"
    """A sample that raises holds up its row until a later run gets past it, or counts as worst."""

    @field_validator("algorithm")
    @classmethod
    def _known(cls, name: str) -> str:
        if name.lower() in BUILTIN_ALGORITHMS:
            return name.lower()
        if ":" not in name or ".py:" in name:
            raise ValueError("should be tpe, random, or an installed package.module:Class")
        return name


@dataclass(frozen=True)
class Sample:
    """A point of the space."""

    number: int
    values: dict[str, Any]
    """By setting, as in {"learner.lr": 0.003}."""
    learner: dict[str, Any] = field(default_factory=dict)
    """The whole section that results. This and the next two are as in a configuration."""
    hashed_learner: dict[str, Any] | None = None
    told: list[str] = field(default_factory=list)
    refusal: str | None = None
    """Why the learner does not take these values, if it does not."""

    @cached_property
    def key(self) -> str:
        """The same for samples that repeat each other."""
        return digest(self.values)


@dataclass(frozen=True)
class Winner:
    number: int
    values: dict[str, Any]
    score: float
    """Its mean on the validation images."""
    samples: int
    """How many the search tried."""
    trainings: int


@dataclass(frozen=True)
class TuningStream:
    """What the samples are trained on: the row's own stream, as `search.stream` changes it."""

    data: dict[str, Any]
    data_id: str
    shape: list[int]
    stream: dict[str, Any]
    hashed: dict[str, Any] | None
    changes: dict[str, Any]


@dataclass(frozen=True)
class Search:
    id: str
    """Covers all that decides the proposals but the scores, and so not `samples`."""
    settings: dict[str, Any]
    space: Space
    given: dict[str, Any]
    """The learner's other settings as they were written, since a default may follow a sample."""
    seeds: list[int]
    tuning: TuningStream
    winner: Winner | None = None

    @staticmethod
    def from_plain(plain: dict[str, Any]) -> Search:
        winner = plain["winner"] and Winner(**plain["winner"])
        return replace(Search(**plain), tuning=TuningStream(**plain["tuning"]), winner=winner)

    @property
    def metric(self) -> str:
        return self.settings["metric"]

    @property
    def searched_settings(self) -> set[str]:
        """Such as "learner.optimizer", where the space has "learner.optimizer.lr"."""
        return {".".join(key.split(".")[:2]) for key in self.space}

    @property
    def is_custom(self) -> bool:
        """Whether the user has chosen a searcher's class or arguments."""
        return self.settings["algorithm"] not in BUILTIN_ALGORITHMS or bool(
            self.settings["options"]
        )

    def choices(self) -> list[Any]:
        """The values that the space lists."""
        return [value for one in self.space.values() for value in one.get("choice", [])]
