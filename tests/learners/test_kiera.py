import math

import numpy as np
import pytest
import torch

from clsweep.learners.distances import NearestNeighbours
from clsweep.learners.kiera import drift, layer, networks
from clsweep.learners.kiera.chunks import Chunks
from clsweep.learners.kiera.clusters import Clusters
from clsweep.learners.kiera.learner import Kiera
from clsweep.learners.kiera.nodes import NodeRule
from clsweep.learners.kiera.readout import layer_scores
from clsweep.learners.kiera.settings import KieraSettings
from clsweep.learners.kiera.stack import Stack
from clsweep.orchestrator.guards.contents import digests
from clsweep.orchestrator.training.saving import decode_state, encode_state
from clsweep.streams.cache import prepare
from clsweep.streams.shards import Shard
from clsweep.streams.sources.source import DataSettings

CPU = torch.device("cpu")


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def rand(*shape, seed=0):
    return torch.rand(*shape, generator=seeded(seed))


def kiera(**settings):
    small = {"extractor": "pooling", "chunk": 40, "opening_epochs": 1, "nodes": 16}
    return Kiera(KieraSettings(**small | settings), (1, 8, 8), 0, CPU)


# Networks


@pytest.mark.parametrize(
    ("kind", "shape", "features"),
    [
        ("pooling", (1, 28, 28), 196),
        ("strided", (3, 32, 32), 768),
        ("dense", (1, 28, 28), 500),
        ("pooling", (3, 9, 14), 48),
        ("strided", (1, 9, 14), 192),
    ],
)
def test_extractors_have_their_sizes_and_give_images_back(kind, shape, features):
    network, images = networks.build(kind, shape, torch.device("cpu"), exact=True), rand(3, *shape)
    weights = network.initial_weights(seeded())
    encoded = network.encode(weights, images)
    assert encoded.shape == (3, features) == (3, network.features)
    assert network.decode(weights, encoded).shape == images.shape


@pytest.mark.parametrize(("count", "shape"), [(16, (1, 28, 28)), (5, (3, 9, 14)), (37, (1, 4, 4))])
def test_the_compiled_convolutions_are_torchs(count, shape):
    def results(compiled):
        network = networks.build("pooling", shape, torch.device("cpu"), exact=not compiled)
        images = rand(count, *shape)
        w = {
            name: weight.requires_grad_()
            for name, weight in network.initial_weights(seeded()).items()
        }
        output = network.decode(w, network.encode(w, images))
        return output, *torch.autograd.grad((output - images).square().sum(), list(w.values()))

    for ours, theirs in zip(results(True), results(False), strict=True):
        assert (ours - theirs).norm() <= 1e-5 * theirs.norm()


def test_a_layers_gradients_are_autograds():
    w = {
        name: (x + 0.1).requires_grad_()
        for name, x in layer.initial_weights(12, 7, seeded()).items()
    }
    x, centroids = rand(16, 12) - 0.3, rand(30, 7)
    h = (x @ w["weight"].T + w["bias"]).relu()
    error = ((h @ w["weight"] + w["decoder_bias"]).relu() - x).square().mean()
    loss = error + 0.4 / 2 * (h[:, None] - centroids).norm(dim=2).amin(1).mean()
    with torch.no_grad():
        found = layer.gradients(
            {name: x.detach() for name, x in w.items()}, x, NearestNeighbours(centroids), 0.4
        )
    for name, expected in zip(w, torch.autograd.grad(loss, list(w.values())), strict=True):
        torch.testing.assert_close(found[name], expected)


# Nodes


def decisions(biases, variances, nodes=96, depth=1):
    rule = NodeRule(depth)
    for value in np.tile([0.9, 1.1], 50):  # A steady past. Its first steps settle the minima.
        rule.decide(value, value, nodes)
    return [rule.decide(*pair, nodes) for pair in zip(biases, variances, strict=True)]


STEADY, RISEN = np.tile([0.9, 1.1], 10), np.full(20, 2.0)


