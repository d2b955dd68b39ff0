"""The trials that a folder has work for, and that have left its table."""

from collections import defaultdict
from dataclasses import replace

from clsweep.orchestrator.store.history import History
from clsweep.orchestrator.sweep.config import Config, Sweep, Trial, spell

MARK = "(left the table)"


def dropped_trials(table: Sweep, histories: dict[str, History]) -> list[Trial]:
    """Each with the configuration that it last ran under, and a label that tells it apart."""
    in_table = {trial.id for trial in table.trials}
    found: dict[str, Trial] = {}
    for history in histories.values():
        gone = {key for record in history.saved for key in record.content["scores"]} - in_table
        if not gone:
            continue
        for attempt in history.attempts:
            found |= {trial.id: trial for trial in attempt.trials() if trial.id in gone}
    configs = _labelled({trial.config.id: trial.config for trial in found.values()}, table)
    trials = [Trial(configs[trial.config.id], trial.seed) for trial in found.values()]
    return sorted(trials, key=lambda trial: (trial.config.label, trial.seed))


def _labelled(dropped: dict[str, Config], table: Sweep) -> dict[str, Config]:
    """Rows that had the same label are told apart by the settings in which they differ."""
    namesakes = defaultdict(list)
    for config in (*table.configs, *dropped.values()):
        namesakes[config.label].append(config)
    labelled = {}
    for key, config in dropped.items():
        others = [one.settings() for one in namesakes[config.label]]
        words = [
            f"{name.rpartition('.')[2]}={spell(value)}"
            for name, value in config.settings().items()
            if any(other.get(name) != value for other in others)
        ]
        if len({one.data_id for one in namesakes[config.label]}) > 1:
            words.append(f"data={config.data_id[:6]}")
        labelled[key] = replace(config, label=" ".join([config.label, *words, MARK]))
    return labelled
