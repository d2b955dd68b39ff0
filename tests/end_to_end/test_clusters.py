import contextlib
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from ruamel.yaml import YAML

import clsweep
from clsweep.errors import InputError
from clsweep.orchestrator.driver.ray_process import TUNE_ENVIRONMENT
from tests.helpers import (
    ROOT,
    SMALL_CURL,
    command,
    descendants,
    free_port,
    invoke,
    is_alive,
    kill,
    outcome,
    random_images,
    run_here,
    started,
    states,
    status,
    sweep,
    wait_for,
)
from tests.ray_cluster import NO_TOKEN, ray_cluster

pytestmark = pytest.mark.usefixtures("no_mirror")


@contextlib.contextmanager
def joined(monkeypatch, dashboard_port=None, **head):
    with ray_cluster(dashboard_port, **head) as cluster:
        for name, value in cluster.environment.items():
            monkeypatch.setenv(name, value)
        yield cluster


@pytest.mark.slow
@pytest.mark.parametrize("has_room", [True, False])
def test_a_node_that_joins_reads_its_own_copy(bucket, orders, monkeypatch, has_room):
    """The shards start on the head, since it is alone. Frozen, they hold up whoever needs them."""
    stream = {"dataset": "digits", "batch_size": 20, "batches_per_task": 600}
    file, out = sweep(seeds=1, stream=stream), f"{bucket}/out"
    orders.give(0, 3, "wait")
    with joined(monkeypatch) as cluster, monkeypatch.context() as laptop:
        laptop.setenv("CLSWEEP_CACHE", "laptop")
        copies = Path(cluster.cache, "datasets")
        if not has_room:
            copies.write_text("not a folder")
        shutil.copy(ROOT / "cluster.yaml", cluster.home / "ray_bootstrap_config.yaml")
        options = ("--out", out, "--address", cluster.address, "resources.gpu=0")
        with started("run", file, *options) as driver:
            wait_for(lambda: len(descendants(cluster.process, "ray::ShardActor")) == 2)
            cluster.add(cpus=1)
            wait_for(lambda: 3 in orders.learnt(0))
            if has_room:
                wait_for(lambda: list(copies.glob("*/checked.txt")))
                orders.give(0, 1100, "wait")  # Past the blocks that it has asked the shards for.
                (orders.folder / "0-3").unlink()
                wait_for(lambda: 1100 in orders.learnt(0))
                for shard in descendants(cluster.process, "ray::ShardActor"):
                    shard.suspend()
            orders.clear()
            assert driver.wait(120) == 0
    run_here(file, out="local")
    assert outcome(out) == outcome("local")


@pytest.mark.slow
def test_a_crashs_stack_reaches_a_bucket(bucket):
    shutil.copy(ROOT / "tests/guards/habits.py", ".")
    file = sweep(learner={"name": "habits.py:Segfault"}, seeds=1, run={"retries": 1})
    assert not clsweep.run(file, out=f"{bucket}/out").finished
    assert "Segmentation fault" in status(f"{bucket}/out")[0]["error"]
    assert "in learn" in invoke("logs", f"{bucket}/out", "seed=0")[1]


@pytest.mark.slow
@pytest.mark.parametrize("outlasts_sigterm", [True, False])
def test_sigterm_to_every_process_of_a_joined_cluster_saves(orders, monkeypatch, outlasts_sigterm):
    """A raylet that heeds SIGTERM kills its workers at once. Those trials are only interrupted."""
    orders.give("*", "*", "sleep 0.5")
    with joined(monkeypatch) as cluster:
        cluster.add(cpus=2, outlasts_sigterm=outlasts_sigterm)
        with started("run", sweep(), "--out", "out", "--address", cluster.address) as driver:
            wait_for(lambda: 3 in orders.learnt(0) and 3 in orders.learnt(1))
            for process in [*descendants(cluster.process), *descendants(driver), driver]:
                os.kill(process.pid, signal.SIGTERM)
            assert driver.wait(30) == 130
            wait_for(lambda: not descendants(cluster.process, "ray::ResourceTrainable"))
    for trial in status():
        assert (trial["state"], trial["error"]) == ("interrupted", None)
        assert trial["position"] == len(orders.learnt(trial["seed"])) or not outlasts_sigterm


@pytest.mark.slow
@pytest.mark.parametrize("silent", ["gcs_server", "clsweep.orchestrator.cluster"])
def test_a_learner_saves_on_sigterm_without_the_head_or_tune(orders, monkeypatch, silent):
    """A signal for everything may reach those first. Here they are frozen some seconds ahead."""
    orders.give("*", "*", "sleep 0.5")
    with joined(monkeypatch) as cluster:
        cluster.add(cpus=1)
        file = sweep(seeds=1, stream={"dataset": "digits", "batches_per_task": 20})
        with started("run", file, "--out", "out", "--address", cluster.address) as driver:
            wait_for(lambda: 1 in orders.learnt(0))
            [actor] = descendants(cluster.process, "ray::ResourceTrainable")
            frozen = [*descendants(cluster.process, silent), *descendants(driver, silent)]
            assert frozen
            for process in frozen:
                process.suspend()
            time.sleep(3)
            actor.terminate()
            try:
                wait_for(lambda: not is_alive(actor), seconds=20)
            finally:
                kill([driver, *frozen])
    assert status()[0]["position"] == len(orders.learnt(0))


