"""The ordinary ways to write PyTorch give right numbers, or fail at once and name the cause."""

import importlib
import os
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import clsweep
from clsweep.orchestrator.driver.plan import Plan
from clsweep.orchestrator.guards import contents
from clsweep.orchestrator.sweep import expand
from tests.helpers import ROOT, SMALL_CURL, command, invoke, outcome, run_here, status, sweep

pytestmark = pytest.mark.usefixtures("no_mirror", "orders")
RIGHT = ["Plain", "Dropout", "EmptyMean", "Talkative", "Meddler", "KeepsOutside"]
RIGHT += ["Normalised", "Taught", "Scikit", "Loaded", "Packaged"]
RIGHT += ["Hooked", "Aliased", "SavesItself"]
REFUSED = {
    "ByAddress": r"anchors is keyed by id",
    "Generating": r"RATES is a generator, which cannot be saved",
    "CountsTests": r"Scoring changed CONFIG",
    "ChangesItsCache": r"What the cached function projection gave has been changed",
    "Iterating": r"rates is a generator, which cannot be saved",
    "Forgetful": r"does not bring back self\.centroids",
    "LateSchedule": r"does not bring back self\.schedule",
    "LearnsFromTests": r"Scoring changed self\.centroids",
    "Distances": r"cluster gave float32 of the shape \(\d+,\).* one whole number for each image",
    "NanClusters": r"cluster gave float32",
    "ScorePerImage": r"class_scores gave .* shape \(\d+, 25\)\. It must give \(\d+, 5\)",
    "BareLoss": r"learn gave float32 of the shape \(\)\. It must give a dict of numbers",
    "LossPerImage": r"learn, for 'loss', gave float32 of the shape \(20,\)",
}
EVERY_BATCH = {"checkpoint_seconds": 0, "keep": "tasks"}


def habits(*names, **keys):
    for file in ("habits.py", "tangles.py"):
        shutil.copy(Path(__file__).with_name(file), ".")
    shutil.copytree(Path(__file__).with_name("lab"), "lab", dirs_exist_ok=True)
    others = {"curl": SMALL_CURL, "Packaged": "lab.method:Packaged"}
    tangles = re.findall(r"class (\w+)", Path("tangles.py").read_text())
    others |= {name: f"tangles.py:{name}" for name in tangles}
    learners = {name: others.get(name, f"habits.py:{name}") for name in names}
    return sweep(variants={name: {"learner": one} for name, one in learners.items()}, **keys)


def numbers(folder, config=None, seed=None):
    return [
        (row["seed"], row["metric"], row.get("step"), row["value"])
        for row in outcome(folder)
        if config in (None, row["config"]) and seed in (None, row["seed"])
    ]


def assert_refused(name, folder="out"):
    for trial in (one for one in status(folder) if one["config"] == name):
        assert (trial["state"], trial["attempts"]) == ("failed", 1)
        assert re.search(REFUSED[name], trial["error"])


@pytest.mark.parametrize("name", RIGHT)
def test_it_resumes_and_is_scored_later_to_the_bit(name, orders):
    file = habits(name, run=EVERY_BATCH)
    budgets = "grid.eval.labels_per_class=[5, 9]", "eval.skip=prequential_accuracy"
    assert run_here(file, *budgets, "run.checkpoint_seconds=60", "seeds=[1]", out="alone")[0] == 0
    for batch in (2, 7):
        orders.give(name, batch, "")
    run_here(file, "grid.eval.labels_per_class=[5]", budgets[1], "--only", "seed=1")
    assert status()[1]["attempts"] == 3
    assert run_here(file, *budgets)[0] == 0
    assert numbers("out", seed=1) == numbers("alone")


@pytest.mark.parametrize("name", REFUSED)
def test_what_cannot_be_right_fails_at_once(name):
    assert run_here(habits(name, seeds=1))[0] == 1
    assert_refused(name)
    [config] = expand.load("sweep.yaml").configs
    said = invoke("check", config.learner["name"])[1]
    assert re.search("FAIL  (?!it runs on (32x32|28x28))", said)


def test_an_iterator_that_hides_its_place_is_refused():
    Path("cycling.py").write_text(
        "import itertools, clsweep\n"
        "RATES = itertools.cycle([1, 2, 3])\n"
        "class Cycling(clsweep.Learner):\n"
        "    def learn(self, images): return {'rate': next(RATES)}\n"
        "    def embed(self, images): return images.flatten(1)\n"
    )
    assert run_here(sweep(learner={"name": "cycling.py:Cycling"}, seeds=1))[0] == 1
    assert "RATES is a cycle, which cannot be saved" in status()[0]["error"]


