"""Run many small trials on three nodes of this machine, and compare the last with the first."""

import contextlib
import os
import subprocess
import sys
import tempfile
import time

import psutil

from benchmarks import orchestration
from tests.ray_cluster import ray_cluster


def driver_megabytes(process):
    """Of the command and its two helpers: Tune's process and MLflow's.

    Mapped files are left out, since the system takes their pages back as it likes.
    """
    memories = [one.memory_info() for one in (process, *process.children())]
    return [(one.rss - one.shared) >> 20 for one in memories]


def peak_to_the_end(driver):
    peak = 0
    while driver.poll() is None:
        with contextlib.suppress(psutil.Error):
            peak = max(peak, sum(driver_megabytes(psutil.Process(driver.pid))))
        time.sleep(0.5)
    return peak


def main(trials):
    marks, tenth = {}, trials // 10
    with ray_cluster() as cluster:
        cluster.add(cpus=1)
        cluster.add(cpus=1)
        arguments = [
            "run",
            orchestration.idle_sweep(trials),
            "--out",
            "out",
            "--address",
            cluster.address,
        ]
        with subprocess.Popen(
            [sys.executable, "-m", "clsweep", *arguments],
            env=os.environ | cluster.environment,
            stderr=subprocess.PIPE,
            text=True,
        ) as driver:
            finished = (line for line in driver.stderr if line.endswith("finished\n"))
            for count, _ in enumerate(finished, start=1):
                if count % tenth == tenth - 10:
                    sizes = driver_megabytes(psutil.Process(driver.pid))
                    print(f"Driver's MB after {count} trials: {sizes}")
                marks[count] = time.perf_counter()
                if count == trials:
                    peak = peak_to_the_end(driver)
                    seconds = time.perf_counter() - marks[trials]
                    print(f"MLflow and the report took {seconds:.0f} s more, and up to {peak} MB.")
    if driver.returncode:
        raise SystemExit(f"The sweep ended with status {driver.returncode}.")
    costs = [
        (marks[end] - marks[end - tenth + 10]) / (tenth - 10)
        for end in range(tenth, trials + 1, tenth)
    ]
    print(
        "Milliseconds for each trial, by tenths of the sweep:",
        *(f"{1e3 * cost:.0f}" for cost in costs),
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(int(sys.argv[1]) if len(sys.argv) > 1 else 20_000)
