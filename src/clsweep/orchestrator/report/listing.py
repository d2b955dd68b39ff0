"""Trials as lines of text, for `status` and `--dry-run`."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import Any

from clsweep.errors import counted
from clsweep.orchestrator.report.sheet import Sheet, printable
from clsweep.orchestrator.report.terminal import columns
from clsweep.orchestrator.store.status import StoredTrial, TrialState

ALL_UP_TO = 40
"""`status` lists every trial of a sweep this small, and of a larger one those that need a look."""
SCALARS_SHOWN = 4


def _listed(header: list[str], body: list[list[str]]) -> str:
    if not body:
        return ""
    return columns(Sheet("", header, body, label_columns=len(header)), width=10_000) + "\n\n"


def _counts(states: list[TrialState]) -> str:
    counts = Counter(states)
    parts = (f"{counts[state]} {state}" for state in TrialState if counts[state])
    return f"{counted(len(states), 'trial')}: {', '.join(parts)}"


def planned(trials: list[StoredTrial], changed: Collection[str], folder: str) -> str:
    """`changed` are the ids of the trials whose code has changed."""
    body = []
    for stored in trials:
        trial = stored.trial
        state = f"{stored.state} (its code has changed)" if trial.id in changed else stored.state
        body.append([trial.id, trial.config.label, str(trial.seed), state])
    counts = _counts([stored.state for stored in trials])
    return f"{_listed(['id', 'config', 'seed', 'state'], body)}{counts}. Folder: {folder}"


def progress(trials: list[dict[str, Any]], every_trial: bool = False) -> str:
    """`trials` are as `StoredTrial.as_plain` gives them."""
    shown = trials
    if len(trials) > ALL_UP_TO and not every_trial:
        shown = [t for t in trials if t["state"] not in (TrialState.FINISHED, TrialState.PENDING)]
    header, body = (
        ["id", "config", "seed", "state", "batches", "attempts"],
        list(map(_cells, shown)),
    )
    if any(trial["scalars"] for trial in shown):
        header.append("latest")
        for cells, trial in zip(body, shown, strict=True):
            latest = list(trial["scalars"].items())[:SCALARS_SHOWN]
            cells.append(" ".join(f"{name}={value:.4g}" for name, value in latest))
    lines = [f"{_listed(header, body)}{_counts([trial['state'] for trial in trials])}."]
    by_cause = defaultdict(list)
    for trial in trials:
        if trial["error"]:
            by_cause[trial["error"]].append(trial)
    for cause, (first, *others) in by_cause.items():
        who = f"{first['config']} seed={first['seed']}"
        if others:
            who += f" and {len(others)} more"
        lines.append(printable(f"{who}: {cause}"))
        if first["log"]:
            lines.append(f"  Log: {first['log']}")
    if any(trial["log"] for trial in trials):
        lines.append("`clsweep logs DIR ID` prints a trial's log.")
    return "\n".join(lines)


def _cells(trial: dict[str, Any]) -> list[str]:
    state = trial["state"]
    if trial["stalled_seconds"]:
        state = f"{state}, stalled for {trial['stalled_seconds']} s"
    batches = f"{trial['position']}/{trial['batches']}" if trial["batches"] else ""
    return [
        trial["id"],
        trial["config"],
        str(trial["seed"]),
        state,
        batches,
        str(trial["attempts"]),
    ]