def test_a_data_loaders_workers_see_the_learners_classes():
    Path("loading.py").write_text(
        "import torch, clsweep\n"
        "class Rows(list): pass\n"
        "class Loading(clsweep.Learner):\n"
        "    def learn(self, images):\n"
        "        loader = torch.utils.data.DataLoader(Rows(images), 10, num_workers=1)\n"
        "        return {'seen': sum(map(len, loader))}\n"
        "    def embed(self, images): return images.flatten(1)\n"
    )
    assert run_here(sweep(learner={"name": "loading.py:Loading"}, seeds=1))[0] == 0
    assert {value for _, metric, _, value in numbers("out") if metric == "train/seen"} == {20}


@pytest.mark.slow
def test_on_ray_each_is_the_same_beside_all_the_others_and_after_a_kill(orders, monkeypatch):
    run_here(habits("curl", *RIGHT), out="here")
    for name in (
        "KeepsOutside",
        "Normalised",
        "Taught",
        "Scikit",
        "Loaded",
        "Packaged",
        "Hooked",
        "Aliased",
    ):
        orders.give(name, 7, "")
    monkeypatch.setenv("HABITS_KILL", "1")
    file = habits("Meddler", "curl", *RIGHT, *REFUSED, "Segfault", run=EVERY_BATCH | {"retries": 1})
    others = [f"{name} seed=0" for name in ("Segfault", *REFUSED)]
    clsweep.run(file, out="out", only=["curl", *RIGHT, *others])
    for name in ("curl", *RIGHT):
        assert numbers("out", name) == numbers("here", name), name
    trials = {trial["config"]: trial for trial in status() if trial["seed"] == 0}
    for name, message in REFUSED.items():
        assert re.search(message, trials[name]["error"])
    assert "Segmentation fault" in trials["Segfault"]["error"]
    assert re.search(r'habits\.py", line \d+ in learn', invoke("logs", "out", "Segfault seed=0")[1])
    log = invoke("logs", "out", "Talkative seed=1")[1]
    assert log.count("by logging") == log.count("by C") == 12


def test_a_package_travels_whole_before_it_has_run():
    run_here(habits("Packaged"), out="here")
    Plan.to_run(expand.load("sweep.yaml"), "out").write()
    shutil.rmtree("lab")
    assert clsweep.resume("out", in_process=True).finished
    assert outcome("out") == outcome("here")


@pytest.mark.parametrize("name", ["habits.py:KeepsOutside", "tangles.py:Aliased"])
def test_check_passes_a_learner_that_keeps_state_in_its_files(name):
    habits("Plain")
    said = invoke("check", name)[1]
    assert [line for line in said.splitlines() if "FAIL" in line and "it runs on" not in line] == []
    assert said.count("ok  ") == 5


def test_a_metric_sees_the_learners_variables_and_classes():
    run_here(habits("Aliased", seeds=1), "eval.metrics=tangles.py:calls")
    clsweep.evaluate("out", "eval.labels_per_class=9", in_process=True)
    values = [row["value"] for row in outcome("out") if row["metric"] == "calls"]
    assert values == [12] * 4


def test_dropout_does_not_reach_the_scores_nor_a_loaded_learner():
    run_here(habits("Plain", "Dropout"))
    assert numbers("out", "Dropout") == numbers("out", "Plain")
    images = torch.rand(3, 1, 8, 8)
    assert torch.equal(
        clsweep.load_learner("out", "Dropout seed=0").embed(images), images.flatten(1)
    )


@pytest.mark.parametrize("at_import", [False, True])
def test_one_learners_settings_reach_neither_another_nor_the_caller(at_import):
    run_here(habits("curl"), out="alone")
    file, here = habits("Meddler", "curl"), Path.cwd()
    if at_import:
        with Path("habits.py").open("a") as source:
            source.write("\ntorch.set_default_dtype(torch.float64)\n")
    assert run_here(file)[0] == 0
    assert numbers("out", "curl") == numbers("alone")
    assert (torch.get_default_dtype(), torch.is_grad_enabled()) == (torch.float32, True)
    assert (torch.get_float32_matmul_precision(), np.geterr()["under"]) == ("highest", "ignore")
    assert (Path.cwd(), "MEDDLED" in os.environ) == (here, False)