def test_a_steady_layer_neither_grows_nor_prunes():
    assert set(decisions(STEADY, STEADY)) == {None}


def test_a_rising_bias_grows_a_node():
    assert set(decisions(RISEN, STEADY)) - {None} == {"grow"}


def test_a_deeper_layer_grows_less_readily():
    assert decisions(RISEN, STEADY, depth=4).count("grow") < decisions(RISEN, STEADY).count("grow")


def test_a_rising_variance_prunes_a_node():
    assert set(decisions(STEADY, RISEN)) == {None, "prune"}


def test_ten_nodes_are_not_pruned():
    assert set(decisions(STEADY, RISEN, nodes=10)) == {None}


def test_nothing_is_pruned_in_the_first_twenty_observations():
    rule = NodeRule(1)
    found = [rule.decide(1, 2.0**step, 96) for step in range(30)]
    assert "prune" not in found[:20]
    assert "prune" in found[20:]


def test_bias_and_variance_are_taken_at_the_mean_input():
    rule, w = NodeRule(1), layer.initial_weights(12, 7, seeded())
    for x in rand(3, 16, 12):
        rule.observe_input(x)
    m = rand(3, 16, 12).mean((0, 1))[None]
    h = layer.encode(w, m)
    expected = (layer.decode(w, h) - m).square().mean(), (layer.decode(w, h**2) - m**2).mean()
    assert rule.bias_and_variance(w) == pytest.approx(tuple(map(float, expected)), rel=1e-4)


@pytest.fixture
def two_layers():
    stack = Stack(KieraSettings(nodes=24, opening_epochs=1, grow_nodes=False, max_nodes=25), seed=0)
    stack.add_layer(rand(50, 30))
    stack.add_layer(rand(50, 30))
    stack.levels[0].rule.observe_input(rand(16, 30))
    return stack


def test_the_centroids_and_the_next_layer_follow_a_new_node(two_layers):
    first, second = two_layers.levels
    first.rule.decide = lambda *_: "grow"
    two_layers._grow_or_prune(0)
    assert (first.layer.nodes, second.layer.weights["weight"].shape) == (25, (12, 25))
    assert (
        first.clusters.centroids[:, -1] == first.layer.encode(first.rule.mean_input)[0, -1]
    ).all()
    two_layers._grow_or_prune(0)
    assert first.layer.nodes == 25
    assert two_layers.bounds_reached == ["max_nodes"]
    two_layers.learn(rand(50, 30), new=50, epochs=1)


def test_the_weakest_node_is_pruned_everywhere(two_layers):
    first, second = two_layers.levels
    first.layer.weights["bias"].fill_(9)[5] = -9
    first.rule.decide = lambda *_: "prune"
    kept, centroids, upper = (
        [n for n in range(24) if n != 5],
        first.clusters.centroids,
        second.layer.weights["weight"],
    )
    two_layers._grow_or_prune(0)
    assert torch.equal(first.clusters.centroids, centroids[:, kept])
    assert torch.equal(second.layer.weights["weight"], upper[:, kept])


# Clusters


def settled():
    """One cluster at the origin, whose codes have lain 1 ± 0.1 away."""
    return Clusters(torch.zeros(1, 2), torch.tensor([[40, 1, 0.01]], dtype=torch.float64))


@pytest.mark.parametrize(
    ("distance", "limit", "founds"), [(3, 9, True), (1.2, 9, False), (3, 0, False), (3, 1, False)]
)
def test_only_a_far_code_founds_a_cluster_and_only_if_allowed(distance, limit, founds):
    clusters, code = settled(), torch.tensor([[distance, 0.0]])
    assert clusters.fit(code, 1, limit, np.random.default_rng(0)).tolist() == [founds]
    assert clusters.centroids[0, 0] == pytest.approx(distance / 41)
    assert clusters.centroids[1:].tolist() == code.tolist() * founds


