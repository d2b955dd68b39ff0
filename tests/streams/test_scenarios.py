"""One contract for every scenario, and then what each does of its own."""

from dataclasses import replace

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
from clsweep.streams.scenarios import (
    SCENARIOS,
    Blurry,
    Domains,
    Drift,
    Iid,
    Ordered,
    Permuted,
    Recurring,
    Rotated,
    Split,
)
from clsweep.streams.scenarios.rotation import rotate
from clsweep.streams.stream import Stream

COUNT, NAMES = 300, tuple("abcdef")


def made_up(shape=(1, 8, 8)):
    images = np.random.default_rng(0).integers(0, 256, (COUNT, *shape), np.uint8)
    labels, is_test = np.arange(COUNT) % 6, np.arange(COUNT) >= 240
    rows = np.arange(COUNT)
    columns = {"site": np.array(["s10", "s2", "s1"])[rows // 6 % 3], "time": rows * 7 % 100}
    return Dataset(Folder.at("."), "id", shape, NAMES, labels, is_test, columns, rows), images


def feed_of(scenario, seed=0, shape=(1, 8, 8), parts=1, validation=False):
    dataset, images = made_up(shape)
    reader = shards.join(dataset, [lambda rows: lambda: images[rows]] * parts)
    return Feed(Stream(dataset, scenario, seed, validation), reader)


def batches(source, position=0):
    found = []
    for block in source.blocks(position):
        found += block.images_by_batch()
    return [batch.tobytes() for batch in found]


@pytest.fixture(params=[(name, length) for name in SCENARIOS for length in (None, 9)], ids=str)
def scenario(request):
    name, length = request.param
    more = {"column": "site"} if name == "domains" else {}
    return SCENARIOS[name](batch_size=13, batches_per_task=length, **more)


def test_the_seed_decides_the_stream(scenario):
    assert batches(feed_of(scenario)) == batches(feed_of(scenario))
    assert (batches(feed_of(scenario)) != batches(feed_of(scenario, seed=1))) == scenario.shuffled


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


def test_one_pass_drops_no_image(scenario):
    stream = feed_of(scenario.model_copy(update={"batches_per_task": None})).stream
    assert sorted(np.concatenate([task.train for task in stream.tasks])) == list(range(240))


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
    first, second = (Permuted().transform(images, np.zeros(1), task, 0) for task in (0, 1))
    assert sorted(first[0, 0].flat) == list(range(16))
    assert (first[0, 1] == first[0, 0] + 16).all()
    assert len({images.tobytes(), first.tobytes(), second.tobytes()}) == 3


@pytest.mark.parametrize(("task", "angles"), [(0, range(31)), (3, range(91, 121))])
def test_rotated_tasks_use_their_whole_range_of_angles(task, angles):
    image = made_up()[1][:1]
    shown = Rotated().transform(image.repeat(600, 0), np.arange(600), task, 0)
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


@given(size=st.integers(2, 250))
def test_no_batch_has_one_image(size):
    stream = Stream(made_up()[0], Split(batch_size=size, imbalance=3), 0)
    found = [stream.rows(position) for position in range(len(stream))]
    assert min(map(len, found)) >= 2
    assert sorted(np.concatenate(found)) == sorted(np.concatenate([t.train for t in stream.tasks]))


def test_tasks_may_differ_in_classes_and_in_length():
    assert classes(classes_per_task=[3, 1, 2]) == [[0, 1, 2], [3], [4, 5]]
    assert Stream(made_up()[0], Drift(batches_per_task=[2, 9, 4]), 0).starts == [0, 2, 11, 15]
    with pytest.raises(SettingError, match="add up to 5, and there are 6 classes"):
        classes(classes_per_task=[3, 1, 1])
    with pytest.raises(SettingError, match="it has 2 lengths, and the stream 3 tasks"):
        classes(batches_per_task=[2, 9])


def test_a_long_tail_falls_by_one_factor_and_leaves_the_test_images_alone():
    dataset = made_up()[0]
    [task] = Stream(dataset, Iid(imbalance=32), 0).tasks
    assert np.bincount(dataset.labels[task.train]).tolist() == [40, 20, 10, 5, 2, 1]
    assert np.bincount(dataset.labels[task.test]).tolist() == [10] * 6
    with pytest.raises(SettingError, match="has only 40 training images"):
        Stream(dataset, Iid(imbalance=100), 0)


def many_classes(count=20, each=100):
    labels = np.arange(count).repeat(each + 5)
    is_test = np.arange(len(labels)) % (each + 5) < 5
    return Dataset(Folder.at("."), "", (1, 2, 2), tuple(map(str, range(count))), labels, is_test)


def by_class_and_task(stream):
    labels, count = stream.dataset.labels, len(stream.dataset.classes)
    return np.array([np.bincount(labels[task.train], minlength=count) for task in stream.tasks]).T


@given(seed=st.integers(0, 2**62), disjoint=st.sampled_from([0, 25, 50, 100]))
def test_blurry_keeps_some_classes_at_home_and_deals_a_share_of_the_others(seed, disjoint):
    counts = by_class_and_task(Stream(many_classes(), Blurry(disjoint_percent=disjoint), seed))
    patterns = [sorted(row) for row in counts.tolist()]
    assert patterns.count([0, 0, 0, 0, 100]) == disjoint // 5
    assert patterns.count([2, 2, 2, 2, 92]) == 20 - disjoint // 5
    assert set(counts.argmax(1)) == set(range(5))


def test_blurry_has_random_cut_points():
    streams = (Stream(many_classes(), Blurry(), seed) for seed in range(5))
    assert len({tuple(np.bincount(by_class_and_task(one).argmax(1))) for one in streams}) == 5


def test_recurring_classes_have_a_first_task_and_come_back_by_chance():
    counts = by_class_and_task(Stream(many_classes(200), Recurring(return_chance=0.3), 0))
    first = (counts > 0).argmax(1)
    assert first.tolist() == np.arange(10).repeat(20).tolist()
    assert (counts > 0)[np.arange(10) > first[:, None]].mean() == pytest.approx(0.3, abs=0.05)
    assert all(row.sum() == 100 and np.ptp(row[row > 0]) <= 1 for row in counts)
    assert by_class_and_task(Stream(many_classes(3), Recurring(return_chance=0), 0)).any(0).all()


@pytest.mark.parametrize("scenario", [Blurry(), Recurring()], ids=["blurry", "recurring"])
def test_a_class_that_comes_again_has_one_budget_of_labels(scenario):
    stream = Stream(many_classes(), scenario, 0)
    few, more = (
        np.concatenate([stream.labelled(t, n) for t in range(len(stream.tasks))]) for n in (7, 30)
    )
    assert np.bincount(stream.dataset.labels[few]).tolist() == [7] * 20
    assert set(few) < set(more) and len(set(more)) == 600


def test_ordered_follows_the_rows_or_a_column():
    dataset = made_up()[0]
    plain, timed = (Stream(dataset, Ordered(column=column), 0) for column in (None, "time"))
    assert np.concatenate(list(map(plain.rows, range(len(plain))))).tolist() == list(range(240))
    times = dataset.columns["time"]
    assert (np.diff(times[np.concatenate(list(map(timed.rows, range(len(timed)))))]) >= 0).all()
    # Test rows that merely follow the training rows lie in no task's time.
    assert (plain.scores_by_task, timed.scores_by_task) == (False, True)
    for task, later in zip(timed.tasks, timed.tasks[1:], strict=False):
        assert times[[*task.train, *task.test]].max() < times[[*later.train, *later.test]].min()


@pytest.mark.parametrize("kind", [Ordered, Domains])
@pytest.mark.parametrize("form", ["0{}/02/2024", "{}.2.24", "{} Mar 2024", "June {}", "{}:30 PM"])
def test_dates_that_do_not_sort_are_refused(kind, form):
    dataset = replace(made_up()[0], columns={"day": np.array([*map(form.format, (1, 2))] * 150)})
    with pytest.raises(SettingError, match="looks like a time, but does not sort as one"):
        Stream(dataset, kind(column="day"), 0)


def test_ordered_can_give_each_value_a_task():
    years = np.repeat([2019, 2020, 2021], [200, 70, 30])
    stream = Stream(
        replace(made_up()[0], is_test=np.arange(300) % 5 == 0, columns={"year": years}),
        Ordered(column="year", tasks=3),
        0,
    )
    assert [set(years[task.train]) for task in stream.tasks] == [{2019}, {2020}, {2021}]


def test_domains_has_a_task_for_each_value():
    dataset = made_up()[0]

    def sites(dataset, **settings):
        stream = Stream(dataset, Domains(column="site", **settings), 0)
        names = [set(dataset.columns["site"][task.train]) for task in stream.tasks]
        return names, stream.scores_by_task, sum(len(task.test) for task in stream.tasks)

    assert sites(dataset) == ([{"s1"}, {"s2"}, {"s10"}], True, 60)
    assert sites(dataset, domain_order=["s2", "s10", "s1"])[0] == [{"s2"}, {"s10"}, {"s1"}]
    unseen = replace(dataset, is_test=dataset.columns["site"] == "s2")
    assert sites(unseen) == ([{"s1"}, {"s10"}], False, 102)


def test_small_batches_share_a_request_up_to_a_block_and_look_as_they_do_alone(scenario):
    source, requests = feed_of(scenario), []
    reader, source.block_rows = source._reader, 10
    source._reader = lambda rows: requests.append(len(rows)) or reader(rows)
    wanted = np.split(np.arange(33), [3, 7, 10, 14, 28])
    together = list(source.each(wanted))
    assert requests == [10, 4, 14, 5]
    assert [one.tobytes() for one in together] == [source.images(one).tobytes() for one in wanted]
