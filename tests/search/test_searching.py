"""Whole searches, in this process."""

import csv
import io
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from sklearn.datasets import load_digits

import clsweep
from clsweep.errors import InputError
from clsweep.orchestrator.driver.plan import Plan
from clsweep.orchestrator.driver.schedule import Schedule
from clsweep.orchestrator.mirror.sync import Mirror
from clsweep.orchestrator.search import searchers
from clsweep.orchestrator.store.folder import SweepFolder
from clsweep.orchestrator.sweep import expand
from tests.helpers import invoke, mlflow_runs, outcome, random_images, run_here, status
from tests.search.sweeps import hill_sweep, tried, winner

quietly = pytest.mark.usefixtures("no_mirror")


def attempts(folder="out"):
    return [
        json.loads(file.read_text()) for file in Path(folder).glob("trainings/*/*/attempt.json")
    ]


def edit(old, new):
    text = Path("hill.py").read_text()
    assert old in text
    Path("hill.py").write_text(text.replace(old, new))


@quietly
def test_one_command_tunes_and_then_tests_the_winner_on_fresh_seeds(orders):
    code, table, _ = run_here(hill_sweep())
    best, samples = winner(), tried()
    assert (code, len(samples), sorted(one["n"] for one in samples)[-4:]) == (0, 12, [1, 2, 3, 3])
    assert best["mean"] == max(one["mean"] for one in samples if one["n"] == 3)
    splits = {
        (one["seed"], config["eval"]["split"]) for one in attempts() for config in one["configs"]
    }
    assert splits == {(0, "test"), (1, "test"), *((1_000_000 + n, "validation") for n in range(3))}
    assert len(orders.learnt()) == 12 + 3 + 2 + 2

    fixed = {key: best[key] for key in ("learner.x", "learner.size")}
    clsweep.run(
        "sweep.yaml", fixed | {"eval.metrics": "hill.py:height"}, out="fixed", in_process=True
    )
    assert outcome("out") == outcome("fixed")
    [test] = [
        one["mean"] for one in clsweep.results("out").to_pylist() if one["metric"] == "height"
    ]
    assert table.splitlines()[-3].split()[-5:] == (
        f"12 17 {best['mean']:.2f} {test:.2f} {test - best['mean']:+.2f}".split()
    )
    learner = clsweep.load_learner("out", "seed=0")
    assert (learner.settings.x, learner.settings.twice) == (
        best["learner.x"],
        2 * best["learner.x"],
    )
    assert (run_here("sweep.yaml")[0], len(orders.learnt())) == (0, 21)


@quietly
def test_the_test_images_have_no_say():
    digits, found = load_digits(), []
    images = (digits.images * 15).astype(np.uint8)
    for name, test in (("a", images[1500:]), ("b", 255 - images[1500:])):
        arrays = {"x_train": images[:1500], "y_train": digits.target[:1500]}
        np.savez(name, x_test=test, y_test=digits.target[1500:], **arrays)
        run_here(hill_sweep(search={"metric": "accuracy"}), f"stream.dataset={name}.npz", out=name)
        found.append(tried(name, per_seed=True))
    assert found[0] == found[1]
    assert outcome("a") != outcome("b")


@quietly
def test_lower_may_be_better():
    run_here(hill_sweep(), out="up")
    run_here(hill_sweep(search={"metric": "hill.py:depth"}), out="down")
    up, down = winner("up"), winner("down")
    assert (up["sample"], up["mean"]) == (down["sample"], -down["mean"])


@quietly
def test_more_samples_give_what_a_longer_search_would_and_train_nothing_twice(orders):
    run_here(hill_sweep())
    run_here("sweep.yaml", "search.samples=20")
    assert len(orders.learnt()) == len(list(Path("out/trainings").iterdir()))
    run_here("sweep.yaml", "search.samples=20", out="long")
    assert (tried(per_seed=True), outcome("out")) == (tried("long", per_seed=True), outcome("long"))


@quietly
def test_a_failure_holds_the_row_up_and_the_folder_alone_carries_on(monkeypatch):
    run_here(hill_sweep(), out="whole")
    with monkeypatch.context() as patch:
        patch.setenv("PROBE_ORDERS", "no such folder")
        code, table, said = run_here("sweep.yaml")
    assert (code, len(tried())) == (1, 6)
    assert "its search has no winner" in table
    assert "it waits for hill:Hill sample=0 seed=1000000, with size=" in said
    Path("hill.py").unlink()
    assert clsweep.resume("out", in_process=True).finished
    assert (tried(per_seed=True), outcome("out")) == (
        tried("whole", per_seed=True),
        outcome("whole"),
    )


