"""One combination of layers becomes a configuration, checked against its learner and its data."""

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_jsonable_python

from clsweep.errors import InputError
from clsweep.learners.base import Learner, LearnerSettings
from clsweep.orchestrator.guards.isolation import isolated
from clsweep.orchestrator.plugins.code import Code
from clsweep.orchestrator.plugins.learners import find_learner, learner_class
from clsweep.orchestrator.sweep.columns import ScoringResolver
from clsweep.orchestrator.sweep.config import Config, Resources
from clsweep.orchestrator.sweep.overrides import SPACE, Entry, Layer
from clsweep.orchestrator.sweep.stream_section import StreamResolver
from clsweep.orchestrator.sweep.validation import required, section, validate
from clsweep.streams.dataset import Dataset

FIGURE: TypeAdapter[Any] = TypeAdapter(tuple[float] | tuple[float, float])


class LearnerSection(NamedTuple):
    """As a configuration holds it."""

    settings: dict[str, Any]
    hashed: dict[str, Any] | None
    told: list[str]


def learner_section(name: str, settings: LearnerSettings) -> LearnerSection:
    whole = {"name": name} | through_json(_every_field(settings))
    hashed = {"name": name} | through_json(settings.model_dump())
    told = [need for need, is_met in settings.needs()._asdict().items() if is_met]
    return LearnerSection(whole, None if hashed == whole else hashed, told)


