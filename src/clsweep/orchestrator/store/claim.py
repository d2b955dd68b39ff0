"""The driver's claim on a sweep folder: a heartbeat that also says what is running.

It keeps a second driver from wasting work. No result depends on it.
"""

import contextlib
import json
import os
import socket
import time
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil

from clsweep.errors import InputError
from clsweep.files import Folder
from clsweep.orchestrator.store.folder import CLAIM
from clsweep.orchestrator.store.repeating import repeating

BEAT_SECONDS = 2
LAPSE_SECONDS = 30
"""After this long without a beat, a driver on another host counts as dead."""


def this_host() -> list[Any]:
    """Containers may share a host name and yet not see each other's processes."""
    namespace = Path("/proc/self/ns/pid")
    return [socket.gethostname(), namespace.stat().st_ino if namespace.exists() else None]


def _read(root: Folder) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError):  # On S3 a beat can fall within a read.
        return json.loads(root.read(CLAIM))
    return json.loads(root.read(CLAIM))


def live_claim(root: Folder) -> dict[str, Any] | None:
    try:
        claim = _read(root)
        if claim["host"] != this_host():
            return claim if abs(time.time() - claim["time"]) < LAPSE_SECONDS else None
        process = psutil.Process(claim["pid"])
        is_same = abs(process.create_time() - claim["started"]) < 2
        return claim if is_same and process.status() != psutil.STATUS_ZOMBIE else None
    except OSError, ValueError, KeyError, TypeError, psutil.Error:
        return None


def refuse_if_claimed(root: Folder, token: str = "") -> None:
    if (other := live_claim(root)) and other["token"] != token:
        raise InputError(
            f"{root} is being run by process {other['pid']} on {other['host'][0]}. Follow it with "
            f"`clsweep status`, or stop it first. If that host is gone, wait {LAPSE_SECONDS} s."
        )


@contextlib.contextmanager
def claimed(root: Folder, activity: Callable[[], dict[str, Any]]) -> Iterator[None]:
    token = uuid.uuid4().hex
    me = {
        "token": token,
        "host": this_host(),
        "pid": os.getpid(),
        "started": psutil.Process().create_time(),
    }

    def beat() -> None:
        root.write(
            CLAIM, json.dumps(me | activity() | {"time": time.time()}).encode(), durable=False
        )

    refuse_if_claimed(root)
    beat()
    # With no lock to take, of two drivers that start together the later writer goes on.
    time.sleep(0.05 if root.is_local else 0.5)
    refuse_if_claimed(root, token)
    try:
        with repeating(beat, BEAT_SECONDS):
            yield
    finally:
        with contextlib.suppress(OSError, InputError):
            refuse_if_claimed(root, token)
            root.delete(CLAIM)
