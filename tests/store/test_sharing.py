"""Rows that differ only in how they are scored share one training, now or later."""

import shutil
from pathlib import Path

import pytest

import clsweep
from clsweep.errors import InputError
from tests.helpers import (
    OWN_METRICS,
    SMALL_CURL,
    SMALL_KIERA,
    invoke,
    outcome,
    run_here,
    states,
    status,
    sweep,
)

pytestmark = pytest.mark.usefixtures("no_mirror")
BATCHES = 12
WITHIN_TASKS = {"prequential_accuracy", "batch_accuracy"}
OVER_TASKS = {"bwt", "forgetting", "fwt", "average_accuracy", "worst_class"}
EXTRA = "eval.metrics=[linear_accuracy, kmeans_accuracy, {}]".format(
    ", ".join(f"own_metrics.py:{name}" for name in ("spread", "sensitivity", "worst_class"))
)


@pytest.fixture(autouse=True)
def own_metrics():
    shutil.copy(OWN_METRICS, ".")


def evaluate(*arguments):
    return invoke("evaluate", "out", "--in-process", *arguments)


def of_row(folder, label=None, without=()):
    """A row's final values and curves, by seed, metric and step."""
    return {
        (row["seed"], row["metric"], row.get("step")): row["value"]
        for row in outcome(folder)
        if label in (None, row["config"]) and row["metric"] not in without
    }


def finals(found):
    return {key: value for key, value in found.items() if key[2] is None}


def with_learner(learner, **keys):
    return sweep(variants={"v": {"learner": learner}} if learner else {"v": {}}, seeds=1, **keys)


LEARNERS = [None, SMALL_CURL | {"embedding": "sampled"}, SMALL_KIERA]


@pytest.mark.parametrize("learner", LEARNERS)
def test_each_row_of_a_grid_equals_a_separate_run_to_the_bit(learner):
    grid = {"eval.labels_per_class": [2, 9, "all"], "eval.per_task": [0, 2]}
    run_here(with_learner(learner, grid=grid), EXTRA)
    assert len(list(Path("out/trainings").glob("*/*"))) == 1
    for labels in grid["eval.labels_per_class"]:
        for per_task in grid["eval.per_task"]:
            settings, alone = (
                [f"labels_per_class={labels}", f"per_task={per_task}"],
                f"{labels}-{per_task}",
            )
            run_here("sweep.yaml", EXTRA, *(f"eval.{one}" for one in settings), out=alone)
            assert of_row("out", " ".join(["v", *settings])) == of_row(alone)


def test_a_note_names_the_row_that_it_is_about():
    said = run_here(sweep(grid={"eval.labels_per_class": [2, 500]}, seeds=1))[2]
    assert "of 500 labels, in labels_per_class=500." in said


def test_a_grid_learns_each_batch_once_even_when_one_row_is_chosen(orders):
    file = sweep(grid={"eval.labels_per_class": [2, 5, 9]})
    assert "3 of 3 trials, with 1 training," in run_here(file, "--only", "*=5 seed=0")[2]
    assert run_here(file)[0] == 0
    assert len(orders.learnt()) == 2 * BATCHES


@pytest.mark.parametrize("learner", LEARNERS)
@pytest.mark.parametrize("keep", ["final", "tasks"])
def test_evaluate_gives_the_bits_of_scoring_during_training(learner, keep, orders):
    file = with_learner(learner, run={"keep": keep})
    run_here(file, EXTRA, "eval.labels_per_class=9", out="during")
    run_here(file)
    before, learnt = of_row("out"), len(orders.learnt())
    exit_status, table, said = evaluate("eval.labels_per_class=9", EXTRA)
    assert (exit_status, len(orders.learnt())) == (0, learnt)
    absent = WITHIN_TASKS | (OVER_TASKS if keep == "final" else set())
    later, during = of_row("out", "v labels_per_class=9"), of_row("during", without=absent)
    assert finals(later) == finals(during)
    assert later == during if keep == "tasks" else later.items() < during.items()
    assert of_row("out", "v") == before
    for text in (said, table):
        assert "prequential_accuracy" in text
        assert ("bwt" in text) == (keep == "final")
    assert "linear_accuracy" in table.splitlines()[2]


