"""The actor that wraps a learner, as a Trainable of Ray Tune."""

import gc
import importlib
import os
import signal
import time
from typing import TYPE_CHECKING, Any

import ray
from ray import tune
from ray.experimental import internal_kv

from clsweep.orchestrator.cluster.copies import NodeReader
from clsweep.orchestrator.cluster.shards import shards_reader
from clsweep.orchestrator.store.status import TrialState
from clsweep.streams.dataset import Dataset
from clsweep.streams.shards import Reader

if TYPE_CHECKING:
    from clsweep.orchestrator.training.pack import Pack

POLL_SECONDS = 0.25


def _stop_key() -> str:
    return f"clsweep/stop/{ray.get_runtime_context().namespace}"


def ask_all_to_stop() -> None:
    """Tune's own stop gives an actor only seconds to save, so learners look for this flag."""
    internal_kv._internal_kv_put(_stop_key(), b"")


class LearnerActor(tune.Trainable):
    """Runs one pack of jobs at a time, a slice for each step. Tune keeps none of its state."""

    pack: Pack
    _is_ending = False
    """Whether this process has been sent SIGTERM."""

    def _setup_logdir(self) -> None:
        """Tune would make a folder for each trial and move into it. Nothing is written there."""

    def setup(self, config: dict[str, Any]) -> None:
        if home := os.environ.get("CLSWEEP_HOME"):  # A private Ray was started under another.
            os.environ["HOME"] = home
        self._stopping, self._polled = False, -POLL_SECONDS
        # Ray would turn SIGTERM into SystemExit in the middle of a batch.
        signal.signal(signal.SIGTERM, lambda number, frame: setattr(self, "_is_ending", True))
        signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTERM})
        self._readers: dict[str, Reader] = {}
        gc.disable()
        importlib.import_module("clsweep.orchestrator.training.pack")
        gc.freeze()  # With torch's objects set aside, a collection after each trial costs nothing.
        gc.enable()
        self.reset_config(config)

    def reset_config(self, new_config: dict[str, Any]) -> bool:
        from clsweep.orchestrator.training.pack import Pack  # Tune's own process needs no torch.

        self.pack = Pack(new_config["pack"], self._reader, capture=True)
        return True

    def step(self) -> dict[str, Any]:
        news = self.pack.advance(self._should_stop)
        is_over = not self.pack.running
        has_saved = is_over and any(one.state == TrialState.INTERRUPTED for one in news)
        if self._is_ending and has_saved:
            os._exit(1)  # If the run goes on, the jobs are tried again elsewhere.
        if is_over:
            gc.collect()  # A learner in a reference cycle would outlive its job.
        return {"news": news, "done": is_over}

    def _should_stop(self) -> bool:
        if self._is_ending:
            return True
        if not self._stopping and time.monotonic() - self._polled > POLL_SECONDS:
            self._stopping = internal_kv._internal_kv_exists(_stop_key())
            self._polled = time.monotonic()
        return self._stopping

    def _reader(self, dataset: Dataset) -> Reader:
        if dataset.id not in self._readers:
            reader = shards_reader(dataset, self.config["shards"])
            if self.config["is_joined"]:
                reader = NodeReader(dataset, reader).ask
            self._readers = {dataset.id: reader}
        return self._readers[dataset.id]
