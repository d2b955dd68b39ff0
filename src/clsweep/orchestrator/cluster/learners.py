"""The actor that wraps a learner, as a Trainable of Ray Tune."""

import contextlib
import gc
import importlib
import os
import signal
import threading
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
    _is_asked_to_stop = False
    _is_between_slices = False
    """Whether the pack has begun, and waits for Tune's next step."""

    def _setup_logdir(self) -> None:
        """Tune would make a folder for each trial and move into it. Nothing is written there."""

    def setup(self, config: dict[str, Any]) -> None:
        if home := os.environ.get("CLSWEEP_HOME"):  # A private Ray was started under another.
            os.environ["HOME"] = home
        threading.Thread(target=self._watch_flag, args=(_stop_key(),), daemon=True).start()
        signal.signal(signal.SIGTERM, self._on_sigterm)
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
        self._is_between_slices = False
        news = self.pack.advance(lambda: self._is_ending or self._is_asked_to_stop)
        is_over = not self.pack.running
        self._is_between_slices = not is_over
        is_unfinished = not is_over or any(one.state == TrialState.INTERRUPTED for one in news)
        if self._is_ending and is_unfinished:
            self._save_and_exit()
        if is_over:
            gc.collect()  # A learner in a reference cycle would outlive its job.
        return {"news": news, "done": is_over}

    def _on_sigterm(self, number: int, frame: Any) -> None:
        """Ray's own handler would raise SystemExit in the middle of a batch."""
        self._is_ending = True
        if self._is_between_slices:  # Tune may be ending too, and never ask for another step.
            self._save_and_exit()

    def _save_and_exit(self) -> None:
        """If the run goes on, the jobs are tried again elsewhere."""
        self._is_between_slices = False
        if self.pack.running:
            self.pack.advance(should_stop=lambda: True)
        os._exit(1)

    def _watch_flag(self, key: str) -> None:
        """In a thread, since a question to a head that has gone blocks for a minute or more."""
        while not self._is_asked_to_stop:
            with contextlib.suppress(ray.exceptions.RayError):
                self._is_asked_to_stop = internal_kv._internal_kv_exists(key)
            time.sleep(POLL_SECONDS)

    def _reader(self, dataset: Dataset) -> Reader:
        if dataset.id not in self._readers:
            reader = shards_reader(dataset, self.config["shards"])
            if self.config["is_joined"]:
                reader = NodeReader(dataset, reader).ask
            self._readers = {dataset.id: reader}
        return self._readers[dataset.id]
