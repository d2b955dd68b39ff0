"""What a run shows on standard error: one live view on a terminal, plain lines in a log."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator

from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from clsweep.errors import counted
from clsweep.orchestrator.driver.schedule import Schedule
from clsweep.orchestrator.store.status import TrialState
from clsweep.orchestrator.training.job import Progress, Work

ROWS = 12
"""Running jobs that the live view shows."""
LIVE_SECONDS = 0.5
LINE_SECONDS = 30
"""Between lines of progress, where there is no terminal."""
PATIENCE_SECONDS = 5
"""After this long with nothing running, the view says that it waits for workers."""


def say(text: str, console: Console | None = None) -> None:
    with contextlib.suppress(OSError):  # A closed terminal or a full disk must not end a sweep.
        (console or Console(stderr=True)).print(Text(text), soft_wrap=True)


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


class View:
    def __init__(self, schedule: Schedule, animate: bool) -> None:
        plan, requested = schedule.plan, schedule.trials
        self.name = plan.sweep.name
        samples = (trial for search in plan.searches for trial in search.trials)
        known = {trial.id for trial in (*plan.trials, *samples) if not trial.config.awaits_winner}
        self._done_before = len(known - {trial.id for trial in requested})
        self._jobs = self._requests = self._to_come = 0
        self._count(schedule)
        self._console = Console(stderr=True)
        self._live = None
        if animate and self._console.is_terminal:
            self._live = Live(console=self._console, transient=True, auto_refresh=False)
        self._began: float | None = None
        self._shown = time.monotonic()
        self._said: set[str] = set()
        self._endings: Counter[TrialState] = Counter()
        self._head_starts = {
            work.id: saved.content["position"] / saved.content["batches"]
            for work in schedule.work
            if work.trains and (saved := plan.histories[work.id].checkpoint)
        }
        """Work done by an earlier run, which says nothing about this run's pace."""
        trainings = sum(work.trains for work in schedule.work)
        verb, shared = "running" if trainings else "scoring", ""
        if self._to_come:
            verb = "searching, and running about"
        elif trainings and trainings != self._requests:
            shared = f", with {counted(trainings, 'training')},"
        to_do = self.total - self._done_before
        total = counted(self.total, "trial")
        self.say(f"{self.name}: {verb} {to_do} of {total}{shared} in {plan.folder}")
        self.show_searches(schedule)

    def _count(self, schedule: Schedule) -> None:
        self._requests += sum(len(work.requests) for work in schedule.work[self._jobs :])
        self._jobs, self._to_come = len(schedule.work), schedule.searching.trials_to_come()

    @property
    def total(self) -> int:
        return self._done_before + self._requests + self._to_come

    def show_searches(self, schedule: Schedule) -> None:
        self._count(schedule)
        while schedule.searching.news:
            self.say(schedule.searching.news.pop(0))

    @contextlib.contextmanager
    def showing(self) -> Iterator[None]:
        if self._live:
            self._live.start()
            self._live.update(Text(f"{self.name}: starting"), refresh=True)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                if self._live:
                    self._live.stop()

    def say(self, text: str) -> None:
        say(text, self._console)

    def show_progress(self, work: Work, progress: Progress) -> None:
        self._began = self._began or time.monotonic()
        for note in progress.notes:
            self._say_once(note, f"{work.name}: {note}.")
        for trial in (request.trial for request in work.requests if progress.endings):
            state = progress.endings[trial.id].state
            self._endings[state] += 1
            if state == TrialState.DIVERGED:
                self.say(f"{trial.name} diverged: {progress.endings[trial.id].error}.")
            elif state == TrialState.FAILED:
                self.say(f"{trial.name} failed.")
            elif not self._live:
                self.say(f"[{self._done}/{self.total}] {trial.name} finished")
        if progress.state == TrialState.INTERRUPTED and progress.error and not progress.notes:
            self._say_once(work.id, f"{work.name} was cut short, and is tried again.")

    def _say_once(self, key: str, text: str) -> None:
        if key not in self._said:
            self._said.add(key)
            self.say(text)

    @property
    def _done(self) -> int:
        ended = self._endings[TrialState.FINISHED] + self._endings[TrialState.DIVERGED]
        return self._done_before + ended

    def refresh(self, schedule: Schedule) -> None:
        if time.monotonic() - self._shown < (LIVE_SECONDS if self._live else LINE_SECONDS):
            return
        self._shown = time.monotonic()
        running = [(one.job.work, progress) for one, progress in schedule.running]
        shares = [(work, now.position / now.batches) for work, now in running if now.batches]
        count = sum(len(work.requests) for work, _ in running)
        headline = (
            f"{self.name}: {self._done} of {self.total} done, {count} running, "
            f"{self._endings[TrialState.FAILED]} failed"
        )
        waits = (time.time() - one.moved for one in schedule.issued.values())
        if not running and max(waits, default=0) > PATIENCE_SECONDS:
            headline += ", waiting for workers"
        elif seconds := self._seconds_left(schedule, {work.id: x for work, x in shares}):
            headline += f", about {_duration(seconds)} left"
        if self._live:
            with contextlib.suppress(OSError):
                self._live.update(self._picture(headline, running), refresh=True)
        else:
            parts = ", ".join(f"{work.name} {share:.0%}" for work, share in shares[:4])
            self.say(headline + (f" ({parts})" if parts else ""))

    def _seconds_left(self, schedule: Schedule, shares: dict[str, float]) -> float | None:
        reached = dict.fromkeys(schedule.ended, 1.0) | shares
        gained = sum(share - self._head_starts.get(key, 0) for key, share in reached.items())
        if not self._began or gained <= 0.005:
            return None
        left = self._jobs + self._to_come - gained - sum(self._head_starts.values())
        return (time.monotonic() - self._began) * max(0, left) / gained

    def _picture(self, headline: str, running: list[tuple[Work, Progress]]) -> RenderableType:
        table = Table.grid(padding=(0, 2))
        table.add_column(no_wrap=True, max_width=max(20, self._console.width - 36))
        for work, now in running[:ROWS]:
            count = f"{now.position:,}/{now.batches:,}" if now.batches else "starting"
            bar = ProgressBar(now.batches or 1, now.position, width=16)
            table.add_row(Text(f"  {work.name}"), bar, count)
        more = [Text(f"  and {len(running) - ROWS} more")] if len(running) > ROWS else []
        return Group(Text(headline, "bold"), table, *more)