def test_evaluate_takes_grids_and_adds_metrics_to_the_rows_that_are_there():
    run_here(sweep(grid={"eval.labels_per_class": [2, 5]}))
    evaluate("grid.eval.labels_per_class=[5, 7, all]")
    evaluate("eval.metrics=linear_accuracy")
    rows = [row for row in clsweep.results("out").to_pylist() if row["metric"] == "linear_accuracy"]
    assert [(row["config"], row["n"]) for row in rows] == [
        (f"labels_per_class={labels}", 2) for labels in (2, 5, 7, "all")
    ]
    attempts = status()[0]["attempts"]
    assert evaluate("eval.metrics=linear_accuracy")[0] == 0
    assert status()[0]["attempts"] == attempts


def test_added_rows_stay_through_a_run_and_follow_new_seeds_until_they_are_forgotten(orders):
    run_here(sweep())
    clsweep.evaluate("out", {"eval.labels_per_class": 9}, in_process=True)
    assert run_here("sweep.yaml")[0] == invoke("resume", "out")[0] == 0
    assert run_here("sweep.yaml", "seeds=3")[0] == 0
    assert (states(), len(orders.learnt())) == (["finished"] * 6, 3 * BATCHES)
    assert "labels_per_class=9" not in evaluate("--forget")[1]
    assert "labels_per_class=9 (left the table)" in invoke("report", "out", "--all")[1]


@pytest.mark.parametrize(
    ("keep", "overrides", "needed"),
    [
        ("final", ["eval.metrics=[linear_accuracy, own_metrics.py:spread]"], None),
        ("final", ["eval.labels_per_class=9", "eval.per_task=0"], None),
        ("tasks", ["eval.labels_per_class=9", "eval.skip=prequential_accuracy"], None),
        ("tasks", [EXTRA], None),
        ("tasks", ["eval.labels_per_class=9"], "for prequential_accuracy."),
        ("final", ["eval.metrics=own_metrics.py:sensitivity"], "for sensitivity."),
        ("none", ["eval.metrics=linear_accuracy"], "for linear_accuracy."),
    ],
)
def test_run_trains_again_only_when_a_needed_state_is_gone(keep, overrides, needed, orders):
    file = sweep(run={"keep": keep}, seeds=1)
    run_here(file)
    assert len(list(Path("out").rglob("*.pt"))) == {"none": 0, "final": 1, "tasks": 2}[keep]
    planned = invoke("run", file, "--out", "out", "--dry-run", *overrides)[1]
    said = run_here(file, *overrides)[2]
    assert len(orders.learnt()) == BATCHES * (2 if needed else 1)
    for text in (planned, said.partition("sweep: running")[0]):
        assert ("1 finished training will run again" in text) == bool(needed)
        assert (needed or "") in text
    run_here(file, *overrides, out="fresh")
    assert outcome("out") == outcome("fresh")


@pytest.mark.parametrize(("scenario", "is_defined"), [("split", False), ("permuted", True)])
def test_nothing_is_trained_or_promised_for_a_metric_that_the_stream_lacks(scenario, is_defined):
    scoring = {"skip": ["defaults"], "metrics": ["linear_accuracy", "fwt"]}
    file = sweep(stream={"dataset": "digits", "scenario": scenario}, eval=scoring, seeds=1)
    run_here(file)
    assert ("not kept: fwt" in evaluate("eval.labels_per_class=9")[2]) == is_defined
    assert ("will run again" in run_here(file, "eval.labels_per_class=5")[2]) == is_defined
    run_here(file, "eval.labels_per_class=5", out="fresh")
    fresh = finals(of_row("fresh"))
    assert ((0, "fwt", None) in fresh) == is_defined
    [label] = {row["config"] for row in outcome("fresh")}
    assert finals(of_row("out", label)) == fresh


def test_a_row_of_evaluate_is_completed_once_the_sweep_asks_for_it():
    run_here(sweep())
    evaluate("eval.labels_per_class=9")
    run_here("sweep.yaml", "eval.labels_per_class=9")
    run_here("sweep.yaml", "eval.labels_per_class=9", out="fresh")
    assert outcome("out") == outcome("fresh")


