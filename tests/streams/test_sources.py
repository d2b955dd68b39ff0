import gzip
import hashlib
import http.server
import io
import json
import pickle
import shutil
import tarfile
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torchvision
from PIL import Image

import clsweep
from clsweep.errors import InputError
from clsweep.streams.cache import prepare
from clsweep.streams.shards import Shard
from clsweep.streams.sources.source import DataSettings
from tests.helpers import SMALL_CURL, free_port, outcome, random_images


def read(path, **settings):
    dataset = prepare(
        DataSettings(
            dataset=str(Path(path).absolute()) if Path(path).exists() else path, **settings
        )
    )
    return dataset, Shard(dataset).images


def png(image):
    Image.fromarray(image).save(buffer := io.BytesIO(), "PNG")
    return buffer.getvalue()


def write_folder(root, images, labels):
    for number, (image, label) in enumerate(zip(images, labels, strict=True)):
        Path(root, str(label)).mkdir(parents=True, exist_ok=True)
        Path(root, str(label), f"{number}.png").write_bytes(png(image))


def write_parquet(file, images, labels, names=None):
    table = pa.table(
        {"image": [{"bytes": png(one), "path": None} for one in images], "label": labels}
    )
    about = {"info": {"features": {"label": {"names": names}}}}
    Path(file).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps(about)}), file)


def idx(array):
    return (
        bytes([0, 0, 8, array.ndim])
        + np.array(array.shape, ">u4").tobytes()
        + array.astype(np.uint8).tobytes()
    )


def write_idx(root, images, labels, zipped):
    Path(root).mkdir(parents=True, exist_ok=True)
    for split, rows in (("train", slice(48)), ("t10k", slice(48, None))):
        for kind, array in (("images-idx3", images), ("labels-idx1", labels)):
            data = idx(array[rows])
            Path(root, f"{split}-{kind}-ubyte{'.gz' * zipped}").write_bytes(
                gzip.compress(data) if zipped else data
            )


@pytest.mark.parametrize("shape", [(8, 8), (8, 8, 3)])
def test_every_form_of_the_same_images_gives_the_same_results(shape, no_mirror):
    images, labels = random_images(120, shape, classes=12)
    labels.sort()
    write_folder("folder", images, labels)
    write_parquet("many/part-2.parquet", images[:50], labels[:50])
    write_parquet("many/part-10.parquet", images[50:], labels[50:])
    write_parquet("one.parquet", images, labels.astype(str))
    np.savez("plain.npz", images=images, labels=labels)
    first = images if len(shape) == 2 else images.transpose(0, 3, 1, 2)
    np.savez_compressed("floats.npz", X=np.asfortranarray(first / 255), Y=np.eye(12)[labels])
    forms = ["folder", "many", "one.parquet", "plain.npz", "floats.npz"]
    assert len({read(form)[0].id for form in forms}) == 1
    assert np.array_equal(read("folder")[1].reshape(first.shape), first)

    for form in forms[::2]:
        clsweep.run(
            {"seeds": 1, "stream": {"dataset": form}, "learner": SMALL_CURL},
            out=f"out-{form}",
            in_process=True,
        )
    assert outcome("out-folder") == outcome("out-one.parquet") == outcome("out-floats.npz") != []


def test_every_form_keeps_a_given_test_split():
    images, labels = random_images()
    labels = np.concatenate([np.sort(labels[:48]), np.sort(labels[48:])])
    for split, rows in (("Train", slice(48)), ("test", slice(48, None))):
        write_folder(f"folder/{split}", images[rows], labels[rows])
        write_parquet(f"hub/data/{split}-00000-of-00001.parquet", images[rows], labels[rows])
    write_folder("folder/val", images[:3], labels[:3])
    write_idx("zipped", images, labels, zipped=True)
    write_idx("unzipped", images, labels, zipped=False)
    np.savez(
        "keras.npz",
        x_train=images[:48],
        y_train=labels[:48, None],
        x_test=images[48:],
        y_test=labels[48:, None],
    )
    datasets = [read(form)[0] for form in ("folder", "hub", "zipped", "unzipped", "keras.npz")]
    assert len({dataset.id for dataset in datasets}) == 1
    assert datasets[0].is_test.tolist() == [False] * 48 + [True] * 12


def test_a_fifth_of_each_class_is_held_out():
    np.savez("a.npz", x=random_images()[0], y=np.array(["cat", "dog", "émeu"] * 20))
    dataset, _ = read("a.npz")
    assert dataset.classes == ("cat", "dog", "émeu")
    assert np.bincount(dataset.labels[dataset.is_test]).tolist() == [4, 4, 4]


def test_hugging_face_class_names_keep_their_order():
    write_parquet("a.parquet", *random_images(), names=["zebra", "ant", "moth"])
    assert read("a.parquet")[0].classes == ("zebra", "ant", "moth")


