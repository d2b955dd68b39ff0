"""What the SIMD kernels gain on a whole KIERA trial on one core: `python -m benchmarks.kernels`.

Each is replaced in turn by its fastest plain alternative. Name presets to time others.
"""

import argparse
import contextlib
import importlib
import tempfile

import numba
import numpy as np
import torch

from benchmarks import measure, trials
from clsweep.learners.distances import NearestNeighbours, pieces
from clsweep.learners.kernels.clusters import start_cluster, update_cluster
from clsweep.learners.kiera import clusters, networks

WARM_UP = ("stream.batches_per_task=2", "stream.batch_size=50", "learner.opening_epochs=1")
"""A short trial, to compile the kernels before the one that is timed."""


def plain_nearest(self, points):
    """A matrix product, and NumPy's argmin, which is faster than torch's."""
    found = [self.ranks(piece).numpy().argmin(1) for piece in pieces(points, self.references)]
    return torch.from_numpy(np.concatenate(found))


@numba.njit(fastmath={"contract"})
def plain_epoch(centroids, statistics, size, codes, order, is_first_epoch, is_focal):
    """One code at a time. With the centroids as columns, numba vectorises the inner loop itself."""
    columns = centroids.T.copy()
    for row in order:
        code, squares = codes[row], np.zeros(size, np.float32)
        for i in range(len(code)):
            x, coordinates = code[i], columns[i]
            for k in range(size):
                difference = x - coordinates[k]
                squares[k] += difference * difference
        k = squares.argmin()
        distance, is_novel = update_cluster(
            centroids[k], statistics[k], code, np.sqrt(squares[k]), is_first_epoch
        )
        columns[:, k] = centroids[k]
        if is_novel and size < len(centroids):
            start_cluster(centroids[size], statistics[size], code, distance)
            columns[:, size] = code
            is_focal[row] = True
            size += 1
    return size


def trial(preset, plain):
    """A trial in which the parts named in `plain` do without SIMD."""
    if "convolutions" in plain:
        networks.CompiledPooling = networks.Pooling
    if "distances" in plain:
        NearestNeighbours.nearest = plain_nearest
        clusters.fit_epoch = plain_epoch
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        trials.trial(preset, *WARM_UP)
    return trials.trial(preset)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("presets", nargs="*", default=["kiera-split-mnist"])
    for preset in parser.parse_args().presets:
        timed = {}
        for plain in ([], ["distances"], ["convolutions"], ["convolutions", "distances"]):
            name = f"plain {' and '.join(plain)}" if plain else "as shipped"
            timed[name] = measure.call(trial, preset, plain, cores=measure.CORES[:1])
            seconds, accuracy = timed[name]["seconds"], timed[name]["task_accuracy"]
            ratio = seconds / timed["as shipped"]["seconds"]
            print(f"{preset}, {name}: {seconds:.1f} s, {ratio:.2f}x, accuracy {accuracy:.2f}")


if __name__ == "__main__":
    # `measure` finds a function by the name of its module, which here would be __main__.
    importlib.import_module("benchmarks.kernels").main()
