"""Every preset runs: shortened, and on small stand-ins for its data."""

import numpy as np
import pytest
import torch

import clsweep
from clsweep.learners.curl.learner import Curl
from clsweep.learners.curl.replay import Replay
from clsweep.orchestrator.plugins.learners import learner_settings
from clsweep.orchestrator.sweep import expand
from clsweep.orchestrator.sweep.overrides import preset_names
from clsweep.streams.sources import arrays, builtin
from tests.helpers import invoke, random_images

SHORTER = {
    "curl": {"encoder": [16], "decoder": [16], "epochs": 1, "expansion_wait": 2},
    "stam": {"short_term": 20, "stride": 4},
    "self-supervised": {"width": 1},
    "dgr": {"hidden": [8], "generator": [8]},
    "vade": {"encoder": [8], "decoder": [8], "pretraining": 1},
    **{name: {"opening_epochs": 1} for name in ("kiera", "dcn", "ae-kmeans")},
}
QUICK = ("demo", "curl-sequential", "curl-table3-mnist", "kiera-split", "mosaic-other", "stam")
"""How the names begin of the presets that are not left to the slow tests."""


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch, tmp_path, no_mirror):
    shapes = dict.fromkeys(("mnist", "fashion-mnist", "omniglot"), (28, 28))
    for name, shape in (shapes | dict.fromkeys(("cifar10", "cifar100"), (32, 32, 3))).items():
        classes = {"mnist": 10, "omniglot": 50}.get(name, 5)
        images, labels = random_images(min(300, 30 * classes), shape, classes)
        np.savez(tmp_path / f"{name}.npz", x=images, y=labels)
        monkeypatch.setitem(
            builtin.BUILTIN,
            name,
            lambda settings: arrays.numpy([tmp_path / f"{settings.dataset}.npz"], [], settings),
        )


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=() if name.startswith(QUICK) else pytest.mark.slow)
        for name in preset_names()
    ],
)
def test_a_preset_runs(name):
    variants = {}
    for config in expand.load(name).configs:
        shorter = SHORTER.get(config.learner["name"], {})
        tasks = {"first_tasks": 5} if "omniglot" in name and "class_order" in config.stream else {}
        variants[config.label] = {
            "learner": config.learner | shorter,
            "stream": config.data | config.stream | tasks,
            "eval": config.eval | {"metrics": config.columns.named},
        }
    overrides = {"stream.batches_per_task": 3, "stream.batch_size": 16, "eval.labels_per_class": 2}
    assert clsweep.run(
        {"seeds": 1, "variants": variants}, overrides, out="out", in_process=True
    ).finished
    metrics = set(clsweep.results("out")["metric"].to_pylist())
    assert {
        metric for config in expand.load(name).configs for metric in config.published
    } <= metrics


@pytest.mark.parametrize("name", [name for name in preset_names() if name.startswith("curl")])
def test_each_task_has_the_papers_updates_under_fixed_replay(name):
    for config in expand.load(name, with_data=False).configs:
        if config.learner.get("replay") != "fixed":
            continue
        settings = learner_settings(Curl, config.learner)
        replay, updates = Replay(settings, 0, torch.device("cpu"), "float32", False), []
        for batches in config.stream["batches_per_task"]:
            replay.begin_task(batches)
            updates.append(batches)
            for _ in range(batches):
                replay.snapshots += replay.count_batch()
                updates[-1] += replay.snapshots > 0
        assert updates == pytest.approx([100_000 / len(updates)] * len(updates), abs=1)


def test_a_printed_preset_is_the_same_sweep(tmp_path):
    (tmp_path / "curl-table1-mnist.yaml").write_text(invoke("presets", "curl-table1-mnist")[1])
    assert expand.load("curl-table1-mnist.yaml") == expand.load("curl-table1-mnist")
    assert len(invoke("presets")[1].splitlines()) == len(preset_names())
