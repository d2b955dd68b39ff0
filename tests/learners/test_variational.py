"""The systems of CURL's Table 4: each distribution and loss beside SciPy's."""

import numpy as np
import pytest
import torch
from scipy import integrate, special, stats

from clsweep.learners.variational.autoencoder import Autoencoder
from clsweep.learners.variational.latents import Dirichlet, Gaussian, Mixture, StickBreaking
from clsweep.learners.variational.learners import Vade, Vae
from clsweep.orchestrator.plugins.learners import build_learner

DRAWS = 20_000


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def giving(*parameters):
    """The encoder's outputs (1, width) whose softplus these are."""
    return (torch.tensor([parameters], dtype=torch.float64) - 1e-4).expm1().log()


def kl(q, p, low, high):
    return integrate.quad(lambda x: q.pdf(x) * (q.logpdf(x) - p.logpdf(x)), low, high)[0]


class Kumaraswamy(stats.rv_continuous):
    def _pdf(self, x, a, b):
        return a * b * x ** (a - 1) * (1 - x**a) ** (b - 1)

    def _cdf(self, x, a, b):
        return 1 - (1 - x**a) ** b


kumaraswamy = Kumaraswamy(a=0, b=1)


def test_the_gaussians_kl_and_draws():
    outputs = torch.tensor([[1.5, -0.5, np.log(0.25), np.log(4)]])
    posteriors = [stats.norm(1.5, 0.5), stats.norm(-0.5, 2)]
    expected = sum(kl(q, stats.norm(), -20, 20) for q in posteriors)
    assert Gaussian(2).kl(outputs, None).item() == pytest.approx(expected)
    z = Gaussian(2).sample(outputs.expand(DRAWS, -1))
    assert all(stats.kstest(z[:, i], q.cdf).statistic < 0.015 for i, q in enumerate(posteriors))


def test_the_sticks_kl_is_the_integral_but_for_its_series_tail():
    shapes = [(1.2, 6.0), (3.0, 4.0)]
    outputs, latent = giving(1.2, 3.0, 6.0, 4.0), StickBreaking(3, 5)
    expected = sum(kl(kumaraswamy(a, b), stats.beta(1, 5), 0, 1) for a, b in shapes)
    m = np.arange(11, 100_000)
    tail = sum(4 * b * (special.beta(m / a, b) / (m + a * b)).sum() for a, b in shapes)
    assert latent.kl(outputs, None).item() == pytest.approx(expected - tail, rel=1e-6)


def test_a_stick_is_broken_at_kumaraswamy_shares_of_what_is_left():
    latent, outputs = StickBreaking(3, 5), giving(1.2, 3.0, 6.0, 4.0)
    z = latent.sample(outputs.expand(DRAWS, -1)).numpy()
    np.testing.assert_allclose(z.sum(1), 1)
    for shares, q in [(z[:, 0], kumaraswamy(1.2, 6)), (z[:, 1] / (1 - z[:, 0]), kumaraswamy(3, 4))]:
        assert stats.kstest(q.cdf(shares), stats.uniform(0.01, 0.98).cdf).statistic < 0.015
    assert latent.centre(outputs)[0, 0].item() == pytest.approx(kumaraswamy(1.2, 6).median())


def test_the_dirichlets_kl_is_that_between_gammas():
    expected = sum(kl(stats.gamma(a), stats.gamma(2 / 3), 0, 100) for a in (0.9, 2, 7))
    assert Dirichlet(3).kl(giving(0.9, 2, 7), None).item() == pytest.approx(expected)


def test_the_dirichlets_draw_is_the_approximate_inverse_cdf():
    a = np.array([0.05, 0.5, 3.0])
    with torch.random.fork_rng():
        u = 1 - torch.rand(100, 3, dtype=torch.float64).numpy()
    gammas = (u * a * special.gamma(a)) ** (1 / a)
    z = Dirichlet(3).sample(giving(*a).expand(100, -1).contiguous())
    np.testing.assert_allclose(z, gammas / gammas.sum(1, keepdims=True), rtol=1e-6)
    np.testing.assert_allclose(
        gammas[u[:, 0] < 0.7, 0], stats.gamma(0.05).ppf(u[u[:, 0] < 0.7, 0]), rtol=0.01
    )


