"""Trials as lines of text, for `status` and `--dry-run`."""

from collections import Counter

from clsweep.orchestrator.report.layout import Sheet, printable
from clsweep.orchestrator.report.terminal import columns
from clsweep.orchestrator.store.history import History
from clsweep.orchestrator.store.status import STATES, TrialStatus
from clsweep.orchestrator.sweep.records import Trial

ALL_UP_TO = 40
"""`status` lists every trial of a sweep this small, and of a larger one those that need a look."""


def _listed(header: list[str], body: list[list[str]]) -> str:
    return (
        columns(Sheet("", header, body, names=len(header)), width=10_000) + "\n\n" if body else ""
    )


def _counts(states: list[str]) -> str:
    counts = Counter(states)
    return f"{len(states)} trials: " + ", ".join(f"{counts[s]} {s}" for s in STATES if counts[s])


def planned(
    trials: list[Trial], histories: dict[str, History], changed: set[str], folder: str
) -> str:
    states = [histories[trial.id].state for trial in trials]
    body = [
        [
            trial.id,
            trial.config.label,
            str(trial.seed),
            state + " (its code has changed)" * (trial.id in changed),
        ]
        for trial, state in zip(trials, states, strict=True)
    ]
    return f"{_listed(['id', 'config', 'seed', 'state'], body)}{_counts(states)}. Folder: {folder}"


def progress(trials: list[TrialStatus]) -> str:
    shown = (
        trials
        if len(trials) <= ALL_UP_TO
        else [t for t in trials if t.state not in ("finished", "pending")]
    )
    body = [
        [
            trial.id,
            trial.config,
            str(trial.seed),
            trial.state
            + (f", stalled for {trial.stalled_seconds} s" if trial.stalled_seconds else ""),
            f"{trial.position}/{trial.batches}" if trial.batches else "",
            str(trial.attempts),
        ]
        for trial in shown
    ]
    lines = [
        _listed(["id", "config", "seed", "state", "batches", "attempts"], body)
        + _counts([t.state for t in trials])
        + "."
    ]
    by_cause: dict[str, list[TrialStatus]] = {}
    for trial in trials:
        if trial.error:
            by_cause.setdefault(trial.error, []).append(trial)
    for cause, (first, *others) in by_cause.items():
        who = f"{first.config} seed={first.seed}" + f" and {len(others)} more" * bool(others)
        lines += [printable(f"{who}: {cause}"), *[f"  Log: {first.log}"] * bool(first.log)]
    if log := next((trial.log for trial in trials if trial.log), None):
        lines.append(f"Logs: {log.rsplit('/', 3)[0]}/ID/ATTEMPT/log.txt")
    return "\n".join(lines)
