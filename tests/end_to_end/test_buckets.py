"""Sweep folders on MinIO, and on an emulator of Google Cloud Storage."""

import socket
import subprocess
import sys

import pytest

import clsweep
from clsweep.errors import InputError
from clsweep.files import Folder
from clsweep.orchestrator.store.index import INDEX
from tests.helpers import (
    assert_mirrored,
    free_port,
    invoke,
    outcome,
    run_here,
    status,
    sweep,
    wait_for,
)
from tests.search.sweeps import hill_sweep


@pytest.fixture
def google_bucket(monkeypatch):
    port = free_port()
    monkeypatch.setenv("CLOUD_STORAGE_EMULATOR_ENDPOINT", f"http://127.0.0.1:{port}")
    options = f"start --host 127.0.0.1 --port {port} --in-memory --default-bucket lab --quiet"
    command = [sys.executable, "-m", "gcp_storage_emulator", *options.split()]

    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command) as server:
        try:
            wait_for(is_up)
            yield "gs://lab"
        finally:
            server.kill()


@pytest.mark.parametrize("kind", ["bucket", pytest.param("google_bucket", marks=pytest.mark.slow)])
def test_a_sweep_folder_works_in_a_bucket(kind, request, orders, no_mirror):
    bucket = request.getfixturevalue(kind)
    out, file = f"{bucket}/my sweeps/one", sweep(run={"checkpoint_seconds": 0})
    run_here(file, out="local")
    orders.give(1, 7, "raise cut")
    assert run_here(file, out=out)[0] == 1
    failed = status(out)[1]
    assert (failed["state"], failed["position"]) == ("failed", 7)
    assert b"ValueError: cut" in Folder.at(failed["log"].removesuffix("/log.txt")).read("log.txt")
    orders.clear()
    assert clsweep.resume(out, in_process=True).finished
    assert outcome(out) == outcome("local")
    assert clsweep.load_learner(out, "seed=1").batches == 12
    assert not [name for name in Folder.at(out).names(recursive=True) if "checkpoint" in name]
    assert "ValueError: cut" in invoke("logs", out, "seed=1")[1]
    for folder in (out, "local"):
        clsweep.evaluate(folder, "eval.labels_per_class=9", in_process=True)
    invoke("clean", out, "--keep", "none", "--yes")
    assert not [name for name in Folder.at(out).names(recursive=True) if name.endswith(".pt")]
    invoke("export", out, "one.zip")
    assert outcome("one.zip") == outcome("local")


def test_a_missing_bucket_is_refused(bucket):
    with pytest.raises(InputError, match="s3://nowhere/a cannot be written"):
        run_here(sweep(), out="s3://nowhere/a")


@pytest.mark.slow
def test_requests_do_not_grow_with_finished_trials(minio, monkeypatch):
    out, counts = f"{minio.uri}/out", []
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := f"sqlite:///{Folder.at('lab.db')}")
    monkeypatch.setattr("clsweep.orchestrator.store.claim.BEAT_SECONDS", 1000)
    # Or on a busy machine the run that is counted would have MLflow to catch up.
    monkeypatch.setattr("clsweep.orchestrator.mirror.client.SERVER_SECONDS", 1000)
    for seeds in (2, 12):
        file = sweep(seeds=seeds)
        run_here(file, out=out)
        commands = [("status", out), ("report", out), ("run", file, "--out", out)]
        counts.append([minio.count(lambda one=one: invoke(*one)) for one in commands])
    assert counts[0] == counts[1]
    assert max(counts[1]) < 50
    assert_mirrored(out, uri)


def test_an_index_that_is_damaged_gone_or_ahead_changes_nothing(minio, no_mirror):
    out, file = f"{minio.uri}/out", hill_sweep(search={"samples": 3})
    run_here(file, out=out)
    root, expected = Folder.at(out), (outcome(out), invoke("report", out, "--search"))
    cheap, whole = minio.count(lambda: status(out)), root.read(INDEX)
    for spoil in (lambda: root.write(INDEX, whole[:-30]), lambda: root.delete(INDEX)):
        spoil()
        assert minio.count(lambda: status(out)) > cheap + 10
        assert (outcome(out), invoke("report", out, "--search")) == expected
        run_here(file, out=out)
        assert minio.count(lambda: status(out)) == cheap

    gone = status(out)[0]
    root.system.delete_dir(f"{root.path}/trainings/{gone['training']}")
    assert {one["id"]: one["state"] for one in status(out)}[gone["id"]] == "pending"
