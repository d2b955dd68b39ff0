import pytest
import torch

from clsweep.learners.curl.learner import Curl
from clsweep.learners.curl.settings import CurlSettings
from clsweep.learners.devices import Graphs, cuda_arithmetic
from clsweep.learners.kiera.extractor import Extractor
from clsweep.learners.kiera.settings import KieraSettings
from clsweep.orchestrator.training import runtime

pytestmark = pytest.mark.cuda
CUDA, SHAPE = torch.device("cuda"), (1, 28, 28)


def images(count):
    return torch.rand(count, *SHAPE, generator=torch.Generator().manual_seed(0))


def test_graphs_give_the_bits_of_plain_launches(monkeypatch):
    def weights():
        learner = Curl(CurlSettings(components=5, replay="none"), SHAPE, 0, CUDA)
        for batch in images(500).cuda().split(100):
            learner.learn(batch)
        return learner.adam.weights

    replayed = weights()
    monkeypatch.setattr(Graphs, "run", lambda self, step, *inputs: step(*inputs))
    with cuda_arithmetic("tf32"):
        launched = weights()
    assert all(torch.equal(replayed[name], launched[name]) for name in replayed)


@pytest.mark.parametrize("kind", ["pooling", "strided", "dense"])
def test_extractors_learn_as_on_the_cpu(kind):
    settings = KieraSettings(extractor=kind, exact=True)
    cpu, gpu = (Extractor(settings, SHAPE, 0, torch.device(name)) for name in ("cpu", "cuda"))
    assert gpu.train(images(100).cuda(), 2) == pytest.approx(cpu.train(images(100), 2), rel=1e-4)
    for name, weight in cpu.sgd.weights.items():
        torch.testing.assert_close(gpu.sgd.weights[name].cpu(), weight, atol=1e-5, rtol=1e-3)


def test_a_trial_is_held_to_its_share_of_memory():
    total = torch.cuda.get_device_properties(0).total_memory
    with runtime.configured(threads=1, gpu=0.02), pytest.raises(torch.OutOfMemoryError):
        torch.empty(int(0.03 * total), dtype=torch.uint8, device="cuda")
    with runtime.configured(threads=1, gpu=0.04):
        assert len(torch.empty(int(0.03 * total), dtype=torch.uint8, device="cuda"))
