import os
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors

from clsweep.orchestrator.scoring import formulas, neighbours
from clsweep.orchestrator.scoring.neighbours import Nearest


def by_brute_force(queries, references, k):
    squares = cdist(queries.astype(float), references.astype(float), "sqeuclidean")
    return np.argsort(squares, axis=1, kind="stable")[:, :k]


def vectors(kind, random, count, width):
    normal = random.normal(size=(count, width))
    return {
        "normal": lambda: normal,
        "ties": lambda: random.integers(0, 3, (count, width)),
        "far from the origin": lambda: 1e4 + normal,
        "tight clusters": lambda: 100 * random.integers(0, 2, (count, 1)) + 1e-3 * normal,
        "all scales": lambda: normal * 10.0 ** random.integers(-3, 4, (count, 1)),
        "tiny": lambda: 1e-25 * normal,
        "huge": lambda: 1e16 * normal,
        "collapsed": lambda: np.ones((count, width)),
    }[kind]().astype(np.float32)


@pytest.mark.parametrize(
    "kind",
    [
        *("normal", "ties", "far from the origin", "tight clusters"),
        *("all scales", "tiny", "huge", "collapsed"),
    ],
)
@given(st.integers(1, 40), st.integers(10, 300), st.integers(1, 70), st.integers(1, 10))
def test_the_neighbours_are_exact_and_ties_go_to_the_first(kind, queries, references, width, k):
    both = vectors(kind, np.random.default_rng([queries, width]), queries + references, width)
    found = neighbours.nearest_k(both[:queries], both[queries:], k)
    assert np.array_equal(found, by_brute_force(both[:queries], both[queries:], k))


@pytest.mark.parametrize("offset", [0, 1000])
def test_principal_components_change_no_neighbour(offset):
    random = np.random.default_rng(0)
    mixing = random.normal(size=(60, 60)) * 0.8 ** np.arange(60)[:, None]
    both = (offset + random.normal(size=(9000, 60)) @ mixing).astype(np.float32)
    queries, references = both[:2000], both[2000:]
    assert neighbours._Sketcher(queries, len(references)).width < 30
    expected = NearestNeighbors(n_neighbors=10).fit(references.astype(float) - offset)
    assert np.array_equal(
        neighbours.nearest_k(queries, references, 10),
        expected.kneighbors(queries.astype(float) - offset)[1],
    )


def test_blocks_of_references_may_come_in_any_order():
    both = vectors("ties", np.random.default_rng(0), 500, 6)
    queries, references, nearest = both[:50], both[50:], Nearest.unknown(50, 4)
    for rows in np.array_split(np.random.default_rng(1).permutation(450), 7):
        neighbours.search(queries, [references[rows]], rows, nearest)
    assert np.array_equal(nearest.ids, by_brute_force(queries, references, 4))


def test_vectors_of_another_width_are_refused():
    with pytest.raises(ValueError, match="do not fit"):
        neighbours.nearest_k(np.zeros((3, 4), np.float32), np.zeros((20, 5), np.float32), 1)


@pytest.mark.slow
def test_a_cpu_without_pmaddwd_finds_the_same(tmp_path):
    both = vectors("normal", np.random.default_rng(0), 400, 33)
    np.save("both.npy", both)
    script = """
import numpy as np
from clsweep.learners.kernels import tiles
from clsweep.orchestrator.scoring.neighbours import nearest_k
assert "+avx2" not in tiles._FEATURES
both = np.load("both.npy")
np.save("found.npy", nearest_k(both[:50], both[50:], 5))"""
    plain = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=os.environ | plain, check=True)
    assert np.array_equal(np.load("found.npy"), by_brute_force(both[:50], both[50:], 5))


@pytest.mark.parametrize("k", [1, 3, 10])
def test_the_vote_is_scikit_learns(k):
    random = np.random.default_rng(0)
    both, labels = vectors("normal", random, 533, 5), random.integers(1, 5, 333)
    nearest = labels[neighbours.nearest_k(both[:200], both[200:], k)]
    expected = KNeighborsClassifier(k).fit(both[200:], labels).predict(both[:200])
    assert np.array_equal(formulas.vote(nearest), expected)
