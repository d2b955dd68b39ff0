"""Send all that a learner says to its log: prints, `logging`, C's output, and a crash's stack."""

import contextlib
import ctypes
import faulthandler
import logging
import os
import re
import sys
from collections.abc import Iterator
from typing import TextIO

CRASH = "Fatal Python error: "
"""How `faulthandler` begins the line that names the signal."""
HANG = re.compile(r"Timeout \(.*\)!\n(Thread|Stack) ")
"""How it begins the stacks when its time is up."""
STOP = re.compile(r":\d\d Stopped after \d+ batches\.\n")
"""What a worker writes once it has saved. It then ends itself only if it was sent SIGTERM."""


@contextlib.contextmanager
def captured(log: TextIO, takes_output: bool) -> Iterator[None]:
    """Unless it `takes_output`, prints stay on the terminal, and records go to both.

    `isolated` puts the root logger back afterwards.
    """
    root = logging.getLogger()
    root.handlers = [logging.StreamHandler(log)]
    if not takes_output:
        root.addHandler(logging.StreamHandler(sys.stderr))
    for handler in root.handlers:
        handler.setFormatter(logging.Formatter("%(levelname)s %(name)s: %(message)s"))
    root.setLevel(logging.INFO)
    with contextlib.ExitStack() as undo:
        undo.callback(_watch_crashes, faulthandler.is_enabled())
        faulthandler.enable(log)
        if takes_output:
            undo.enter_context(contextlib.redirect_stdout(log))
            undo.enter_context(contextlib.redirect_stderr(log))
            for descriptor in (1, 2):
                undo.callback(os.close, original := os.dup(descriptor))
                undo.callback(os.dup2, original, descriptor)
                os.dup2(log.fileno(), descriptor)
            undo.callback(ctypes.CDLL(None).fflush, None)  # C holds its output back for a file.
        yield


def _watch_crashes(is_wanted: bool) -> None:
    if is_wanted:
        faulthandler.enable(2)
    else:
        faulthandler.disable()


@contextlib.contextmanager
def ended_after(seconds: float, log: TextIO) -> Iterator[None]:
    """Write every thread's stack and end the process, even if C code never gives Python a turn."""
    # The log may be closed meanwhile, and its descriptor would then go to another file.
    descriptor = os.dup(log.fileno())
    faulthandler.dump_traceback_later(seconds, exit=True, file=descriptor)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
        os.close(descriptor)


def cause_of_death(log: str) -> str | None:
    """If the log tells of SIGTERM, a hang or a crash."""
    if STOP.search(log):
        return "its worker was sent SIGTERM, and saved first"
    if HANG.search(log):
        return "it finished no batch within run.hang_seconds, and its log has the stack"
    _, found, rest = log.rpartition(CRASH)
    signal = rest.partition("\n")[0]
    return f"its worker crashed ({signal}), and its log has the stack" if found else None