class Resolver:
    """Remembers what configurations share, since a sweep may have thousands."""

    def __init__(self, place: str, seed: int) -> None:
        self.place, self.seed = place, seed
        self._known: dict[str, Any] = {}
        self._fingerprints: dict[str, str] = {}
        self.streams = StreamResolver(place)
        self.scoring = ScoringResolver(place)

    def _once[Value](self, key: Any, make: Callable[[], Value]) -> Value:
        text = repr(key)
        if text not in self._known:
            self._known[text] = make()
        return self._known[text]

    def _validate[Model: BaseModel](
        self, model: type[Model], name: str, entries: Layer, also: Iterable[str] = ()
    ) -> Model:
        key = (id(model), [(key, entry.value) for key, entry in entries.items()])
        return self._once(key, lambda: validate(model, name, entries, self.place, also))

    def merge(self, layers: Iterable[Layer]) -> Layer:
        """Later wins. Naming another learner or scenario drops the earlier one's own settings.

        A setting that is given a value is no longer searched, and an empty space ends all search.
        """
        merged: Layer = {}
        for layer in layers:
            old, new = merged.get("learner.name"), layer.get("learner.name")
            if old and new and self._learner(old) != self._learner(new):
                its_own = ("learner.", f"{SPACE}.learner.")
                merged = {key: one for key, one in merged.items() if not key.startswith(its_own)}
            if "stream.scenario" in layer:
                earlier = self.streams.scenario(merged).kind.model_fields.keys()
                gone = earlier - self.streams.scenario(layer).kind.model_fields.keys()
                merged = {
                    k: one for k, one in merged.items() if k.removeprefix("stream.") not in gone
                }
            for key in [key for key in merged if key.startswith(f"{SPACE}.")]:
                if SPACE in layer or key.removeprefix(f"{SPACE}.") in layer:
                    del merged[key]
            merged |= layer
        return merged

    def _learner(self, entry: Entry) -> tuple[str, Code]:
        required({"learner.name": entry}, "learner.name", "curl", self.place)

        def find() -> tuple[str, Code]:
            name = entry.value if isinstance(entry.value, str) else str(entry.value)
            with isolated():
                return find_learner(name, entry.folder)

        try:
            return self._once((entry.value, entry.folder), find)
        except InputError as error:
            raise entry.error("learner.name", str(error)) from None

    def _learner_class(self, code: Code) -> type[Learner]:
        def load() -> type[Learner]:
            with isolated():  # An import may change torch's settings.
                return learner_class(code)

        return self._once(code, load)

    def config(self, layer: Layer) -> Config:
        """Check the settings alone. `with_data` completes the result."""
        named = required(layer, "learner.name", "curl", self.place)
        name, found = self._learner(named)
        if self._fingerprints.setdefault(name, found.fingerprint) != found.fingerprint:
            raise named.error(
                "learner.name", f"two different learners are called {name}. Rename one."
            )
        try:
            model = self._learner_class(found).Settings
        except InputError as error:
            raise named.error("learner.name", str(error)) from None
        own = {key: one for key, one in section(layer, "learner").items() if key != "name"}
        learner = self._validate(model, "learner", own, ["name"])

        chosen = self.streams.resolve(layer)
        scenario, scenario_name = chosen.scenario, chosen.found.name
        stream = {"scenario": scenario_name} | self._plain(scenario)
        hashed = {}
        if self._hashed(scenario) != self._plain(scenario):
            hashed["stream"] = {"scenario": scenario_name} | self._hashed(scenario)
        of_learner = self._once((name, id(learner)), lambda: learner_section(name, learner))
        if of_learner.hashed:
            hashed["learner"] = of_learner.hashed
        entries = section(layer, "eval")
        scoring, columns = self._once(("eval", entries), lambda: self.scoring.resolve(entries))
        return Config(
            label=name,
            choices={},
            data=self._plain(chosen.data),
            data_id="",
            stream=stream,
            learner=of_learner.settings,
            eval=scoring,
            columns=columns,
            resources=self._plain(
                self._validate(Resources, "resources", section(layer, "resources"))
            ),
            code=found,
            told=of_learner.told,
            published=_published(layer),
            hashed=hashed,
            scenario_code=chosen.found.code,
        )

    def _plain(self, settings: BaseModel) -> dict[str, Any]:
        """Every field, even one that `exclude_if` keeps out of the ids."""
        return self._once(id(settings), lambda: through_json(_every_field(settings)))

    def _hashed(self, settings: BaseModel) -> dict[str, Any]:
        return self._once(("hashed", id(settings)), lambda: through_json(settings.model_dump()))

    def dataset(self, config: Config, layer: Layer) -> Dataset:
        """Fetched and converted if need be."""
        return self._once(config.data, lambda: self.streams.prepared(layer).dataset)

    def with_data(self, config: Config, layer: Layer) -> Config:
        """Check that stream and learner suit the data."""
        dataset = self.dataset(config, layer)
        split = config.eval["split"]
        self._once(
            (dataset.id, config.stream, split),
            lambda: len(self.streams.stream(layer, dataset, self.seed, split)),
        )
        try:
            if "labels" in config.told and not dataset.classes:
                raise ValueError("it needs labels, and the images have none. Use labelled data")
            own = {key: one for key, one in section(layer, "learner").items() if key != "name"}
            self._validate(self._learner_class(config.code).Settings, "learner", own).check(
                dataset.shape
            )
        except ValueError as error:
            cause = f"{config.learner['name']} cannot run on {config.data_settings.name}: {error}"
            raise layer["learner.name"].error("learner.name", f"{cause.rstrip('.')}.") from None
        return replace(config, data_id=dataset.id)


def _every_field(settings: BaseModel) -> dict[str, Any]:
    dumped = settings.model_dump()
    for name, value in settings:
        if isinstance(value, BaseModel):
            dumped[name] = _every_field(value)
        elif name not in dumped:
            dumped[name] = value
    return dumped


def through_json(values: dict[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(values, default=_as_json))


def _as_json(value: Any) -> Any:
    """A set's own order changes from one process to the next, and so would the trial's id."""
    return (
        sorted(value, key=repr) if isinstance(value, set | frozenset) else to_jsonable_python(value)
    )


def _published(layer: Layer) -> dict[str, list[float]]:
    """A paper's figures hold for the settings beside them, not for what is laid over those."""
    results = ("stream.", "learner.", "eval.", "search.")
    changed = max(
        entry.rank
        for key, entry in layer.items()
        if key.startswith(results) and key not in ("eval.metrics", "eval.skip")
    )
    figures = {}
    for metric, entry in section(layer, "published").items():
        try:
            figure = FIGURE.validate_python(
                entry.value if isinstance(entry.value, list) else [entry.value]
            )
        except ValidationError:
            raise entry.error(
                f"published.{metric}", "expected a mean, or [mean, deviation]."
            ) from None
        if entry.rank >= changed:
            figures[metric] = list(figure)
    return figures
