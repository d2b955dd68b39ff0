"""Carry out several jobs in one process, so that their kernels overlap on a GPU.

Processes take turns on a GPU, but the streams of one process run side by side. Each job has a
stream and graphs of its own, and so the same kernels and bits as it would have alone.
"""

import contextlib
from collections.abc import Callable, Sequence
from functools import partial

import torch

from clsweep.learners.turns import take_turns
from clsweep.orchestrator.store.status import TrialState
from clsweep.orchestrator.training import runtime
from clsweep.orchestrator.training.job import Job, Progress, size_of
from clsweep.orchestrator.training.worker import Worker
from clsweep.streams.dataset import Dataset
from clsweep.streams.shards import Reader


class Pack:
    """One job, or several of one size whose learners are `packable`."""

    def __init__(
        self, jobs: Sequence[Job], reader: Callable[[Dataset], Reader], capture: bool
    ) -> None:
        """See `Worker` for `capture`."""
        self.jobs = jobs
        self.running = [Worker(job, reader, capture) for job in jobs]
        self._streams: dict[Worker, torch.cuda.Stream] = {}
        self._context = contextlib.ExitStack()
        self._has_begun = False

    def advance(self, should_stop: Callable[[], bool]) -> list[Progress]:
        """Work for about a second, and give the news of each job that was running."""
        workers = self.running
        with workers[0].watched():  # A process has only one such timer.
            if len(self.jobs) == 1:
                news = [workers[0].advance(should_stop)]
            else:
                if not self._has_begun:
                    self._begin()
                slices = [partial(worker.advance, should_stop) for worker in workers]
                news = take_turns(slices, [self._streams.get(worker) for worker in workers])
        self.running = [
            worker
            for worker, progress in zip(workers, news, strict=True)
            if progress.state == TrialState.RUNNING
        ]
        if not self.running:
            self.close()
        return news

    def _begin(self) -> None:
        """What a job would do to the process for itself is done once for all."""
        self._has_begun, (_, gpu) = True, size_of(self.jobs)
        device = self._context.enter_context(runtime.configured(self.jobs[0].threads, gpu))
        for worker in self.running:
            worker.shared_device = device
        if device.type == "cuda":
            self._context.callback(torch.cuda.set_stream, torch.cuda.current_stream())
            self._streams = {worker: torch.cuda.Stream() for worker in self.running}

    def close(self) -> None:
        for worker in self.running:
            worker.close()
        self._context.close()
