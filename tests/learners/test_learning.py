"""CURL and KIERA end up better on held-out digits than they are with their weights frozen."""

import copy

import pytest
import torch
from sklearn.metrics import normalized_mutual_info_score
from sklearn.neighbors import KNeighborsClassifier
from torch.nn import functional as F

from clsweep.learners.curl import model
from clsweep.learners.curl.learner import Curl
from clsweep.learners.distances import NearestNeighbours
from clsweep.learners.kiera import layer
from clsweep.learners.kiera.learner import Kiera
from clsweep.streams.cache import prepare
from clsweep.streams.shards import Shard
from clsweep.streams.sources.source import DataSettings

CPU = torch.device("cpu")
SEED = 0
FROZEN = 1e-30
"""A learning rate too small to change a weight. The settings refuse 0."""
TRAIN = slice(0, 1200)
HELD_OUT = slice(1200, None)
SMALL_KIERA = {"chunk": 300, "opening_epochs": 10, "nodes": 32, "grow_nodes": False, "lr": 0.1}
"""The authors' rate of 0.01 would need many more updates than a quick test has."""


@pytest.fixture(scope="module")
def digits():
    """Images (N, 1, 8, 8) and labels (N,), shuffled."""
    dataset = prepare(DataSettings(dataset="digits"))
    order = torch.randperm(len(dataset), generator=torch.Generator().manual_seed(0))
    return torch.tensor(Shard(dataset).images)[order] / 255, torch.tensor(dataset.labels)[order]


def in_precision(precision, build):
    """Build a learner as on a CPU that has bfloat16, or lacks it. Each has its own optimiser."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch.cpu, "get_capabilities", lambda: {"bf16": precision == "bfloat16"})
        learner = build()
    if learner.precision != precision:
        pytest.skip(f"this build of torch has no {precision} on a CPU")
    return learner


# CURL


@pytest.fixture(scope="module", params=["sparse", "sparse bfloat16", "exact"])
def curls(request, digits):
    """A trained CURL and an untrained one, for each way to take a step."""
    settings = Curl.Settings(
        encoder=(64, 32),
        decoder=(64,),
        latent=6,
        components=10,
        expansion=False,
        replay="none",
        lr=5e-3,
        epochs=40,
        exact=request.param == "exact",
    )
    precision = "bfloat16" if "bfloat16" in request.param else "float32"
    trained, untrained = (
        in_precision(precision, lambda: Curl(settings, (1, 8, 8), SEED, CPU)) for _ in range(2)
    )
    trained.learn(digits[0][TRAIN])
    return trained, untrained


def test_curl_models_images_better_than_independent_pixels_do(curls, digits):
    """Pixel frequencies are what the decoder's last bias alone could learn."""
    x = digits[0].flatten(1).round()
    frequencies = (x[TRAIN].sum(0) + 1) / (len(x[TRAIN]) + 2)
    independent = torch.distributions.Bernoulli(frequencies).log_prob(x[HELD_OUT]).sum(1).mean()
    noise = torch.randn(len(x[HELD_OUT]), 10, 6, generator=torch.Generator().manual_seed(0))
    trained, untrained = (model.elbo(one.adam.weights, x[HELD_OUT], noise)[0] for one in curls)
    assert trained.mean() > independent + 1
    assert untrained.mean() < independent


def test_curls_embedding_comes_to_separate_the_classes(curls, digits):
    images, labels = digits

    def accuracy(learner):
        knn = KNeighborsClassifier(3).fit(learner.embed(images[TRAIN]), labels[TRAIN])
        return knn.score(learner.embed(images[HELD_OUT]), labels[HELD_OUT])

    trained, untrained = map(accuracy, curls)
    assert trained > untrained + 0.05


def test_curls_components_come_to_follow_the_classes(curls, digits):
    images, labels = digits
    trained, untrained = (
        normalized_mutual_info_score(labels[HELD_OUT], one.cluster(images[HELD_OUT]))
        for one in curls
    )
    assert trained > untrained + 0.1


# KIERA


def kiera(images, precision="float32", **settings):
    """A KIERA that has learnt `images` as one task: an opening, then chunks seen once."""
    settings = Kiera.Settings(**SMALL_KIERA | settings)
    learner = in_precision(precision, lambda: Kiera(settings, images.shape[1:], SEED, CPU))
    learner.begin_task(1, len(images))
    learner.learn(images)
    return learner


def extractor_error(learner, images):
    network, weights = learner.extractor.network, learner.extractor.sgd.weights
    return F.mse_loss(network.decode(weights, network.encode(weights, images)), images)


def layer_error(weights, features):
    return F.mse_loss(layer.decode(weights, layer.encode(weights, features)), features)


@pytest.mark.parametrize(
    ("extractor", "precision", "epochs"),
    [
        ("pooling", "float32", 30),
        ("strided", "float32", 30),
        ("dense", "float32", 1),
        ("dense", "bfloat16", 1),
    ],
)
def test_kieras_extractor_learns_to_reconstruct(digits, extractor, precision, epochs):
    images, _ = digits
    trained = kiera(images[TRAIN], precision, extractor=extractor, opening_epochs=epochs)
    untrained = Kiera(trained.settings, trained.shape, SEED, CPU)
    after, before = (extractor_error(one, images[HELD_OUT]) for one in (trained, untrained))
    assert after < 0.6 * before


def test_kieras_layer_learns_to_reconstruct_the_features(digits):
    """Both layers start alike and get the same features, so the extractor cannot take credit."""
    images, _ = digits
    trained = kiera(images[TRAIN], opening_epochs=3)
    frozen = kiera(images[TRAIN], opening_epochs=1, lr=FROZEN)
    features = trained.extractor.encode(images[HELD_OUT])
    after, before = (
        layer_error(one.stack.levels[0].layer.weights, features) for one in (trained, frozen)
    )
    assert after < 0.7 * before


def test_kieras_clusters_move_towards_the_codes(digits):
    """With the weights frozen and no cluster added, only moving the centroids can help."""
    images, _ = digits
    learner = kiera(images[TRAIN], lr=FROZEN, opening_epochs=1, max_clusters=10)
    codes = learner.embed(images[HELD_OUT])
    start = learner.embed(images[:10])
    end = learner.stack.levels[0].clusters.centroids
    before, after = (
        NearestNeighbours(one).distance_to_nearest(codes).mean() for one in (start, end)
    )
    assert after < 0.9 * before


def test_kiera_goes_on_learning_after_its_opening(digits):
    """The opening's many epochs would hide it from the other tests if later chunks did nothing."""
    images, _ = digits
    settings = Kiera.Settings(**SMALL_KIERA | {"chunk": 100, "opening_epochs": 1})
    learner = Kiera(settings, (1, 8, 8), SEED, CPU)
    learner.begin_task(2, len(images[TRAIN]))
    learner.learn(images[:100])
    after_opening = copy.deepcopy(learner.stack.levels[0].layer.weights)
    extractor_before = extractor_error(learner, images[HELD_OUT])
    learner.learn(images[100 : TRAIN.stop])
    features = learner.extractor.encode(images[HELD_OUT])
    layer_before = layer_error(after_opening, features)
    layer_after = layer_error(learner.stack.levels[0].layer.weights, features)
    assert extractor_error(learner, images[HELD_OUT]) < 0.6 * extractor_before
    assert layer_after < 0.8 * layer_before
