import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest

import clsweep
from clsweep.orchestrator import processes
from clsweep.orchestrator.mirror import client as mirror_client
from tests.helpers import (
    OWN_METRICS,
    assert_mirrored,
    descendants,
    free_port,
    invoke,
    is_alive,
    mlflow_runs,
    run_here,
    started,
    sweep,
    wait_for,
)
from tests.postgres import postgres
from tests.search.sweeps import hill_sweep


def answers(url):
    with contextlib.suppress(OSError), urllib.request.urlopen(url, timeout=5) as reply:
        return reply.status == 200
    return False


def test_runs_have_true_states_settings_artifacts_and_groups(orders):
    orders.give(1, 7, "raise broken")
    orders.give(2, 7, "add nan")
    name = 'it\'s a "sweep" 100% _'
    file = sweep(name=name, seeds=4, learner={"scalar": "acc@1"}, run={"checkpoint_seconds": 0})
    assert "MLflow is behind" not in run_here(file, out="out 100%?#")[2]
    client, runs = mlflow_runs("out 100%?#", name)
    runs.sort(key=lambda run: run.data.tags["seed"])
    assert [run.info.status for run in runs] == ["FINISHED", "FAILED", "FAILED", "FINISHED"]
    assert (runs[0].info.run_name, runs[0].data.params["stream.batch_size"]) == (
        "probe:Probe seed=0",
        "20",
    )
    assert runs[1].data.tags["error"] == "ValueError: broken"
    assert "train/acc@1" in clsweep.curves("out 100%?#")["metric"].to_pylist()
    assert any(key.startswith("train/acc_1") for key in runs[0].data.metrics)
    artifacts = {file.path for file in client.list_artifacts(runs[0].info.run_id)}
    assert artifacts == {"details.json", "log.txt", "picture-0.png", "result.json", "settings.json"}

    group = client.get_run(runs[0].data.tags["mlflow.parentRunId"]).data.metrics
    row = clsweep.results("out 100%?#").to_pylist()[0]
    assert (group["n"], group["task_accuracy_mean"], group["task_accuracy_std"]) == (
        2,
        row["mean"],
        row["std"],
    )
    [report] = client.search_runs([runs[0].info.experiment_id], "tags.clsweep.key = 'sweep'")
    assert {file.path for file in client.list_artifacts(report.info.run_id)} == {
        "report.csv",
        "report.html",
    }


@pytest.mark.slow
def test_the_mirror_follows_a_rerun_and_is_rebuilt_after_a_deletion_or_a_move():
    run_here(sweep())
    Path("probe.py").write_text(Path("probe.py").read_text().replace("0.9 *", "0.5 *"))
    run_here("sweep.yaml", "--rerun")
    assert_mirrored("out")
    Path("out/mlflow.db").unlink()
    run_here("sweep.yaml")
    assert_mirrored("out")

    Path("out").rename("moved")
    port = free_port()
    with started("ui", "moved", "--port", port) as ui:
        wait_for(lambda: answers(f"http://127.0.0.1:{port}/"))
        assert_mirrored("moved", f"http://127.0.0.1:{port}")
        run_id = mlflow_runs("moved")[1][0].info.run_id
        assert answers(f"http://127.0.0.1:{port}/get-artifact?path=picture-0.png&run_uuid={run_id}")
        served = descendants(ui)
        assert {
            c.laddr.ip for p in served for c in p.net_connections() if c.status == "LISTEN"
        } == {"127.0.0.1"}
        ui.send_signal(signal.SIGINT)
        assert ui.wait(30) == 0
    assert not list(filter(is_alive, served))


@pytest.mark.parametrize("deaths", [pytest.param(2, marks=pytest.mark.slow), 3])
def test_a_writer_that_dies_while_it_catches_up_is_replaced_twice(deaths, monkeypatch):
    finish, killed = mirror_client.MirrorClient.finish, set()

    def finish_under_fire(client, hurry):
        def kill_the_writer():
            if len(killed) < deaths:
                killed.add(client._process.pid)
                client._process.kill()
            return hurry()

        return finish(client, kill_the_writer)

    monkeypatch.setattr(mirror_client.MirrorClient, "finish", finish_under_fire)
    code, _, said = run_here(sweep())
    assert (code, len(killed), "its writer stopped" in said) == (0, deaths, deaths == 3)
    if deaths == 2:
        assert_mirrored("out")


@pytest.mark.slow
def test_the_mirror_follows_later_scoring_and_is_rebuilt_from_an_export(orders):
    def run_ids():
        return {run.data.tags["trial_id"]: run.info.run_id for run in mlflow_runs("out")[1]}

    shutil.copy(OWN_METRICS, "mine.py")
    orders.give(1, 8, "raise cut")
    run = {"keep": "tasks", "checkpoint_seconds": 0, "retries": 1}
    run_here(sweep(grid={"eval.labels_per_class": [2, 5]}, run=run))
    before = run_ids()
    orders.clear()
    run_here("sweep.yaml", "eval.metrics=mine.py:sensitivity")  # It has points at earlier steps.
    grid = "grid.eval.labels_per_class=[2, 9]"
    invoke("evaluate", "out", "--in-process", grid, "eval.metrics=mine.py:spread")
    assert_mirrored("out")
    assert before.items() < run_ids().items()

    Path("mine.py").write_text(Path("mine.py").read_text().replace("std())", "var())"))
    invoke("evaluate", "out", "--in-process", "eval.metrics=mine.py:spread", "--rerun")
    assert_mirrored("out")
    client, [first, *_] = mlflow_runs("out")
    assert "spread_mean" in client.get_run(first.data.tags["mlflow.parentRunId"]).data.metrics

    invoke("export", "out", "out.zip")
    shutil.rmtree("out")
    port = free_port()
    with started("ui", "out.zip", "--port", port) as ui:
        wait_for(lambda: answers(f"http://127.0.0.1:{port}/"))
        assert_mirrored("out.zip", f"http://127.0.0.1:{port}")
        ui.send_signal(signal.SIGINT)
        ui.wait(30)


