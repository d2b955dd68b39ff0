"""Learners and metrics that a script or a notebook defines, and that it gives as objects."""

import importlib
import json
import subprocess
import sys
import threading
from argparse import Namespace
from pathlib import Path

import pytest
import torch

import clsweep
from clsweep.errors import InputError
from clsweep.orchestrator.sweep import expand
from tests.helpers import SMALL_CURL, invoke, outcome, status, sweep

pytestmark = pytest.mark.usefixtures("no_mirror", "orders")
NETS = """
from torch import nn

def encoder(width):
    return nn.Sequential(nn.Flatten(), nn.Linear(64, width), nn.BatchNorm1d(width), nn.Dropout(0.1))
"""
CELLS = [
    """
import dataclasses, enum, functools, os, signal
from pathlib import Path
import torch
from torch import nn
import clsweep
import nets

RATE, SEEN, TAGS = 0.1, [], {"a", "b", "c"}
PROJECTION = torch.eye(64)
TOKEN = os.environ["MY_TOKEN"]
NOISE = Path("noise.txt").absolute()
""",
    """
class Loss(enum.Enum):
    SQUARE = 2

@dataclasses.dataclass
class Counts:
    steps: int = 0

class Decoder(nn.Linear):
    def forward(self, codes):
        return super().forward(codes).sigmoid()

@functools.cache
def noise():
    return float(NOISE.read_text())
""",
    """
class Mine(clsweep.Learner):
    class Settings(clsweep.LearnerSettings):
        width: int = 8

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.encoder = nets.encoder(self.settings.width)
        self.decoder = Decoder(self.settings.width, 64)
        self.parts, self.counts = nn.Sequential(self.encoder, self.decoder), Counts()
        self.optimiser = torch.optim.SGD(self.parts.parameters(), RATE, momentum=0.9)

    def learn(self, images):
        assert TOKEN and "a" in TAGS
        order = Path(os.environ["PROBE_ORDERS"], f"Mine-{self.counts.steps}")
        if order.exists():
            how = order.read_text()
            order.unlink()
            if how == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            raise OSError("cut")
        self.counts.steps += 1
        SEEN.append(len(images))
        targets = images.flatten(1) @ PROJECTION + noise() * torch.rand(64)
        loss = (self.parts(images) - targets).pow(Loss.SQUARE.value).mean()
        self.optimiser.zero_grad()
        loss.backward()
        self.optimiser.step()
        return {"loss": loss, "seen": sum(SEEN)}

    def embed(self, images):
        return self.encoder(images)
""",
    """
@clsweep.metric(better="higher")
def spread(test):
    return RATE * test.embeddings.std()
""",
]
NO_MIRROR = """
from unittest.mock import MagicMock
import clsweep.orchestrator.driver.run
clsweep.orchestrator.driver.run.MirrorClient = MagicMock(**{"return_value.finish.return_value": ""})
"""
NOTEBOOK = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
for cell in json.load(open(sys.argv[1])):
    shell.run_cell(cell, store_history=True).raise_error()
"""


@pytest.fixture(autouse=True)
def project(monkeypatch):
    Path("nets.py").write_text(NETS)
    Path("noise.txt").write_text("0.1")
    monkeypatch.setenv("MY_TOKEN", "hunter2-hunter2")
    monkeypatch.setenv("IPYTHONDIR", str(Path(".ipython").absolute()))
    sweep(run={"checkpoint_seconds": 0})


def program(kind, *last_cells, cells=CELLS):
    """Run the cells as a script, or in IPython."""
    cells = [*cells, NO_MIRROR, *last_cells]
    Path("cells.json").write_text(json.dumps(cells))
    Path("script.py").write_text("".join(cells))
    arguments = ["script.py"] if kind == "script" else ["-c", NOTEBOOK, "cells.json"]
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def run(out, name="Mine", more="in_process=True"):
    overrides = f"{{'learner.name': {name}, 'eval.metrics': [spread]}}"
    return f"assert clsweep.run('sweep.yaml', {overrides}, out='{out}', {more}).finished\n"


@pytest.fixture
def as_a_file():
    """The folder of the same learner and metric, when a file holds them."""
    Path("mine.py").write_text("".join(CELLS))
    overrides = {"learner.name": "mine.py:Mine", "eval.metrics": ["mine.py:spread"]}
    assert clsweep.run("sweep.yaml", overrides, out="file", in_process=True).finished
    Path("mine.py").unlink()
    return [row | {"config": "__main__:Mine"} for row in outcome("file")]


@pytest.mark.parametrize("kind", ["script", "notebook"])
def test_it_gives_what_a_file_gives_and_resumes_to_the_bit(kind, as_a_file, orders):
    orders.give("Mine", 7, "")
    untouched = "assert not SEEN and sys.modules['nets'] is nets and Mine.__module__ == __name__\n"
    again = run("out", "'__main__:Mine'", "in_process=True, only='seed=0'")
    program(kind, "import sys\n", again, untouched, again)
    assert [trial["attempts"] for trial in status()] == [2, 0]
    for name in ("nets.py", "noise.txt", "script.py"):
        Path(name).unlink()
    assert clsweep.resume("out", in_process=True).finished
    assert outcome("out") == as_a_file
    assert clsweep.load_learner("out", "seed=1").counts.steps == 12
    kept = b"".join(file.read_bytes() for file in Path("out").rglob("*") if file.is_file())
    assert b"return self.encoder(images)" in kept and b"hunter2" not in kept


@pytest.mark.slow
def test_on_ray_a_notebooks_learner_outlives_a_kill(as_a_file, orders):
    orders.give("Mine", 7, "kill")
    program("notebook", run("out", more=""))
    assert sorted(trial["attempts"] for trial in status()) == [1, 2]
    assert outcome("out") == as_a_file


def test_only_what_can_change_a_result_changes_the_fingerprint():
    show = """
