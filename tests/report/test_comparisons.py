"""Only like is ranked with like, and the paper's table."""

import csv
import io
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import load_digits

import clsweep
from clsweep.errors import InputError
from clsweep.orchestrator.report import figures, results, table
from clsweep.orchestrator.report.drawing import styled
from clsweep.orchestrator.store.folder import SweepFolder
from clsweep.orchestrator.sweep import expand
from tests.helpers import SMALL_CURL, SMALL_KIERA, random_images, run_here, sweep
from tests.report.test_reports import report, rows, with_figures

pytestmark = pytest.mark.usefixtures("no_mirror")
DATA = {"easy": {"stream.dataset": "digits"}, "Hard set": {"stream.dataset": "noise.npz"}}
FIGURES = {
    "A data=easy": (90, 92, 91),
    "A data=Hard set": (10, 12, 11),
    "B data=easy": (80, 83, 81),
    "B data=Hard set": (20, 21, 25),
    "C data=easy": (70, 71, 72),
    "C data=Hard set": (11, 10, 12),
}


@pytest.fixture(autouse=True)
def noise(in_own_folder):
    images, labels = random_images(100, classes=10)
    np.savez("noise.npz", x=images, y=labels)


@pytest.fixture
def two_data_sets():
    variants = {name: {"learner.scale": n} for n, name in enumerate("ABC")}
    with_figures(FIGURES, variants=variants, grid={"data": DATA})


def cells(text):
    """The rows of the first Markdown table, by their first cell."""
    lines = [line.strip("| ").split(" | ") for line in text.split("\n\n")[1].splitlines()]
    return {line[0]: dict(zip(lines[0], line, strict=False)) for line in lines[2:]}


def bold_rows(*options):
    lines = report("out", "--format", "latex", *options).splitlines()
    return [line.split(" & ")[0] for line in lines if "textbf" in line]


def drawn(name):
    chosen = table.build(results.load([SweepFolder("out")]), table.Choices())
    with styled():
        return next(one.figure for one in figures.drawings(chosen) if one.name == name)


def curves_of(axes):
    """Without the task boundaries."""
    return [line for line in axes.lines if line.get_color() != "0.88"]


@pytest.mark.parametrize(
    "axis",
    [
        {"stream.scenario": ["split", "permuted", "rotated"]},
        {"eval.labels_per_class": [1, 2, 3]},
        {"stream.classes_per_task": [1, 2, 5]},
    ],
    ids=repr,
)
def test_each_benchmark_has_a_winner_of_its_own(axis):
    [(key, values)] = axis.items()
    words = [f"{key.partition('.')[2]}={value}" for value in values]
    means = {1: (90, 50, 21), 2: (80, 60, 20)}
    given = {
        f"{word} scale={n}": [means[n][at]] * 3 for at, word in enumerate(words) for n in means
    }
    stream = {"dataset": "digits", "batches_per_task": 2}
    with_figures(given, variants=None, stream=stream, grid=axis | {"learner.scale": [1, 2]})
    best = [f"{word} scale={scale}" for word, scale in zip(words, (1, 2, 1), strict=True)]
    assert [one.replace("\\", "") for one in bold_rows("--metric", "task_accuracy")] == best
    assert [
        one["config"] for one in rows("out", "--sort", "task_accuracy", "--metric", "task_accuracy")
    ][::2] == best
    Path("best.yaml").write_text(report("out", "--best", "task_accuracy"))
    winners = expand.load("best.yaml").configs
    assert [(one.settings()[key], one.learner["scale"]) for one in winners] == list(
        zip(values, (1, 2, 1), strict=True)
    )


def test_each_data_set_has_a_panel_and_each_method_one_colour():
    run_here(sweep(seeds=1, grid={"data": DATA, "learner.scale": list(range(1, 10))}))
    figure = drawn("accuracy")
    easy, hard = figure.axes[:2]
    assert [one.get_title() for one in (easy, hard)] == [
        "easy: task_accuracy",
        "Hard set: task_accuracy",
    ]
    colours = [[line.get_color() for line in curves_of(axes)] for axes in (easy, hard)]
    assert colours[0] == colours[1]
    assert len(set(colours[0])) == len(figure.legends[0].texts) == 8
    assert max(line.get_ydata()[-1] for line in curves_of(hard)) < 50
    assert {axes.get_title().split(":")[0] for axes in drawn("seeds").axes} == set(DATA)


