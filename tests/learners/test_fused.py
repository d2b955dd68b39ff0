"""Each Triton kernel against plain torch in float64. Without a GPU, Triton interprets them."""

import os
from itertools import pairwise

import pytest
import torch
from torch.nn import functional as F

from clsweep.learners import fused
from clsweep.learners.curl import model
from clsweep.learners.curl.settings import CurlSettings
from clsweep.learners.kiera import networks
from clsweep.learners.optimisers import copy_to

HAS_GPU = torch.cuda.is_available()
DEVICE = torch.device("cuda" if HAS_GPU else "cpu")
# The interpreter has no bfloat16.
DTYPE, TOLERANCE = (torch.bfloat16, 0.02) if HAS_GPU else (torch.float32, 1e-5)
if HAS_GPU:
    pytestmark = pytest.mark.cuda
else:
    os.environ["TRITON_INTERPRET"] = "1"
pytest.importorskip("triton")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def normal(*shape, scale=1.0, dtype=torch.float32):
    return (scale * torch.randn(*shape)).to(DEVICE, dtype).requires_grad_()


def assert_close(found, expected, tolerance):
    assert found.shape == expected.shape
    assert (found.double() - expected).norm() <= tolerance * expected.norm()


def assert_same_function(ours, plain, inputs, tolerance):
    """In its values, and in its gradients for the inputs that require one."""
    doubles = [one.detach().double().requires_grad_(one.requires_grad) for one in inputs]
    found, expected = ours(*inputs), plain(*doubles)
    if not isinstance(found, tuple):
        found, expected = (found,), (expected,)
    upstream = [torch.randn_like(one) for one in found]

    def gradients(results, of):
        wanted = [one for one in of if one.requires_grad]
        scales = [one.to(result.dtype) for one, result in zip(upstream, results, strict=True)]
        return *results, *torch.autograd.grad(results, wanted, scales)

    for pair in zip(gradients(found, inputs), gradients(expected, doubles), strict=True):
        assert_close(*pair, tolerance)


@pytest.mark.parametrize("has_gradient", [True, False])
@pytest.mark.parametrize(
    ("count", "widths"), [(1, (7, 1)), (100, (140, 36, 150, 9)), (530, (8, 132, 70))]
)
def test_perceptron(count, widths, has_gradient):
    from clsweep.learners.fused.perceptron import Perceptron

    inputs = [normal(count, widths[0], dtype=DTYPE).requires_grad_(has_gradient)]
    for before, after in pairwise(widths):
        inputs += [
            normal(after, before, scale=before**-0.5, dtype=DTYPE),
            normal(after, dtype=DTYPE),
        ]

    def plain(rows, *parameters):
        for depth in range(0, len(parameters), 2):
            rows = F.linear(rows.relu() if depth else rows, *parameters[depth : depth + 2])
            rows = rows + (rows.to(DTYPE) - rows).detach()  # Or a ReLU near 0 may go either way.
        return rows

    assert_same_function(Perceptron.apply, plain, inputs, TOLERANCE)


@pytest.mark.parametrize(("pairs", "latent"), [((9, 5), 32), ((7,), 3), ((2, 1), 300)])
@pytest.mark.parametrize("raw_variance", [0, -20, 30])
def test_draw(pairs, latent, raw_variance):
    from clsweep.learners.fused.variational import Draw

    posterior, prior = normal(*pairs, 2 * latent, dtype=DTYPE), normal(pairs[-1], 2 * latent)
    posterior.data[..., latent:] += raw_variance
    noise = normal(*pairs, latent).detach()
    assert_same_function(Draw.apply, model._draw, [posterior, prior, noise], TOLERANCE)


