"""Running is resuming. These run in the test's process; `end_to_end` has those about processes."""

import json
import os
import shutil
import time
from pathlib import Path

import numpy as np
import pytest

import clsweep
from clsweep.errors import InputError
from clsweep.files import Folder
from clsweep.orchestrator.store import claim
from clsweep.orchestrator.store.attempt import Attempt
from tests.helpers import invoke, outcome, random_images, run_here, states, status, sweep

pytestmark = pytest.mark.usefixtures("no_mirror")
EVERY_BATCH = {"checkpoint_seconds": 0, "retries": 1}


def files(pattern):
    return sorted(Path("out/trainings").rglob(pattern))


def stop_at(orders, batch, file):
    """Leave seed 0 with checkpoints up to `batch`, and give what an unbroken run gives."""
    run_here(file, out="unbroken")
    orders.give(0, batch, "raise cut")
    assert run_here(file)[0] == 1
    orders.clear()
    (orders.folder / "trace").unlink()
    return outcome("unbroken")


def test_a_finished_sweep_runs_nothing_and_keeps_only_final_weights(orders):
    run_here(sweep(run=EVERY_BATCH))
    assert run_here("sweep.yaml")[0] == invoke("resume", "out")[0] == 0
    assert len(orders.learnt()) == 24
    assert [file.name for file in files("*.pt")] == ["state.pt"] * 2


def test_more_seeds_and_grid_values_run_only_what_is_new(orders):
    run_here(sweep(seeds=3, grid={"learner.scale": [1]}))
    file = sweep(seeds=5, grid={"learner.scale": [2, 1]})
    assert "10 trials: 3 finished, 7 pending" in invoke("run", file, "--out", "out", "--dry-run")[1]
    run_here(file)
    assert len(orders.learnt()) == 10 * 12
    assert set(clsweep.results("out")["n"].to_pylist()) == {5}


def test_other_resources_and_a_moved_folder_rerun_nothing(orders):
    run_here(sweep())
    Path("out").rename("moved here")
    assert run_here(sweep(resources={"cpu": 0.5}, run={"shards": 5}), out="moved here")[0] == 0
    assert len(orders.learnt()) == 24


@pytest.mark.parametrize("change", ["setting", "data"])
def test_a_change_reuses_nothing_says_so_and_keeps_the_old_results(orders, change):
    def run(version):
        images, labels = random_images()
        np.savez("x.npz", x=images + version * (change == "data"), y=labels)
        scale = 1 + version * (change == "setting")
        return run_here(sweep(learner={"scale": scale}, stream={"dataset": "x.npz"}))[2], outcome(
            "out"
        )

    _, old = run(0)
    said, new = run(1)
    assert "2 trials with saved work will leave the table" in said
    assert new != old
    learnt = len(orders.learnt())
    assert run(0)[1] == old
    assert len(orders.learnt()) == learnt


def change_code(old="0.9 *", new="0.5 *"):
    Path("probe.py").write_text(Path("probe.py").read_text().replace(old, new))


def test_changed_code_stops_the_run_until_the_user_chooses():
    run_here(sweep(), "--only", "seed=0")
    change_code()
    with pytest.raises(InputError, match=r"code of probe:Probe has changed .* --rerun .* --keep"):
        run_here("sweep.yaml")
    assert states() == ["finished", "pending"]
    shutil.copytree("out", "kept")

    run_here("sweep.yaml", "--rerun")
    run_here("sweep.yaml", out="fresh")
    assert outcome("out") == outcome("fresh")
    assert len(files("result.json")) == 3

    assert "seeds differ in code" in run_here("sweep.yaml", "--keep", out="kept")[1]
    assert outcome("kept") != outcome("fresh")
    assert run_here("sweep.yaml", out="kept")[0] == 0
    run_here("sweep.yaml", "--rerun", out="kept")
    assert outcome("kept") == outcome("fresh")


def test_a_refused_run_leaves_the_folder_as_it_was():
    run_here(sweep(), "--only", "seed=0")
    before = Path("out/sweep.json").read_bytes()
    with pytest.raises(InputError, match="no node has that"):
        run_here("sweep.yaml", "resources.cpu=1000", "learner.scale=2")
    assert Path("out/sweep.json").read_bytes() == before


def test_a_checkpoint_of_another_state_version_restarts_its_trial(orders):
    expected = stop_at(orders, 7, sweep(run=EVERY_BATCH))
    change_code("class Probe(Learner):", "class Probe(Learner):\n    state_version = 2")
    assert "another state_version, so it starts again" in run_here("sweep.yaml", "--keep")[2]
    assert (orders.learnt(0), outcome("out")) == (list(range(12)), expected)