def test_each_data_set_has_a_paired_baseline(two_data_sets):
    found = rows("out", "--baseline", "C", "--metric", "task_accuracy")
    compared = {one["config"]: one for one in found if one["baseline"]}
    assert len(compared) == 4
    for label, one in compared.items():
        assert one["baseline"] == "C" + label[1:]
        expected = stats.ttest_rel(FIGURES[label], FIGURES[one["baseline"]]).pvalue
        assert float(one["p"] or 0) == pytest.approx(expected)
    assert "A data=Hard set, B data=Hard set and C data=Hard set: not paired" in report(
        "out", "--baseline", "C data=easy"
    )
    with pytest.raises(InputError, match="3 configurations match"):
        report("out", "--baseline", "easy")


def test_the_table_says_whose_read_out_it_is_and_shows_the_shared_one():
    run_here(sweep(seeds=1, variants={"kiera": {"learner": SMALL_KIERA}, "mine": {}}))
    found = cells(report("out", "--format", "markdown"))
    assert [one["read-out"] for one in found.values()] == ["own", "shared"]
    assert found["mine"]["embedding_accuracy"] == found["mine"]["task_accuracy"]
    assert found["kiera"]["embedding_accuracy"] != found["kiera"]["task_accuracy"]
    assert "embedding_accuracy" in report("out", "--columns", "benchmark")
    assert "embedding_accuracy" not in report("out", "--where", "mine")


def test_a_default_column_compares_across_scenarios_and_curves_share_an_axis():
    digits = load_digits()
    kept = np.random.default_rng(0).random(len(digits.target)) < 0.75**digits.target
    np.savez("tail.npz", x=(15 * digits.images[kept]).astype(np.uint8), y=digits.target[kept])
    plain = {"seeds": 1, "stream": "tail.npz", "learner": "labels-only"}
    plain |= {"eval": {"labels_per_class": "all", "per_task": 2}}
    clsweep.run(plain | {"grid": {"stream.scenario": ["iid", "split"]}}, out="out", in_process=True)
    iid, split = cells(report("out", "--format", "markdown")).values()
    assert iid["accuracy"] == split["accuracy"]
    assert iid["task_accuracy"] != split["task_accuracy"]
    for axes in drawn("accuracy").axes[:2]:
        [curve] = curves_of(axes)
        assert (axes.get_xlim(), curve.get_xdata()[-1]) == ((0, 100), 100)


def test_kiera_counts_every_image_that_it_keeps():
    stream = clsweep.stream({"dataset": "digits", "batch_size": 30})
    learner = clsweep.train("kiera", stream, chunk=50, opening_epochs=1)
    state = learner.state_dict()
    kept = [one for one in state.values() if getattr(one, "shape", ())[1:] == (1, 8, 8)]
    assert (
        learner.sizes()["stored_images"] == sum(map(len, kept)) > learner.sizes()["memories"] + 50
    )


def test_only_a_row_with_rivals_is_called_the_best():
    variants = {"mine": {"grid": {"learner.scale": [1, 2]}}, "alone": {"learner.scale": 3}}
    run_here(sweep(seeds=1, variants=variants), "eval.split=validation")
    text = report("out", "--best", "nmi")
    assert (text.count("has the best nmi"), "alone had no rival" in text) == (1, True)


def test_best_gives_one_file_with_every_winner_that_works_elsewhere(monkeypatch):
    Path("project").mkdir()
    shutil.move("noise.npz", "project")
    monkeypatch.chdir("project")
    variants = {
        "mine": {"grid": {"learner.scale": [1, 2]}},
        "curl": {"learner": SMALL_CURL, "grid": {"learner.lr": [0.001, 0.01]}},
    }
    run_here(sweep(seeds=1, variants=variants, grid={"data": DATA}), "eval.split=validation")
    Path("best.yaml").write_text(text := report("out", "--best", "nmi"))
    assert str(Path.cwd()) not in text
    names = {
        re.search("name: (.*)", report("out", "--best", "nmi", "--where", one))[1]
        for one in variants
    }
    assert names == {"sweep-mine-best", "sweep-curl-best"}
    monkeypatch.chdir("..")
    shutil.rmtree("project/out")
    shutil.move("project", "moved")
    assert run_here("moved/best.yaml", "seeds=1")[0] == 0
    assert set(clsweep.results("out")["variant"].to_pylist()) == set(variants)
    found = cells(report("out", "--columns", "data", "--format", "markdown"))
    assert (list(found), list(found["mine"])[2:4]) == (list(variants), list(DATA))


def test_where_and_only_match_a_value_alone(two_data_sets):
    def chosen(pattern):
        return [one["config"] for one in rows("out", "--where", pattern, "--metric", "nmi")]

    assert chosen("easy") == chosen("digits") == chosen("EASY") == list(FIGURES)[::2]
    assert chosen("B Hard") == ["B data=Hard set"]
    assert "3 trials" in run_here("sweep.yaml", "--dry-run", "--only", "B easy")[1]