@quietly
def test_recorded_proposals_win_over_a_searcher_that_has_changed(monkeypatch):
    run_here(hill_sweep())
    before = [one["learner.x"] for one in tried()]
    monkeypatch.setitem(searchers.TPE_OPTIONS, "n_startup_trials", 1)
    assert run_here("sweep.yaml", "search.samples=14")[0] == 0
    run_here("sweep.yaml", out="other")
    assert [one["learner.x"] for one in tried()][:12] == before
    assert [one["learner.x"] for one in tried("other")] != before


@quietly
def test_what_diverges_or_is_refused_counts_as_worst():
    space = {"learner.x": {"uniform": [0, 1]}, "learner.size": {"choice": [4, 7]}}
    code, _, _ = run_here(hill_sweep({"diverges_above": 0.7}, {"space": space, "samples": 20}))
    for one in tried():
        assert (one["state"] == "diverged") == (one["learner.x"] > 0.7)
        assert (one["state"] == "refused") == (one["learner.size"] == 7 and one["learner.x"] < 0.5)
    assert (code, {"diverged", "refused"} <= {one["state"] for one in tried()}) == (0, True)
    assert "size 7 needs a larger x" in invoke("report", "out", "--search")[1]
    code, _, said = run_here(hill_sweep({"diverges_above": -1}), out="none")
    assert (code, "each of its 12 samples counts as worst" in said) == (1, True)


@quietly
@pytest.mark.slow
def test_a_sample_that_raises_counts_as_worst_only_on_request(orders):
    code, _, said = run_here(hill_sweep({"raises_above": 0.6}))
    assert (code, "set search.failures=worst" in said) == (1, True)
    assert run_here("sweep.yaml", "search.failures=worst")[0] == 0
    run_here(hill_sweep({"diverges_above": 0.6}), out="diverging")
    assert [one["mean"] for one in tried()] == [one["mean"] for one in tried("diverging")]
    trained = len(orders.learnt())
    assert (invoke("resume", "out", "--in-process")[0], len(orders.learnt())) == (0, trained)


@quietly
@pytest.mark.parametrize("option", ["--rerun", "--force"])
@pytest.mark.parametrize("raises_above", [0.2, -1])
@pytest.mark.slow
def test_what_counted_as_worst_for_raising_is_tried_again_once_it_is_mended(option, raises_above):
    search = {"failures": "worst", "samples": 8, "seeds": 2, "parallel": 1}
    run_here(hill_sweep({"raises_above": raises_above}, search))
    assert len(tried()) == 8
    edit('raise ValueError("too steep")', "pass")
    assert run_here("sweep.yaml", option)[0] == 0
    run_here("sweep.yaml", out="new")
    assert tried() == tried("new")


@quietly
def test_a_search_that_mixes_versions_is_flagged():
    run_here(hill_sweep(search={"samples": 3, "seeds": 1}))
    assert "differ" not in invoke("report", "out")[1]
    edit("x - 0.3", "x - 0.8")
    run_here("sweep.yaml", "search.samples=4", "--keep")
    for options in ([], ["--search"]):
        assert "the trials of its search differ in code" in invoke("report", "out", *options)[1]


def test_a_search_that_has_only_begun_can_be_read_and_mirrored():
    plan = Plan.to_run(expand.load(hill_sweep()), "out")
    plan.write()
    Schedule(plan).take_on_search_work()
    assert [one["state"] for one in status()] == ["pending"] * 8
    assert {one["state"] for one in tried()} == {"pending"}
    assert "8 pending" in run_here("sweep.yaml", "--dry-run")[1]
    assert "nothing to free" in invoke("clean", "out")[1]
    mirror = Mirror(SweepFolder("out"))
    assert len([*mirror.everything(set()), *mirror.summarise()]) == 8


@quietly
def test_an_untuned_row_is_scored_for_the_metric_of_the_search():
    run_here(
        hill_sweep(variants={"tuned": {}, "fixed": {"search.space": None}}), "search.samples=2"
    )
    table = invoke("report", "out", "--baseline", "fixed", "--format", "csv")[1]
    compared = [one for one in csv.DictReader(io.StringIO(table)) if one["diff_mean"]]
    assert "height" in {one["metric"] for one in compared}


@quietly
def test_a_metric_that_the_learner_lacks_stops_the_search_early(orders):
    code, _, said = run_here(hill_sweep(search={"metric": "nmi"}))
    assert (code, len(orders.learnt())) == (1, 6)
    assert "nmi is undefined for hill:Hill sample=0" in said