def test_an_installed_learner_is_imported_anew_and_the_callers_copy_is_left_alone(monkeypatch):
    file = habits("KeepsOutside")
    run_here(file, out="beside")
    Path("site").mkdir()
    shutil.copy("habits.py", "site/installed_habits.py")
    monkeypatch.syspath_prepend("site")
    own = importlib.import_module("installed_habits")
    run_here(file, "learner.name=installed_habits:KeepsOutside")
    assert outcome("out") == outcome("beside")
    assert (sys.modules["installed_habits"], own.SHIFT.any()) == (own, False)
    assert isinstance(clsweep.load_learner("out", "seed=0"), own.KeepsOutside)


def test_the_callers_settings_do_not_reach_a_trial():
    run_here(habits("curl"), out="alone")
    with torch.no_grad():
        assert run_here("sweep.yaml")[0] == 0
        assert not torch.is_grad_enabled()
    assert outcome("out") == outcome("alone")


def test_a_row_is_flagged_if_format_1_scored_some_seeds_in_training_mode():
    run_here(habits("Plain", "Dropout", seeds=1))
    for file in Path("out").rglob("result.json"):
        file.write_text(file.read_text().replace("since_format_1", "unknown"))
    notes = run_here("sweep.yaml", "seeds=2")[1].splitlines()
    assert [line for line in notes if "differ" in line] == [
        "Dropout: seeds differ in evaluation mode."
    ]


def test_a_scalar_that_is_nan_leaves_a_gap():
    assert run_here(habits("EmptyMean", seeds=1))[0] == 0
    steps = [step for _, metric, step, _ in numbers("out") if metric == "train/replay" and step]
    assert steps == list(range(7, 13))


def test_a_learner_that_diverges_keeps_its_last_good_state(orders):
    orders.give(0, 7, "add nan")
    run_here(sweep(seeds=1, run={"checkpoint_seconds": 0}))
    assert re.search(
        r"loss is nan after 7 batches, and .*mean.* is not finite", status()[0]["error"]
    )
    newest = max(Path("out").rglob("checkpoint-*-state.pt"))
    assert torch.load(newest)["learner"]["mean"].isfinite().all()


def test_in_process_an_error_is_on_the_terminal_and_open_to_a_debugger(orders):
    orders.give(0, 3, "raise no good")
    assert "raise ValueError(detail)\nValueError: no good" in run_here(sweep(seeds=1))[2]
    assert (status()[0]["attempts"], str(sys.last_value)) == (1, "no good")
    done = command("run", "sweep.yaml", "--pdb", "--out", "out", input="p self.batches + 100\nc\n")
    assert (done.returncode, "103" in done.stdout) == (1, True)


def test_logging_reaches_the_log_in_process_too():
    said = run_here(habits("Talkative", seeds=1))[2]
    assert invoke("logs", "out", "seed=0")[1].count("by logging") == said.count("by logging") == 12


def test_the_manuals_learners_keep_the_contract():
    blocks = re.findall(
        r"```python\n(.*?)```", (ROOT / "docs/own-learner.md").read_text(), re.DOTALL
    )
    Path("manual.py").write_text("\n".join(blocks))
    assert invoke("check", "manual.py:Autoencoder")[0] == 0
    learner = SMALL_CURL | {"name": "manual.py:EveryOtherBatch"}
    assert run_here(sweep(learner=learner, run=EVERY_BATCH, seeds=1))[0] == 0


def test_a_subclass_of_a_built_in_must_save_what_it_adds():
    Path("mine.py").write_text(
        """
from clsweep.learners.curl.learner import Curl
from clsweep.learners.kiera.learner import Kiera

class Same(Curl):
    pass

class Also(Kiera):
    pass

class Counting(Curl):
    def learn(self, images):
        self.count = getattr(self, "count", 0) + 1
        return super().learn(images)
"""
    )
    variants = {
        name: {"learner": SMALL_CURL | {"name": f"mine.py:{name}"}} for name in ("Same", "Counting")
    }
    variants["Also"] = {"learner": {"name": "mine.py:Also", "chunk": 40, "opening_epochs": 2}}
    variants["curl"] = {"learner": SMALL_CURL}
    run_here(sweep(variants=variants, seeds=1, run=EVERY_BATCH))
    assert [trial["state"] for trial in status()] == ["finished", "failed", "finished", "finished"]
    assert "does not bring back self.count" in status()[1]["error"]
    assert numbers("out", "Same") == numbers("out", "curl")


def test_a_change_or_a_nan_is_found_in_a_long_list_of_tensors():
    memory = [torch.full((2, 2), float(number)) for number in range(250)]
    before = contents.digests({"memory": memory})
    memory[249][1, 1] = float("nan")
    assert contents.differences(before, contents.digests({"memory": memory})) == ["memory[200:300]"]
    assert contents.not_finite({"memory": memory}) == ["memory[200:300]"]
