"""Serve a sweep's mirror on loopback."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable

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


def serve(folder: SweepFolder, port: int, say: Callable[[str], None]) -> int:
    """Until interrupted. Gives the exit status."""
    local, server = folder.local(folder.manifest()), tracking_server()
    if not server and _answers(port):
        raise InputError(f"Port {port} is in use. Choose another with --port.")
    claim = live_claim(folder.root)
    # A live driver is the mirror's writer, unless it is elsewhere and writes to its own cache.
    if not claim or (claim["host"] != this_host() and not server and not folder.root.is_local):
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

    command = ["mlflow", "server", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    command += ["--backend-store-uri", database_uri(local), "--no-serve-artifacts"]
    environment = QUIET | os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with (local / "mlflow.log").open("ab") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", *command],
            cwd=local,
            env=environment,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    try:
        with contextlib.suppress(KeyboardInterrupt):
            while process.poll() is None and not _answers(port):
                time.sleep(0.2)
            if process.poll() is None:
                say(f"Ctrl-C stops MLflow, which is at http://127.0.0.1:{port}/{RUNS_PAGE}")
            process.wait()
            say(f"MLflow's server stopped. See {log.name}.")
            return 1
        return 0
    finally:
        processes.end_session(process.pid)


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
