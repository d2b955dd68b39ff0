"""Count the requests to MinIO of each command, on a sweep that has run to its end there."""

import os
import sys
import tempfile

from benchmarks import measure, orchestration
from clsweep.files import Folder
from clsweep.orchestrator.store.index import INDEX
from tests.buckets import minio_bucket


def main(trials):
    with minio_bucket() as bucket:
        os.environ.update(bucket.environment)
        out = f"{bucket.uri}/out"
        run = ("run", orchestration.idle_sweep(trials), "--out", out, "--in-process")

        def count(name, *arguments):
            print(f"{name}: {bucket.count(lambda: measure.clsweep(*arguments))}", flush=True)

        count(f"run, {trials} trials", *run)
        count("status", "status", out)
        count("report", "report", out)
        count("run with nothing to do, and its mirror", *run)
        Folder.at(out).delete(INDEX)
        count("status without the index", "status", out)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["CLSWEEP_CACHE"] = f"{folder}/cache"
        main(int(sys.argv[1]) if len(sys.argv) > 1 else 10_000)
