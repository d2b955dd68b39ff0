"""Get a search's next sample from its searcher, and check it as the learner's settings."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from clsweep.errors import InputError
from clsweep.learners.base import LearnerSettings
from clsweep.orchestrator.guards.isolation import isolated
from clsweep.orchestrator.plugins.inputs import Inputs
from clsweep.orchestrator.plugins.learners import learner_class
from clsweep.orchestrator.search.race import NoSample
from clsweep.orchestrator.seeding import seeded_globals
from clsweep.orchestrator.store.folder import SweepFolder
from clsweep.orchestrator.store.searches import Exchange
from clsweep.orchestrator.sweep.config import Config
from clsweep.orchestrator.sweep.overrides import SPACE, Entry
from clsweep.orchestrator.sweep.resolve import learner_section
from clsweep.orchestrator.sweep.search import Sample, Search
from clsweep.orchestrator.sweep.validation import validate
from clsweep.orchestrator.training.workplace import Workplace

if TYPE_CHECKING:
    from clsweep.orchestrator.search.searchers import TuneSearcher


def new_searcher(search: Search) -> TuneSearcher:
    """Only now is Ray imported, which a run with nothing to propose is spared."""
    from clsweep.orchestrator.search.searchers import TuneSearcher

    return TuneSearcher(search.settings, search.space)


class Proposer:
    def __init__(self, folder: SweepFolder, inputs: Inputs, row: Config) -> None:
        assert row.search
        self._folder, self._inputs, self._row, self._search = folder, inputs, row, row.search
        self._searcher: TuneSearcher | None = None
        self._exchanges = 0
        """How many the searcher has been through."""
        self._settings_class: type[LearnerSettings] | None = None

    def ask(
        self, earlier: list[Exchange], number: int, heard: Sequence[float]
    ) -> Sample | NoSample:
        """The searcher is not saved. It is led through the recorded exchanges that it missed."""
        self._searcher = searcher = self._searcher or new_searcher(self._search)
        for scores, answer in earlier[self._exchanges :]:
            searcher.hear(scores)
            searcher.repeat(answer.values if isinstance(answer, Sample) else answer)
        self._exchanges = len(earlier) + 1
        searcher.hear(heard)
        values = searcher.suggest()
        return values if isinstance(values, NoSample) else self._sample(number, values)

    def _sample(self, number: int, values: dict[str, Any]) -> Sample:
        """The user's code runs as in a trial: from the folder's copy, among its own files."""
        own = {k.removeprefix("learner."): v for k, v in values.items() if k.startswith("learner.")}
        given = self._search.given | own
        entries = {key: Entry(value, SPACE, Path(), 0) for key, value in given.items()}
        with isolated(), seeded_globals(torch.device("cpu"), 0, "import"):
            workplace = Workplace(self._folder, self._inputs, [self._row.code])
            workplace.enter()
            if not self._settings_class:
                self._settings_class = learner_class(workplace.code(self._row.code)).Settings
            try:
                settings = validate(self._settings_class, "learner", entries, SPACE)
                settings.check(tuple(self._search.tuning.shape))
            except (InputError, ValueError) as error:
                return Sample(number, values, refusal=str(error).removeprefix(f"{SPACE}: "))
            return Sample(number, values, *learner_section(self._row.learner["name"], settings))
