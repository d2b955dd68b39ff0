"""Every built-in metric against a calculation that shares no code with it."""

import itertools
import math
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import log_softmax
from sklearn.datasets import load_digits
from sklearn.neighbors import KNeighborsClassifier, NearestCentroid

import clsweep
from clsweep.errors import ContractError
from clsweep.orchestrator.scoring import formulas
from clsweep.orchestrator.scoring.builtin import BUILTIN, DEFAULTS
from clsweep.streams.shards import Shard
from tests.scoring.learners import Centroids, Pixels, digits, finished, watched

pytestmark = pytest.mark.filterwarnings("ignore:self.within_class_std_dev_")


def long_tailed(**settings):
    """Classes of unequal sizes, so that the three ways of averaging an accuracy differ."""
    data = load_digits()
    kept = np.random.default_rng(0).random(len(data.target)) < 0.85**data.target
    images = (data.images * 15).astype(np.uint8)
    noise = np.random.default_rng(1).integers(0, 16, images.shape, np.uint8)  # So nothing ties.
    np.savez("tail.npz", x=(images + noise)[kept], y=data.target[kept])
    return clsweep.stream({"dataset": "tail.npz", "batch_size": 40} | settings)


def best_matching(clusters, labels):
    """By dynamic programming over the sets of classes that are taken."""
    counts, best = Counter(zip(clusters, labels, strict=True)), {frozenset(): 0}
    for cluster in set(clusters):
        for taken, total in list(best.items()):
            for label in set(labels) - taken:
                more = taken | {label}
                best[more] = max(best.get(more, 0), total + counts[cluster, label])
    return 100 * max(best.values()) / len(labels)


def entropy(values):
    return -sum(n / len(values) * math.log(n / len(values)) for n in Counter(values).values())


def of_clusters(clusters, labels):
    clusters, labels = clusters.tolist(), labels.tolist()
    both = list(zip(clusters, labels, strict=True))
    pairs = [sum(math.comb(n, 2) for n in Counter(x).values()) for x in (both, clusters, labels)]
    chance = pairs[1] * pairs[2] / math.comb(len(labels), 2)
    largest = [max(Counter(y for c, y in both if c == one).values()) for one in set(clusters)]
    return {
        "clusters": len(set(clusters)),
        "cluster_accuracy": 100 * sum(largest) / len(labels),
        "matched_accuracy": best_matching(clusters, labels),
        "nmi": 2 - 2 * entropy(both) / (entropy(clusters) + entropy(labels)),
        "ari": (pairs[0] - chance) / ((pairs[1] + pairs[2]) / 2 - chance),
    }


def logistic_regression(x, y, test):
    """Cross-entropy plus half the squared weights, on standardised inputs."""
    mean, deviation = x.mean(0), x.std(0)
    x, test = (np.c_[(one - mean) / deviation, np.ones(len(one))] for one in (x, test))
    targets = np.eye(y.max() + 1)[y]

    def loss(flat):
        weights = flat.reshape(x.shape[1], -1)
        log_p, penalised = log_softmax(x @ weights, axis=1), np.r_[weights[:-1], 0 * weights[-1:]]
        gradient = x.T @ (np.exp(log_p) - targets) + penalised
        return (penalised**2).sum() / 2 - (targets * log_p).sum(), gradient.ravel()

    start = np.zeros(x.shape[1] * targets.shape[1])
    weights = minimize(loss, start, jac=True, method="L-BFGS-B", tol=1e-12).x
    return (test @ weights.reshape(x.shape[1], -1)).argmax(1)


class ByHand:
    """Follows a stream as `Centroids` does, and scores it with scikit-learn's classifiers."""

    def __init__(self, stream):
        self.stream, self.y = stream, stream.dataset.labels
        everything = np.arange(len(self.y))
        self.x = (
            stream.show(Shard(stream.dataset).images, everything).reshape(len(self.y), -1) / 255
        )
        self.weights = np.ones(self.x.shape[1])
        self.test = np.concatenate([task.test for task in stream.tasks])

    def learn(self, rows):
        self.weights = 0.7 * self.weights + 0.3 * (0.05 + self.x[rows].mean(0))

    def labelled(self, task):
        return np.concatenate([self.stream.labelled(n, 7) for n in range(task + 1)])

    def right(self, classifier, known, rows):
        z = self.x * self.weights
        if len(set(self.y[known])) == 1:
            return self.y[rows] == self.y[known[0]]
        return classifier.fit(z[known], self.y[known]).predict(z[rows]) == self.y[rows]

    def evaluate(self, task):
        y, tasks, known = self.y, self.stream.tasks, self.labelled(task)
        own, shared = NearestCentroid(), KNeighborsClassifier(1)
        so_far = self.test[np.isin(y[self.test], y[known])]
        right = self.right(own, known, so_far)
        clusters = (self.x * self.weights)[self.test, 20:36].argmax(1)

        def by_task(classifier, rows_for=lambda one: known):
            found = [self.right(classifier, rows_for(one), one.test) for one in tasks[: task + 1]]
            return 100 * np.mean([one.mean() for one in found])

        return of_clusters(clusters, y[self.test]) | {
            "task_accuracy": by_task(own),
            "task_aware_accuracy": by_task(own, lambda one: known[np.isin(y[known], one.classes)]),
            "embedding_accuracy": by_task(shared),
            "accuracy": 100 * right.mean(),
            "balanced_accuracy": 100
            * np.mean([right[y[so_far] == c].mean() for c in set(y[so_far])]),
            "row": [100 * self.right(own, known, one.test).mean() for one in tasks],
        }


