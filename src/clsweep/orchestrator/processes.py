"""Child processes that a terminal's Ctrl-C does not reach, and that leave nothing behind."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from multiprocessing.connection import Connection
from pathlib import Path

import psutil

START = (
    "import gc, runpy, sys; gc.set_threshold(50_000); "
    "runpy.run_module(sys.argv[2], run_name='__main__')"
)
"""As `-m`, but without the collections that take a quarter of the time of large imports."""


def spawn(
    module: str, log: Path, environment: Mapping[str, str]
) -> tuple[subprocess.Popen, Connection]:
    """Run `module` in a session of its own. Its one argument is its end of the connection."""
    ours, theirs = socket.socketpair()
    with theirs, log.open("ab") as output:
        process = subprocess.Popen(
            [sys.executable, "-P", "-u", "-c", START, str(theirs.fileno()), module],
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=environment,
            pass_fds=[theirs.fileno()],
            start_new_session=True,
        )
    return process, Connection(ours.detach())


def outlast_sigterm() -> None:
    """Stopping a Ray job signals the driver's children too. They end when the driver lets go."""
    signal.signal(signal.SIGTERM, lambda number, frame: None)


def end_session(leader: int, scratch: str | None = None) -> None:
    """Kill every other process in the session that `spawn` began, and remove its scratch folder."""
    deadline = time.monotonic() + 10
    while (members := _members(leader)) and time.monotonic() < deadline:
        for process in members:
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(0.02)
    if scratch:
        shutil.rmtree(scratch, ignore_errors=True)


def _members(leader: int) -> list[psutil.Process]:
    members = []
    for pid in set(psutil.pids()) - {os.getpid()}:
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(pid) == leader and (process := psutil.Process(pid)).status() != "zombie":
                members.append(process)
    return members
