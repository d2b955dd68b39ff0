"""Which of a request's metrics a saved state can carry on with."""

from dataclasses import dataclass, field

from clsweep.orchestrator.store.history import History
from clsweep.orchestrator.store.records import RESULT, Record
from clsweep.orchestrator.training.job import Request, Work


@dataclass
class Start:
    """How each metric gets the measurements that were due before a checkpoint or a result."""

    carried: list[str] = field(default_factory=list)
    """The checkpoint has them."""
    caught_up: list[str] = field(default_factory=list)
    """They are made on the kept states."""
    partial: list[str] = field(default_factory=list)
    """Of both those: the metrics that have their values, but not their whole curves."""
    lost: list[str] = field(default_factory=list)
    predates: list[str] = field(default_factory=list)
    """Default metrics that are newer than the checkpoint."""


def start_from(record: Record, history: History, work: Work, request: Request) -> Start:
    config, at_hand = request.trial.config, history.states_at_hand(record)
    entry = {} if record.name == RESULT else record.content["scores"].get(request.trial.id, {})
    start = Start(predates=entry.get("predates", []))
    for name in request.metrics:
        info, fingerprint = config.columns.info(name), config.columns.fingerprint(name)
        same_code = (fingerprint, *work.kept_code.get(fingerprint, []))
        if info.at != "end" and entry.get("measured", {}).get(name) in same_code:
            start.carried.append(name)
            is_partial = name in entry["partial"]
        elif info.states_needed(config.eval["per_task"]) <= at_hand:
            start.caught_up.append(name)
            is_partial = info.states_measured(config.eval["per_task"]) > at_hand
        else:
            start.lost.append(name)
            is_partial = False
        if is_partial:
            start.partial.append(name)
    return start


def lacking_in(checkpoint: Record, history: History, work: Work) -> list[str]:
    """The required metrics for which training would have to start again from the first batch."""
    lacking = []
    for request in work.requests:
        start = start_from(checkpoint, history, work, request)
        excused = {*request.trial.config.columns.optional, *start.predates}
        lacking += [name for name in (*start.lost, *start.partial) if name not in excused]
    return list(dict.fromkeys(lacking))