@quietly
@pytest.mark.parametrize(
    ("old", "new"), [("100 * self.settings.x", "70 * self.settings.x"), ("x - 0.3", "x - 0.8")]
)
@pytest.mark.slow
def test_changed_code_stops_a_search_and_rerun_gives_what_a_new_one_would(old, new):
    run_here(hill_sweep(), "search.samples=16")
    run_here("sweep.yaml")
    before = tried()
    edit(old, new)
    with pytest.raises(InputError, match="has changed since"):
        run_here("sweep.yaml")
    shutil.copytree("out", "kept")
    assert (run_here("sweep.yaml", "--keep", out="kept")[0], tried("kept")) == (0, before)
    run_here("sweep.yaml", "--rerun")
    assert run_here("sweep.yaml", "search.samples=16")[0] == 0
    run_here("sweep.yaml", "search.samples=16", out="new")
    assert (tried(per_seed=True), outcome("out")) == (tried("new", per_seed=True), outcome("new"))


@quietly
def test_files_among_the_choices_travel_and_an_edit_stops_the_search():
    Path("low.txt").write_text("0")
    Path("high.txt").write_text("30")
    space = {"learner.bonus_file": {"choice": ["low.txt", "high.txt"]}}
    run_here(hill_sweep(search={"space": space}))
    assert winner()["learner.bonus_file"] == "high.txt"
    assert {file.name for file in Path("out/files").glob("*/*")} == {"low.txt", "high.txt"}
    Path("low.txt").write_text("60")
    with pytest.raises(InputError, match=r"low\.txt has changed"):
        run_here("sweep.yaml")
    run_here("sweep.yaml", "--rerun")
    assert winner()["learner.bonus_file"] == "low.txt"


@quietly
@pytest.mark.slow
def test_only_and_force_choose_rows_and_seeds(orders):
    variants = {"a": {}, "b": {"learner.widths": [2]}}
    assert run_here(hill_sweep(variants=variants), "--only", "a seed=1")[0] == 0
    assert ({one["config"] for one in tried()}, len(orders.learnt())) == ({"a"}, 18)
    run_here("sweep.yaml", "--only", "a seed=1", "--force")
    assert len(orders.learnt()) == 19
    run_here("sweep.yaml")
    run_here("sweep.yaml", "--only", "a", "--force")
    assert len(orders.learnt()) == 19 + 20 + 19
    assert {one["state"] for one in status()} == {"finished"}
    edit("/ 10", "/ 11")
    run_here("sweep.yaml", "--only", "a", "--rerun")
    assert [one["attempts"] for one in status() if one["config"].startswith("b")] == [1] * 19


@quietly
def test_rows_that_differ_in_scoring_share_their_trainings(orders):
    grid = {"eval.labels_per_class": [1, 5], "search.metric": ["hill.py:height", "hill.py:depth"]}
    assert run_here(hill_sweep(grid=grid))[0] == 0
    assert len(orders.learnt()) == 19
    assert sum(one["state"] == "winner" for one in tried()) == 4


@quietly
def test_a_search_on_the_first_tasks_sees_no_later_class():
    run_here(hill_sweep(search={"stream": {"first_tasks": 1}, "samples": 2}))
    results = [json.loads(one.read_text()) for one in Path("out").glob("trainings/*/*/result.json")]
    assert sorted(one["tasks_ended"] for one in results) == [1] * 6 + [2] * 2
    assert "on the validation images, at first_tasks=1" in invoke("report", "out")[1]
    settings = {"dataset": "digits", "batches_per_task": [1, 2, 3, 4, 5]}
    whole, first = clsweep.stream(settings), clsweep.stream(settings | {"first_tasks": 2})
    assert len(first) == 3
    assert all((a == b).all() for a, b in zip(first, whole, strict=False))
    scores = clsweep.score(clsweep.train("labels-only", first), first, labels_per_class="all")
    four = clsweep.stream({"dataset": "digits", "classes": ["0", "1", "2", "3"]})
    assert scores == clsweep.score(clsweep.train("labels-only", four), four, labels_per_class="all")


