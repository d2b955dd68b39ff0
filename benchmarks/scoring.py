"""What scoring costs: `python -m benchmarks.scoring CIFAR100_FOLDER [PART ...]`.

The folder has `train/CLASS/*.png` and `test/CLASS/*.png`. FAISS is timed if it is installed.
"""

import argparse
import importlib.util
import json
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.neighbors import NearestNeighbors
from torchvision.models import resnet18

import clsweep
from benchmarks import measure, trials
from benchmarks.idle import Idle
from clsweep.orchestrator.scoring.builtin import BUILTIN, DEFAULTS
from clsweep.orchestrator.scoring.inference import Inference
from clsweep.orchestrator.scoring.neighbours import nearest_k
from clsweep.orchestrator.scoring.scorer import Scorer
from clsweep.orchestrator.scoring.settings import EvalSettings
from clsweep.orchestrator.training.loop import Loop
from clsweep.streams.sources.builtin import data_folder

PARTS = ["neighbours", "cifar", "classes", "large", "largest", "frozen", "budgets"]
EMBEDDINGS = ["curl", "kiera", "mnist", "cifar", "32", "96", "784"]
"""A learner's of MNIST, a data set's pixels, or that many independent normal numbers."""


def embeddings(kind, cifar):
    """The test images' and the training images'."""
    if kind.isdigit():
        both = np.random.default_rng(0).standard_normal((70_000, int(kind)), np.float32)
        return both[:10_000], both[10_000:]
    stream = clsweep.stream({"dataset": cifar if kind == "cifar" else "mnist", "scenario": "iid"})
    settings = {
        "curl": {"components": 10, "expansion": False, "replay": "none"},
        "kiera": {"opening_epochs": 10},
    }
    learner = clsweep.train(
        kind if kind in settings else "labels-only", stream, **settings.get(kind, {})
    )
    found = []

    @clsweep.metric(better=None)
    def keep(test):
        found.extend([test.embeddings, test.train.embeddings])

    clsweep.score(learner, stream, metrics=keep, skip="defaults")
    return found


def neighbours(kind, cifar):
    """Seconds for the 10 nearest, and the share of them that each peer has in the same place."""
    queries, references = embeddings(kind, cifar)
    nearest_k(queries[:20], references[:20], 10)  # Compiles the kernels.
    searches = {
        "ours": lambda: nearest_k(queries, references, 10),
        "scikit-learn": lambda: (
            NearestNeighbors(n_neighbors=10, algorithm="brute")
            .fit(references)
            .kneighbors(queries)[1]
        ),
    }
    if importlib.util.find_spec("faiss"):
        import faiss

        index = faiss.IndexFlatL2(queries.shape[1])
        index.add(references)
        searches["FAISS"] = lambda: index.search(queries, 10)[1]
    seconds, found = {}, {}
    for name, search in searches.items():
        start = time.perf_counter()
        found[name] = search()
        seconds[name] = round(time.perf_counter() - start, 2)

    def distances(rows):
        gaps = (
            references[own].astype(float) - query for query, own in zip(queries, rows, strict=True)
        )
        return np.sort([np.square(gap).sum(1) for gap in gaps])

    ours = distances(found.pop("ours"))
    return {
        "width": queries.shape[1],
        "seconds": seconds,
        "ratio": round(min(seconds[name] for name in found) / seconds["ours"], 1),
        "nearer than ours": {
            name: int((distances(rows) < ours).sum()) for name, rows in found.items()
        },
        "farther": {name: int((distances(rows) > ours).sum()) for name, rows in found.items()},
    }


def write_subset(cifar, file, classes, counts, side):
    """The first images of the first classes, resized. `counts` are for training and for test."""
    arrays = {}
    for split, count in zip(("train", "test"), counts, strict=True):
        folders = sorted(Path(cifar, split).iterdir())[:classes]
        files = [one for folder in folders for one in sorted(folder.glob("*.png"))[:count]]
        images = [Image.open(one).convert("RGB").resize((side, side)) for one in files]
        arrays[f"x_{split}"] = np.stack(images)
        arrays[f"y_{split}"] = np.repeat(np.arange(classes), count)
    np.savez(file, **arrays)