from clsweep.orchestrator.plugins.learners import find_learner
def show():
    print(find_learner("__main__:Mine", Path())[1].fingerprint)
show()
"""
    commented = CELLS[2].replace("    def embed", "    # So.\n    def embed")
    commented = commented.replace(
        "learn(self, images):\n", 'learn(self, images):\n        "Why."\n'
    )
    edits = [
        "RATE = 0.2",
        "PROJECTION[0, 1] = 1",
        "Decoder.forward = lambda self, codes: codes",
        "Mine.extra = 3",
        "Path('nets.py').write_text(Path('nets.py').read_text().replace('0.1', '0.2'))",
    ]
    first = program("notebook", show).split()
    cells = [*CELLS[:2], "unrelated = 1\n\n", commented]
    same, *others = program(
        "notebook", show, *(f"{one}\nshow()" for one in edits), cells=cells
    ).split()
    assert first == [same]
    assert len({same, *others}) == 1 + len(edits)


def test_of_a_scripts_arguments_only_those_that_the_learner_reads_are_copied():
    namespace = {"__name__": "script", "clsweep": clsweep}
    source = """
class Mine(clsweep.Learner):
    learn = print
    def embed(self, images):
        return images.flatten(1)[:, : args.width]
"""

    def code(source, **arguments):
        exec(
            source, own := namespace | {"args": Namespace(hf_token="hunter3-hunter3", **arguments)}
        )
        return expand.load("sweep.yaml", {"learner": own["Mine"]}).configs[0].code

    first = code(source, width=9, seeds=2)
    assert code(source, width=9, seeds=3) == first != code(source, width=8, seeds=2)
    assert not any(b"hunter3" in Path(first.root, name).read_bytes() for name in first.files)
    with pytest.raises(InputError, match="refers to hf_token, which seems to be a credential"):
        code(source.replace("args.width", "vars(args)['width']"), width=9)


def learner_of_width(width):
    class Narrow(clsweep.Learner):
        def learn(self, images):
            pass

        def embed(self, images):
            return images.flatten(1)[:, :width]

    return Narrow


def test_a_class_may_come_from_a_function():
    clsweep.run("sweep.yaml", {"learner": learner_of_width(9)}, out="out", in_process=True)
    assert clsweep.load_learner("out", "seed=0").embed(torch.rand(2, 1, 8, 8)).shape == (2, 9)
    with pytest.raises(InputError, match=r"The code of __main__:Narrow .* has changed"):
        clsweep.run("sweep.yaml", {"learner": learner_of_width(10)}, out="out", in_process=True)
    with pytest.raises(InputError, match="two different learners are called"):
        expand.load("sweep.yaml", {"grid.learner": list(map(learner_of_width, (9, 10)))})


def test_what_cannot_be_sent_is_refused_by_name():
    with pytest.raises(InputError, match="Narrow refers to the variable width, which cannot be"):
        expand.load("sweep.yaml", {"learner": learner_of_width(threading.Lock())})
    with pytest.raises(InputError, match=r"From the command line, write FILE\.py:Mine"):
        invoke("check", "__main__:Mine")


def test_an_imported_class_is_its_file_unless_it_was_altered(monkeypatch):
    from clsweep.learners.curl.learner import Curl

    def config(learner):
        return expand.load("sweep.yaml", {"learner": learner}).configs[0]

    assert config(SMALL_CURL | {"name": Curl}) == config(SMALL_CURL)
    monkeypatch.syspath_prepend(".")
    monkeypatch.delitem(sys.modules, "probe", raising=False)
    probe = importlib.import_module("probe")
    assert config(probe.Probe) == config("probe.py:Probe")
    probe.Probe.embed = lambda self, images: images
    with pytest.raises(InputError, match=r"Probe\.embed is not as probe\.py has it"):
        config(probe.Probe)


@pytest.mark.slow
def test_a_notebook_may_import_from_a_folder_on_its_path(as_a_file):
    Path("library").mkdir()
    Path("nets.py").rename("library/nets.py")
    cells = ["import sys; sys.path.append('library')\n", *CELLS]
    program("notebook", run("out", more="in_process=True, only='seed=0'"), cells=cells)
    Path("library/nets.py").unlink()
    assert clsweep.resume("out", in_process=True).finished
    assert outcome("out") == as_a_file
