"""The GPU rows of docs/performance.md. `make bench-gpu` runs the CUDA tests and then this."""

import tempfile

import clsweep
from benchmarks import measure

RUNS = {
    "CURL, one seed": ("curl-sequential-mnist", "seeds=1", "--in-process"),
    "KIERA, one seed": ("kiera-split-mnist", "seeds=1", "--in-process"),
    "CURL, five seeds sharing the GPU": ("curl-sequential-mnist", "resources.gpu=0.2"),
}

if __name__ == "__main__":
    measure.clsweep("data", "fetch", "mnist")
    for name, arguments in RUNS.items():
        with tempfile.TemporaryDirectory() as out:
            whole = measure.clsweep("run", *arguments, "--out", out)
            means = {row["metric"]: row["mean"] for row in clsweep.results(out).to_pylist()}
        print(
            f"{name}: {whole:.0f} s, of which {means['train_seconds']:.0f} s learning", flush=True
        )
