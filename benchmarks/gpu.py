"""The GPU rows of docs/performance.md. `make bench-gpu` runs the CUDA tests and then this."""

import tempfile
import time

import torch

import clsweep
from benchmarks import measure
from clsweep.learners.curl.learner import Curl
from clsweep.learners.curl.settings import CurlSettings
from clsweep.learners.kiera.extractor import Extractor
from clsweep.learners.kiera.settings import KieraSettings
from clsweep.orchestrator.training import runtime

CUDA, SHAPE, SEEDS, LAUNCHES = torch.device("cuda"), (1, 28, 28), 5, 200
RUNS = {
    "CURL, one seed": ("curl-sequential-mnist", "seeds=1"),
    "CURL, five seeds": ("curl-sequential-mnist",),
    "KIERA, five seeds": ("kiera-split-mnist",),
}


def curl(seed):
    settings = CurlSettings(components=25, replay="none", expansion=False)
    learner = Curl(settings, SHAPE, seed, CUDA)
    learner.learn(torch.rand(100, *SHAPE, device=CUDA))
    return learner


def extractor(seed, exact):
    one = Extractor(KieraSettings(exact=exact), SHAPE, seed, CUDA)
    one.train(torch.rand(16, *SHAPE, device=CUDA), epochs=1)
    return one


def microseconds(learners):
    """For one update, when each learner's graph is launched on a stream of its own."""
    graphs = [next(iter(one.graphs._captured.values())).graph for one in learners]
    streams = [torch.cuda.Stream() for _ in graphs]
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(LAUNCHES):
        for graph, stream in zip(graphs, streams, strict=True):
            torch.cuda.set_stream(stream)
            graph.replay()
    torch.cuda.synchronize()
    torch.cuda.set_stream(torch.cuda.default_stream())
    return 1e6 * (time.perf_counter() - start) / LAUNCHES / len(graphs)


def updates():
    with runtime.configured(threads=1, gpu=1):
        curls = [curl(seed) for seed in range(SEEDS)]
        alone, packed = microseconds(curls[:1]), microseconds(curls)
        print(f"CURL update: {alone:.0f} µs alone, and {packed:.0f} µs as one of five")
        plain, fused = (microseconds([extractor(0, exact)]) for exact in (True, False))
        print(f"KIERA's extractor: {fused:.0f} µs against {plain:.0f} µs with cuDNN")


def commands():
    measure.clsweep("data", "fetch", "mnist")
    for name, arguments in RUNS.items():
        with tempfile.TemporaryDirectory() as out:
            whole = measure.clsweep("run", *arguments, "--out", out)
            means = {row["metric"]: row["mean"] for row in clsweep.results(out).to_pylist()}
        print(
            f"{name}: {whole:.0f} s, of which {means['train_seconds']:.0f} s learning", flush=True
        )


if __name__ == "__main__":
    updates()
    commands()