@pytest.mark.slow
def test_a_submitted_sweep_outlives_its_files_and_a_node(bucket, orders, monkeypatch):
    Path("laptop").mkdir()
    np.savez("laptop/own.npz", x=random_images(120)[0], y=random_images(120)[1])
    stream = {"dataset": "own.npz", "classes_per_task": 1, "batch_size": 20, "batches_per_task": 4}
    variants = {"probe": {}, "curl": {"learner": SMALL_CURL}}
    file = sweep(
        "laptop/sweep.yaml",
        stream=stream,
        variants=variants,
        run={"checkpoint_seconds": 0, "shards": 3},
    )
    out = f"{bucket}/it's $(here)"
    run_here(file, out="local")
    (orders.folder / "trace").unlink()
    orders.give("*", 7, "wait")
    # The cluster knows only a dead address. The job must bring the one that overrides it.
    endpoint = os.environ["AWS_ENDPOINT_URL"]
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{free_port()}")
    with joined(monkeypatch, free_port()) as cluster:
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", endpoint)
        doomed, _ = cluster.add(cpus=1), cluster.add(cpus=1)
        laptop = os.environ | {"CLSWEEP_CACHE": str(Path("laptop/cache").absolute())}
        done = command("submit", file, "--out", out, "--address", cluster.dashboard, env=laptop)
        assert done.returncode == 0, done.stderr
        shutil.rmtree("laptop")
        wait_for(lambda: 7 in orders.learnt(0) and 7 in orders.learnt(1))
        wait_for(lambda: states(out).count("running") == 2)
        cluster.kill(doomed)
        cluster.add(cpus=1)
        wait_for(lambda: len([pair for pair in orders.learnt() if pair[1] == 7]) == 3)
        orders.clear()
        wait_for(lambda: set(states(out)) == {"finished"})
    assert sorted(trial["attempts"] for trial in status(out)) == [1, 1, 1, 2]
    assert outcome(out) == outcome("local")


@pytest.mark.slow
def test_gpus_are_refused_waited_for_shared_and_doubled(orders, monkeypatch):
    with joined(monkeypatch) as cluster:
        cluster.add(cpus=1)
        with pytest.raises(
            InputError,
            match=r"asks for 1 CPU and 0\.5 GPU, and no node has that; .* 1 CPU and 0 GPU",
        ):
            clsweep.run(sweep(seeds=4), ["resources.gpu=0.5"], out="out", address=cluster.address)

        shutil.copy(ROOT / "cluster.yaml", cluster.home / "ray_bootstrap_config.yaml")
        orders.give("*", 1, "wait")
        orders.give(3, 5, "needs 0.4")
        with started("run", "sweep.yaml", "--out", "out", "--address", cluster.address) as driver:
            wait_for(
                lambda: (
                    "Waiting for the autoscaler to add a node with 1 CPU and 0.2 GPU"
                    in Path("driver.log").read_text()
                )
            )
            cluster.add(cpus=8, gpus=1)
            wait_for(lambda: all(1 in orders.learnt(seed) for seed in range(4)))
            (orders.folder / "*-1").unlink()
            assert driver.wait(120) == 0
    shares = [
        [
            json.loads(file.read_text())["gpu"]
            for file in sorted(Path("out/trainings", trial["training"]).glob("*/attempt.json"))
        ]
        for trial in status()
    ]
    assert shares == [[0.2], [0.2], [0.2], [0.2, 0.4]]


@pytest.mark.slow
def test_auto_leaves_a_joined_clusters_gpus_alone_if_torch_cannot_use_them(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "99")
    with joined(monkeypatch) as cluster:
        cluster.add(cpus=1, gpus=1)
        assert clsweep.run(sweep(seeds=1), out="out", address=cluster.address).finished
    [attempt] = Path("out").glob("trainings/*/*/attempt.json")
    assert json.loads(attempt.read_text())["gpu"] == 0


