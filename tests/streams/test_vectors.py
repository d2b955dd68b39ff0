"""Float vectors stay floats, in every form, and the learners run on them."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import clsweep
from clsweep.errors import InputError
from tests.helpers import SMALL_CURL, invoke, outcome, run_here, sweep
from tests.streams.making import DIGITS, TARGETS, accuracy, read, write_listing

VECTORS = np.c_[DIGITS.reshape(-1, 64) / 255 - 0.3, np.full(len(DIGITS), 1000)].astype(np.float32)
NAMES = [f"f{number}" for number in range(65)]


@pytest.fixture
def features():
    np.savez("features.npz", x=VECTORS, y=TARGETS)
    return "features.npz"


def rows(*before):
    return ([*first, *vector] for *first, vector in zip(*before, VECTORS, strict=True))


def test_every_form_gives_the_same_floats(features):
    for folder in ("arrays", "listed"):
        Path(folder).mkdir()
        np.save(f"{folder}/embeddings.npy", VECTORS.astype(float))
    np.save("arrays/labels.npy", TARGETS)
    write_listing("listed/about.csv", "id,class", enumerate(TARGETS))
    pq.write_table(pa.table({"embedding": list(VECTORS), "label": TARGETS}), "lists.parquet")
    wide = dict(zip(NAMES, VECTORS.T, strict=True))
    pq.write_table(pa.table(wide | {"id": range(len(TARGETS)), "target": TARGETS}), "wide.parquet")
    write_listing("plain.csv", ",".join(["label", *NAMES]), rows(TARGETS))
    numbers = range(len(TARGETS))
    write_listing(
        "pandas.csv", ",".join(["", "label", *map(str, range(65))]), rows(numbers, TARGETS)
    )
    write_listing("more.csv", ",".join(["seconds", "label", *NAMES]), rows(numbers, TARGETS))
    german = Path("plain.csv").read_text().replace(",", ";").replace(".", ",")
    Path("german.csv").write_bytes(("\ufeff" + german.replace("\n", "\r\n") + ";" * 65).encode())
    tables = ["lists.parquet", "wide.parquet", "plain.csv", "pandas.csv", "more.csv", "german.csv"]
    dataset, found = read(features)
    assert (found.dtype, np.array_equal(found, VECTORS)) == (np.float32, True)
    for form in ("arrays", "listed", *tables):
        assert read(form)[0].id == dataset.id, form
    assert accuracy(features) == accuracy("digits") > 97


def test_a_learner_gets_them_as_they_are(features):
    stream = clsweep.stream({"dataset": features, "scenario": "ordered"})
    trained = ~stream.feed.stream.dataset.is_test
    assert stream.shape == (65,)
    assert torch.equal(torch.cat(list(stream)), torch.from_numpy(VECTORS[trained]))


def test_flat_rows_can_be_images():
    flat = DIGITS.reshape(-1, 64)
    header = ",".join(["label", *(f"pixel{number}" for number in range(64))])
    write_listing("a.csv", header, np.c_[TARGETS, flat])
    assert read("a.csv", image_shape=(8, 8))[0].id == read("digits")[0].id


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ("", "number 3 of vector 90 is missing"),
        ("1e99", "too large"),
        ("n.a.", "invalid value 'n.a.'"),
    ],
)
def test_a_cell_that_is_no_number_is_named(cell, message):
    table = list(rows(TARGETS))
    table[89][3] = cell
    write_listing("a.csv", ",".join(["label", *NAMES]), table)
    with pytest.raises(InputError, match=message):
        read("a.csv")


def test_the_order_of_numbered_columns_changes_nothing_and_a_total_is_no_row(features):
    table = [[label, *vector[::-1]] for label, *vector in rows(TARGETS)]
    write_listing("a.csv", header := ",".join(["label", *NAMES[::-1]]), table)
    assert read("a.csv")[0].id == read(features)[0].id
    write_listing("a.csv", header, [*table, ["Total", *VECTORS.sum(0)]])
    with pytest.raises(InputError, match="ends in a row called 'Total'"):
        read("a.csv")


def test_ids_and_copies_of_the_label_are_no_features():
    labels, noise = np.arange(3).repeat(40), np.random.default_rng(0).normal(size=(120, 2))
    columns = (np.arange(120) * 3, np.arange(120) + 1, 2 - labels, *noise.T, labels)
    write_listing("a.csv", "SampleID,X,code,length,width,label", zip(*columns, strict=True))
    assert np.array_equal(read("a.csv")[1], noise.astype(np.float32))


def test_labels_may_lie_in_another_file_or_in_folders_names():
    for split, rows in (("train", slice(300)), ("test", slice(300, 400))):
        write_listing(f"a/X_{split}.csv", ",".join(NAMES), VECTORS[rows])
        write_listing(f"a/y_{split}.csv", ",digit", enumerate(TARGETS[rows]))
    assert read("a")[0].labels.tolist() == TARGETS[:400].tolist()
    pq.write_to_dataset(pa.table({"x": list(VECTORS), "label": TARGETS}), "b", ["label"])
    assert accuracy("b") > 97


def test_a_label_under_another_name_does_not_become_a_feature():
    write_listing("a.csv", ",".join(["digit", *NAMES]), rows(TARGETS))
    with pytest.raises(
        InputError, match=r"digit could hold the classes\. Set stream\.label_column"
    ):
        read("a.csv")
    assert read("a.csv", label_column="digit")[0].shape == (65,)
    assert read("a.csv", label_column="none")[0].classes == ()


@pytest.mark.parametrize(
    ("learner", "settings"),
    [
        ("kiera", {"opening_epochs": 5}),
        ("dcn", {"opening_epochs": 5, "regulariser": "lwf"}),
        ("ae-kmeans", {"opening_epochs": 5, "regulariser": "si"}),
        ("curl", {"encoder": [64], "decoder": [64], "latent": 8, "epochs": 30}),
    ],
)
@pytest.mark.slow
def test_offset_and_scale_do_not_matter_to_a_learner(learner, settings, features):
    np.savez("scaled.npz", x=VECTORS * 1024, y=TARGETS)
    scores = []
    for file in (features, "scaled.npz"):
        stream = clsweep.stream(file)
        scores.append(clsweep.score(clsweep.train(learner, stream, **settings), stream))
    assert scores[0] == scores[1]
    assert scores[0]["embedding_accuracy"] > 80


def test_a_sweep_of_vectors_is_reported_and_loaded(features, no_mirror):
    variants = {"curl": {"learner": SMALL_CURL}, "control": {"learner": "labels-only"}}
    assert run_here(sweep(variants=variants), f"stream.dataset={features}")[0] == 0
    assert "<img" in invoke("report", "out", "--format", "html")[1]
    assert clsweep.load_learner("out", "curl seed=0").shape == (65,)


@pytest.mark.slow
def test_on_ray_they_give_the_same_bits(no_mirror):
    """Without the column of 1000s: moved elsewhere, it is a jump on which CURL diverges."""
    np.savez("pixels.npz", x=VECTORS[:, :64], y=TARGETS)
    file = sweep(learner=SMALL_CURL, stream={"dataset": "pixels.npz", "scenario": "permuted"})
    run_here(file, out="here")
    assert clsweep.run(file, out="out").finished
    assert outcome("out") == outcome("here")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["learner=stam"], "cuts images into patches, and these are vectors"),
        (["learner=kiera", "learner.extractor=pooling"], "cannot be convolved"),
        (["learner=curl", "learner.likelihood=bernoulli"], "to be gaussian"),
        (["stream={scenario: rotated}"], "cannot be rotated"),
        (["stream.image_size=8"], "these are vectors"),
    ],
)
def test_what_needs_images_says_so(overrides, message, features):
    with pytest.raises(InputError, match=message):
        run_here(sweep(), f"stream.dataset={features}", *overrides)
