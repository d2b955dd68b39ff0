"""`logs`, `status`, `clean`, `export`, and the trials that have left the table."""

import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import clsweep
from clsweep.errors import InputError
from clsweep.files import Folder
from tests.helpers import invoke, outcome, run_here, started, states, status, sweep, wait_for

pytestmark = pytest.mark.usefixtures("no_mirror")


def names(pattern="*"):
    return sorted(path for path in Path("out").rglob(pattern) if path.is_file())


def change_code():
    Path("probe.py").write_text(Path("probe.py").read_text().replace("0.9 *", "0.5 *"))


def test_logs_has_every_attempt_of_one_trial(orders):
    orders.give(1, 3, "raise no good")
    run_here(sweep(grid={"eval.labels_per_class": [2, 5]}), "--only", "seed=1")
    orders.clear()
    run_here("sweep.yaml", "--only", "seed=1")
    log = invoke("logs", "out", "seed=1")[1]
    assert (log.count("ValueError: no good"), log.endswith("Finished.\n")) == (1, True)
    assert invoke("logs", "out", status()[1]["id"][:6], "--follow")[1] == log
    for pattern, message in (("*=5", "matches 2 trials"), ("seed=0", "pending, and has no log")):
        with pytest.raises(InputError, match=message):
            invoke("logs", "out", pattern)


@pytest.mark.slow
def test_a_running_trial_shows_its_scalars_and_can_be_followed_to_its_end(orders):
    orders.give(0, 2, "sleep 1.1")
    orders.give(0, 3, "wait")
    orders.give(1, 0, "wait")
    with started("run", sweep(), "--in-process", "--out", "out"):
        wait_for(lambda: 3 in orders.learnt(0) and status()[0]["scalars"])
        assert f"loss={status()[0]['scalars']['loss']:.4g}" in invoke("status", "out")[1]
        with pytest.raises(InputError, match="being run"):
            invoke("clean", "out", "--yes")
        arguments = [sys.executable, "-m", "clsweep", "logs", "out", "seed=0", "--follow"]
        with subprocess.Popen(arguments, stdout=subprocess.PIPE, text=True) as logs:
            assert "seed=0 on" in logs.stdout.readline()
            assert logs.poll() is None
            (orders.folder / "0-3").unlink()
            assert logs.stdout.read().endswith("Finished.\n")
        assert (logs.returncode, states()[1] != "finished") == (0, True)


def test_trials_that_left_the_table_are_listed_and_reported_on_request():
    run_here(sweep(seeds=3))
    old = clsweep.results("out").to_pylist()[0]
    run_here("sweep.yaml", "learner.scale=2", "seeds=2")
    assert len(status()) == 2
    assert invoke("status", "out", "--all")[1].count("scale=1 (left the table)") == 3
    rows = clsweep.results("out", dropped=True).to_pylist()
    assert old | {"config": "probe:Probe scale=1 (left the table)", "learner.scale": 1} in rows
    assert "left the table" not in invoke("report", "out")[1]


def test_clean_lists_first_and_frees_only_what_the_table_does_not_need(orders):
    run_here(sweep(run={"keep": "tasks"}), "learner.scale=2")
    run_here("sweep.yaml")
    change_code()
    run_here("sweep.yaml", "--rerun")
    Path("out/notes.txt").write_text("mine")
    before, expected = names(), outcome("out")
    listed = invoke("clean", "out")[1]
    assert (names(), "Nothing was deleted" in listed) == (before, True)
    assert listed.count("left the table") == listed.count("--rerun set aside") == 2
    assert listed.count("the copy of code") == 1

    invoke("clean", "out", "--yes")
    assert (len(names("*.pt")), len(names("result.json")), len(names("probe.py"))) == (4, 2, 1)
    assert len(list(Path("out/trainings").iterdir())) == 2
    assert "nothing to free" in invoke("clean", "out")[1]
    for keep, left in (("final", 2), ("none", 0)):
        invoke("clean", "out", "--keep", keep, "--yes")
        assert len(names("*.pt")) == left
    learnt = len(orders.learnt())
    assert run_here("sweep.yaml")[0] == 0
    assert (outcome("out"), len(orders.learnt())) == (expected, learnt)
    assert Path("out/notes.txt").exists()


def test_clean_leaves_a_half_run_trial_all_that_it_goes_on_from(orders):
    orders.give(0, 8, "raise cut")
    run_here(sweep(run={"keep": "tasks", "checkpoint_seconds": 0, "retries": 1}, seeds=1))
    assert "nothing to free" in invoke("clean", "out", "--keep", "none")[1]


def test_a_clean_that_is_cut_off_anywhere_harms_no_result(monkeypatch):
    run_here(sweep(seeds=2))
    change_code()
    run_here("sweep.yaml", "--rerun", "seeds=1")
    expected, delete, cuts = outcome("out"), Folder.delete, 0

    def delete_one(folder, name):
        delete(folder, name)
        if name != "driver.json":
            raise KeyboardInterrupt

    monkeypatch.setattr(Folder, "delete", delete_one)
    while "nothing to free" not in invoke("clean", "out", "--yes")[1]:
        assert outcome("out") == expected
        assert clsweep.results("out", dropped=True)
        cuts += 1
    assert cuts > 10


@pytest.mark.parametrize(
    "forms", [("table", "csv", "latex"), pytest.param(("html",), marks=pytest.mark.slow)]
)
def test_an_export_gives_the_same_reports(orders, forms):
    files = ("my sweep.zip", "sweep.tar.gz")
    orders.give(2, 7, "raise cut")
    run_here(sweep(seeds=3, run={"checkpoint_seconds": 0, "keep": "tasks"}))
    invoke("evaluate", "out", "eval.labels_per_class=9", "--in-process")
    for file in files:
        invoke("export", "out", file)
    expected = [invoke("report", "out", "--format", form)[1] for form in forms]
    positions, log = [trial["position"] for trial in status()], invoke("logs", "out", "seed=2")[1]
    Path("out").rename("gone")
    for file in files:
        assert [invoke("report", file, "--format", form)[1] for form in forms] == expected
        assert [trial["position"] for trial in status(file)] == positions
        assert (outcome(file), invoke("logs", file, "seed=2")[1]) == (outcome("gone"), log)
        with pytest.raises(InputError, match="is an archive"):
            invoke("resume", file)


def test_an_export_has_no_states_and_replaces_nothing():
    run_here(sweep())
    invoke("export", "out", "a.zip")
    assert not [name for name in zipfile.ZipFile("a.zip").namelist() if name.endswith(".pt")]
    for file, message in (("a.zip", "exists"), ("a.rar", r"\.zip, "), ("no/a.zip", "not a folder")):
        with pytest.raises(InputError, match=message):
            invoke("export", "out", file)
    Path("b.zip").write_bytes(Path("a.zip").read_bytes()[:-30])
    with pytest.raises(InputError, match="cannot be unpacked"):
        invoke("report", "b.zip")
