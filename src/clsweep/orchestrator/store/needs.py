"""What a trial still lacks, and whether kept states can give it."""

from collections.abc import Collection
from dataclasses import dataclass, field

from clsweep.orchestrator.store.history import History
from clsweep.orchestrator.store.scores import Scores
from clsweep.orchestrator.sweep.config import Columns, Trial

DEFINED_BY_STREAM = {"bwt", "forgetting", "fwt"}
"""Whether these have a value depends on the tasks alone, and not on how a row is scored."""


@dataclass
class Needs:
    """The metrics that a trial lacks, by where they can come from."""

    from_states: list[str] = field(default_factory=list)
    from_training: list[str] = field(default_factory=list)
    absent: list[str] = field(default_factory=list)
    """They need states that were not kept, and nothing is trained for their sake."""
    undefined: list[str] = field(default_factory=list)
    """They need such states too, but another row has shown that they would have no value."""
    must_train: bool = False

    @property
    def has_work(self) -> bool:
        return self.must_train or bool(self.from_states)

    @property
    def metrics(self) -> list[str]:
        return [*self.from_states, *self.from_training, *self.absent, *self.undefined]


def needs(
    trial: Trial, history: History, outdated: Collection[str] = (), may_train: bool = True
) -> Needs:
    """`outdated` metrics count as lacking. Unless it `may_train`, every metric is optional."""
    config, scores, kept = trial.config, history.scores(trial.id), history.kept_states
    found = Needs()
    if history.divergence or (scores and scores.divergence):
        return found
    columns, per_task = config.columns, config.eval["per_task"]
    optional = {*columns.optional, *(scores.predates if scores else ())}
    for name in _lacking(columns, scores, outdated, may_train):
        info = columns.info(name)
        if info.states_measured(per_task) <= kept:
            found.from_states.append(name)
        elif name in DEFINED_BY_STREAM and _was_found_undefined(name, history):
            found.undefined.append(name)
        elif may_train and name not in optional:
            found.from_training.append(name)
        elif scores and name in scores.partial and name not in outdated:
            continue
        elif info.states_needed(per_task) <= kept:
            found.from_states.append(name)
        else:
            found.absent.append(name)
    wants_training = may_train and not config.is_added and not scores
    # A row with no metrics at all is still trained, and has the learner's own curves.
    found.must_train = bool(found.from_training) or (wants_training and not found.from_states)
    return found


def _was_found_undefined(name: str, history: History) -> bool:
    return any(
        name in entry["measured"] and name not in entry["metrics"] and not entry["diverged"]
        for record in history.results
        for entry in record.content["scores"].values()
    )


def _lacking(
    columns: Columns, scores: Scores | None, outdated: Collection[str], may_train: bool
) -> list[str]:
    if not scores:
        return columns.names
    excused = set(scores.predates) - set(columns.named) if may_train else set()
    return [
        name
        for name in columns.names
        if name in outdated
        or (name not in excused and (name not in scores.measured or name in scores.partial))
    ]
