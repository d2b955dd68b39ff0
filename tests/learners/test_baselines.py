import numpy as np
import pytest
import torch

from clsweep.learners.baselines.autoencoders import AeKmeans, Dcn
from clsweep.learners.baselines.patch_memory import PatchMemory, Rules, extract_patches
from clsweep.learners.baselines.regularisers import DAMPING, SynapticSgd, reconstruct
from clsweep.learners.baselines.stam import Stam, StamSettings
from clsweep.learners.distances import NearestNeighbours
from clsweep.learners.kernels.short_term_memory import AGE, LONG_TERM_COPY, MATCHES
from clsweep.streams.cache import prepare
from clsweep.streams.shards import Shard
from clsweep.streams.sources.source import DataSettings

CPU, SHAPE = torch.device("cpu"), (1, 8, 8)


@pytest.fixture(scope="module")
def digits():
    dataset = prepare(DataSettings(dataset="digits"))
    return torch.tensor(Shard(dataset).images) / 255, torch.from_numpy(dataset.labels)


def teach(learner, images):
    learner.begin_task(1, len(images))
    learner.learn(images)


def build(kind, **settings):
    small = {"extractor": "strided", "opening_epochs": 30, "clusters": 20, "lr": 0.03}
    return kind(kind.Settings(**small | settings), SHAPE, 0, CPU)


def change_in_reconstructions(digits, kind, **settings):
    """How far a second task moves the reconstructions of the first task's images."""
    images, labels = digits
    learner, seen = build(kind, **settings), []
    for label in (0, 1):
        teach(learner, images[labels == label])
        seen.append(
            reconstruct(
                learner.extractor,
                learner.extractor.sgd.weights,
                learner.layer.weights,
                images[labels == 0],
            )
        )
    return float((seen[1] - seen[0]).square().mean())


@pytest.mark.parametrize("kind", [Dcn, AeKmeans])
@pytest.mark.parametrize(
    ("regulariser", "off"), [("lwf", {"lwf_strength": 0}), ("si", {"si_strength": (0, 0)})]
)
@pytest.mark.slow
def test_a_penalty_holds_the_first_task_in_place(digits, kind, regulariser, off):
    held = change_in_reconstructions(digits, kind, regulariser=regulariser)
    assert held < 0.7 * change_in_reconstructions(digits, kind, regulariser=regulariser, **off)


def test_si_at_no_strength_is_the_plain_learner(digits):
    assert change_in_reconstructions(
        digits, Dcn, regulariser="si", si_strength=(0, 0)
    ) == change_in_reconstructions(digits, Dcn)


def test_si_weighs_a_weight_by_the_loss_that_its_moves_saved():
    sgd = SynapticSgd({"w": torch.zeros(2)}, 0.1, 0.0, 0.0)
    sgd.step({"w": torch.tensor([-2.0, 0])})
    sgd.end_task(strength=0.5)
    importance = 0.5 * (2 * 0.2) / (0.2**2 + DAMPING)
    assert sgd.penalty.importance["w"].tolist() == pytest.approx([importance, 0])
    sgd.weights["w"] += 0.1
    sgd.step({"w": torch.zeros(2)})
    assert sgd.weights["w"].tolist() == pytest.approx([0.3 - 0.1 * 2 * importance * 0.1, 0.1])


def test_dcns_clustering_loss_draws_codes_to_centroids(digits):
    def gap(weight):
        learner = build(Dcn, extractor="dense", clustering_weight=weight, opening_epochs=20)
        teach(learner, digits[0][:200])
        teach(learner, digits[0][200:400])
        return (
            NearestNeighbours(learner.centroids)
            .distance_to_nearest(learner.embed(digits[0][200:400]))
            .mean()
        )

    assert gap(0.1) < 0.7 * gap(0)


def test_patches_are_standardised_and_blank_ones_stay_blank():
    image = torch.full((1, 1, 6, 6), 0.3)
    image[0, 0, 0, 0] += 1 / 255
    rows = extract_patches(image, 4, 1)[0]
    assert rows.shape == (9, 16)
    assert (rows[0].mean(), rows[0].std(correction=0)) == pytest.approx((0, 1), abs=1e-3)
    assert not rows[1:].any()


@pytest.fixture
def memory():
    """Three slots at 0, 10 and 20, and a novelty threshold of 10."""
    memory = PatchMemory(3, 1, Rules(rate=0.1, novelty=1.0, consolidation=3), CPU, torch.float32)
    memory.learn(torch.tensor([[0.0], [10], [20]]), np.array([0, 0.4, 0.7]))
    return memory


def show(memory, *values):
    return memory.learn(torch.tensor(values)[:, None], np.zeros(0))


def test_a_matched_centroid_moves_once_towards_its_closest_patch(memory):
    assert show(memory, 3.0, 1.0) == 0
    assert memory.pool[:, 0].tolist() == pytest.approx([0.1, 10, 20])
    assert (memory.slot_table[:, MATCHES].tolist(), memory.slot_table[:, AGE].tolist()) == (
        [1, 0, 0],
        [0, 1, 1],
    )


def test_a_novel_patch_takes_the_least_recently_used_slot(memory):
    show(memory, 0.0)
    assert show(memory, 99.0) == 1
    assert memory.pool[:, 0].tolist() == [0, 99, 20]


def test_an_often_matched_centroid_is_copied_once_and_then_frozen(memory):
    for expected in (3, 3, 4, 4):
        show(memory, 10.0)
        assert len(memory.pool) == expected
    show(memory, 12.0)
    assert memory.pool[:, 0].tolist() == [0, 10, 20, 10]
    assert (memory.slot_table[1, LONG_TERM_COPY], memory.slot_table[1, AGE]) == (3, 0)


@pytest.mark.parametrize("exact", [False, True])
def test_stam_classifies_digits_from_few_labels(digits, exact):
    images, labels = digits
    learner = Stam(StamSettings(consolidation=5, exact=exact), SHAPE, 0, CPU)
    learner.learn(images[:1000])
    predicted = learner.class_scores(images[1000:], images[:100], labels[:100]).argmax(1)
    assert (predicted == labels[1000:]).float().mean() > 0.7
