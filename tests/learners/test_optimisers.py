import pytest
import torch

from clsweep.learners.distances import NearestNeighbours
from clsweep.learners.optimisers import Adam, Sgd

SGD = {"lr": 0.01, "momentum": 0.95, "weight_decay": 5e-3}


@pytest.mark.parametrize("bfloat16", [[], ["w"]])
@pytest.mark.parametrize(
    ("ours", "theirs", "settings"),
    [
        (Adam, torch.optim.Adam, {"lr": 0.01}),
        (Sgd, torch.optim.SGD, SGD),
        (Sgd, torch.optim.SGD, SGD | {"momentum": 0.0}),
    ],
)
def test_steps_are_torchs(ours, theirs, settings, bfloat16):
    random = torch.Generator().manual_seed(0)
    weight = torch.randn(7, 33, generator=random)
    optimiser, expected = (
        ours({"w": weight.clone()}, bfloat16=bfloat16, **settings),
        weight.requires_grad_(),
    )
    reference = theirs([expected], **settings)
    for _ in range(30):
        gradient = torch.randn(7, 33, generator=random).to(optimiser.working["w"].dtype)
        optimiser.step({"w": gradient})
        expected.grad = gradient.float()
        reference.step()
    torch.testing.assert_close(optimiser.weights["w"], expected.detach())
    assert torch.equal(optimiser.working["w"], optimiser.weights["w"].to(gradient.dtype))


@pytest.mark.parametrize(("points", "references"), [(1, 1), (16, 6), (37, 101)])
def test_nearest_neighbours_agree_with_float64_far_from_the_origin(points, references):
    a, b = (
        1000 + torch.rand(n, 9, generator=torch.Generator().manual_seed(n + s))
        for s, n in enumerate((points, references))
    )
    expected = torch.cdist(a.double(), b.double())
    assert torch.equal(NearestNeighbours(b).nearest(a), expected.argmin(1))
    torch.testing.assert_close(
        NearestNeighbours(b).distances(a), expected.float(), atol=1e-4, rtol=0
    )


@pytest.mark.skipif(not torch.backends.cuda.is_built(), reason="needs a CUDA build of torch")
def test_torch_still_has_the_private_call_that_graphs_need():
    assert callable(torch._C._cuda_clearCublasWorkspaces)
