import math

import numpy as np
import pytest
import torch
from scipy import special, stats

from clsweep.learners.curl import model, sparse
from clsweep.learners.curl.expansion import PoorImages
from clsweep.learners.curl.learner import Curl
from clsweep.learners.curl.settings import CurlSettings
from clsweep.learners.kernels.sampling import choose_pairs
from clsweep.streams.cache import prepare
from clsweep.streams.shards import Shard
from clsweep.streams.sources.source import DataSettings

CPU, SHAPE, N, K, Z = torch.device("cpu"), (1, 8, 8), 40, 6, 4


def curl(**settings):
    return Curl(
        CurlSettings(**{"encoder": (48, 24), "decoder": (32,), "latent": Z} | settings),
        SHAPE,
        0,
        CPU,
    )


def randn(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


@pytest.fixture(scope="module")
def digits():
    dataset = prepare(DataSettings(dataset="digits"))
    return torch.tensor(Shard(dataset).images) / 255, torch.from_numpy(dataset.labels)


@pytest.fixture(scope="module")
def trained(digits):
    """Weights under which q(y|x) is neither flat nor certain, and some binary images."""
    learner = curl(components=K, expansion=False, replay="none", exact=True, lr=1e-2, epochs=12)
    learner.learn(digits[0])
    return learner.adam.weights, digits[0][:N].flatten(1).round()


def by_hand(weights, x, noise):
    """log q(y|x) and the bracket of equation 3, pair by pair, in float64 and without torch."""
    w = {name: weight.double().numpy() for name, weight in weights.items()}

    def layer(name, row):
        return w[f"{name}.weight"] @ row + w[f"{name}.bias"]

    def gaussian(row):
        return row[:Z], np.sqrt(np.log1p(np.exp(row[Z:])))

    log_q, bracket = np.zeros((N, K)), np.zeros((N, K))
    for n, image in enumerate(x.double().numpy()):
        hidden = layer("encoder.1", layer("encoder.0", image).clip(0)).clip(0)
        log_q[n] = special.log_softmax(layer("y", hidden))
        for k in range(K):
            mean, sd = gaussian(w["z.weight"][k] @ hidden + w["z.bias"][k])
            prior_mean, prior_sd = gaussian(w["prior.weight"][k] + w["prior.bias"])
            logits = layer("decoder.1", layer("decoder.0", mean + sd * noise[n, k].numpy()).clip(0))
            kl = (
                np.log(prior_sd / sd) + (sd**2 + (mean - prior_mean) ** 2) / (2 * prior_sd**2) - 0.5
            )
            bracket[n, k] = special.log_expit(np.where(image, logits, -logits)).sum() - kl.sum()
    return log_q, bracket


def test_the_elbo_is_equation_3(trained):
    noise = randn(N, K, Z)
    log_q, bracket = by_hand(*trained, noise)
    q = np.exp(log_q)
    expected = (q * bracket).sum(1) - stats.entropy(q, np.ones(K) / K, axis=1)
    assert model.elbo(*trained, noise)[0].numpy() == pytest.approx(expected, rel=1e-5)


def test_the_supervised_loss_is_equation_4(trained):
    noise, y = randn(N, K, Z), torch.arange(N) % K
    expected = np.add(*by_hand(*trained, noise))[range(N), y]
    found = model.constrained_elbo(*trained, y, noise[range(N), y])[0]
    assert found.numpy() == pytest.approx(expected, rel=1e-5)


def test_the_written_out_gradient_is_the_derivative():
    logits, x = (
        (4 * randn(3, 2, 5)).double().requires_grad_(),
        randn(3, 1, 5, seed=1).double().sigmoid(),
    )
    assert torch.autograd.gradcheck(model._Bernoulli.apply, (logits, x))


def flat_gradient(loss, weights):
    return torch.cat(
        [g.float().flatten() for g in torch.autograd.grad(loss, list(weights.values()))]
    )


@pytest.mark.parametrize(
    ("dtype", "loss_tolerance", "tolerance"),
    [(torch.float32, 1e-3, 0.01), (torch.bfloat16, 5e-3, 0.05)],
)
def test_the_fast_path_is_the_exact_one_in_expectation(trained, dtype, loss_tolerance, tolerance):
    weights, x = trained
    noises, draws = (randn(N, Z), -randn(N, Z)), 400
    exact = {name: weight.clone().requires_grad_() for name, weight in weights.items()}
    loss = torch.cat([model.elbo(exact, x, noise[:, None])[0] for noise in noises]).mean()
    gradient = flat_gradient(loss, exact)

    fast = {
        n: w.to(dtype if n.startswith(("enc", "dec", "z.")) else w.dtype).clone().requires_grad_()
        for n, w in weights.items()
    }
    q = model.infer(fast, x)[0].exp().detach().numpy()
    losses, gradients = [], []
    for offset in (np.arange(draws) + 0.5) / draws:
        estimate = torch.cat([sparse.sparse_elbo(fast, x, one, offset)[0] for one in noises]).mean()
        losses.append(estimate.item())
        gradients.append(flat_gradient(estimate, fast))
    _, importance, _ = choose_pairs(q, (sparse.DECODES - 1) * N, 0.5)
    assert importance.max() > 1, "some pairs must be left to chance"
    assert np.mean(losses) == pytest.approx(loss.item(), rel=loss_tolerance)
    assert (torch.stack(gradients).mean(0) - gradient).norm() < tolerance * gradient.norm()


@pytest.mark.parametrize("sharpness", [0, 1, 5, 100])
def test_each_pair_counts_once_on_average(sharpness):
    q, draws = (sharpness * randn(5, 7)).softmax(1).numpy(), 4000
    total = np.zeros(q.size)
    for offset in (np.arange(draws) + 0.5) / draws:
        pairs, importance, _ = choose_pairs(q, 5, offset)
        assert len(set(pairs)) == 10
        total[pairs] += np.concatenate([np.ones(5), importance]) / draws
    assert total * q.ravel() == pytest.approx(q.ravel(), abs=2e-3)


def test_the_noise_of_an_image_alternates_in_sign():
    pairs, _, signs = choose_pairs((2 * randn(N, K)).softmax(1).numpy(), N, 0.5)
    by_image = {tuple(signs[pairs // K == image]) for image in range(N)}
    assert {(1,), (1, -1), (1, -1, 1)} <= by_image <= {((1, -1) * K)[:n] for n in range(K + 1)}


@pytest.mark.parametrize("count", [3, 4])
def test_copies_of_a_component_leave_the_encoder_no_more_noise_than_equation_3_does(trained, count):
    """Three copies are all decoded. Of four, some are left to the draw."""
    weights, x = trained
    copies = {name: weights[name][:1].repeat_interleave(count, 0) for name in model.PER_COMPONENT}
    w = {name: weight.clone().requires_grad_() for name, weight in (weights | copies).items()}

    def variance(elbos):
        gradients = [torch.autograd.grad(elbo.mean(), w["encoder.0.weight"])[0] for elbo in elbos]
        return torch.stack(gradients).var(0).sum()

    seeds = range(200)
    exact = variance(model.elbo(w, x, randn(N, count, Z, seed=seed))[0] for seed in seeds)
    fast = variance(sparse.sparse_elbo(w, x, randn(N, Z, seed=s), s / 200)[0] for s in seeds)
    assert fast < exact


def test_an_image_that_may_be_poor_gets_equation_3(trained):
    noise = randn(1, K, Z)
    log_q, bracket = by_hand(*trained, noise.expand(N, K, Z))
    q = np.exp(log_q)
    exact = (q * bracket).sum(1) - stats.entropy(q, np.ones(K) / K, axis=1)
    for threshold, limit in ((-50, -45), (-200, -180), (-1000, -980)):
        estimate = limit + torch.linspace(-100, 40, N)
        found = sparse.exact_where_poor(*trained, estimate, threshold, noise)
        assert found.numpy() == pytest.approx(np.where(estimate < limit, exact, estimate), rel=1e-5)


def test_expansion_does_not_see_which_pairs_were_drawn(digits, monkeypatch):
    def poor_images(offset):
        monkeypatch.setattr(sparse, "choose_pairs", lambda q, n, _: choose_pairs(q, n, offset))
        learner = curl(
            components=K,
            replay="none",
            expansion_threshold=-47,
            expansion_wait=0,
            expansion_buffer=1000,
        )
        learner.learn(digits[0][:100])
        return torch.cat(learner.poor_images.images)

    first, *others = map(poor_images, (0.1, 0.5, 0.9))
    assert 10 < len(first) < 90
    assert all(torch.equal(first, other) for other in others)


def test_the_check_for_poor_images_leaves_the_reported_elbo_alone(digits):
    def reported(expansion):
        collecting = {"expansion_threshold": -47, "expansion_wait": 0, "expansion_buffer": 1000}
        learner = curl(components=K, replay="none", expansion=expansion, **collecting)
        return learner.learn(digits[0][:100])["elbo"], len(learner.poor_images)

    (checked, poor), (unchecked, _) = reported(expansion=True), reported(expansion=False)
    assert poor > 10
    assert checked == unchecked


@pytest.mark.slow
def test_on_mnist_expansion_is_nearer_the_exact_elbo_than_another_draw_of_z_is(real_data):
    dataset = prepare(DataSettings(dataset=str(real_data / "mnist")))
    images = torch.tensor(Shard(dataset).images) / 255
    learner = Curl(CurlSettings(expansion_threshold=-150, expansion_wait=40), dataset.shape, 0, CPU)
    for label in range(3):
        learner.begin_task(300, 30_000)
        for batch in images[dataset.labels == label][:6000].split(100) * 5:
            learner.learn(batch)
    assert learner.components >= 10
    # Most of these are of classes yet to come, as the images that lead to an expansion are.
    x, noise = images[-1000:].flatten(1).round(), randn(1, learner.components, 32)
    exact, _ = model.elbo(learner.adam.weights, x, noise)
    again, _ = model.elbo(learner.adam.weights, x, randn(1000, learner.components, 32, seed=2))
    weights = learner.adam.working
    estimate, _ = sparse.sparse_elbo(weights, x, randn(1000, 32, seed=1), 0.5)
    found = sparse.exact_where_poor(weights, x, estimate, -150, noise)
    assert (found - exact).abs().mean() < (again - exact).abs().mean()
    assert ((found < -150) != (exact < -150)).sum() < ((again < -150) != (exact < -150)).sum()


def test_a_cpu_without_bfloat16_gets_float32(monkeypatch):
    monkeypatch.setattr(torch.cpu, "get_capabilities", dict)
    learner = curl(components=K, replay="none")
    assert learner.precision == "float32"
    assert math.isfinite(learner.learn(torch.rand(N, *SHAPE))["elbo"])


def test_poor_images_wait_then_come_as_the_newest_whole_minibatches():
    poor = PoorImages(
        CurlSettings(expansion_threshold=-5, expansion_wait=2, expansion_buffer=5), SHAPE
    )
    elbo = np.array([-9, -1, -9, -9])
    found = [poor.observe(torch.arange(4) + 10 * step, elbo) for step in range(7)]
    assert [len(one) for one in found] == [0, 0, 0, 1, 0, 0, 0]
    assert found[3][0].tolist() == [23, 30, 32, 33]
    assert len(poor) == 3


@pytest.mark.parametrize("scale", [1, 1000])
def test_the_adaptive_threshold_answers_a_change_at_any_scale(scale):
    poor, random = PoorImages(CurlSettings(expansion_wait=0), SHAPE), np.random.default_rng(0)

    def expansions(mean, steps):
        return sum(
            bool(poor.observe(torch.zeros(100), scale * random.normal(mean, 1, 100)))
            for _ in range(steps)
        )

    assert expansions(-20, steps=300) == 0
    assert expansions(-23, steps=5) >= 1
    assert PoorImages(CurlSettings(), (1, 28, 28)).threshold == -200


def test_expansion_copies_the_likeliest_component_and_trains_only_heads(digits):
    x = digits[0][:N].flatten(1).round()
    for passes in (0, 10):
        learner = curl(components=3, expansion_passes=passes)
        before = {name: weight.clone() for name, weight in learner.adam.weights.items()}
        parent = model.infer(before, x)[0].exp().sum(0).argmax()
        learner._expand([x])
        for name, weight in learner.adam.weights.items():
            if name in model.PER_COMPONENT:
                assert torch.equal(weight[3], before[name][parent]) == (not passes)
            elif name not in model.HEADS:
                assert torch.equal(weight, before[name])
        assert learner.updates == passes


def test_it_stops_growing_at_the_cap_and_says_so(digits):
    learner = curl(expansion_threshold=-1, expansion_wait=0, max_components=3, replay="none")
    assert learner.notes() == []
    learner.learn(digits[0])
    assert (learner.components, learner.notes()) == (3, ["reached max_components (3)"])


@pytest.mark.parametrize(
    ("settings", "due"),
    [
        ({"replay": "fixed"}, [10, 20]),
        ({"replay": "fixed", "replay_period": 0.1}, list(range(1, 30))),
        ({"replay": "fixed", "replay_period": 2}, [20]),
        ({"replay": "dynamic"}, [8, 17, 26]),
        ({"replay": "none"}, []),
    ],
)
def test_snapshots_fall_when_due_and_then_every_other_update_is_generated(digits, settings, due):
    learner = curl(
        expansion_threshold=-1, expansion_wait=8, expansion_buffer=N, expansion_passes=0, **settings
    )
    taken = []
    for batch in range(30):
        if batch % 10 == 0:
            learner.begin_task(10, 10 * N)
        learner.learn(digits[0][:N])
        taken += [batch] * (learner.replay.snapshots - len(taken))
    assert taken == due
    generated = 30 - due[0] - (settings["replay"] == "dynamic") if due else 0
    assert learner.updates == 30 + generated


def test_replay_draws_components_by_their_use_and_binarises():
    learner = curl(components=3)
    learner.replay.take_snapshot(learner.adam.working, np.array([30.0, 0, 10]))
    x, y = learner.replay.draw(4000, binarise=True)
    assert (y.bincount() / 4000).tolist() == pytest.approx([0.75, 0, 0.25], abs=0.03)
    assert x.unique().tolist() == [0, 1]


def test_replay_keeps_supervised_classes_that_are_otherwise_forgotten(digits):
    images, labels = digits

    def first_task_accuracy(replay):
        learner = curl(supervised=True, replay=replay, lr=1e-2, epochs=60)
        for task in ([0, 1], [2, 3]):
            rows = torch.isin(labels, torch.tensor(task))
            learner.begin_task(1, int(rows.sum()))
            learner.learn_labelled(images[rows], labels[rows])
        predicted = learner.class_scores(images[labels < 2], images[:4], labels[:4]).argmax(1)
        return (predicted == labels[labels < 2]).float().mean()

    assert first_task_accuracy("none") < 0.3
    assert first_task_accuracy("fixed") > 0.7


def test_smgr_trains_generated_images_on_their_components(digits, monkeypatch):
    def constrained_updates(replay_loss):
        learner, calls = curl(replay_loss=replay_loss, components=3), []
        monkeypatch.setattr(
            model, "constrained_elbo", lambda *given: calls.append(1) or real(*given)
        )
        for _ in range(3):
            learner.begin_task(1, N)
            learner.learn(digits[0][:N])
        return len(calls)

    real = model.constrained_elbo
    assert (constrained_updates("mgr"), constrained_updates("smgr")) == (0, 2)
