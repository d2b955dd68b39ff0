"""What a training's folder says about it. `docs/folder.md` describes the files."""

import json
import re
import uuid
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from clsweep.files import Folder
from clsweep.orchestrator.scoring.metric import States
from clsweep.orchestrator.store import format1
from clsweep.orchestrator.store.records import (
    ATTEMPT,
    CHECKPOINT,
    FAILURE,
    LOG,
    RESTART,
    RESULT,
    STATE,
    Record,
)
from clsweep.orchestrator.store.scores import Scores
from clsweep.orchestrator.sweep.config import Config, Trial

TRAININGS = "trainings"
_FILE = re.compile(r"(\d+-[0-9a-f]+)/(.+)")


@dataclass(frozen=True)
class StoredAttempt:
    """One attempt's folder, as it was listed."""

    parent: Folder
    name: str
    files: list[str]
    format_1_trial: str | None
    """The id under which it is kept, if format 1 wrote it."""
    restart: str
    """The latest attempt before it in that folder that set the earlier ones aside, if any."""

    @property
    def folder(self) -> Folder:
        return self.parent / self.name

    def record(self, name: str) -> Record:
        if self.format_1_trial:
            return format1.Format1Record(
                self.parent, self.name, name, self.format_1_trial, self.restart
            )
        return Record(self.parent, self.name, name)

    def trials(self) -> list[Trial]:
        """Those that it was begun for. None if it did not get that far."""
        try:
            about = json.loads(self.folder.read(ATTEMPT))
        except FileNotFoundError, ValueError:
            return []
        if self.format_1_trial:
            about = format1.attempt(about)
        return [Trial(Config.from_plain(config), about["seed"]) for config in about["configs"]]


def list_attempts(
    parent: Folder, names: Iterable[str], format_1_trial: str | None = None
) -> list[StoredAttempt]:
    """From a recursive listing of `parent`, oldest first."""
    files: dict[str, list[str]] = {}
    for match in filter(None, map(_FILE.fullmatch, names)):
        files.setdefault(match[1], []).append(match[2])
    attempts, restart = [], ""
    for name in sorted(files, key=order):
        restart = name if RESTART in files[name] else restart
        attempts.append(StoredAttempt(parent, name, files[name], format_1_trial, restart))
    return attempts


def order(attempt: str) -> tuple[int, str]:
    number, _, suffix = attempt.partition("-")
    return int(number), suffix


