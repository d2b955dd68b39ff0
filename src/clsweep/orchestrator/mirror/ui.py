"""Serve a sweep's mirror on loopback."""

import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from clsweep.errors import InputError
from clsweep.orchestrator import processes
from clsweep.orchestrator.mirror.client import MirrorClient
from clsweep.orchestrator.mirror.target import (
    QUIET,
    database_uri,
    tracking_server,
    without_credentials,
)
from clsweep.orchestrator.store.claim import live_claim, this_host
from clsweep.orchestrator.store.folder import SweepFolder

RUNS_PAGE = "#/experiments?workflowType=machine_learning"
"""MLflow would open on its pages for language models."""
LOG_FILE = "mlflow.log"


def serve(folder: SweepFolder, port: int, say: Callable[[str], None]) -> int:
    """Bring MLflow up to date, and serve it until interrupted. Returns the exit status."""
    local = folder.local(folder.manifest())
    server = tracking_server()
    if not server and _is_listening(port):
        raise InputError(f"Port {port} is in use. Choose another with --port.")
    if not _driver_updates_mirror(folder, server):
        say("Bringing MLflow up to date.")
        client = MirrorClient(folder, local)
        try:
            problem = client.finish(hurry=lambda: False, is_patient=True)
        finally:
            client.abandon()
        if problem:
            say(f"MLflow is behind: {problem}.")
            return 1
    if server:
        say(f"The runs are at {without_credentials(server)}.")
        return 0
    return _run_server(local, port, say)


def _driver_updates_mirror(folder: SweepFolder, server: str | None) -> bool:
    """Whether a live driver is writing to the mirror that would be shown."""
    claim = live_claim(folder.root)
    if not claim:
        return False
    # Otherwise the driver is on another machine, and writes to a database in its own cache.
    return claim["host"] == this_host() or bool(server) or folder.root.is_local


def _run_server(local: Path, port: int, say: Callable[[str], None]) -> int:
    """Returns 0 once interrupted, or 1 if the server stops by itself."""
    process = _start_server(local, port)
    # Each of these then raises KeyboardInterrupt, so that the server is ended too.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        while process.poll() is None and not _is_listening(port):
            time.sleep(0.2)
        if process.poll() is None:
            say(f"Ctrl-C stops MLflow, which is at http://127.0.0.1:{port}/{RUNS_PAGE}")
        process.wait()
        say(f"MLflow's server stopped. See {local / LOG_FILE}.")
        return 1
    except KeyboardInterrupt:
        return 0
    finally:
        processes.end_session(process.pid)


def _start_server(local: Path, port: int) -> subprocess.Popen[bytes]:
    command = ["mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", database_uri(local), "--no-serve-artifacts"]
    environment = QUIET | os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with (local / LOG_FILE).open("ab") as log:
        return subprocess.Popen(
            [sys.executable, "-m", *command],
            cwd=local,
            env=environment,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