@pytest.mark.parametrize("pattern", ["*7-state.pt", "*7-curves.parquet", "checkpoint-*7.json"])
@pytest.mark.parametrize(
    "damage",
    [lambda file: file.write_bytes(file.read_bytes()[:-9]), lambda file: file.write_bytes(b"")],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(orders, pattern, damage):
    expected = stop_at(orders, 7, sweep(run=EVERY_BATCH))
    damage(*files(pattern))
    assert "falls back" in run_here("sweep.yaml")[2]
    assert (orders.learnt(0), outcome("out")) == (list(range(6, 12)), expected)


def test_a_run_cut_off_at_any_write_goes_on_to_the_same_end(monkeypatch):
    """As a kill would, this stops everything between any two files, in mid-checkpoint too."""

    class Killed(BaseException):
        pass

    def mortal(real):
        def act(self, name, *rest, **options):
            nonlocal lives
            lives -= name != "driver.json"
            if lives < 0 and name != "driver.json":
                raise Killed
            real(self, name, *rest, **options)

        return act

    file = sweep(
        seeds=1,
        run=EVERY_BATCH,
        stream={"dataset": "digits", "scenario": "iid", "batches_per_task": 4},
    )
    run_here(file, out="unbroken")
    for name in ("write", "delete"):
        monkeypatch.setattr(Folder, name, mortal(getattr(Folder, name)))
    for cut in range(100):
        lives = cut
        try:
            clsweep.run(file, out=str(cut), in_process=True)
            break
        except Killed:
            lives = 999
        assert clsweep.run(file, out=str(cut), in_process=True).finished
        assert outcome(str(cut)) == outcome("unbroken")
    assert 20 < cut < 99


def test_an_attempt_that_outlives_its_driver_harms_no_later_work(orders):
    expected = stop_at(orders, 7, sweep(run=EVERY_BATCH))
    attempt = min(Path("out/trainings", status()[0]["training"]).iterdir())
    zombie = Attempt(Folder.at("out"), attempt.parent.name, attempt.name)
    orders.give(0, 10, "raise cut")
    run_here("sweep.yaml")
    [newest] = files("checkpoint-*10.json")
    late = json.loads(newest.read_text()) | {"position": 11}
    zombie.checkpoint(late, {"state.pt": b"stale"}, previous=None)
    assert status()[0]["position"] == 10
    orders.clear()
    run_here("sweep.yaml")
    [result] = attempt.parent.glob("*/result.json")
    stale = json.loads(result.read_text()) | {"metrics": {}}
    zombie.finish(stale, {"state.pt": b"stale"})
    assert outcome("out") == expected


def test_one_failure_leaves_the_others_to_finish_and_is_retried_alone(orders):
    orders.give(1, 3, "raise no good")
    exit_status, table, said = run_here(sweep(seeds=6))
    assert exit_status == 1
    assert [(t["state"], t["attempts"]) for t in status()[:3]] == [
        ("finished", 1),
        ("failed", 1),
        ("finished", 1),
    ]
    assert "5 of 6" in table
    assert "seed 1: failed" in table
    assert f"ValueError: no good\n  Log: {status()[1]['log']}" in said
    assert "Traceback" in Path(status()[1]["log"]).read_text()
    orders.clear()
    before = len(orders.learnt())
    assert run_here("sweep.yaml")[0] == 0
    assert orders.learnt()[before:] == [(1, batch) for batch in range(12)]


def test_different_causes_are_each_shown(orders):
    orders.give(0, 1, "raise first cause")
    orders.give(1, 1, "raise second cause")
    for text in (run_here(sweep())[2], invoke("status", "out")[1]):
        assert (
            text.count(": ValueError: first cause") == text.count(": ValueError: second cause") == 1
        )


def test_a_learner_that_always_raises_stops_after_a_few(orders):
    orders.give("*", 0, "raise hopeless")
    exit_status, _, said = run_here(sweep(seeds=100))
    assert (exit_status, said.count("Traceback"), said.count(": ValueError: hopeless")) == (1, 1, 1)
    assert states().count("failed") < 10
    orders.clear()
    assert run_here("sweep.yaml")[0] == 0


def test_nan_and_infinity_are_flagged_and_not_retried(orders):
    orders.give(1, 4, "add nan")
    orders.give(3, 9, "add inf")
    exit_status, table, _ = run_here(sweep(seeds=5))
    assert states() == ["finished", "diverged", "finished", "diverged", "finished"]
    assert exit_status == 1
    assert "3 of 5" in table
    assert "seeds 1, 3: diverged" in table
    learnt = len(orders.learnt())
    assert run_here("sweep.yaml")[0] == 1
    assert len(orders.learnt()) == learnt


@pytest.mark.parametrize(("age", "blocks"), [(5, True), (31, False)])
def test_a_claim_from_another_host_lapses(age, blocks):
    run_here(sweep(), "--only", "seed=0")
    beat = {
        "token": "t",
        "host": ["elsewhere", 1],
        "pid": os.getpid(),
        "time": time.time() - age,
        "running": {},
    }
    Path("out/driver.json").write_text(json.dumps(beat))
    assert bool(claim.live_claim(Folder.at("out"))) == blocks
    if blocks:
        with pytest.raises(InputError, match=r"being run by process \d+ on elsewhere"):
            run_here("sweep.yaml")
    else:
        assert run_here("sweep.yaml")[0] == 0