@pytest.mark.parametrize("axis", ["data", "benchmark"])
def test_columns_have_a_winner_each_and_rows_a_mean_rank(two_data_sets, axis):
    found = cells(report("out", "--columns", axis, "--format", "markdown"))
    assert [[one[key] for key in (*DATA, "mean rank")] for one in found.values()] == [
        ["**91.00 ± 1.00**", "11.00 ± 1.00", "1.75"],
        ["81.33 ± 1.53", "**22.00 ± 2.65**", "1.50"],
        ["71.00 ± 1.00", "11.00 ± 1.00", "2.75"],
    ]
    ranked = report("out", "--columns", axis, "--format", "markdown", "--sort", "task_accuracy")
    assert list(cells(ranked)) == ["B", "A", "C"]


def test_columns_are_in_every_format(two_data_sets):
    options = ("--columns", "data", "--metric", "task_accuracy", "--baseline", "A")
    _, b, _ = csv.DictReader(io.StringIO(report("out", *options, "--format", "csv")))
    assert (b["config"], b["Hard set mean"], b["Hard set diff_mean"], b["mean_rank"]) == (
        "B",
        "22.0",
        "11.0",
        "1.5",
    )
    assert rows("out", *options, "--per-seed")[0] == (
        {
            "config": "A",
            "seed": "0",
            "metric": "task_accuracy",
            "easy value": "90",
            "Hard set value": "10",
        }
    )
    plain = json.loads(report("out", *options, "--format", "json"))
    assert (plain["columns"], plain["rows"][1]["configs"]) == (list(DATA), list(FIGURES)[2:4])
    for form in ("table", "markdown", "latex", "html"):
        text = report("out", *options, "--format", form)
        assert re.search(r"\+11\.00 \(p=0\.0", text)
        assert "differences from A" in text
    assert "| B | 2 | 81.00 | 25.00 |" in report(
        "out", *options, "--per-seed", "--format", "markdown"
    )
    with pytest.raises(InputError, match=r"no grid axis or setting 'dta'\. Did you mean 'data'"):
        report("out", "--columns", "dta")


def test_a_method_that_lacks_a_seed_is_neither_best_nor_ranked(two_data_sets):
    [row] = [one for one in results.load([SweepFolder("out")]) if one.label == "B data=Hard set"]
    shutil.rmtree(f"out/trainings/{row.seeds[2].trial.training_id}")
    found = cells(report("out", "--columns", "data", "--format", "markdown"))
    assert [found["B"][key] for key in ("Hard set", "mean rank")] == ["20.50 ± 0.71 (n=2)", "-"]
    assert [found[name]["mean rank"] for name in "AC"] == ["1.25", "1.75"]


def test_folders_of_other_data_sets_become_columns():
    for name in ("digits", "noise.npz"):
        file = sweep(name=name, seeds=1, variants={"A": {}, "B": {"learner.scale": 2}})
        run_here(file, f"stream.dataset={name}", out=f"on-{name}")
    text = report("on-digits", "on-noise.npz", "--columns", "dataset", "--format", "markdown")
    assert (list(cells(text)), list(cells(text)["A"])[2:4]) == (["A", "B"], ["digits", "noise.npz"])


def pivoted(*arguments):
    return report(*arguments, "--format", "markdown", "--metric", "nmi")


def test_rows_of_several_folders_never_share_a_cell_or_pass_for_one_method():
    run_here(sweep(name="grid", seeds=1, variants={"A": {}}, grid={"data": DATA}), out="grid")
    run_here(sweep(name="one", seeds=1, variants={"A": {"learner.scale": 2}}), out="one")
    for folders in (("grid", "one"), ("one", "grid")):
        found = cells(pivoted(*folders, "--columns", "dataset"))
        assert sorted(found) == ["grid: A", "one: A"]
        assert list(found["grid: A"])[2:4] == ["digits", "noise.npz"]
    run_here("sweep.yaml", "stream.dataset=noise.npz", "variants.A.learner.scale=3", out="other")
    assert "its columns differ in learner.scale" in pivoted("one", "other", "--columns", "dataset")
    run_here("sweep.yaml", "eval.labels_per_class=2", out="few")
    named = ["Ours labels_per_class=5", "Ours labels_per_class=2"]
    assert list(cells(pivoted("one", "few", "--name", "A=Ours"))) == named
    assert list(cells(pivoted("one", "few", "--name", "A=Ours", "--columns", "dataset"))) == named


