"""No signal, pipe or terminal loses work."""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from clsweep.orchestrator.driver.plan import Plan
from clsweep.orchestrator.driver.schedule import Schedule
from clsweep.orchestrator.store.history import History
from clsweep.orchestrator.store.status import TrialState
from clsweep.orchestrator.sweep import expand
from clsweep.orchestrator.training.job import Capacity, Progress
from tests.helpers import descendants, invoke, started, status, sweep, wait_for

RARELY = {"checkpoint_seconds": 1e6}


@pytest.mark.slow
def test_ctrl_c_saves_although_the_pipe_has_closed(orders):
    orders.give(0, 3, "wait")
    file = sweep(seeds=1, run=RARELY)
    source = Path("probe.py").read_text()
    Path("probe.py").write_text(
        source.replace("self.batches += 1", "self.batches += 1; print('.')")
    )
    arguments = [sys.executable, "-u", "-m", "clsweep", "run", file, "--in-process", "--out", "out"]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as driver:
        wait_for(lambda: 3 in orders.learnt(0))
        driver.stdout.close()
        driver.send_signal(signal.SIGINT)
        time.sleep(0.5)
        orders.clear()
        assert driver.wait(60) == 130
    assert [(trial["state"], trial["position"]) for trial in status()] == [("interrupted", 4)]


def test_sigterm_to_every_process_saves(orders):
    orders.give("*", 3, "wait")
    with started("run", sweep(run=RARELY, resources={"cpu": 0.5}), "--out", "out") as driver:
        wait_for(lambda: 3 in orders.learnt(0) and 3 in orders.learnt(1))
        for process in [*descendants(driver), driver]:
            os.kill(process.pid, signal.SIGTERM)
        time.sleep(3)
        orders.clear()
        assert driver.wait(60) == 130
    found = [(trial["state"], trial["position"], trial["error"]) for trial in status()]
    assert found == [("interrupted", 4, None)] * 2


@pytest.mark.slow
def test_sigterm_to_a_learner_alone_repeats_no_batch_and_is_named_in_its_log(orders):
    orders.give(0, 3, "wait")
    with started("run", sweep(run=RARELY, seeds=1), "--out", "out") as driver:
        wait_for(lambda: 3 in orders.learnt(0))
        [actor] = descendants(driver, "ray::ResourceTrainable")
        actor.terminate()
        orders.clear()
        assert driver.wait(120) == 0
    assert orders.learnt(0) == list(range(12))
    assert "Ended because its worker was sent SIGTERM" in invoke("logs", "out", "seed=0")[1]


def test_a_stop_is_heeded_during_a_storage_fault(monkeypatch):
    plan = Plan.to_run(expand.load(sweep(seeds=1)), "out")
    plan.write()
    plan.stage_data(for_cluster=False)
    schedule, tries = Schedule(plan), []
    schedule.begin(Capacity([(1, 0)]))
    [[job]] = schedule.take()

    def fault(history):
        tries.append(history)
        raise OSError("no route")

    monkeypatch.setattr(History, "reread", fault)
    schedule.should_stop = lambda: bool(tries)
    assert schedule.update(Progress(job.work.id, TrialState.FAILED)).state == "interrupted"
    assert len(tries) == 2


@pytest.mark.slow
def test_a_hung_trial_leaves_its_stack_and_is_tried_again(orders):
    orders.give(0, 3, "wait")
    file = sweep(seeds=1, run={"hang_seconds": 10, "checkpoint_seconds": 0, "retries": 1})
    with started("run", file, "--out", "out") as driver:
        assert driver.wait(240) == 1
    (trial,) = status()
    assert "it finished no batch within run.hang_seconds" in trial["error"]
    assert "in _obey" in Path(trial["log"]).read_text()
    assert orders.learnt(0) == [0, 1, 2, 3, 3]