@pytest.mark.parametrize(
    "settings",
    [
        {"classes_per_task": 3},
        {"classes_per_task": 2, "class_order": "shuffled", "scenario": "drift"},
        {"scenario": "rotated", "tasks": 3},
    ],
)
def test_each_metric_matches_an_independent_calculation(settings):
    batches = long_tailed(**settings)
    stream, scorer = batches.feed.stream, finished(Centroids, batches, per_task=2)
    hand, evaluations, before = ByHand(stream), {}, {}
    for position in range(len(stream)):
        task, rows = stream.task_at(position), stream.rows(position)
        known = hand.labelled(task)
        unseen = [row for row in rows if row not in known and hand.y[row] in hand.y[known]]
        if position and unseen:
            before[position + 1] = hand.right(NearestCentroid(), known, np.array(unseen))
        hand.learn(rows)
        length, done = stream.tasks[task].batches, position + 1 - stream.starts[task]
        if done in (length, math.ceil(length / 2)):
            evaluations[position + 1] = hand.evaluate(task)

    r = [evaluations[end]["row"] for end in stream.starts[1:]]
    earlier, train = range(len(r) - 1), np.flatnonzero(~stream.dataset.is_test)
    expected = {name: value for name, value in evaluations[len(stream)].items() if name != "row"}
    curves = {name: [(step, one[name]) for step, one in evaluations.items()] for name in expected}
    curves["batch_accuracy"] = [(step, 100 * right.mean()) for step, right in before.items()]
    expected |= {
        "average_accuracy": np.mean([one["accuracy"] for one in evaluations.values()]),
        "prequential_accuracy": 100 * np.concatenate(list(before.values())).mean(),
        "bwt": np.mean([r[-1][j] - r[j][j] for j in earlier]),
        "forgetting": np.mean([max(r[i][j] for i in earlier[j:]) - r[-1][j] for j in earlier]),
    }
    if settings.get("scenario") == "rotated":
        expected["fwt"] = np.mean([r[j][j + 1] - 10 for j in earlier])
    for k in (3, 5, 10):
        right = hand.right(KNeighborsClassifier(k), train, hand.test)
        expected[f"knn_error_{k}"] = 100 - 100 * right.mean()

    found = scorer.values()
    z, known = hand.x * hand.weights, hand.labelled(len(r) - 1)
    varies = z[known].std(0) > 0
    probe = logistic_regression(z[known][:, varies], hand.y[known], z[hand.test][:, varies])
    one_image = 100 / len(hand.test)  # The two optimisers stop at different tolerances.
    assert found.pop("linear_accuracy") == pytest.approx(
        100 * (probe == hand.y[hand.test]).mean(), abs=1.01 * one_image
    )
    assert 10 < found.pop("kmeans_accuracy") < 100  # Its value is checked on data with one answer.
    assert found == pytest.approx(expected)
    for name, points in curves.items():
        measured = [point[:2] for point in scorer.curves()[name]]
        assert np.array(measured) == pytest.approx(np.array(points)), name
    distinct = ("task_accuracy", "embedding_accuracy", "accuracy", "balanced_accuracy")
    assert len({round(found[name], 6) for name in distinct}) == len(distinct)
    assert {*expected, "fwt", "batch_accuracy", "linear_accuracy", "kmeans_accuracy"} == set(
        BUILTIN
    )


def test_without_a_read_out_of_its_own_a_learner_gets_the_shared_one():
    batches = long_tailed(classes_per_task=3)
    found, hand = finished(Pixels, batches, DEFAULTS).values(), ByHand(batches.feed.stream)
    tasks, known, nearest = batches.tasks, hand.labelled(3), KNeighborsClassifier(1)
    within = [known[np.isin(hand.y[known], task.classes)] for task in tasks]
    assert found["task_accuracy"] == found["embedding_accuracy"]
    assert found["task_accuracy"] == pytest.approx(
        100 * np.mean([hand.right(nearest, known, task.test).mean() for task in tasks])
    )
    assert found["task_aware_accuracy"] == pytest.approx(
        100
        * np.mean(
            [
                hand.right(nearest, *one).mean()
                for one in zip(within, (t.test for t in tasks), strict=True)
            ]
        )
    )
    assert not found.keys() & {"fwt", "cluster_accuracy", "clusters", "matched_accuracy", "nmi"}