def test_a_data_set_is_known_by_its_content():
    run_here(sweep(seeds=1), "stream.dataset=noise.npz", out="first")
    shutil.copy("noise.npz", "moved.npz")
    run_here("sweep.yaml", "stream.dataset=moved.npz", "learner.scale=2", out="moved")
    images, labels = random_images(100, classes=10)
    np.savez("noise.npz", x=255 - images, y=labels)
    run_here("sweep.yaml", "stream.dataset=noise.npz", "learner.scale=3", out="replaced")

    def columns(*folders):
        return json.loads(report(*folders, "--columns", "benchmark", "--format", "json"))["columns"]

    assert (len(columns("first", "moved")), len(columns("first", "replaced"))) == (1, 2)


def test_a_baseline_is_found_among_the_rows_that_evaluate_has_added():
    run_here(sweep(variants={"A": {}, "B": {"learner.scale": 2}}))
    clsweep.evaluate("out", "eval.labels_per_class=1", in_process=True)
    found = rows("out", "--baseline", "A", "--metric", "accuracy")
    assert [one["baseline"] for one in found] == ["", "A", "", "A labels_per_class=1"]
    assert list(cells(pivoted("out", "--columns", "labels_per_class"))) == ["A", "B"]
    assert len(rows("out", "--where", "labels_per_class=5", "--metric", "nmi")) == 2


@pytest.mark.slow
def test_columns_default_to_a_metric_that_every_stream_has():
    variants = {"kiera": {"learner": SMALL_KIERA}, "mine": {}}
    grid = {"stream.scenario": ["split", "blurry"]}
    run_here(sweep(seeds=1, stream="digits", variants=variants, grid=grid))
    text = report("out", "--columns", "scenario")
    assert re.findall(r"^(\w+) at one seed", text, re.MULTILINE) == [
        "accuracy",
        "embedding_accuracy",
    ]


def test_rows_columns_and_metrics_can_have_display_names(two_data_sets):
    names = {"A": "Ours & co", "easy": "Digits", "task_accuracy": "Acc. (%)"}
    run_here("sweep.yaml", f"names={json.dumps(names)}")
    found = cells(report("out", "--format", "markdown", "--name", "B=Theirs"))
    assert list(found)[:2] == [r"Ours \& co data=Digits", "Theirs data=Digits"]
    assert found["Theirs data=Digits"]["Acc. (%)"] == "81.33 ± 1.53"
    assert r"\caption{Acc. (\%): mean" in report("out", "--format", "latex", "--columns", "data")
    assert drawn("accuracy").axes[0].get_title() == "Digits: Acc. (%)"
    assert rows("out")[0]["config"] == "A data=easy"
    with pytest.raises(InputError, match=r"nothing is called 'eazy'\. Did you mean 'easy'"):
        report("out", "--name", "eazy=Digits")


def test_results_pivot_in_pandas():
    grid = {"data": DATA, "eval.labels_per_class": [2, "all"]}
    run_here(sweep(variants={"A": {}, "B": {"learner.scale": 2}}, grid=grid))
    frame = clsweep.results("out").to_pandas()
    assert list(frame.columns[9:]) == [
        "variant",
        "data",
        "eval.labels_per_class",
        "stream.dataset",
        "learner.scale",
    ]
    wide = frame[frame.metric == "nmi"].pivot(
        index="learner.scale", columns=["data", "eval.labels_per_class"], values="mean"
    )
    [expected] = rows("out", "--metric", "nmi", "--where", "B easy labels_per_class=all")
    assert (wide.shape, wide["easy", "all"][2]) == ((2, 4), float(expected["mean"]))
    assert clsweep.results("out", per_seed=True).column_names[4:] == list(frame.columns[9:])


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize(
    "preamble",
    [r"\documentclass{article}", r"\documentclass[twocolumn]{article}\usepackage{graphicx}"],
)
def test_the_latex_fits_the_page(preamble):
    variants = {
        "kiera": {"learner": SMALL_KIERA},
        "MWM " * 20 + "w" * 50: {},
        "5\N{MULTIPLICATION SIGN}5 \N{EN DASH} \N{UPWARDS ARROW} 日本語日本語": {
            "learner.scale": 2
        },
    }
    run_here(sweep(variants=variants, grid={"data": DATA, "eval.labels_per_class": [1, 2, 3]}))
    tables = [
        report("out", "--format", "latex", *options)
        for options in (
            ["--where", "labels_per_class=1"],
            ["--metric", "all"],
            ["--columns", "benchmark", "--baseline", "kiera"],
        )
    ]
    body = re.sub(r"\\caption.*", "", "\\clearpage\n".join(tables))
    Path("paper.tex").write_text(
        rf"{preamble}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    done = subprocess.run(command, capture_output=True, errors="replace", text=True)
    assert done.returncode == 0, done.stdout[-1000:]
    assert "Overfull \\hbox" not in done.stdout
    assert "Float too large" not in done.stdout
