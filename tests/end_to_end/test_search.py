"""Searches on Ray: other workers, another order, and kills change nothing."""

import random
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from sklearn.datasets import load_digits

import clsweep
from tests.end_to_end.test_chaos import victims_of
from tests.helpers import ROOT, command, invoke, kill, mlflow_runs, outcome, started, wait_for
from tests.search.sweeps import hill_sweep, tried


def results_saved():
    return len(list(Path("out").glob("trainings/*/*/result.json")))


def run_under_fire(file, targets, chance):
    """Each kill comes soon after another result has been saved."""
    targets = list(targets)
    while targets:
        with started("run", file, "--out", "out") as driver:
            while targets and driver.poll() is None:
                before = results_saved()
                wait_for(lambda: driver.poll() is not None or results_saved() > before)  # noqa: B023
                time.sleep(chance.uniform(0, 0.3))
                assert driver.poll() is None, Path("driver.log").read_text()
                if victims := victims_of(targets[0], driver, chance):
                    targets.pop(0)
                    kill(victims)
                    time.sleep(0.2)
                    if any(victim is driver for victim in victims):
                        driver.wait()  # On a busy machine it takes longer to die.
            if not targets and driver.wait(900) == 0:
                return
    assert command("resume", "out", timeout=900).returncode == 0


def proposals(folder):
    return {file.name: file.read_text() for file in Path(folder).glob("search/*/*.json")}


@pytest.mark.slow
def test_three_workers_and_a_kill_give_what_one_process_does():
    """The larger x, the longer a trial takes, so they end out of order."""
    file = hill_sweep({"pause": 0.15}, resources={"cpu": 0.6})
    run_under_fire(file, ["learner"], random.Random(0))
    clsweep.run(file, out="alone", in_process=True)
    assert proposals("out") == proposals("alone")
    assert tried("out", per_seed=True) == tried("alone", per_seed=True)
    assert outcome("out") == outcome("alone")
    assert [run.info.status for run in mlflow_runs("out")[1]] == ["FINISHED"] * 19


@pytest.mark.slow
def test_one_file_tunes_three_learners_on_two_data_sets_through_kills_to_a_papers_table():
    shutil.copy(ROOT / "examples/online_kmeans.py", ".")
    shutil.copy(ROOT / "examples/search.yaml", ".")
    digits = load_digits()
    np.savez("small.npz", x=(15 * digits.images[:, 1:7, 1:7]).astype(np.uint8), y=digits.target)
    Path("short.yaml").write_text("""
base: search.yaml
seeds: 2
search: {samples: 11, seeds: 2}
run: {checkpoint_seconds: 0.2, retries: 20}
grid: {data: {digits: {stream.dataset: digits}, small: {stream.dataset: small.npz}}}
""")
    chance = random.Random(1)
    targets = ["everything", "driver", "ray", "shard", *["learner"] * 4]
    run_under_fire("short.yaml", chance.sample(targets, len(targets)), chance)
    assert clsweep.run("short.yaml", out="unbroken", in_process=True).finished
    assert proposals("out") == proposals("unbroken")
    assert tried("out", per_seed=True) == tried("unbroken", per_seed=True)
    assert outcome("out") == outcome("unbroken")
    assert len(tried()) == 3 * 2 * 11
    assert {run.info.status for run in mlflow_runs("out", name="short")[1]} == {"FINISHED"}

    table = invoke("report", "out", "--columns", "data", "--format", "latex")[1]
    assert "CURL, KIERA and Online k-means: tuned for" in table
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{table}\end{{document}}"
    )
    if shutil.which("pdflatex"):
        compiled = subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], capture_output=True)
        assert (compiled.returncode, b"Overfull" in compiled.stdout) == (0, False)