@pytest.mark.parametrize("latent", [StickBreaking(20, 5), Dirichlet(20)])
def test_extreme_outputs_give_finite_gradients(latent):
    outputs = (15 * torch.randn(500, latent.width)).requires_grad_()
    z = latent.sample(outputs)
    ((z * torch.arange(20)).sum() + latent.kl(outputs, z).sum()).backward()
    assert outputs.grad.isfinite().all()


def test_the_mixtures_kl_is_vades():
    latent, shares = Mixture(1, 2).double(), np.array([0.3, 0.7])
    priors, q = [stats.norm(-1, 0.8), stats.norm(2, 1.5)], stats.norm(0.4, 0.5)
    with torch.no_grad():
        latent.logits.copy_(torch.tensor(np.log(shares) + 5))
        latent.means.copy_(torch.tensor([[-1], [2]]))
        latent.log_variances.copy_(torch.tensor([[0.64], [2.25]]).log())
    gamma = shares * [prior.pdf(0.1) for prior in priors]
    gamma /= gamma.sum()
    expected = gamma @ [kl(q, prior, -10, 10) for prior in priors] + stats.entropy(gamma, shares)
    found = latent.kl(torch.tensor([[0.4, np.log(0.25)]]), torch.tensor([[0.1]]))
    assert found.item() == pytest.approx(expected)


@pytest.mark.parametrize("shape", [(1, 2, 3), (6,)])
def test_the_loss_is_minus_the_elbo(shape):
    network = Autoencoder(shape, [5], Gaussian(2), [4])
    x = torch.rand(7, *shape).round() if len(shape) == 3 else 100 + 30 * torch.randn(7, 6)
    with torch.no_grad():
        with torch.random.fork_rng():
            found = network.loss(x, "float32")
        posterior = network.encode(x, "float32")
        z = network.latent.sample(posterior)
        means, x = network.decode(z, "float32").flatten(1).numpy(), x.flatten(1).numpy()
    if len(shape) == 3:
        log_p = stats.bernoulli(means).logpmf(x)
    else:
        deviation = np.sqrt(x.var(0).mean())
        log_p = stats.norm.logpdf((x - means) / deviation)
    expected = network.latent.kl(posterior, z).numpy() - log_p.sum(1)
    np.testing.assert_allclose(found, expected, rtol=1e-5)


def learner(kind, **settings):
    settings = kind.Settings(encoder=[32], decoder=[32], latent=2, **settings)
    return build_learner(kind, settings, (1, 4, 4), 0, torch.device("cpu"))


def test_the_embedding_is_noisy_only_if_sampled():
    images = torch.rand(5, 1, 4, 4)
    for embedding in ("mean", "sampled"):
        one = learner(Vae, embedding=embedding)
        assert torch.equal(one.embed(images), one.embed(images)) == (embedding == "mean")


def test_vade_draws_its_embedding_only_after_pretraining():
    one, images = learner(Vade, pretraining=2, embedding="sampled"), torch.rand(30, 1, 4, 4)
    is_drawn = []
    for _ in range(4):
        one.learn(images)
        is_drawn.append(not torch.equal(one.embed(images), one.embed(images)))
    assert is_drawn == [False, False, True, True]


def test_small_initial_weights():
    network = learner(Vade, initial_deviation=0.01).network
    layers = [one for one in network.modules() if isinstance(one, torch.nn.Linear)]
    weights = torch.cat([layer.weight.detach().flatten() for layer in layers])
    assert float(weights.std()) == pytest.approx(0.01, rel=0.1)
    assert not any(layer.bias.any() for layer in layers)


def test_vade_fits_its_mixture_after_pretraining_and_then_lowers_its_rate():
    one = learner(Vade, components=3, pretraining=150, decay_period=2, lr=0.01)
    patterns, labels = (torch.rand(3, 1, 4, 4) < 0.5).float(), torch.arange(30) % 3
    rates = []
    for update in range(210):
        images = 0.8 * patterns[labels] + 0.2 * torch.rand(30, 1, 4, 4)
        assert (one.cluster(images) is None) == bool(one.notes()) == (update <= 150)
        one.learn(images)
        rates.append(one.adam.param_groups[0]["lr"])
    assert rates[149:155] == pytest.approx([0.001, 0.01, 0.01, 0.009, 0.009, 0.0081])
    assert rates[-1] == pytest.approx(0.001)
    clusters = one.cluster(images).view(10, 3)
    assert (clusters == clusters[0]).all() and len(clusters.unique()) == 3
    assert one.sizes() == {"updates": 210, "stored_images": 0}
