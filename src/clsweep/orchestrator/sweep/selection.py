"""Choose trials by id, or by words of their names."""

import re
from collections.abc import Sequence

from clsweep.errors import InputError
from clsweep.orchestrator.sweep.config import Sweep, Trial

SHORTEST_ID = 4


def matches(pattern: str, name: str) -> bool:
    """Whether `pattern` is `name`, or each of its words matches one of the name's, with `*`."""
    words = name.split()
    wanted = [re.compile(".*".join(map(re.escape, word.split("*")))) for word in pattern.split()]
    return pattern == name or all(any(map(one.fullmatch, words)) for one in wanted)


def named_trials(sweep: Sweep) -> list[Trial]:
    """Unlike `Sweep.trials`, a trial that several rows share comes under each one's name."""
    return [Trial(config, seed) for config in sweep.configs for seed in sweep.seeds]


def matching(trials: Sequence[Trial], pattern: str) -> list[Trial]:
    """By words like `curl seed=0`, or else by the start of a trial's or a training's id."""
    found = [one for one in trials if matches(pattern, one.name)]
    if not found and len(pattern) >= SHORTEST_ID:
        found = [t for t in trials if t.id.startswith(pattern) or t.training_id.startswith(pattern)]
    if not found:
        raise InputError(
            f"No trial matches {pattern!r}. Give an id, or words of a name such as "
            f"{trials[0].name!r}."
        )
    return found


def select(sweep: Sweep, patterns: Sequence[str]) -> list[Trial]:
    """The trials that any pattern picks, or all if there is none."""
    if not patterns:
        return sweep.trials
    named = named_trials(sweep)
    chosen = {trial.id for pattern in patterns for trial in matching(named, pattern)}
    return [trial for trial in sweep.trials if trial.id in chosen]


def of_one_training(trials: Sequence[Trial], pattern: str) -> Trial:
    """The first trial that `pattern` picks, if all that it picks share their training."""
    found = matching(trials, pattern)
    if len({trial.training_id for trial in found}) > 1:
        raise InputError(
            f"{pattern!r} matches {len(found)} trials. Name one, such as {found[0].name!r}."
        )
    return found[0]
