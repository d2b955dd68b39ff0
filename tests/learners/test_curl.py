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
    noise, draws = randn(N, K, Z), 400
    exact = {name: weight.clone().requires_grad_() for name, weight in weights.items()}
    loss = model.elbo(exact, x, noise)[0].mean()
    gradient = flat_gradient(loss, exact)

    fast = {
        n: w.to(dtype if n.startswith(("enc", "dec", "z.")) else w.dtype).clone().requires_grad_()
        for n, w in weights.items()
    }
    q = model.infer(fast, x)[0].exp().detach().numpy()
    losses, gradients = [], []
    for offset in (np.arange(draws) + 0.5) / draws:
        pairs, importance, _ = choose_pairs(q, N, offset)
        estimate = sparse.sparse_elbo(fast, x, noise.flatten(0, 1)[pairs], offset)[0].mean()
        losses.append(estimate.item())
        gradients.append(flat_gradient(estimate, fast))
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


def test_expansion_does_not_see_which_pairs_were_drawn(trained):
    noise = randn(2 * N, Z)
    results = [sparse.sparse_elbo(*trained, noise, offset) for offset in (0.1, 0.5, 0.9)]
    assert not torch.equal(results[0][0], results[1][0])
    assert all(torch.equal(result[1], results[0][1]) for result in results)


def test_expansion_scores_the_pairs_left_to_chance_as_the_likeliest(trained):
    noise = randn(N, K, Z)
    log_q, bracket = by_hand(*trained, noise)
    q = np.exp(log_q)
    pairs, _, certain = choose_pairs(q.astype(np.float32), N, 0.5)
    scores = bracket[range(N), q.argmax(1)].repeat(K)
    scores[pairs[: N + certain]] = bracket.ravel()[pairs[: N + certain]]
    expected = (q * scores.reshape(N, K)).sum(1) - stats.entropy(q, np.ones(K) / K, axis=1)
    certain_part = sparse.sparse_elbo(*trained, noise.flatten(0, 1)[pairs], 0.5)[1]
    assert certain_part.numpy() == pytest.approx(expected, rel=1e-5)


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
    x, noise = images[-1000:].flatten(1).round(), randn(2, 1000, learner.components, 32)
    (exact, _), (again, _) = (model.elbo(learner.adam.weights, x, one) for one in noise)
    with torch.no_grad():
        q = model.infer(learner.adam.working, x)[0].exp().numpy()
        pairs = choose_pairs(q, len(x), 0.5)[0]
        certain_part = sparse.sparse_elbo(
            learner.adam.working, x, noise[0].flatten(0, 1)[pairs], 0.5
        )[1]
    assert (certain_part - exact).abs().mean() < (again - exact).abs().mean()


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