def test_clusters_learn_as_one_code_at_a_time_would():
    codes = 3 * rand(300, 5) ** 4
    clusters = Clusters.starting_at(codes)
    clusters.fit(codes, 3, 1000, np.random.default_rng(0))

    plain = [[code.double().numpy(), 1, 1.0, 0.0] for code in codes[:10]]
    random = np.random.default_rng(0)
    for epoch in range(3):
        for h in codes.double().numpy()[random.permutation(300)]:
            nearest = min(plain, key=lambda cluster: np.linalg.norm(cluster[0] - h))
            centroid, n, mean, variance = nearest
            n += epoch == 0
            centroid = centroid + (h - centroid) / n
            d = np.linalg.norm(centroid - h)
            square = variance + mean**2 + (d**2 - variance - mean**2) / n
            mean += (d - mean) / n
            nearest[:] = centroid, n, mean, max(0, square - mean**2)
            if n > 1 and d > mean + (2 * math.exp(-d) + 2) * math.sqrt(nearest[3]):
                plain.append([h, 1, d, 0.0])
    assert len(clusters) == len(plain) > 10
    assert clusters.statistics.numpy() == pytest.approx(
        np.array([one[1:] for one in plain]), abs=1e-4
    )


@pytest.mark.parametrize(
    ("counts", "moves"), [([60, 1, 2, 3], True), ([60, 2, 2, 3], False), ([49, 1, 2, 3], False)]
)
def test_small_clusters_move_beside_a_large_one(counts, moves):
    clusters = Clusters(
        10 * torch.arange(4.0)[:, None],
        torch.tensor([[n, 1, 1] for n in counts], dtype=torch.float64),
    )
    clusters.fit(torch.zeros(1, 1), 1, 0, np.random.default_rng(0))
    assert clusters.centroids[:, 0].tolist() == pytest.approx(
        [0, 0.007, 0.007, 30] if moves else [0, 10, 20, 30]
    )


# Drift


@pytest.mark.parametrize(
    ("shift", "status"), [(0, "stable"), (0.1, "stable"), (0.16, "warning"), (0.3, "drift")]
)
def test_drift_needs_a_gap_over_the_bound(shift, status):
    features = (torch.arange(2000) % 2).float()[:, None].repeat(1, 4)
    features[:1000] += shift
    assert drift.detect(features) == status


def test_there_is_no_drift_without_a_cut_or_without_variation():
    assert drift.detect(torch.arange(2000.0)[:, None]) == "stable"
    assert drift.detect(torch.zeros(100, 3)) == "stable"


def run_with_statuses(monkeypatch, statuses, chunks=7, **settings):
    """The learner, the rows of each drift test, and the images of each fit after the opening."""
    learner, tested, fitted, script = kiera(**settings), [], [], iter(statuses)
    monkeypatch.setattr(
        drift, "detect", lambda features: tested.append(len(features)) or next(script, "stable")
    )
    train = learner._train_with_replay

    def counting(images, epochs):
        fitted.append(len(images))
        return train(images, epochs)

    learner._train_with_replay = counting
    learner.begin_task(1, 40 * chunks)
    learner.learn(rand(40 * chunks, 1, 8, 8))
    return learner, tested, fitted


def test_drift_adds_a_layer_of_half_the_width_and_the_next_chunk_is_not_tested(monkeypatch):
    learner, tested, _ = run_with_statuses(monkeypatch, ["drift"], grow_nodes=False)
    assert [level.layer.nodes for level in learner.stack.levels] == [16, 8]
    assert tested == [80] * 4


def test_no_layer_comes_without_drift_or_past_the_bound(monkeypatch):
    assert run_with_statuses(monkeypatch, [])[0].sizes()["layers"] == 1
    learner = run_with_statuses(monkeypatch, ["drift"], max_layers=1)[0]
    assert (learner.sizes()["layers"], learner.notes()) == (1, ["reached max_layers (1)"])