@pytest.mark.parametrize(("pairs", "pixels"), [((4, 3), 784), ((5,), 1100)])
def test_bernoulli(pairs, pixels):
    from clsweep.learners.fused.variational import Bernoulli

    def plain(logits, x):
        x = x.expand_as(logits)
        return -F.binary_cross_entropy_with_logits(logits, x, reduction="none").sum(-1)

    x = torch.rand(pairs[0], *[1] * len(pairs[1:]), pixels, device=DEVICE)
    logits = normal(*pairs, pixels, scale=8, dtype=DTYPE)
    assert_same_function(Bernoulli.apply, plain, [logits, x], TOLERANCE)


def test_noise_is_standard_normal_and_follows_from_seed_and_step():
    from clsweep.learners.fused.variational import normal

    def noise(seed, step):
        return normal((100, 200), seed, torch.tensor(step, device=DEVICE)).flatten()

    draws = torch.stack([noise(2**62, 0), noise(2**62, 1), noise(2**61, 0)])
    assert torch.equal(draws[0], noise(2**62, 0))
    assert draws.mean(1).abs().max() < 0.03
    assert (draws.cov().cpu() - torch.eye(3)).abs().max() < 0.04
    assert (draws**4).mean().item() == pytest.approx(3, abs=0.15)


def test_adam_steps_as_torchs():
    from clsweep.learners.fused.adam import FusedAdam

    shapes = {"large": (3, 700), "small": (5,), "idle": (4,), "plain": (2, 2)}
    weights = {name: normal(*shape).detach() for name, shape in shapes.items()}
    theirs = {name: weight.double().requires_grad_() for name, weight in weights.items()}
    first = {name: weight.double() for name, weight in weights.items()}
    ours = FusedAdam(weights, 0.01, ["large", "small", "idle"] if HAS_GPU else [])
    adam = torch.optim.Adam(theirs.values(), 0.01)
    for _ in range(5):
        gradients = {
            name: torch.randn_like(ours.working[name]) for name in shapes if name != "idle"
        }
        ours.step(gradients)
        for name, gradient in gradients.items():
            theirs[name].grad = gradient.double()
        adam.step()
    for name, working in ours.working.items():
        assert_close(weights[name] - first[name], theirs[name] - first[name], 1e-3)
        assert torch.equal(working, weights[name].to(working.dtype))


@pytest.mark.parametrize("labelled", [False, True])
def test_curls_whole_loss(labelled, monkeypatch):
    settings = CurlSettings(encoder=(24, 10), decoder=(12,), latent=4)
    weights = copy_to(model.initial_weights(settings, 20, 3, torch.Generator()), DEVICE)
    for name in weights:
        is_large = name.startswith(("encoder", "decoder", "z."))
        weights[name] = weights[name].to(DTYPE if is_large else torch.float32).requires_grad_()
    x, y = torch.rand(60, 20, device=DEVICE), torch.arange(60, device=DEVICE) % 3
    noise = normal(60, 4).detach() if labelled else normal(60, 3, 4).detach()
    monkeypatch.setattr(fused, "serves", lambda weight: weight.dtype == DTYPE)

    def loss(x, noise, *values):
        w = dict(zip(weights, values, strict=True))
        return model.constrained_elbo(w, x, y, noise) if labelled else model.elbo(w, x, noise)

    assert_same_function(loss, loss, [x, noise, *weights.values()], 5 * TOLERANCE)


@pytest.mark.parametrize(("count", "shape"), [(3, (1, 12, 8)), (2, (3, 5, 7))])
@pytest.mark.slow
def test_kieras_pooling_network(count, shape):
    weights = copy_to(networks.Pooling(shape).initial_weights(torch.Generator()), DEVICE)

    def through(network):
        def run(images, *values):
            w = dict(zip(weights, values, strict=True))
            features = network.encode(w, images)
            return features, network.decode(w, features)

        return run

    inputs = [normal(count, *shape).detach(), *(one.requires_grad_() for one in weights.values())]
    ours, plain = networks.FusedPooling(shape), networks.Pooling(shape)
    assert_same_function(through(ours), through(plain), inputs, 1e-5)