@pytest.mark.slow
def test_a_search_that_has_left_the_sweep_says_so():
    def state():
        client, [trial, *_] = mlflow_runs("out")
        [run] = client.search_runs([trial.info.experiment_id], "tags.search_of != ''")
        return run.data.tags["state"]

    run_here(hill_sweep(search={"samples": 2}))
    assert state() == "in the sweep"
    run_here(sweep())
    assert state() == "no longer in the sweep"


@contextlib.contextmanager
def server(port, store="sqlite:///server.db"):
    """It keeps the artifacts itself, as it does by default."""
    arguments = f"--host 127.0.0.1 --port {port} --workers 1 --backend-store-uri {store}".split()
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with Path("server.log").open("a") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "mlflow", "server", *arguments],
            env=environment,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        wait_for(lambda: answers(f"http://127.0.0.1:{port}/health"))
        yield process
    finally:
        processes.end_session(process.pid)
        process.wait()


@pytest.mark.slow
def test_a_server_that_is_down_frozen_or_restarted_stops_nothing_and_catches_up(
    orders, monkeypatch
):
    port = free_port()
    uri = f"http://127.0.0.1:{port}"
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri.replace("//", "//me:hunter2@"))
    exit_status, _, said = run_here(sweep(seeds=1, run={"checkpoint_seconds": 0}))
    assert (exit_status, "MLflow is behind" in said) == (0, True)
    assert "hunter2" not in said
    assert not any(
        b"hunter2" in file.read_bytes() for file in Path("out").rglob("*") if file.is_file()
    )

    file = sweep(seeds=2, run={"checkpoint_seconds": 0})
    orders.give(1, 2, "sleep 1.1")
    orders.give(1, 4, "wait")
    orders.give(1, 8, "sleep 1.1")
    orders.give(1, 10, "wait")
    with started("run", file, "--in-process", "--out", "out") as driver:
        with server(port):
            wait_for(
                lambda: (
                    sorted(run.info.status for run in mlflow_runs(uri)[1])
                    == ["FINISHED", "RUNNING"]
                )
            )
        (orders.folder / "1-4").unlink()
        wait_for(lambda: 10 in orders.learnt(1))
        with server(port) as restarted:
            orders.clear()
            assert driver.wait(120) == 0
            assert_mirrored("out", uri)

            frozen = descendants(restarted)
            for process in frozen:
                process.suspend()
            with monkeypatch.context() as patch:
                patch.setattr(mirror_client, "SERVER_SECONDS", 3)
                exit_status, _, said = run_here(sweep(seeds=3))
            assert (exit_status, "the server is slow" in said) == (0, True)
            for process in frozen:
                process.resume()

            client, runs = mlflow_runs(uri)
            client.delete_run(runs[0].info.run_id)
            client.delete_experiment(runs[0].info.experiment_id)
            assert invoke("ui", "out")[0] == 0
            assert_mirrored("out", uri)


@pytest.mark.slow
def test_two_sweeps_of_one_name_on_one_database_keep_their_own_artifacts(monkeypatch):
    from mlflow import MlflowClient

    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{Path('lab.db').absolute()}")
    for out in ("first", "second"):
        run_here(sweep(seeds=1, run={"experiment": "ours"}), out=out)
    shutil.rmtree("first")
    assert len(list(Path("second/mlflow-artifacts").rglob("result.json"))) == 1
    names = {one.name.partition(" ")[0] for one in MlflowClient(uri).search_experiments()}
    assert names == {"Default", "ours"}


@pytest.mark.slow
def test_two_sweeps_at_once_on_postgres_outlast_its_crash(orders, monkeypatch):
    port, run = free_port(), {"checkpoint_seconds": 0}
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"http://127.0.0.1:{port}")
    orders.give("*", 2, "sleep 1.1")
    orders.give("*", 4, "wait")
    orders.give(1, 8, "wait")
    file = sweep(seeds=3, run=run)
    with (
        postgres() as database,
        server(port, database.uri),
        started("run", file, "--in-process", "--out", "first") as first,
        started("run", file, "--in-process", "--out", "second", "learner.scale=2") as second,
    ):
        wait_for(lambda: [run.info.status for run in mlflow_runs(uri)[1]] == ["RUNNING"] * 2)
        database.crash()
        (orders.folder / "*-4").unlink()
        wait_for(lambda: orders.learnt(1).count(8) == 2)
        wait_for(lambda: all(Path(out, "mlflow.log").read_text() for out in ("first", "second")))
        database.start()
        orders.clear()
        assert (first.wait(180), second.wait(180)) == (0, 0)
        assert "MLflow is behind" not in Path("driver.log").read_text()
        for out in ("first", "second"):
            assert_mirrored(out, uri)
        client, runs = mlflow_runs(uri)
        for run in runs:
            assert run.info.artifact_uri.startswith("mlflow-artifacts:")
            result = Path(client.download_artifacts(run.info.run_id, "result.json", "."))
            scores = json.loads(result.read_text())["metrics"]
            assert scores["task_accuracy"] == run.data.metrics["task_accuracy"]
        assert len(runs) == 6
