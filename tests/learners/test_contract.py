"""Every built-in learner faces `clsweep check`, with its defaults and in each mode."""

import pytest
import torch

from clsweep.learners import BUILTIN
from clsweep.orchestrator.contract import checks
from clsweep.orchestrator.training import saving

CURL = "encoder=[32,16] decoder=[16] latent=4 expansion_wait=1 expansion_buffer=8"
GROWING = f"{CURL} expansion_threshold=-10"
KIERA = "chunk=30 opening_epochs=2 nodes=12"
RESNET = "width=1 minibatch=24 memory_size=30 exact=true"
VAE = "encoder=[16] decoder=[16] latent=4"
MODES = [
    # The stream is short, so these are what bring out the learners' other paths on it.
    f"curl {GROWING}",
    f"curl {GROWING} exact=true replay=dynamic replay_loss=smgr embedding=sampled",
    f"curl {CURL} supervised=true",
    f"kiera {KIERA} extractor=pooling",
    "mosaic memory=50 merging=false renewal=0 features=pixels",
    f"dcn {KIERA} extractor=pooling clusters=40 regulariser=lwf",
    "finetune hidden=[16] padding=1 minibatch=10",
    "ewc hidden=[16] softmax=task task_sample=20",
    "si hidden=[16] exact=true",
    "mas hidden=[16]",
    "lwf hidden=[16] softmax=task",
    "dgr hidden=[16] generator=[16] latent=4",
    "rehearsal hidden=[16] memory=30",
    "gem hidden=[16] memory=30 softmax=task",
    "icarl hidden=[16] memory=30",
    f"vae {VAE} embedding=sampled",
    f"sbvae {VAE}",
    f"dirvae {VAE}",
    f"vade {VAE} pretraining=4 components=3",
]
LONG_MODES = [
    f"curl {GROWING} replay_period=0.3 minibatch=10 epochs=2 binarise=none",
    f"kiera {KIERA} extractor=pooling exact=true",
    "mosaic memory=50 clusters=3 features=patches",
    "stam short_term=30 consolidation=3",
    f"ae-kmeans {KIERA} regulariser=si",
    f"self-supervised {RESNET} method=cla-e memory=fifo",
    f"kiera {KIERA} extractor=strided max_clusters=12 max_memory=2",
    f"dcn {KIERA} extractor=dense regulariser=lwf",
    f"self-supervised {RESNET} memory=minred loss=simsiam views=photos",
    f"self-supervised {RESNET} method=lump",
]
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]


def cases(quick):
    """Every learner at its defaults, and every mode. All but the `quick` ones are slow tests."""
    return [
        pytest.param(one, marks=() if one in quick else pytest.mark.slow)
        for one in [*BUILTIN, *MODES, *LONG_MODES]
    ]


def subjects(learner, device):
    name, *settings = learner.split()
    return checks.subjects(name, settings, device)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "shape", ["8x8 grey", pytest.param("32x32 colour", marks=pytest.mark.slow)]
)
@pytest.mark.parametrize("learner", cases(quick=["curl", "labels-only", *MODES, *LONG_MODES]))
def test_runs_on_any_images(learner, shape, device):
    assert checks.problem(checks.runs, subjects(learner, device)[shape]) is None


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("promise", checks.PROMISES)
@pytest.mark.parametrize("learner", cases(quick=["labels-only", *MODES]))
def test_keeps_promise(learner, promise, device):
    assert checks.problem(checks.PROMISES[promise], subjects(learner, device)["8x8 grey"]) is None


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "learner",
    [
        "labels-only",
        f"curl {GROWING}",
        pytest.param(f"kiera {KIERA}", marks=pytest.mark.slow),
        pytest.param(f"dcn {KIERA} regulariser=lwf", marks=pytest.mark.slow),
        pytest.param(f"ae-kmeans {KIERA}", marks=pytest.mark.slow),
        "mosaic memory=50",
        "dgr hidden=[16] generator=[16] latent=4",
        "icarl hidden=[16] memory=30",
        f"vade {VAE} pretraining=4 components=3",
    ],
)
def test_keeps_every_promise_on_vectors(learner, device):
    name, *settings = learner.split()
    found = dict(checks.run_all(name, settings, device, vectors=True))
    assert found == dict.fromkeys(["it runs on vectors of 48", *checks.PROMISES])


def test_curl_does_grow_and_replay_on_this_stream():
    loop = subjects(MODES[0], "cpu")["8x8 grey"].loop()
    while not loop.is_done:
        loop.step()
    sizes = loop.learner.sizes()
    assert sizes["clusters"] > 3
    assert sizes["updates"] > 12 + 10 * (sizes["clusters"] - 1)


@pytest.mark.cuda
@pytest.mark.parametrize("route", [("cuda", "cpu"), ("cpu", "cuda")])
@pytest.mark.parametrize("learner", [*MODES, *LONG_MODES])
def test_a_state_moves_between_devices(learner, route):
    first, second = (subjects(learner, device)["8x8 grey"].loop() for device in route)
    for _ in range(7):
        first.step()
    second.load_state_dict(saving.decode_state(saving.encode_state(first.state_dict())), [])
    assert second.learner.sizes() == first.learner.sizes()
    if "sampled" not in learner and "stam" not in learner:
        images = torch.rand(20, 1, 8, 8, generator=torch.Generator().manual_seed(0))
        before, after = (
            loop.learner.embed(images.to(loop.learner.device)).cpu() for loop in (first, second)
        )
        assert ((before - after).norm(dim=1) <= 0.05 * before.norm(dim=1)).float().mean() >= 0.8
    while not second.is_done:
        second.step()
    assert "task_accuracy" in second.scorers[checks.TRIAL].values()