FORGETTING = """
import gc, sys, ray
from ray import tune
from ray.tune.experiment import Trial
from clsweep.orchestrator.cluster.forgetting import ForgetfulScheduler

class Idle(tune.Trainable):
    step = lambda self: {"done": True}
    reset_config = lambda self, config: True

class Count(tune.Callback):
    ended = 0
    def on_trial_complete(self, **_):
        self.ended += 1
        if self.ended == 40:
            gc.collect()
            print("held", sum(type(one) is Trial for one in gc.get_objects()))

ray.init(sys.argv[1])
config = tune.TuneConfig(
    scheduler=ForgetfulScheduler(), num_samples=41, reuse_actors=True, max_concurrent_trials=2
)
unsaved = tune.CheckpointConfig(checkpoint_at_end=False)
run = tune.RunConfig(storage_path=sys.argv[2], callbacks=[Count()], checkpoint_config=unsaved)
tune.Tuner(Idle, tune_config=config, run_config=run).fit()
"""


@pytest.mark.slow
def test_tune_lets_go_of_the_trials_that_have_ended(monkeypatch):
    """It rests on Tune's private fields."""
    with joined(monkeypatch) as cluster:
        cluster.add(cpus=1)
        program = [sys.executable, "-c", FORGETTING, cluster.address, Path.cwd()]
        done = subprocess.run(
            program, env=os.environ | TUNE_ENVIRONMENT, capture_output=True, text=True, timeout=120
        )
    held = re.search(r"held (\d+)", done.stdout)
    assert held and int(held[1]) <= 10, done.stdout + done.stderr


@pytest.mark.slow
def test_a_folder_that_the_nodes_cannot_see_is_refused(monkeypatch):
    Path("private").mkdir()
    alone = ["unshare", "--mount", "sh", "-ec", 'mount -t tmpfs tmpfs private; exec "$@"', "sh"]
    if (
        not shutil.which("unshare")
        or subprocess.run([*alone, "true"], capture_output=True).returncode
    ):
        pytest.skip("needs the right to make a mount namespace")
    with joined(monkeypatch) as cluster:
        arguments = ["run", sweep(), "--out", "private/out", "--address", cluster.address]
        done = subprocess.run(
            [*alone, sys.executable, "-m", "clsweep", *arguments], capture_output=True, text=True
        )
    assert done.returncode == 2
    assert (
        "cannot be seen from 127.0.0.1. Give --out a folder that every node mounts" in done.stderr
    )


def test_an_address_where_nothing_listens_is_refused():
    with pytest.raises(InputError, match="cannot be joined"):
        clsweep.run(sweep(), out="out", address=f"127.0.0.1:{free_port()}")
    assert (
        "No Ray dashboard"
        in command(
            "submit", sweep(), "--out", "out", "--address", f"http://127.0.0.1:{free_port()}"
        ).stderr
    )


@pytest.mark.slow
def test_submit_says_what_works_for_a_cluster_without_a_token():
    with ray_cluster(free_port(), token=NO_TOKEN) as cluster:
        cluster.add(cpus=1)
        laptop = os.environ | {"HOME": str(Path.cwd())}
        submit = ("submit", sweep(seeds=1), "--out", "out", "--address", cluster.dashboard)
        refused = command(*submit, env=laptop | {"RAY_AUTH_MODE": "token"})
        assert (refused.returncode, "RAY_AUTH_MODE=disabled" in refused.stderr) == (2, True)
        taken = command(*submit, env=laptop | {"RAY_AUTH_MODE": "disabled"})
        assert taken.returncode == 0, taken.stderr
        wait_for(lambda: states() == ["finished"])


def test_cluster_yaml_fits_rays_schema_and_is_closed():
    import ray
    from ray.autoscaler._private.util import prepare_config, validate_config

    config = prepare_config(YAML(typ="safe").load(ROOT / "cluster.yaml"))
    validate_config(config)
    commands = " ".join(config["head_setup_commands"] + config["head_start_ray_commands"])
    assert config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in commands
    assert "0.0.0.0" not in commands
    assert f"=={ray.__version__}'" in commands or not ray.__version__.startswith("2.61.")
    assert "dev0" not in commands


@pytest.mark.slow
def test_the_run_waits_for_a_head_that_restarts(orders, monkeypatch):
    orders.give(0, 5, "wait")
    file, port = sweep(seeds=1, run={"checkpoint_seconds": 0}), free_port()
    with contextlib.ExitStack() as stack:
        with joined(monkeypatch, port=port) as first:
            first.add(cpus=1)
            monkeypatch.delenv("RAY_TMPDIR")  # That folder goes with the first head.
            arguments = ("run", file, "--out", "out", "--address", first.address)
            driver = stack.enter_context(started(*arguments))
            wait_for(lambda: 5 in orders.learnt(0))
        wait_for(lambda: "Ray stopped" in Path("driver.log").read_text(), seconds=180)
        time.sleep(10)
        orders.clear()
        with joined(monkeypatch, port=port, token=first.environment["RAY_AUTH_TOKEN"]) as second:
            second.add(cpus=1)
            assert driver.wait(180) == 0
    assert orders.learnt(0) == sorted([*range(12), 5])