def test_stray_files_and_upper_case_change_nothing():
    write_folder("a", *random_images())
    before = read("a")[0].id
    Path("a/0/3.png").rename("a/0/3.PNG")
    for stray in (
        "a/.DS_Store",
        "a/0/._0.png",
        "a/1/Thumbs.db",
        "a/README.txt",
        "a/__MACOSX/0/0.png",
        "a/.ipynb_checkpoints/0.png",
    ):
        Path(stray).parent.mkdir(parents=True, exist_ok=True)
        Path(stray).write_text("junk")
    assert read("a")[0].id == before


def test_split_folders_are_told_from_classes():
    images, labels = random_images()
    write_folder("vehicles", images, np.array(["bus", "ship", "train"])[labels])
    assert read("vehicles")[0].classes == ("bus", "ship", "train")
    for split in ("seg_train", "seg_test"):
        write_folder(f"kaggle/{split}", images, labels)
    assert (read("kaggle")[0].classes, read("kaggle")[0].is_test.sum()) == (("0", "1", "2"), 60)
    write_folder("wrapped/images", images, labels)
    with pytest.raises(InputError, match="only the class 'images'"):
        read("wrapped")


@pytest.mark.parametrize(
    ("second", "message"),
    [("train_val.parquet", "both train and validation"), ("extra.parquet", "is in no split")],
)
def test_no_file_is_in_two_splits_or_silently_in_none(second, message):
    write_parquet("a/train_test/train-0.parquet", *random_images())
    write_parquet("a/train_test/test-0.parquet", *random_images(9))
    assert read("a")[0].is_test.tolist() == [False] * 60 + [True] * 9
    write_parquet(f"a/{second}", *random_images())
    with pytest.raises(InputError, match=message):
        read("a")


def test_idx_files_of_two_data_sets_are_not_mixed():
    for name in ("root/one", "root/two"):
        write_idx(name, *random_images(), zipped=False)
    with pytest.raises(InputError, match="both hold IDX files"):
        read("root")


def test_a_changed_image_is_seen():
    write_folder("a", *random_images())
    before = read("a")[0].id
    shutil.copy("a/0/0.png", "a/0/3.png")
    assert read("a")[0].id != before


def test_mixed_images_become_one_size_and_colour():
    clear = np.zeros((6, 6, 4), np.uint8)
    mixed = [
        np.full((8, 8), 7, np.uint8),
        np.full((20, 12, 3), (1, 2, 3), np.uint8),
        clear,
        np.full((5, 5), 0x4000, np.uint16),
    ]
    write_folder("a", mixed, list("xxyy"))
    with pytest.raises(InputError, match=r"3\.png has more than 8 bits"):
        read("a", image_size=4)
    with pytest.raises(InputError, match=r"1\.png is 20x12 .* stream\.image_size"):
        read("a")
    images = read("a", image_size=4, pixel_range=(0, 65535))[1]
    assert images.shape == (4, 3, 4, 4)
    assert images[:, :, 0, 0].tolist() == [[7, 7, 7], [1, 2, 3], [255, 255, 255], [64, 64, 64]]
    assert not read("a", image_size=4, pixel_range=(0, 65535), background="black")[1][2].any()


@pytest.mark.parametrize("damage", [b"", b"text", png(random_images()[0][0])[:60]])
def test_a_corrupt_image_is_named(damage):
    write_folder("a", *random_images())
    Path("a/1/4.png").write_bytes(damage)
    with pytest.raises(InputError, match=r"a/1/4\.png cannot be read as an image"):
        read("a")


IMAGES, LABELS = random_images()