@quietly
def test_rows_that_tune_on_another_data_set_share_one_search(orders):
    for name in ("other", "more"):
        images, labels = random_images(200, (6, 6) if name == "other" else (5, 5), classes=10)
        np.savez(name, x=images, y=labels)
    grid = {"stream.dataset": ["digits", "more.npz"]}
    assert run_here(hill_sweep(search={"stream": {"dataset": "other.npz"}}, grid=grid))[0] == 0
    assert len(orders.learnt()) == 17 + 2 * 2
    data = {
        (one["seed"] > 1, Path(one["configs"][0]["data"]["dataset"]).name) for one in attempts()
    }
    assert data == {(True, "other.npz"), (False, "digits"), (False, "more.npz")}


@quietly
def test_the_pace_of_the_stream_can_be_searched():
    space = {
        "stream.batches_per_task": {"randint": [1, 9]},
        "learner.widths": {"choice": [[1], [2, 2]]},
    }
    run_here(hill_sweep(search={"space": space, "algorithm": "random", "samples": 4}))
    [final, _] = [one for one in status() if "sample" not in one["config"]]
    assert final["batches"] == 2 * winner()["stream.batches_per_task"]
    assert {one["learner.widths"] for one in tried()} <= {"[1]", "[2,2]"}


@quietly
def test_the_other_commands_know_a_search(orders):
    plan = run_here(hill_sweep(), "--dry-run")[1]
    assert "To tune 1 row: 12 samples on the validation images, in about 17 trainings" in plan
    assert not Path("out").exists()
    run_here("sweep.yaml", "search.samples=20")
    run_here("sweep.yaml")
    samples = tried(per_seed=True)
    assert [one["state"] for one in status()] == ["finished"] * 19
    assert "Finished" in invoke("logs", "out", "sample=3 seed=1000000")[1]
    assert "sample=19" in invoke("clean", "out", "--yes")[1]
    assert len(list(Path("out/trainings").iterdir())) == 19
    invoke("export", "out", "out.zip")
    assert tried("out.zip", per_seed=True) == samples
    trained = len(orders.learnt())
    assert clsweep.evaluate("out", {"eval.labels_per_class": 2}, in_process=True).finished
    assert (run_here("sweep.yaml")[0], len(orders.learnt())) == (0, trained)
    assert len(set(clsweep.results("out")["config"].to_pylist())) == 2


@quietly
def test_the_report_lists_and_draws_what_was_tried():
    run_here(hill_sweep(search={"space": {"learner.x": {"loguniform": [0.01, 0.9]}}}))
    listed = invoke("report", "out", "--search", "--figures", "figures")[1].splitlines()
    assert [line.split()[1] for line in listed[-14:-11]] == ["winner", "finalist", "scored"]
    assert {file.stem for file in Path("figures").glob("*.png")} == {"search-cost", "search-1"}
    assert len(Image.open("figures/search-1.png").getcolors(1 << 24)) > 20
    text = invoke("report", "out", "--search", "--format", "csv")[1]
    assert [float(one["mean"]) for one in csv.DictReader(io.StringIO(text))] == [
        one["mean"] for one in tried()
    ]
    for form in ("json", "markdown", "latex", "html"):
        text = invoke("report", "out", "--search", "--per-seed", "--format", form)[1]
        assert str(winner()["learner.x"]) in text
    run_here("sweep.yaml", "search.space=null", out="plain")
    with pytest.raises(InputError, match="no row of this table has a search"):
        invoke("report", "plain", "--search")


@pytest.mark.slow
def test_mlflow_groups_the_samples_under_their_row():
    run_here(hill_sweep(variants={"a": {}}, search={"samples": 4}))
    client, trials = mlflow_runs("out")

    def parent(run):
        return client.get_run(run.data.tags["mlflow.parentRunId"])

    samples = [run for run in trials if "sample" in run.info.run_name]
    assert (len(trials), len(samples)) == (10, 8)
    assert {run.info.status for run in trials} == {"FINISHED"}
    means = {parent(run).info.run_name: parent(run).data.metrics["height_mean"] for run in samples}
    assert means == {f"a sample={one['sample']}": one["mean"] for one in tried()}
    [row] = {parent(parent(run)).info.run_id for run in samples}
    assert client.get_run(row).info.run_name == "a (search)"
    assert client.get_run(row).data.metrics["winner"] == winner()["sample"]
    assert len(list(Path("out/mlflow-artifacts").rglob("search.html"))) == 1
    run_here("sweep.yaml", "search.samples=1", "search.seed=1")
    client, _ = mlflow_runs("out")
    rows = client.search_runs([client.get_run(row).info.experiment_id], "run_name = 'a'")
    assert sorted(run.data.tags["state"] for run in rows) == [
        "in the sweep",
        "no longer in the sweep",
    ]