class History:
    def __init__(
        self, root: Folder, training_id: str, names: list[str], format_1: Mapping[str, list[str]]
    ) -> None:
        """From listings of the training's folder, and of its trials' folders of format 1."""
        self.root, self.id, self.format_1_trials = root, training_id, tuple(sorted(format_1))
        self.folder = root / TRAININGS / training_id
        self.every_attempt: list[StoredAttempt] = []
        self.attempts: list[StoredAttempt] = []
        """Oldest first, without those that `--rerun` has set aside."""
        for trial_id in self.format_1_trials:
            earlier = list_attempts(root / format1.TRIALS / trial_id, format_1[trial_id], trial_id)
            self.every_attempt += earlier
            self.attempts += _since_restart(earlier)
        own = list_attempts(self.folder, names)
        self.every_attempt += own
        self.attempts = _since_restart(self.attempts + own)

    @staticmethod
    def read(root: Folder, training_id: str, format_1_trials: Iterable[str]) -> History:
        earlier = {one: (root / format1.TRIALS / one).names(True) for one in format_1_trials}
        return History(root, training_id, (root / TRAININGS / training_id).names(True), earlier)

    def reread(self) -> History:
        return History.read(self.root, self.id, self.format_1_trials)

    def emptied(self) -> History:
        """As it would be with no attempt counting."""
        return History(self.root, self.id, [], {})

    def next_attempt(self) -> str:
        """The suffix keeps apart the attempts of two drivers that do not know of each other."""
        number = max((order(one.name)[0] for one in self.every_attempt), default=0) + 1
        return f"{number:04d}-{uuid.uuid4().hex[:6]}"

    # Results

    @cached_property
    def results(self) -> list[Record]:
        """Oldest first."""
        found = (one.record(RESULT) for one in self.attempts if RESULT in one.files)
        return [record for record in found if record.is_readable]

    @cached_property
    def _whole_trainings(self) -> list[Record]:
        return [
            record
            for record in self.results
            if record.content["trained"]
            and record.content["position"] == record.content["batches"]
            and not record.content.get("diverged")
        ]

    @cached_property
    def training(self) -> Record | None:
        """The result of training to the stream's end: of several, the one with the most states."""
        return max(reversed(self._whole_trainings), key=self.states_at_hand, default=None)

    @cached_property
    def kept_states(self) -> States:
        return self.states_at_hand(self.training) if self.training else States.NONE

    @cached_property
    def divergence(self) -> str | None:
        """Why the training cannot reach the stream's end, if it cannot."""
        if self.training:
            return None
        return next(filter(None, (one.content.get("diverged") for one in self.results)), None)

    def scores(self, trial_id: str) -> Scores | None:
        records = [record for record in self.results if trial_id in record.content["scores"]]
        # An attempt may outlive its driver, and end after the one that took its place.
        while len(records) > 1 and _does_all_of(records[1], records[0], trial_id):
            del records[0]
        if not records:
            return None
        if records[0].content["trained"]:
            return Scores(trial_id, records[0], records)
        if not self._whole_trainings:  # The result that they were scored on is damaged.
            return None
        return Scores(trial_id, self._whole_trainings[0], records)

    # States

    @cached_property
    def _paths(self) -> set[str]:
        return {f"{one.folder}/{name}" for one in self.attempts for name in one.files}

    def has_file(self, record: Record, role: str) -> bool:
        """A state may not have been kept, or may have been freed since."""
        if role not in record.content["files"]:
            return False
        return f"{record.training}/{record.path(role)}" in self._paths

    def states_at_hand(self, record: Record) -> States:
        """Of those up to a result or a checkpoint, for which FINAL stands for its own."""
        if not self.has_file(record, STATE):
            return States.NONE
        kept = sum(self.has_file(record, role) for role in record.task_states().values())
        if record.name == RESULT:
            kept += 1
        return States.TASK_ENDS if kept == record.content["tasks_ended"] else States.FINAL

    @cached_property
    def checkpoints(self) -> list[tuple[int, Record]]:
        """With their positions, newest first."""
        found = []
        for attempt in reversed(self.attempts):
            matches = filter(None, map(CHECKPOINT.fullmatch, sorted(attempt.files, reverse=True)))
            found += [(int(match[1]), attempt.record(match[0])) for match in matches]
        return found

    @property
    def checkpoint(self) -> Record | None:
        """The newest that can be read."""
        return next((one for _, one in self.checkpoints if one.is_readable), None)

    @property
    def saved(self) -> list[Record]:
        """All that holds work: the results, and the newest checkpoint."""
        return [*self.results, self.checkpoint] if self.checkpoint else self.results

    # The latest attempt

    @cached_property
    def failure(self) -> dict[str, Any]:
        """Why it ended, if it failed."""
        if not self.attempts or FAILURE not in self.attempts[-1].files:
            return {}
        last = self.attempts[-1]
        record = Record(last.parent, last.name, FAILURE)
        return record.content if record.is_readable else {}

    @property
    def was_cut_short(self) -> bool:
        if not self.attempts:
            return False
        return bool(self.checkpoints) or RESULT not in self.attempts[-1].files

    @property
    def logged(self) -> list[StoredAttempt]:
        return [attempt for attempt in self.attempts if LOG in attempt.files]

    @property
    def log(self) -> str | None:
        return f"{self.logged[-1].folder}/{LOG}" if self.logged else None


def _does_all_of(later: Record, earlier: Record, trial_id: str) -> bool:
    """Whether it has trained and measured all that the earlier result has."""
    first, second = (one.content["scores"][trial_id]["measured"] for one in (earlier, later))
    return later.content["trained"] and second.keys() >= first.keys()


def _since_restart(attempts: list[StoredAttempt]) -> list[StoredAttempt]:
    restarts = [place for place, attempt in enumerate(attempts) if RESTART in attempt.files]
    return attempts[restarts[-1] + 1 :] if restarts else attempts
