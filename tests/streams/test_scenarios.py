"""One contract for every scenario, and then what each does of its own."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from clsweep.errors import SettingError
from clsweep.files import Folder
from clsweep.streams import feed, shards
from clsweep.streams.dataset import Dataset
from clsweep.streams.feed import Feed
from clsweep.streams.rotation import rotate
from clsweep.streams.scenarios import SCENARIOS, Drift, Permuted, Rotated, Split
from clsweep.streams.stream import Stream

COUNT, NAMES = 300, tuple("abcdef")


def made_up(shape=(1, 8, 8)):
    images = np.random.default_rng(0).integers(0, 256, (COUNT, *shape), np.uint8)
    labels, is_test = np.arange(COUNT) % 6, np.arange(COUNT) >= 240
    return Dataset(Folder.at("."), "id", shape, NAMES, labels, is_test), images


def feed_of(scenario, seed=0, shape=(1, 8, 8), parts=1, validation=False):
    dataset, images = made_up(shape)
    reader = shards.join(dataset, [lambda rows: lambda: images[rows]] * parts)
    return Feed(Stream(dataset, scenario, seed, validation), reader)


def batches(source, position=0):
    found = []
    for block in source.blocks(position):
        found += np.split(block.images, np.cumsum(list(map(len, block.batches)))[:-1])
    return [batch.tobytes() for batch in found]


@pytest.fixture(params=[(name, length) for name in SCENARIOS for length in (None, 9)], ids=str)
def scenario(request):
    return SCENARIOS[request.param[0]](batch_size=13, batches_per_task=request.param[1])


def test_the_seed_decides_the_stream(scenario):
    assert (
        batches(feed_of(scenario))
        == batches(feed_of(scenario))
        != batches(feed_of(scenario, seed=1))
    )


def test_it_goes_on_alike_from_any_position(scenario):
    whole = batches(feed_of(scenario))
    for position in range(len(whole) + 1):
        assert batches(feed_of(scenario), position) == whole[position:]


def test_shards_blocks_and_evaluation_change_nothing(scenario, monkeypatch):
    expected = batches(feed_of(scenario))
    monkeypatch.setattr(feed, "BLOCK_BYTES", 2000)
    source = feed_of(scenario, parts=5)
    source.images(source.stream.tasks[-1].test)
    source.images(source.stream.labelled(0, 3))
    assert batches(source) == expected


@pytest.mark.parametrize("shape", [(1, 8, 8), (3, 32, 32), (1, 5, 9)])
def test_an_image_looks_the_same_wherever_it_is_asked_for(scenario, shape):
    source = feed_of(scenario, shape=shape)
    [block] = source.blocks()
    assert (block.images.shape[1:], block.images.dtype) == (shape, np.uint8)
    rows = np.concatenate(block.batches)
    assert np.array_equal(source.images(rows[::-7]), block.images[::-7])


@pytest.mark.parametrize("validation", [False, True])
def test_nothing_scored_is_trained_on_or_labelled(scenario, validation):
    stream = feed_of(scenario, validation=validation).stream
    trained = {row for position in range(len(stream)) for row in stream.rows(position)}
    labelled = {row for number in range(len(stream.tasks)) for row in stream.labelled(number, 99)}
    scored = {row for task in stream.tasks for row in task.test}
    assert not scored & (trained | labelled)
    assert max(trained | labelled) < 240
    assert (len(scored), max(scored) < 240) == ((42, True) if validation else (60, False))


def test_a_task_streams_as_many_images_as_it_says(scenario):
    stream = feed_of(scenario).stream
    for task, start in zip(stream.tasks, stream.starts, strict=False):
        assert sum(len(stream.rows(start + batch)) for batch in range(task.batches)) == task.images


@given(size=st.integers(1, 200), passes=st.integers(1, 3), seed=st.integers(0, 2**62))
def test_each_pass_holds_each_image_once(size, passes, seed):
    stream = Stream(
        made_up()[0], Split(batch_size=size, batches_per_task=-(-80 * passes // size)), seed
    )
    rows = np.concatenate([stream.rows(position) for position in range(stream.starts[1])])
    for one in rows[: 80 * passes].reshape(passes, 80):
        assert sorted(one) == stream.tasks[0].train.tolist()


def classes(seed=0, **settings):
    return [task.classes.tolist() for task in Stream(made_up()[0], Split(**settings), seed).tasks]


def test_class_order():
    assert classes(classes_per_task=4) == [[0, 1, 2, 3], [4, 5]]
    assert classes(class_order=list("fabecd")) == [[0, 5], [1, 4], [2, 3]]
    assert (
        classes(0, class_order="shuffled")
        == classes(0, class_order="shuffled")
        != classes(1, class_order="shuffled")
    )
    with pytest.raises(SettingError, match="'f' is named 0 times"):
        classes(class_order=list("abcde"))


def test_drift_fades_over_the_outer_quarters():
    dataset = made_up()[0]
    stream = Stream(dataset, Drift(classes_per_task=1, batch_size=40, batches_per_task=8), 0)
    counts = [
        np.bincount(dataset.labels[stream.rows(p)], minlength=3)[:3].tolist() for p in range(16)
    ]
    assert counts[:7] == [[40, 0, 0]] * 7
    assert counts[7:] == [[30, 10, 0], [20, 20, 0], [10, 30, 0], *[[0, 40, 0]] * 5, [0, 30, 10]]


def test_each_task_has_its_own_permutation_of_whole_pixels():
    images = np.arange(2 * 16, dtype=np.uint8).reshape(1, 2, 4, 4)
    first, second = (Permuted().show(images, np.zeros(1), task, 0) for task in (0, 1))
    assert sorted(first[0, 0].flat) == list(range(16))
    assert (first[0, 1] == first[0, 0] + 16).all()
    assert len({images.tobytes(), first.tobytes(), second.tobytes()}) == 3


@pytest.mark.parametrize(("task", "angles"), [(0, range(31)), (3, range(91, 121))])
def test_rotated_tasks_use_their_whole_range_of_angles(task, angles):
    image = made_up()[1][:1]
    shown = Rotated().show(image.repeat(600, 0), np.arange(600), task, 0)
    assert {one.tobytes() for one in shown} == {rotate(image, angle).tobytes() for angle in angles}


@pytest.mark.parametrize("degrees", [0, 17, 90, 200])
def test_rotation_is_scipys_bilinear(degrees):
    images = made_up((3, 9, 12))[1][:4]
    expected = ndimage.rotate(
        images.astype(float), degrees, (3, 2), reshape=False, order=1, mode="grid-constant"
    )
    assert np.abs(rotate(images, degrees) - expected).max() < 0.51


def test_a_drift_of_many_tasks_can_be_entered_at_its_end():
    labels = np.arange(1500).repeat(3)
    names, is_test = tuple(map(str, range(1500))), np.arange(len(labels)) % 3 == 0
    dataset = Dataset(Folder.at("."), "", (1, 2, 2), names, labels, is_test)
    stream = Stream(dataset, Drift(classes_per_task=1, batch_size=4), seed=0)
    assert set(labels[stream.rows(len(stream) - 1)]) == {1498, 1499}
