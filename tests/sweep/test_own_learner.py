import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from PIL import Image

import clsweep
from clsweep.errors import InputError
from clsweep.orchestrator.plugins import finding, importing
from tests.helpers import PROBE, ROOT, invoke, outcome, random_images, run_here, status, sweep

pytestmark = pytest.mark.usefixtures("no_mirror")
SOURCE = PROBE.read_text()


def edited(*changes, source=SOURCE):
    for old, new in changes:
        assert old in source
        source = source.replace(old, new)
    return source


@pytest.mark.slow
def test_the_examples_work():
    assert invoke("check", f"{ROOT}/examples/online_kmeans.py:OnlineKmeans")[0] == 0
    assert run_here(ROOT / "examples/own_learner.yaml", "seeds=2")[0] == 0
    Image.fromarray(random_images(shape=(20, 20, 3))[0][0]).save("new.png")
    script = [sys.executable, ROOT / "examples/embed.py", "out", "latent=8 seed=1", "new.png"]
    line = subprocess.run(script, capture_output=True, text=True, check=True).stdout
    assert line.startswith("new.png cluster ")
    assert line.count(",") == 7


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            [('self.mean, self.batches = state["mean"],', "self.batches =")],
            "Loading does not bring back self.mean",
        ),
        ([("torch.rand(())", "(time.time_ns() % 97)")], "Two runs at one seed differ"),
        (
            [("        return (images *", "        self.batches += 1\n        return (images *")],
            "With evaluation it ends with another state_dict()['batches']",
        ),
        (
            [('"mean": self.mean, ', '"mean": self.mean.numpy(), ')],
            "state_dict()['mean'] is a numpy.ndarray",
        ),
        ([("torch.zeros(shape)", "torch.zeros(1, 8, 8)")], "FAIL  it runs on 32x32 colour"),
        ([("argmax(1)", "amax(1)")], "one whole number for each image"),
        (
            [
                (
                    "    def notes(",
                    "    def class_scores(self, images, labelled, labels):\n        self.batches "
                    "+= int(labels[0])\n\n    def notes(",
                )
            ],
            "Other labels for the read-out",
        ),
    ],
)
def test_check_says_what_is_wrong(changes, message):
    Path("mine.py").write_text(edited(*changes))
    exit_status, output, _ = invoke("check", "mine.py:Probe")
    assert exit_status == 1
    assert message in output


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (edited(("class Probe", "class Probes")), "Did you mean 'Probes'"),
        (edited(("def embed", "def other")), "Probe must define embed"),
        ("import torch\n1 / 0", r"ZeroDivisionError.* at .*probe\.py:2"),
        ("def (", r"probe\.py cannot be read"),
    ],
)
def test_a_broken_learner_is_refused_before_anything_runs(source, message):
    file = sweep()
    Path("probe.py").write_text(source)
    with pytest.raises(InputError, match=message):
        run_here(file)


def test_own_settings_are_validated_like_a_built_ins():
    with pytest.raises(InputError, match=r"learner\.scal: unknown setting\. Did you mean 'scale'"):
        run_here(sweep(learner={"scal": 2}))


def test_a_fingerprint_follows_code_and_imports_but_not_comments():
    def fingerprint(source, helper="A = 1"):
        Path("mine.py").write_text(f"{source}\ndef later():\n    from parts import helper")
        Path("parts").mkdir(exist_ok=True)
        Path("parts/helper.py").write_text(helper)
        return finding.find("mine.py:Probe", Path()).fingerprint

    first = fingerprint(SOURCE)
    assert first == fingerprint(
        edited(("A learner whose", "Mine, whose"), ("import os", "import os  # why"))
    )
    assert first != fingerprint(edited(("0.9", "0.8")))
    assert first != fingerprint(SOURCE, helper="A = 2")


@pytest.mark.parametrize("name", ["lab.methods.mine:Probe", "random.py:Probe"])
def test_the_folder_alone_finishes_and_loads_a_learner_of_several_files(name, monkeypatch):
    Path("project/lab/methods").mkdir(parents=True)
    Path("project/lab/__init__.py").write_text("")
    Path("project/lab/rates.py").write_text("DECAY = 0.9")
    own = edited(("0.9 *", "DECAY *"))
    Path("project/lab/methods/mine.py").write_text(f"from ..rates import DECAY\n{own}")
    Path("project/random.py").write_text(f"from lab.rates import DECAY\n{own}")
    run_here(sweep("project/sweep.yaml", {"name": name}), "--only", "seed=0")
    shutil.move("project", "edited")
    Path("edited/lab/rates.py").write_text("DECAY = 0.1")
    Path("edited/random.py").unlink()
    monkeypatch.syspath_prepend("edited")  # As Ray does with the current folder.
    importing._imported.clear()
    assert clsweep.resume("out", in_process=True).finished
    run_here(sweep(), out="plain")
    assert [row["value"] for row in outcome("out")] == [row["value"] for row in outcome("plain")]
    learner = clsweep.load_learner("out", status()[1]["id"])
    assert (learner.batches, learner.embed(torch.ones(2, 1, 8, 8)).shape) == (12, (2, 64))