@pytest.mark.parametrize(
    ("arrays", "message", "remedy"),
    [
        ({"x": random_images(shape=(3, 8, 4))[0]}, "first or last", {"channels": "first"}),
        ({"x": random_images(shape=(8, 8, 4))[0]}, "neither grey nor RGB", {"background": "white"}),
        ({"x": IMAGES, "y": LABELS - 1}, "the label -1", None),
        ({"x": IMAGES / 127.5 - 1}, "from -1 to 1", {"pixel_range": (-1, 1)}),
        ({"x": IMAGES // 16 * 1.0}, "from 0 to 15", {"pixel_range": (0, 15)}),
        ({"x": IMAGES // 128}, "from 0 to 1", {"pixel_range": (0, 1)}),
        ({"x": IMAGES.reshape(60, 64)}, "reshape flat rows", None),
        ({"x": IMAGES * np.nan}, "NaN", None),
        ({"x": IMAGES, "y": LABELS[:9]}, "60 images but 9 labels", None),
        ({"x": IMAGES, "y": LABELS / 2}, "the label 0.5", None),
        ({"x": IMAGES, "y": LABELS.astype(object)}, "not a plain array", None),
        ({"x": IMAGES, "digit": LABELS}, "not clear which", None),
        (
            {"x": IMAGES, "y": LABELS, "x_test": IMAGES, "y_test": LABELS + 1},
            "class '3' but none to train on",
            None,
        ),
    ],
)
def test_arrays_are_never_guessed_at(arrays, message, remedy):
    np.savez("a.npz", **arrays)
    with pytest.raises(InputError, match=message):
        read("a.npz")
    if remedy:
        assert read("a.npz", **remedy)[1].max() == 255


@pytest.mark.parametrize("name", ["a.npz", "a.parquet", "train-images-idx3-ubyte.gz", "a.csv"])
def test_a_file_that_is_not_what_it_says_is_named(name):
    Path(name).write_text("not data")
    with pytest.raises(InputError, match=name):
        read(name)


def test_unlabelled_images_train_and_report_what_needs_no_labels(no_mirror):
    write_folder("a", IMAGES, [""] * 60)
    sweep = {"seeds": 1, "stream": {"dataset": "a"}, "learner": SMALL_CURL}
    with pytest.raises(InputError, match="needs classes"):
        clsweep.run(sweep, in_process=True)
    folder = clsweep.run(sweep, ["stream.scenario=iid"], in_process=True).folder
    assert set(clsweep.results(folder)["metric"].to_pylist()) == {
        "clusters",
        "updates",
        "stored_images",
        "train_seconds",
        "train/elbo",
    }


def test_shards_hold_their_own_rows_alone():
    dataset, images = read("digits")
    slices = [Shard(dataset, number, 7) for number in range(7)]
    assert np.array_equal(np.concatenate([shard.images for shard in slices]), images)


@pytest.fixture
def web(tmp_path, monkeypatch):
    """A folder that a server on loopback serves, and the list of what was asked of it."""
    asked = []

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    monkeypatch.setenv("CLSWEEP_DATA", str(tmp_path / "data"))
    with http.server.HTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/", asked
        server.shutdown()


def md5(file):
    return hashlib.md5(Path(file).read_bytes()).hexdigest()


@pytest.mark.parametrize(("name", "kind"), [("mnist", "MNIST"), ("fashion-mnist", "FashionMNIST")])
def test_a_missing_set_is_downloaded_once(web, monkeypatch, name, kind, capsys):
    write_idx(".", IMAGES, LABELS, zipped=True)
    source = getattr(torchvision.datasets, kind)
    monkeypatch.setattr(source, "mirrors", [web[0]])
    monkeypatch.setattr(source, "resources", [(file, md5(file)) for file, _ in source.resources])
    assert np.array_equal(read(name)[1][:, 0], IMAGES)
    asked = len(web[1])
    read(name)
    assert len(web[1]) == asked >= 4
    assert capsys.readouterr().out == ""


def test_cifar10_is_downloaded_and_read(web, monkeypatch):
    images, labels = random_images(60, (3, 32, 32))
    source, folder = torchvision.datasets.CIFAR10, Path("cifar-10-batches-py")
    folder.mkdir()
    for number, (file, _) in enumerate(source.train_list + source.test_list):
        rows = slice(10 * number, 10 * number + 10)
        (folder / file).write_bytes(
            pickle.dumps({"data": images[rows].reshape(10, -1), "labels": labels[rows].tolist()})
        )
    (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": ["ship", "cat", "frog"]}))
    with tarfile.open(source.filename, "w:gz") as archive:
        archive.add(folder)
    for listing in ("train_list", "test_list"):
        monkeypatch.setattr(
            source, listing, [[file, md5(folder / file)] for file, _ in getattr(source, listing)]
        )
    monkeypatch.setattr(source, "meta", source.meta | {"md5": md5(folder / "batches.meta")})
    monkeypatch.setattr(source, "url", web[0] + source.filename)
    monkeypatch.setattr(source, "tgz_md5", md5(source.filename))
    dataset, found = read("cifar10")
    assert np.array_equal(found, images)
    assert (dataset.classes, dataset.is_test.sum()) == (("ship", "cat", "frog"), 10)


def test_with_no_network_the_error_says_which_files_go_where(web, monkeypatch):
    monkeypatch.setattr(torchvision.datasets.MNIST, "mirrors", [f"http://127.0.0.1:{free_port()}/"])
    with pytest.raises(InputError, match=r"Put train-images-idx3-ubyte, .* in .*/data/MNIST/raw"):
        read("mnist")


def test_real_mnist(real_data):
    dataset, images = read(real_data / "mnist")
    assert (images.shape, dataset.is_test.sum(), dataset.labels[:5].tolist()) == (
        (70_000, 1, 28, 28),
        10_000,
        [5, 0, 4, 1, 9],
    )


@pytest.mark.slow
def test_real_omniglot_is_split_by_drawer_with_ink_as_white(real_data, tmp_path, monkeypatch):
    monkeypatch.setenv("CLSWEEP_DATA", str(tmp_path))
    shutil.unpack_archive(real_data / "omniglot.tar.xz", "omniglot-py")
    dataset, images = read("omniglot")
    assert (images.shape, len(dataset.classes), (~dataset.is_test).sum()) == (
        (32_460, 1, 28, 28),
        50,
        24_345,
    )
    assert images.mean() < 40