@pytest.mark.parametrize(
    ("keep", "overrides", "goes_on_from"),
    [
        ("final", ["eval.metrics=linear_accuracy"], 8),
        ("tasks", [EXTRA], 8),
        ("tasks", ["grid.eval.labels_per_class=[5, 9]", "eval.skip=prequential_accuracy"], 8),
        ("final", ["grid.eval.labels_per_class=[5, 9]"], 0),
    ],
)
def test_a_half_run_training_goes_on_if_its_states_serve(keep, overrides, goes_on_from, orders):
    file = sweep(run={"keep": keep, "checkpoint_seconds": 0, "retries": 1}, seeds=1)
    run_here(file, *overrides, out="fresh")
    orders.give(0, 8, "raise cut")
    run_here(file)
    orders.clear()
    (orders.folder / "trace").unlink()
    said = run_here(file, *overrides)[2]
    assert orders.learnt(0) == list(range(goes_on_from, BATCHES))
    assert ("start again from the first batch" in said) == (goes_on_from == 0)
    assert outcome("out") == outcome("fresh")


def test_states_from_before_an_interruption_are_kept_and_load(orders):
    orders.give(0, 8, "raise cut")
    run_here(sweep(run={"keep": "tasks", "checkpoint_seconds": 0, "retries": 1}, seeds=1))
    orders.clear()
    run_here("sweep.yaml")
    assert [clsweep.load_learner("out", "seed=0", task=n).batches for n in (0, 1)] == [6, 12]
    assert "bwt" not in evaluate("eval.labels_per_class=9")[2]


def test_evaluate_leaves_unfinished_trials_to_run_and_says_so(orders):
    run_here(sweep(), "--only", "seed=0")
    exit_status, _, said = evaluate("eval.labels_per_class=9")
    assert (exit_status, orders.learnt(1)) == (1, [])
    assert "with a kept state: 1 trial." in said
    assert run_here("sweep.yaml")[0] == 0
    assert states() == ["finished"] * 4


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("learner.scale=2", "never trains"),
        ("grid.stream.batch_size=[1, 2]", "never trains"),
        ("seeds=9", "never trains"),
        ("eval.split=validation", "which images are trained on"),
        ("eval.labels=3", "unknown setting"),
        ("eval.labels_per_class=0", "labels_per_class: got 0"),
        ("eval.metrics=linear", "Did you mean 'linear_accuracy'|Choose from"),
        ("eval.skip=knn_errors", "Did you mean 'knn_error'"),
        ("eval.metrics=own_metrics.py:sprad", "Did you mean 'spread'"),
        ("eval.metrics=own_metrics.py:np", "not a metric yet"),
        ("eval.metrics=gone.py:spread", "does not exist"),
    ],
)
def test_a_refused_evaluation_changes_nothing(override, message):
    run_here(sweep(seeds=1))
    before = Path("out/sweep.json").read_bytes()
    with pytest.raises(InputError, match=message):
        evaluate(override)
    assert Path("out/sweep.json").read_bytes() == before


def test_with_no_kept_state_there_is_nothing_to_evaluate_or_load():
    run_here(sweep(run={"keep": "none"}))
    with pytest.raises(InputError, match="no kept state"):
        evaluate("eval.labels_per_class=9")
    with pytest.raises(InputError, match="was not kept"):
        clsweep.load_learner("out", "seed=0")


def test_scoring_that_diverges_for_one_row_leaves_the_others(orders):
    file = sweep(grid={"eval.labels_per_class": [1, 5]}, seeds=1)
    Path("probe.py").write_text(
        Path("probe.py").read_text()
        + """
    def class_scores(self, images, labelled, labels):
        return torch.ones(len(images), int(labels.max()) + 1) * labelled[labels == 0].std(0).mean()
"""
    )
    with pytest.warns(UserWarning, match="degrees of freedom"):
        assert run_here(file)[0] == 1
    assert states() == ["diverged", "finished"]
    assert status()[0]["error"] == "a class score is NaN after 1 batches"
    run_here(file)
    assert len(orders.learnt()) == BATCHES
