"""A resolved sweep as plain records, which is also how its folder keeps it."""

import json
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from clsweep.files import digest
from clsweep.orchestrator.plugins.code import Code
from clsweep.orchestrator.plugins.fingerprints import stage_fingerprint
from clsweep.orchestrator.plugins.metrics import OwnMetric
from clsweep.orchestrator.scoring.builtin import BUILTIN
from clsweep.orchestrator.scoring.metric import MetricInfo, States
from clsweep.orchestrator.sweep.search import Sample, Search, Winner
from clsweep.settings import Settings
from clsweep.streams.sources.source import DataSettings

Keep = Literal["none", "final", "tasks"]
KEPT_STATES = {"none": States.NONE, "final": States.FINAL, "tasks": States.TASK_ENDS}


class Resources(Settings):
    cpu: float = Field(1, ge=0.01, le=1024)
    """Cores for each trial. Their whole number is its thread count."""
    gpu: Literal["auto"] | Annotated[float, Field(ge=0, le=1)] = "auto"
    """0, a fraction, 1, or auto: a fifth where there are GPUs."""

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
    keep: Keep = "final"
    """Which states stay, to be scored later or loaded. `tasks` keeps one at each task's end."""
    stall_seconds: float = Field(600, gt=0)
    """`status` flags a trial that has finished no batch for this long."""
    hang_seconds: float = Field(10_800, ge=1, le=1e8)
    """After this long it is ended and tried again. Start-up and scoring count as a batch's time."""
    pack: bool = True
    """Let trials of CURL that share a GPU share a process too, in which their kernels overlap."""
    experiment: str | None = Field(None, min_length=1, max_length=200)
    """Its name in MLflow. Unset: the sweep's."""


@dataclass(frozen=True)
class Columns:
    """The metrics of a row. No id depends on them, so more can be added to a finished trial."""

    names: list[str]
    named: list[str] = field(default_factory=list)
    """Those that `eval.metrics` asks for, unlike those that come by default."""
    skip: list[str] = field(default_factory=list)
    own: dict[str, OwnMetric] = field(default_factory=dict)
    optional: list[str] = field(default_factory=list)
    """Those that only `evaluate` has asked for. Nothing is trained again for their sake."""

    @staticmethod
    def from_plain(plain: dict[str, Any]) -> Columns:
        own = {
            name: OwnMetric(MetricInfo(**one["info"]), Code(**one["code"]))
            for name, one in plain["own"].items()
        }
        return replace(Columns(**plain), own=own)

    def joined(self, other: Columns) -> Columns:
        """A metric is optional only if neither side requires it."""
        names = list(dict.fromkeys([*self.names, *other.names]))
        required = {name for one in (self, other) for name in one.names if name not in one.optional}
        named = list(dict.fromkeys([*self.named, *other.named]))
        optional = [name for name in names if name not in required]
        return Columns(names, named, self.skip, self.own | other.own, optional)

    def info(self, name: str) -> MetricInfo:
        return self.own[name].info if name in self.own else BUILTIN[name]

    def fingerprint(self, name: str) -> str:
        """Of the metric's code."""
        return self.own[name].code.fingerprint if name in self.own else stage_fingerprint("scoring")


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
    """Without `metrics` and `skip`, and with `batch_size` only if it is set."""
    columns: Columns
    resources: dict[str, Any]
    code: Code
    told: list[str]
    """Which of boundaries and labels the learner gets."""
    published: dict[str, list[float]]
    """A paper's mean, and perhaps its deviation, for some metrics."""
    is_added: bool = False
    """Whether `evaluate` added the row."""
    hashed: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The `stream` or `learner` section as ids cover it, if `exclude_if` leaves a setting out."""
    scenario_code: Code | None = None
    """If the scenario is the user's own."""
    search: Search | None = None
    """If the row is tuned. Once that has a winner, the row has its settings."""
    sample_of: str | None = None
    """If it is no row but a search's sample, the label of its row."""
    search_id: str | None = None
    """Then also the id of that search."""

    @staticmethod
    def from_plain(plain: dict[str, Any]) -> Config:
        code, columns = Code(**plain["code"]), Columns.from_plain(plain["columns"])
        scenario = plain.get("scenario_code") and Code(**plain["scenario_code"])
        search = plain.get("search") and Search.from_plain(plain["search"])
        return replace(
            Config(**plain), code=code, columns=columns, scenario_code=scenario, search=search
        )

    @property
    def awaits_winner(self) -> bool:
        """Such a row stands in the table under ids that no training ever has."""
        return bool(self.search and not self.search.winner)

    def sample(self, sample: Sample) -> Config:
        """How a sample of this row's search is trained and scored: never on the test images."""
        assert self.search
        tuning, metric = self.search.tuning, self.search.metric
        own = {name: one for name, one in self.columns.own.items() if name == metric}
        return replace(
            self,
            label=f"{self.label} sample={sample.number}",
            choices=sample.values,
            data=tuning.data,
            data_id=tuning.data_id,
            stream=tuning.stream,
            hashed={"stream": tuning.hashed} if tuning.hashed else {},
            eval=self.eval | {"split": "validation"},
            columns=Columns([metric], [metric], own=own),
            published={},
            search=None,
            sample_of=self.label,
            search_id=self.search.id,
        )._with_values(sample)

    def typical_sample(self) -> Config:
        """Like any of them, in all but the values that are searched."""
        return self.sample(Sample(0, {}, self.learner))

    def with_winner(self, sample: Sample, winner: Winner) -> Config:
        assert self.search
        return replace(self._with_values(sample), search=replace(self.search, winner=winner))

    def without_winner(self) -> Config:
        assert self.search
        return replace(self, search=replace(self.search, winner=None))

    def _with_values(self, sample: Sample) -> Config:
        of_stream = {
            key.removeprefix("stream."): value
            for key, value in sample.values.items()
            if key.startswith("stream.")
        }
        hashed = {}
        if "stream" in self.hashed:
            hashed["stream"] = self.hashed["stream"] | of_stream
        if sample.hashed_learner:
            hashed["learner"] = sample.hashed_learner
        stream = self.stream | of_stream
        return replace(self, stream=stream, learner=sample.learner, told=sample.told, hashed=hashed)

    @property
    def _hashed_sections(self) -> tuple[dict[str, Any], dict[str, Any]]:
        learner = self.hashed.get("learner", self.learner)
        if self.search and self.awaits_winner:
            learner = {"search": self.search.id, "settings": self.search.settings}
        return self.hashed.get("stream", self.stream), learner

    @cached_property
    def id(self) -> str:
        return digest([self.data_id, *self._hashed_sections, self.eval])

    @cached_property
    def training_id(self) -> str:
        """Configurations that share this train the same weights at the same seed."""
        return digest([self.data_id, *self._hashed_sections, self.eval["split"]])

    def codes(self) -> list[Code]:
        """Of the learner, and of the user's scenario and metrics."""
        metrics = (metric.code for metric in self.columns.own.values())
        return [self.code, *filter(None, [self.scenario_code]), *metrics]

    @property
    def has_own_code(self) -> bool:
        return not all(code.is_built_in for code in self.codes())

    def own_settings(self) -> dict[str, Any]:
        """Those that the user's own code is given, among which may be the names of files."""
        choices = self.search.choices() if self.search and not self.code.is_built_in else []
        return {
            "search": choices,
            "learner": {} if self.code.is_built_in else self.learner | {"name": ""},
            "stream": self.stream | {"scenario": ""} if self.scenario_code else {},
        }

    @property
    def data_settings(self) -> DataSettings:
        return DataSettings(**self.data)

    def settings(self) -> dict[str, Any]:
        """All that decides the result, under the keys of a sweep file."""
        sections = {"stream": self.data | self.stream, "learner": self.learner, "eval": self.eval}
        settings = {
            f"{section}.{key}": value
            for section, values in sections.items()
            for key, value in values.items()
        }
        if self.search and self.awaits_winner:
            for key in self.search.searched_settings:
                settings.pop(key, None)
        return settings