def test_kmeans_accuracy_on_clumps_that_are_not_the_classes():
    """Three clumps for three classes: two of class 0, and one that classes 1 and 2 share."""
    labels = np.repeat([0, 0, 1, 2], [30, 20, 25, 15])
    levels = np.repeat([10, 120, 240, 240], [30, 20, 25, 15])
    images = (levels[:, None, None] + np.random.default_rng(0).integers(0, 5, (90, 4, 4))).astype(
        "u1"
    )
    np.savez("clumps.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    stream = clsweep.stream({"dataset": "clumps.npz", "scenario": "iid"})
    assert finished(Pixels, stream, ["kmeans_accuracy"]).values() == {
        "kmeans_accuracy": pytest.approx(100 * (30 + 25) / 90)
    }


@given(st.lists(st.tuples(st.integers(-1, 4), st.integers(0, 3)), min_size=1, max_size=25))
def test_matching_is_the_best_of_all_and_surplus_clusters_score_nothing(pairs):
    clusters, labels = np.array(pairs).T
    best = max(
        sum(order[label] == cluster for cluster, label in pairs)
        for order in itertools.permutations(range(-1, 5), 4)
    )
    assert formulas.matched_accuracy(clusters, labels) == pytest.approx(100 * best / len(pairs))
    assert formulas.purity(clusters, labels) == pytest.approx(
        100 * (formulas.majority_classes(clusters, labels) == labels).mean()
    )


def test_transfer_on_a_worked_example():
    matrix = [(90,), (95, 80), (60, 70, 85)]
    assert (formulas.backward_transfer(matrix), formulas.forgetting(matrix)) == (-20, 22.5)


def test_transfer_is_absent_on_one_task():
    found = finished(Pixels, digits(scenario="iid"), DEFAULTS).values()
    assert "accuracy" in found
    assert not {"fwt", "bwt", "forgetting"} & found.keys()


def test_a_batch_is_predicted_before_it_is_learnt_and_without_its_labelled_images():
    class Spy(Pixels):
        unsaved = ("predicted",)
        learnt, predicted = 0, 0

        def learn(self, images):
            self.last, self.learnt = images, self.learnt + 1

        def class_scores(self, images, labelled, labels):
            for known in (self.last, labelled):
                assert not (images[:, None] == known).flatten(2).all(2).any()
            self.predicted += 1

    stream = digits(scenario="iid", batch_size=5)
    learner = finished(Spy, stream, ["prequential_accuracy"]).inference.learner
    assert learner.learnt == 288
    assert 90 < learner.predicted <= 100


def test_evaluating_more_often_changes_nothing_but_the_average():
    stream = digits(batch_size=20)
    once, often = (finished(Centroids, stream, DEFAULTS, per_task=n) for n in (1, 3))
    assert once.values() | {"average_accuracy": 0} == often.values() | {"average_accuracy": 0}
    assert len(often.curves()["task_accuracy"]) == 15


def test_all_labels_make_the_shared_read_out_1_nn_on_the_training_images():
    batches = long_tailed(scenario="iid")
    scorer = finished(Pixels, batches, DEFAULTS, labels_per_class="all")
    hand, train = ByHand(batches.feed.stream), batches.tasks[0].train
    right = hand.right(KNeighborsClassifier(1), train, hand.test)
    assert scorer.values()["accuracy"] == pytest.approx(100 * right.mean())
    assert "prequential_accuracy" not in scorer.values()  # Every stream image has its label.
    assert scorer.notes() == []


def test_a_class_with_too_few_labels_is_reported():
    _, scorer = watched(Pixels, digits(scenario="iid"), labels_per_class=500)
    assert scorer.notes() == ["a class has only 139 of 500 labels"]


@pytest.mark.parametrize(
    ("method", "answer", "message"),
    [
        ("embed", lambda images: images[1:], r"embed gave .* \(3, 1, 8, 8\)\. It must give \(4, D"),
        ("embed", lambda images: None, "embed gave None"),
        (
            "class_scores",
            lambda images, labelled, labels: torch.zeros(len(images), len(labelled)),
            r"class_scores gave float32 of the shape \(\d+, 14\)\. It must give \(\d+, 2\)",
        ),
    ],
)
def test_an_answer_of_the_wrong_shape_is_refused(method, answer, message):
    kind = type("Wrong", (Pixels,), {method: staticmethod(answer)})
    with pytest.raises(ContractError, match=message):
        finished(kind, digits())
