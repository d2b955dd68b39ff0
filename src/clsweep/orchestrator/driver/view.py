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

from clsweep.orchestrator.driver.plan import Plan
from clsweep.orchestrator.driver.schedule import Schedule
from clsweep.orchestrator.sweep.records import Trial
from clsweep.orchestrator.trial.job import Report

ROWS, LIVE_SECONDS, LINE_SECONDS, PATIENCE_SECONDS = 12, 0.5, 30, 5


def say(text: str, console: Console | None = None) -> None:
    with contextlib.suppress(OSError):  # A closed terminal or a full disk must not end a sweep.
        (console or Console(stderr=True)).print(Text(text), soft_wrap=True)


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


class View:
    def __init__(self, plan: Plan, animate: bool) -> None:
        to_do = plan.to_do
        self.name, self.total, self.to_do = plan.sweep.name, len(plan.trials), len(to_do)
        self._console = Console(stderr=True)
        self._live = None
        if animate and self._console.is_terminal:
            self._live = Live(console=self._console, transient=True, auto_refresh=False)
        self._began: float | None = None
        self._shown = time.monotonic()
        self._told: set[str] = set()
        self._states: Counter[str] = Counter()
        self._head_starts = {
            trial.id: saved.content["position"] / saved.content["batches"]
            for trial in to_do
            if (saved := plan.histories[trial.id].latest)
        }
        """Work done by an earlier run, which says nothing about this run's pace."""
        self.say(f"{self.name}: running {self.to_do} of {self.total} trials in {plan.folder}")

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

    def tell(self, trial: Trial, report: Report) -> None:
        self._began = self._began or time.monotonic()
        self._states[report.state] += 1
        for note in report.notes:
            self._once(note, f"{trial.name}: {note}.")
        if report.state == "finished" and not self._live:
            self.say(f"[{self._done}/{self.total}] {trial.name} finished")
        elif report.state == "diverged":
            self.say(f"{trial.name} diverged: {report.error}.")
        elif report.state == "failed":
            self.say(f"{trial.name} failed.")
        elif report.state == "stopped" and report.error and not report.notes:
            self._once(report.error, f"{trial.name} was cut short, and is tried again.")

    def _once(self, key: str, text: str) -> None:
        if key not in self._told:
            self._told.add(key)
            self.say(text)

    @property
    def _done(self) -> int:
        return self.total - self.to_do + self._states["finished"] + self._states["diverged"]

    def refresh(self, schedule: Schedule) -> None:
        if time.monotonic() - self._shown < (LIVE_SECONDS if self._live else LINE_SECONDS):
            return
        self._shown = time.monotonic()
        running = [(one.job.trial, report) for one, report in schedule.running]
        shares = [(trial, now.position / now.batches) for trial, now in running if now.batches]
        headline = (
            f"{self.name}: {self._done} of {self.total} done, {len(running)} running, "
            f"{self._states['failed']} failed"
        )
        waits = (time.time() - one.moved for one in schedule.issued.values())
        if not running and max(waits, default=0) > PATIENCE_SECONDS:
            headline += ", waiting for workers"
        elif seconds := self._seconds_left(schedule, {trial.id: x for trial, x in shares}):
            headline += f", about {_duration(seconds)} left"
        if self._live:
            with contextlib.suppress(OSError):
                self._live.update(self._picture(headline, running), refresh=True)
        else:
            parts = ", ".join(f"{trial.name} {share:.0%}" for trial, share in shares[:4])
            self.say(headline + (f" ({parts})" if parts else ""))

    def _seconds_left(self, schedule: Schedule, shares: dict[str, float]) -> float | None:
        reached = dict.fromkeys(schedule.ended, 1.0) | shares
        gained = sum(share - self._head_starts.get(key, 0) for key, share in reached.items())
        if not self._began or gained <= 0.005:
            return None
        left = self.to_do - gained - sum(self._head_starts.values())
        return (time.monotonic() - self._began) * max(0, left) / gained

    def _picture(self, headline: str, running: list[tuple[Trial, Report]]) -> RenderableType:
        table = Table.grid(padding=(0, 2))
        table.add_column(no_wrap=True, max_width=max(20, self._console.width - 36))
        for trial, now in running[:ROWS]:
            count = f"{now.position:,}/{now.batches:,}" if now.batches else "starting"
            bar = ProgressBar(now.batches or 1, now.position, width=16)
            table.add_row(Text(f"  {trial.name}"), bar, count)
        more = [Text(f"  and {len(running) - ROWS} more")] if len(running) > ROWS else []
        return Group(Text(headline, "bold"), table, *more)