@dataclass(frozen=True)
class Trial:
    """A training, and one way of scoring it."""

    config: Config
    seed: int

    @cached_property
    def id(self) -> str:
        return digest([self.config.id, self.seed])

    @cached_property
    def training_id(self) -> str:
        return digest([self.config.training_id, self.seed])

    @property
    def name(self) -> str:
        return f"{self.config.label} seed={self.seed}"


@dataclass(frozen=True)
class Sweep:
    name: str
    configs: list[Config]
    seeds: list[int]
    run: dict[str, Any]
    names: dict[str, str] = field(default_factory=dict)
    """What reports call rows, columns and metrics."""

    @staticmethod
    def from_plain(plain: dict[str, Any]) -> Sweep:
        return replace(Sweep(**plain), configs=list(map(Config.from_plain, plain["configs"])))

    @property
    def searched_rows(self) -> list[Config]:
        return [config for config in self.configs if config.search and not config.is_added]

    @cached_property
    def trials(self) -> list[Trial]:
        """Each once. Where several rows come to the same settings, it has the metrics of all."""
        distinct: dict[str, Config] = {}
        for config in self.configs:
            add_row(distinct, config)
        return [Trial(config, seed) for config in distinct.values() for seed in self.seeds]


def add_row(rows: dict[str, Config], config: Config) -> None:
    """`rows` is by id. One that is already there stays, and gains the metrics of `config`."""
    if (first := rows.get(config.id)) and first is not config:
        config = replace(first, columns=first.columns.joined(config.columns))
    rows[config.id] = config


def as_json(value: Any) -> bytes:
    """Of plain values and these records."""

    def fields_of(record: Any) -> dict[str, Any]:
        return {name: getattr(record, name) for name in record.__dataclass_fields__}

    return json.dumps(value, default=fields_of).encode()


def spell_values(values: dict[str, Any]) -> str:
    """A sample's, as in `lr=0.003 latent=16`."""
    return " ".join(f"{key.partition('.')[2]}={spell(value)}" for key, value in values.items())


def spell(value: Any) -> str:
    """A setting's value as it would be typed."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spell, value))}]"
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return value if isinstance(value, str) else json.dumps(value, default=str)