def test_a_warned_chunk_is_learnt_with_the_next_and_warnings_do_not_repeat(monkeypatch):
    _, tested, fitted = run_with_statuses(
        monkeypatch, ["warning", "warning", "stable", "stable", "warning"]
    )
    assert tested == [80, 120, 80, 80, 80]
    assert fitted == [40, 80, 40, 40, 40]


# Memory and read-out


def grower(**settings):
    return Kiera(KieraSettings(chunk=400, opening_epochs=5, **settings), (1, 24, 24), 0, CPU)


def digit_tasks():
    dataset = prepare(DataSettings(dataset="digits"))
    images = torch.tensor(Shard(dataset).images.repeat(3, 2).repeat(3, 3)) / 255
    return [images[dataset.labels // 5 == task][:800].repeat(3, 1, 1, 1) for task in range(2)]


def two_tasks(batch=40, **settings):
    learner, replayed = grower(**settings), []
    for task in digit_tasks():
        learner.begin_task(len(task) // batch, len(task))
        for images in task.split(batch):
            learner.learn(images)
        replayed.append((learner.replayed, len(learner.memory)))
    return learner, replayed


def test_saved_after_growing_and_remembering_it_goes_on_alike(monkeypatch):
    """The contract's stream is too short for memories, warnings and new layers."""
    monkeypatch.setattr(drift, "detect", lambda rows: "warning" if len(rows) == 800 else "drift")
    learner = grower()
    for task in digit_tasks():
        learner.begin_task(12, len(task))
        for images in task.split(200):
            loaded = grower()
            loaded.load_state_dict(decode_state(encode_state(learner.state_dict())))
            assert loaded.learn(images) == learner.learn(images)
            assert digests(loaded.state_dict()) == digests(learner.state_dict())
    assert learner.replayed > 0
    assert learner.sizes()["layers"] > 1


def test_only_some_memories_of_earlier_tasks_are_replayed():
    (first, remembered), (second, _) = two_tasks()[1]
    assert first == 0 < second < remembered
    assert two_tasks(replay=False)[1] == [(0, 0), (0, 0)]


def test_the_bounds_hold_and_are_reported():
    for bound, size, limit in (
        ("max_memory", "memories", 1),
        ("max_clusters", "clusters", 14),
    ):
        learner, _ = two_tasks(max_layers=1, **{bound: limit})
        assert learner.sizes()[size] == limit
        assert f"reached {bound} ({limit})" in learner.notes()


def test_the_streams_batch_size_changes_nothing():
    images = rand(9, 1, 24, 24)
    assert torch.equal(two_tasks(batch=8)[0].embed(images), two_tasks(batch=200)[0].embed(images))


def test_a_short_task_is_cut_in_two():
    chunks = Chunks(1000)
    chunks.begin_task(91)
    assert [(len(c.images), c.opens_task, c.ends_task) for c in chunks.add(torch.zeros(91))] == [
        (46, True, False),
        (45, False, True),
    ]


def test_the_least_covered_are_those_far_from_every_centroid(two_layers):
    near = rand(50, 30)
    assert two_layers.least_covered(torch.cat([near[:10], 50 + near[:2]]))[-2:].all()
    assert not two_layers.least_covered(torch.cat([near[:10], 50 + near[:2]])).all()


@pytest.mark.parametrize("scale", [3, 300])
def test_the_read_out_is_the_papers_at_any_distance(scale):
    centroids, codes, labelled = (scale * rand(count, 4, seed=count) for count in (9, 20, 30))
    labels = torch.tensor([0, 2, 3]).repeat(10)
    allegiance = (-torch.cdist(labelled.double(), centroids.double())).exp()
    allegiance /= allegiance.amax(1, keepdim=True)
    by_class = torch.stack([allegiance[labels == k].sum(0) / 10 for k in range(4)], 1)
    scores = (-torch.cdist(codes.double(), centroids.double())).exp() @ by_class
    expected = (scores / scores.amax(1, keepdim=True)).softmax(1)
    found = layer_scores(centroids, codes, labelled, labels, sharpness=1)
    torch.testing.assert_close(found, expected.float(), atol=1e-3, rtol=0)
