"""Folders that released versions wrote. The fixtures are never written again."""

import json
import shutil
from pathlib import Path

import pytest

import clsweep
from clsweep.errors import InputError
from clsweep.learners import BUILTIN
from clsweep.orchestrator.plugins.fingerprints import STAGES, stage_fingerprint
from clsweep.orchestrator.plugins.learners import find_learner
from tests.helpers import ROOT, invoke, states, status

pytestmark = pytest.mark.usefixtures("no_mirror")


def unpack(name):
    shutil.unpack_archive(ROOT / f"tests/store/{name}.tar.gz")
    return json.loads(Path(f"{name}-expected.json").read_text())


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def by_key(rows):
    return {(r["config"], r["seed"], r["metric"], r.get("step")): r["value"] for r in rows}


def assert_as_expected(folder, expected):
    """The fixture's results may come from another kind of CPU."""
    tables = clsweep.results(folder, per_seed=True), clsweep.curves(folder)
    found = by_key(row for table in tables for row in table.to_pylist())
    wanted = by_key(expected["results"] + expected["curves"])
    assert {key: found.get(key) for key in wanted} == pytest.approx(wanted)


def test_a_folder_of_format_1_opens_and_finishes():
    expected = unpack("format-1")
    assert [(t["state"], t["position"]) for t in status("format-1")] == [
        ("finished", 12),
        ("interrupted", 7),
    ]
    before = clsweep.results("format-1", per_seed=True).to_pylist()
    assert clsweep.resume("format-1", in_process=True).finished
    assert "Resumed after 7 batches" in Path(status("format-1")[1]["log"]).read_text()
    after = clsweep.results("format-1", per_seed=True).to_pylist()
    assert [row for row in after if row["seed"] == 0] == before
    found = {row["metric"]: row["value"] for row in after if row["seed"] == 1}
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert "average_accuracy" not in found  # Its first task was not scored for it.
    assert clsweep.load_learner("format-1", "seed=0").batches == 12
    assert invoke("report", "format-1", "--format", "html")[1].count("<img") >= 4


def test_a_grid_of_format_1_shares_its_trainings_from_where_they_are(orders):
    """Seed 0 is finished. Of the two budgets, seed 1 has one finished and one half run, seed 2
    has both half run, and seed 3 has one half run. Seed 9 has left the table."""
    expected, folder = unpack("format-1-grid"), "format-1-grid"
    before = contents(folder)
    assert states(folder).count("finished") == 4
    assert "seed=9" in invoke("logs", folder, "seed=9")[1]
    assert "(left the table)" in invoke("report", folder, "--all")[1]
    assert contents(folder) == before

    # One finished trial is CURL's, whose results have changed. The changelog has this step.
    with pytest.raises(InputError, match="The code of curl has changed since 1 trial"):
        clsweep.resume(folder, in_process=True)
    assert before.items() <= contents(folder).items()

    exit_status, _, said = invoke("resume", folder, "--in-process", "--keep")
    assert (exit_status, "will run again" in said) == (0, False)
    assert [orders.learnt(seed) for seed in range(4)] == [
        [],
        list(range(10, 16)),
        *[list(range(16))] * 2,  # One training for both budgets is less work than two halves.
    ]
    assert_as_expected(folder, expected)
    kept = {path: data for path, data in before.items() if "checkpoint" not in path.name}
    del kept[Path(folder, "sweep.json")]
    assert kept.items() <= contents(folder).items()

    assert "run before there was accuracy" in invoke("report", folder, "--metric", "accuracy")[1]
    learnt = len(orders.learnt())
    assert clsweep.evaluate(folder, in_process=True).finished
    rows = clsweep.results(folder).to_pylist()
    assert [row["n"] for row in rows if row["metric"] == "accuracy"] == [4, 4, 4]
    clsweep.evaluate(folder, "eval.metrics=[accuracy, average_accuracy]", in_process=True)
    assert clsweep.resume(folder, in_process=True).finished
    assert len(orders.learnt()) == learnt
    assert_as_expected(folder, expected)
    assert invoke("report", folder, "--format", "html")[1].count("<img") >= 4

    invoke("clean", folder, "--yes")
    assert "(left the table)" not in invoke("report", folder, "--all")[1]
    assert_as_expected(folder, expected)
    assert clsweep.load_learner(folder, "probe seed=0").batches == 16


def test_a_folder_of_format_2_opens_and_finishes(orders):
    """Two budgets with a user's metric, and a row and a metric that `evaluate` added. Seed 0 is
    finished, seed 1 is half run with a task's state kept, and seed 9 has left the table."""
    expected, folder = unpack("format-2"), "format-2"
    assert states(folder) == ["finished", "interrupted"] * 3
    assert "(left the table)" in invoke("report", folder, "--all")[1]
    assert clsweep.resume(folder, in_process=True).finished
    assert orders.learnt() == [(1, batch) for batch in range(8, 12)]
    assert_as_expected(folder, expected)
    assert clsweep.load_learner(folder, "seed=1", task=0).batches == 6
    assert invoke("report", folder, "--format", "html")[1].count("<img") >= 4


def test_our_own_code_has_its_released_fingerprints():
    """Else every user's sweep would stop at changed code. CONTRIBUTING.md says what to do."""
    assert {name: find_learner(name, Path())[1].fingerprint for name in BUILTIN} == {
        "curl": "1f7f6d05a16a849d",
        "kiera": "2cd2c00658de1bea",
        "mosaic": "884d27254696f6a7",
        "self-supervised": "754692503bed5b01",
        "stam": "dd0c4240b8d8d6e0",
        "dcn": "0320f78a3cc833e8",
        "ae-kmeans": "0320f78a3cc833e8",
        "labels-only": "e53340e327d1c8a3",
        "finetune": "c405766c77be517a",
        "ewc": "0215a214b7645634",
        "si": "0215a214b7645634",
        "mas": "0215a214b7645634",
        "lwf": "8e8a2fa089f065db",
        "dgr": "8e8a2fa089f065db",
        "rehearsal": "7ad1d14a9954bad0",
        "gem": "7ad1d14a9954bad0",
        "icarl": "7ad1d14a9954bad0",
        "vae": "33498e4653e60d97",
        "sbvae": "33498e4653e60d97",
        "dirvae": "33498e4653e60d97",
        "vade": "33498e4653e60d97",
    }
    assert [stage_fingerprint(stage) for stage in STAGES] == ["", ""]
