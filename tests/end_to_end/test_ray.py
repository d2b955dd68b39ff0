"""Real Ray, real MLflow and real signals, through the command line."""

import contextlib
import os
import pty
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import clsweep
from clsweep.errors import InputError
from tests.helpers import (
    OWN_METRICS,
    SMALL_CURL,
    SMALL_KIERA,
    assert_mirrored,
    command,
    descendants,
    invoke,
    is_alive,
    kill,
    mlflow_runs,
    outcome,
    run_here,
    started,
    states,
    status,
    sweep,
    wait_for,
)


def run_on_ray_and_here():
    variants = {
        "curl": {"learner": SMALL_CURL},
        "kiera": {"learner": SMALL_KIERA},
        "other data": {"stream.scenario": "rotated", "stream.image_size": 12},
    }
    file = sweep(variants=variants, run={"shards": 3, "checkpoint_seconds": 0})
    assert clsweep.run(file, out="ray").finished
    clsweep.run(file, ["run.shards=1", "run.checkpoint_seconds=60"], out="here", in_process=True)


def test_ray_gives_the_bits_of_an_in_process_run(no_mirror):
    run_on_ray_and_here()
    assert outcome("ray") == outcome("here")


@pytest.mark.slow
def test_ray_evaluates_to_the_bits_of_an_in_process_run(no_mirror):
    run_on_ray_and_here()
    later = {"grid.eval.labels_per_class": [2, 5], "eval.metrics": f"{OWN_METRICS}:sensitivity"}
    assert clsweep.evaluate("ray", later).finished
    clsweep.evaluate("here", later, in_process=True)
    assert outcome("ray") == outcome("here")


def test_a_killed_learner_goes_on_from_its_checkpoint(orders, no_mirror):
    file = sweep(seeds=1, run={"checkpoint_seconds": 0, "shards": 1})
    orders.give(0, 5, "kill")
    assert clsweep.run(file, out="out").finished
    assert orders.learnt(0) == sorted([*range(12), 5])
    run_here(file, out="unbroken")
    assert outcome("out") == outcome("unbroken")


@pytest.mark.slow
def test_killed_learners_shards_and_ray_recover_by_themselves(orders, no_mirror):
    file = sweep(seeds=3, run={"checkpoint_seconds": 0, "retries": 2}, resources={"cpu": 0.5})
    run_here(file, out="unbroken")
    (orders.folder / "trace").unlink()
    for batch in (2, 7):  # As many kills as end a trial that makes no progress in between.
        orders.give(0, batch, "kill")
    orders.give(1, 3, "wait")
    orders.give(1, 9, "wait")
    orders.give(2, 5, "crash")
    with started("run", file, "--out", "out") as driver:
        wait_for(lambda: 3 in orders.learnt(1))
        shards = descendants(driver, "ray::ShardActor")
        assert len(shards) == 2
        kill(shards)
        (orders.folder / "1-3").unlink()
        wait_for(lambda: 9 in orders.learnt(1) and states() == ["finished", "running", "failed"])
        assert "its worker died" in status()[2]["error"]
        kill(
            descendants(driver, "raylet")
            + descendants(driver, "ray::")
            + descendants(driver, "gcs_server")
        )
        (orders.folder / "1-9").unlink()
        assert driver.wait(120) == 1
    assert states() == ["finished", "finished", "failed"]
    assert orders.learnt(0) == sorted([*range(12), 2, 7])
    orders.clear()
    run_here(file)
    assert outcome("out") == outcome("unbroken")


@pytest.mark.slow
def test_after_signals_and_a_killed_driver_the_same_command_carries_on(orders):
    file = sweep(
        seeds=4, run={"checkpoint_seconds": 1e6, "stall_seconds": 1}, resources={"cpu": 0.25}
    )
    clsweep.run(file, out="unbroken", in_process=True)
    (orders.folder / "trace").unlink()

    for batch, number in ((3, signal.SIGINT), (6, signal.SIGTERM)):
        orders.give("*", batch, "wait")
        with started("run", file, "--out", "out") as driver:
            wait_for(lambda: all(batch in orders.learnt(seed) for seed in range(4)))  # noqa: B023
            wait_for(lambda: all(trial["stalled_seconds"] for trial in status()))
            assert "running, stalled for" in invoke("status", "out")[1]
            with pytest.raises(InputError, match=f"being run by process {driver.pid}"):
                run_here(file)
            processes = descendants(driver)
            os.killpg(driver.pid, number)
            for child in psutil.Process(driver.pid).children() if number == signal.SIGTERM else ():
                child.terminate()  # As `ray job stop` does.
            wait_for(lambda: "Stopping" in Path("driver.log").read_text())
            time.sleep(1)
            orders.clear()
            assert driver.wait(60) == 130
        Path("driver.log").unlink()
        assert not list(filter(is_alive, processes))
        assert {(trial["state"], trial["position"]) for trial in status()} == {
            ("interrupted", batch + 1)
        }
    assert orders.learnt(0) == list(range(7))

    orders.give("*", 9, "sleep 1.1")
    orders.give("*", 10, "wait")
    with started("run", file, "--out", "out") as driver:
        wait_for(lambda: [run.info.status for run in mlflow_runs("out")[1]] == ["RUNNING"] * 4)
        before, processes = {run.info.run_id for run in mlflow_runs("out")[1]}, descendants(driver)
    wait_for(lambda: not list(filter(is_alive, processes)), seconds=30)
    assert states() == ["interrupted"] * 4
    assert [run.info.status for run in mlflow_runs("out")[1]] == ["KILLED"] * 4

    orders.clear()
    assert command("run", file, "--out", "out", "--in-process").returncode == 0
    assert outcome("out") == outcome("unbroken")
    assert_mirrored("out")
    assert {run.info.run_id for run in mlflow_runs("out")[1]} == before


