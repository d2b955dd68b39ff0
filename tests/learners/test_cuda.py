import gc

import pytest
import torch

from clsweep.learners import fused
from clsweep.learners.curl.learner import Curl
from clsweep.learners.curl.settings import CurlSettings
from clsweep.learners.devices import cuda_arithmetic
from clsweep.learners.graphs import Graphs
from clsweep.learners.kiera.extractor import Extractor
from clsweep.learners.kiera.settings import KieraSettings
from clsweep.orchestrator.training import runtime

pytestmark = pytest.mark.cuda
CUDA, SHAPE = torch.device("cuda"), (1, 28, 28)


def images(count):
    return torch.rand(count, *SHAPE, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("has_triton", [True, False])
def test_graphs_give_the_bits_of_plain_launches(has_triton, monkeypatch):
    if not has_triton:
        monkeypatch.setattr(fused, "is_available", lambda device: False)

    def weights():
        learner = Curl(CurlSettings(components=5, replay="none"), SHAPE, 0, CUDA)
        for batch in images(500).cuda().split(100):
            learner.learn(batch)
        return learner.adam.weights

    replayed = weights()
    monkeypatch.setattr(Graphs, "run", lambda self, step, *inputs: step(*inputs))
    with cuda_arithmetic("bfloat16" if has_triton else "tf32"):
        launched = weights()
    assert all(torch.equal(replayed[name], launched[name]) for name in replayed)


def long_product(seed):
    """A graph of a product that cuBLAS splits along its long side, in its workspace."""
    tall = torch.randn(1 << 16, 64, device=CUDA, generator=torch.Generator(CUDA).manual_seed(seed))
    graphs = Graphs(list, "float32")
    return lambda: graphs.run(lambda rows: rows.T @ rows, tall)


def test_graphs_share_no_workspace():
    products = [long_product(seed) for seed in range(4)]
    expected = [product().clone() for product in products]
    streams = [torch.cuda.Stream() for _ in products]
    torch.cuda.synchronize()
    found = []
    for _ in range(100):
        for product, stream, alone in zip(products, streams, expected, strict=True):
            with torch.cuda.stream(stream):
                found.append((product() == alone).all())
    torch.cuda.synchronize()
    assert all(found)

    del products[1:], product
    gc.collect()
    torch.cuda.empty_cache()
    bystanders = [torch.zeros(1 << 23, device=CUDA) for _ in range(8)]
    assert torch.equal(products[0](), expected[0])
    assert not any(one.any() for one in bystanders)


def test_a_graph_that_becomes_garbage_does_not_break_a_capture():
    discarded, rows = [long_product(0)], torch.ones(4, device=CUDA)
    discarded[0]()

    def step(rows):
        if torch.cuda.is_current_stream_capturing():
            cycle = [discarded.pop()]
            cycle.append(cycle)
            del cycle
            if gc.isenabled():  # Python could collect at any allocation.
                gc.collect()
        return rows + 1

    assert Graphs(list, "float32").run(step, rows).tolist() == [2] * 4
    assert gc.isenabled()


def test_discarded_graphs_do_not_use_up_a_small_share():
    with runtime.configured(threads=1, gpu=1e9 / torch.cuda.mem_get_info()[1]):
        settings = CurlSettings(expansion_threshold=-1, expansion_wait=0, replay="none")
        learner = Curl(settings, SHAPE, 0, CUDA)
        for batch in images(4000).cuda().split(100):
            learner.learn(batch)
    assert learner.components == 41


@pytest.mark.parametrize(
    ("kind", "exact"), [("pooling", False), ("pooling", True), ("strided", True), ("dense", True)]
)
def test_extractors_learn_as_on_the_cpu(kind, exact):
    settings = KieraSettings(extractor=kind, exact=exact)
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