def write_characters(file, classes):
    """Omniglot with each character for a class."""
    clsweep.stream("omniglot")
    folders = sorted((data_folder() / "omniglot-py").glob("*/*/character*"))[:classes]
    files = [one for folder in folders for one in sorted(folder.glob("*.png"))]
    images = [Image.open(one).convert("L").resize((28, 28), Image.Resampling.BOX) for one in files]
    np.savez(file, x=255 - np.stack(images), y=np.repeat(np.arange(classes), 20))


def convert(dataset):
    clsweep.stream(dataset)


def control(dataset, classes_per_task, labels):
    """A whole trial of the learner that learns nothing, with every default metric."""
    stream = {"dataset": dataset, "classes_per_task": classes_per_task}
    sweep = {"stream": stream, "learner": "labels-only", "eval": {"labels_per_class": labels}}
    Path("control.yaml").write_text(json.dumps(sweep))
    return trials.trial("control.yaml")


class FrozenResnet(Idle):
    embedded = 0

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.network = resnet18(num_classes=512).eval()

    def embed(self, images):
        FrozenResnet.embedded += len(images)
        return self.network(images)


def frozen(dataset):
    """How many embeddings a whole trial asks for."""
    stream = clsweep.stream(dataset)
    learner = FrozenResnet(FrozenResnet.Settings(), stream.shape, 0, torch.device("cpu"))
    metrics = [BUILTIN[name] for name in DEFAULTS]
    scorer = Scorer(Inference(learner, stream.feed, None), EvalSettings(), metrics)
    loop = Loop(learner, stream.feed, {"trial": scorer})
    while not loop.is_done:
        loop.step()
    return FrozenResnet.embedded


def budgets():
    """Whole commands of KIERA on Split MNIST: one label budget, three, and a fourth later."""
    run = ("run", "kiera-split-mnist", "seeds=1", "--out")
    one = measure.clsweep(*run, "one")
    three = measure.clsweep(*run, "three", "grid.eval.labels_per_class=[10, 100, 500]")
    later = measure.clsweep("evaluate", "three", "eval.labels_per_class=50")
    return {"one": one, "three": three, "ratio": three / one, "a fourth, later": later}


def main():
    from benchmarks import scoring

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cifar", type=lambda text: str(Path(text).resolve()))
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(PARTS)}")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"there is no part {min(unknown)}")
    cifar, parts = arguments.cifar, arguments.parts or PARTS

    def show(name, function, *given):
        print(f"{name}: {measure.call(function, *given, cores=measure.CORES[:1])}", flush=True)

    with tempfile.TemporaryDirectory() as folder:

        def subset(name, *shape):
            measure.call(scoring.write_subset, cifar, file := f"{folder}/{name}.npz", *shape)
            measure.call(scoring.convert, file)
            return file

        measure.call(scoring.control, "digits", 2, 100)  # Compiles the kernels.
        if "neighbours" in parts:
            for kind in EMBEDDINGS:
                show(f"k-NN, {kind}", scoring.neighbours, kind, cifar)
        if "cifar" in parts:
            show("CIFAR-100 in 20 tasks", scoring.control, cifar, 5, 100)
        if "classes" in parts:
            measure.call(scoring.write_characters, file := f"{folder}/characters.npz", 1600)
            show("1,600 classes in 100 tasks", scoring.control, file, 16, 100)
        if "large" in parts:
            file = subset("large", 50, (120, 30), 224)
            show("224 pixels, 5,000 labels", scoring.control, file, 10, 100)
        if "largest" in parts:
            file = subset("largest", 50, (500, 30), 224)
            show("224 pixels, 25,000 labels", scoring.control, file, 10, "all")
        if "frozen" in parts:
            show("Embeddings of 3,000 images", scoring.frozen, subset("small", 10, (240, 60), 32))
        if "budgets" in parts:
            measure.call(
                trials.trial,
                "kiera-split-mnist",
                "stream.batches_per_task=1",
                "learner.opening_epochs=1",
            )
            show("Label budgets", scoring.budgets)


if __name__ == "__main__":
    main()