@pytest.mark.slow
def test_a_terminal_gets_one_live_view_and_none_of_rays_output(orders):
    orders.give("*", "*", "sleep 0.3")
    ours, theirs = pty.openpty()
    arguments = [sys.executable, "-m", "clsweep", "run", sweep(), "--out", "out"]
    with subprocess.Popen(
        arguments,
        stdout=theirs,
        stderr=theirs,
        env=os.environ | {"TERM": "xterm", "COLUMNS": "100"},
    ) as driver:
        os.close(theirs)
        shown = b""
        with contextlib.suppress(OSError):
            while chunk := os.read(ours, 65536):
                shown += chunk
    text = shown.decode()
    assert driver.returncode == 0
    assert re.search(r"\d of 2 done, \d running, 0 failed, about \d+ s left", text)
    assert re.search(r"probe:Probe seed=0.* \d+/12", text)
    assert "Ray" not in text
    assert "Started a local Ray" in Path("out/ray.log").read_text()


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_default_run_binds_and_contacts_loopback_only(tmp_path):
    """In a network of its own with a LAN and a route out, where a slip shows but goes nowhere."""
    lan = """ip link set lo up
        ip link add lan0 type veth peer name lan1
        ip addr add 10.9.9.2/24 dev lan0
        ip link set lan0 up
        ip link set lan1 up
        ip route add default dev lan0"""
    isolated = ["unshare", "--net", "sh", "-ec", f'{lan}; exec "$@"', "sh"]
    if (
        not shutil.which("unshare")
        or subprocess.run([*isolated, "true"], capture_output=True).returncode
    ):
        pytest.skip("needs the right to make a network namespace")
    trace = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-qq",
        "-o",
        "calls",
        "-e",
        "trace=bind,connect,sendto,sendmsg,sendmmsg",
    ]
    bare = {
        "PATH": os.environ["PATH"],
        "HOME": str(tmp_path / "home"),
        "CLSWEEP_CACHE": os.environ["CLSWEEP_CACHE"],
    }
    done = subprocess.run(
        [*isolated, *trace, sys.executable, "-m", "clsweep", "run", sweep(seeds=1)],
        env=bare,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert_mirrored("sweeps/sweep")
    addresses = set(re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', Path("calls").read_text()))
    assert "127.0.0.1" in addresses
    assert addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}
    assert not (tmp_path / "home/ray_bootstrap_config.yaml").exists()


def test_a_full_disk_loses_nothing_that_was_saved(orders, no_mirror):
    Path("disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", "disk"], capture_output=True
    ).returncode:
        pytest.skip("needs the right to mount a small disk")
    try:
        file = sweep(run={"checkpoint_seconds": 0})
        run_here(file, out="unbroken")
        (orders.folder / "trace").unlink()
        orders.give(1, 7, "wait")
        with started("run", file, "--in-process", "--out", "disk/out") as driver:
            wait_for(lambda: 7 in orders.learnt(1))
            with pytest.raises(OSError, match="No space"):
                Path("disk/filler").write_bytes(bytes(4 << 20))
            orders.clear()
            assert driver.wait(60) == 1
        assert "No space left on device" in Path("driver.log").read_text()
        assert [trial["position"] for trial in status("disk/out")] == [12, 7]
        Path("disk/filler").unlink()
        assert run_here(file, out="disk/out")[0] == 0
        assert outcome("disk/out") == outcome("unbroken")
    finally:
        subprocess.run(["umount", "--lazy", "disk"], check=True)


@pytest.mark.slow
def test_the_demo_learns():
    assert command("run", "demo").returncode == 0
    rows = {
        (row["config"], row["metric"]): row for row in clsweep.results("sweeps/demo").to_pylist()
    }
    for learner in ("curl", "kiera"):
        assert rows[learner, "clusters"]["n"] == 5
        assert rows[learner, "clusters"]["mean"] > 15
        assert (
            min(rows[learner, metric]["mean"] for metric in ("cluster_accuracy", "task_accuracy"))
            > 50
        )
    assert_mirrored("sweeps/demo", name="demo")
