import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.neighbors import KNeighborsClassifier

from clsweep.learners.baselines.labels_only import LabelsOnly
from clsweep.orchestrator.sweep.records import EvalSettings
from clsweep.orchestrator.trial import metrics, neighbours
from clsweep.orchestrator.trial.loop import Loop
from clsweep.streams.cache import prepare
from clsweep.streams.feed import Feed
from clsweep.streams.scenarios import Iid, Permuted, Split
from clsweep.streams.shards import Shard
from clsweep.streams.sources.source import DataSettings
from clsweep.streams.stream import Stream


def test_transfer_on_a_worked_example():
    accuracies = np.array([(90, 20, 10), (95, 80, 30), (60, 70, 85)], float)
    assert metrics.transfer(accuracies, np.full(3, 10)) == {
        "bwt": -20,
        "forgetting": 22.5,
        "fwt": 15,
    }


@given(st.lists(st.tuples(st.integers(-1, 9), st.integers(0, 3)), min_size=1, max_size=40))
def test_clustering_metrics_are_scikit_learns(pairs):
    clusters, labels = np.array(pairs).T
    found = metrics.clustering(clusters, labels)
    assert found.get("nmi", 1) == pytest.approx(
        normalized_mutual_info_score(labels, clusters), abs=1e-9
    )
    assert found.get("ari", 1) == pytest.approx(adjusted_rand_score(labels, clusters), abs=1e-9)
    assert found["cluster_accuracy"] == pytest.approx(
        100 * (metrics.majority_classes(clusters, labels) == labels).mean()
    )


@pytest.mark.parametrize("count", [10, 333, 3200])
def test_neighbours_are_scikit_learns(count):
    random = np.random.default_rng(0)
    references, points, labels = (
        random.normal(size=(count, 5)),
        random.normal(size=(200, 5)),
        random.integers(1, 5, count),
    )
    given = torch.tensor(points), torch.tensor(references)
    nearest = torch.tensor(labels)[neighbours.nearest_k(*given, 10)]
    for k in (1, 3, 10):
        expected = KNeighborsClassifier(k).fit(references, labels).predict(points).tolist()
        assert neighbours.vote(nearest[:, :k]).tolist() == expected
    assert torch.equal(
        neighbours.nearest_by_class(*given, torch.tensor(labels)).argmax(1), nearest[:, 0]
    )


def finished(scenario, kind=LabelsOnly, **settings):
    dataset = prepare(DataSettings(dataset="digits"))
    learner = kind(kind.Settings(), dataset.shape, 0, torch.device("cpu"))
    loop = Loop(
        learner,
        Feed(Stream(dataset, scenario, 0), Shard(dataset).ask),
        EvalSettings(**{"labels_per_class": 7} | settings),
    )
    while not loop.is_done:
        loop.step()
    return loop


def test_a_whole_evaluation_against_scikit_learn():
    loop = finished(Split(batch_size=60))
    stream, y = loop.stream, loop.stream.dataset.labels
    x = Shard(stream.dataset).images.reshape(len(y), -1) / 255

    def labelled(tasks):
        return np.concatenate([stream.labelled(n, 7) for n in tasks])

    def right(known, rows, k=1):
        return KNeighborsClassifier(k).fit(x[known], y[known]).predict(x[rows]) == y[rows]

    r = [
        [100 * right(labelled(range(i + 1)), task.test).mean() for task in stream.tasks[: i + 1]]
        for i in range(5)
    ]
    before = []
    for position in range(1, len(stream)):
        known = labelled(range(stream.task_at(position) + 1))
        before += right(known, np.setdiff1d(stream.rows(position), known)).tolist()
    is_test = stream.dataset.is_test
    expected = {
        "task_accuracy": np.mean(r[-1]),
        "embedding_accuracy": np.mean(r[-1]),
        "task_aware_accuracy": 100
        * np.mean([right(labelled([n]), task.test).mean() for n, task in enumerate(stream.tasks)]),
        "prequential_accuracy": 100 * np.mean(before),
        "bwt": np.mean([r[-1][j] - r[j][j] for j in range(4)]),
        "forgetting": np.mean([max(r[i][j] for i in range(j, 4)) - r[-1][j] for j in range(4)]),
    } | {f"knn_error_{k}": 100 - 100 * right(~is_test, is_test, k).mean() for k in (3, 5, 10)}
    found = loop.final_metrics()
    assert {name: found[name] for name in expected} == pytest.approx(expected)
    assert not found.keys() & {"fwt", "cluster_accuracy", "clusters"}


def test_transfer_is_reported_only_where_it_is_defined():
    assert {"fwt", "bwt"} <= finished(Permuted()).final_metrics().keys()
    assert not {"fwt", "bwt", "forgetting"} & finished(Iid()).final_metrics().keys()


def test_a_batch_is_predicted_before_it_is_learnt_and_without_its_labelled_images():
    class Spy(LabelsOnly):
        learnt, predicted = 0, 0

        def learn(self, images):
            self.last, self.learnt = images, self.learnt + 1

        def class_scores(self, images, labelled, labels):
            for known in (self.last, labelled):
                assert not (images[:, None] == known).flatten(2).all(2).any()
            self.predicted += 1

    loop = finished(Iid(batch_size=5), Spy)
    assert loop.learner.learnt == 288
    assert 90 < loop.learner.predicted <= 100 + 1


def test_evaluating_more_often_changes_no_result():
    once, often = finished(Split(batch_size=20)), finished(Split(batch_size=20), per_task=3)
    assert once.final_metrics() | {"train_seconds": 0} == often.final_metrics() | {
        "train_seconds": 0
    }
    assert [point.metric for point in often.curves].count("task_accuracy") == 15


def test_a_class_with_too_few_labels_is_reported():
    assert finished(Iid(), labels_per_class=500).evaluator.notes() == [
        "a class has only 139 of 500 labels"
    ]
