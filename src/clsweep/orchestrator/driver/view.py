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

from clsweep.orchestrator.driver.schedule import Schedule
from clsweep.orchestrator.sweep.records import Trial
from clsweep.orchestrator.trial.job import Report

ROWS, LINE_SECONDS = 12, 30


def say(text: str) -> None:
    with contextlib.suppress(OSError):  # A closed terminal or a full disk must not end a sweep.
        Console(stderr=True).print(Text(text), soft_wrap=True)


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


class View:
    def __init__(self, name: str, total: int, to_do: int, animate: bool) -> None:
        self.name, self.total, self.to_do = name, total, to_do
        self._console = Console(stderr=True)
        self._live = (
            Live(console=self._console, transient=True, auto_refresh=False)
            if animate and self._console.is_terminal
            else None
        )
        self._began: float | None = None
        self._shown = time.monotonic()
        self._told: set[str] = set()
        self._states: Counter[str] = Counter()
        self._head_starts: dict[str, float] = {}

    @contextlib.contextmanager
    def showing(self) -> Iterator[None]:
        with self._live or contextlib.nullcontext():
            if self._live:
                self._live.update(Text(f"{self.name}: starting"), refresh=True)
            yield

    def say(self, text: str) -> None:
        if self._live:
            self._console.print(Text(text), soft_wrap=True)
        else:
            say(text)

    def resumes(self, trial: Trial, share: float) -> None:
        """Work done by an earlier run says nothing about this run's pace."""
        self._head_starts[trial.id] = share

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
            self._once(f"again {report.error}", f"{trial.name} was cut short, and is tried again.")

    def _once(self, key: str, text: str) -> None:
        if key not in self._told:
            self._told.add(key)
            self.say(text)

    @property
    def _done(self) -> int:
        return self.total - self.to_do + self._states["finished"] + self._states["diverged"]

    def refresh(self, schedule: Schedule) -> None:
        if time.monotonic() - self._shown < (0.5 if self._live else LINE_SECONDS):
            return
        self._shown = time.monotonic()
        running = [(one.job.trial, one.report) for one in schedule.running.values() if one.report]
        shares = [report.position / (report.batches or 1) for _, report in running]
        counts = (
            f"{self._done} of {self.total} done, {len(running)} running, {self._states['failed']} "
            "failed"
        )
        headline = f"{self.name}: {counts}{self._time_left(schedule, shares)}"
        if self._live:
            self._live.update(self._picture(headline, running), refresh=True)
        else:
            parts = [
                f"{trial.name} {share:.0%}"
                for (trial, _), share in zip(running[:4], shares, strict=False)
            ]
            self.say(headline + (f" ({', '.join(parts)})" if parts else ""))

    def _time_left(self, schedule: Schedule, shares: list[float]) -> str:
        if not shares and any(time.time() - one.moved > 5 for one in schedule.issued.values()):
            return ", waiting for workers"
        reached = len(schedule.ended) + sum(shares)
        begun = [
            key for key in self._head_starts if key in schedule.ended or key in schedule.issued
        ]
        gained = reached - sum(self._head_starts[key] for key in begun)
        if not self._began or gained <= 0.005:
            return ""
        left = self.to_do - gained - sum(self._head_starts.values())
        return f", about {duration((time.monotonic() - self._began) * max(0, left) / gained)} left"

    def _picture(self, headline: str, running: list[tuple[Trial, Report]]) -> RenderableType:
        table = Table.grid(padding=(0, 2))
        table.add_column(no_wrap=True, max_width=max(20, self._console.width - 48))
        for trial, report in running[:ROWS]:
            count = f"{report.position:,}/{report.batches:,}" if report.batches else "starting"
            table.add_row(
                Text(f"  {trial.name}"),
                ProgressBar(report.batches or 1, report.position, 24),
                count,
            )
        more = [Text(f"  and {len(running) - ROWS} more")] if len(running) > ROWS else []
        return Group(Text(headline, "bold"), table, *more)
