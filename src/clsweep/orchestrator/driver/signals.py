"""Turn Ctrl-C and its kin into a request to stop."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from typing import Any


@contextlib.contextmanager
def stop_requests() -> Iterator[Callable[[], bool]]:
    """Gives a function that tells whether a signal has come."""
    received: list[int] = []

    def note(number: int, frame: Any) -> None:
        received.append(number)
        # Schedulers may send SIGTERM more than once. Only a person's second Ctrl-C is in haste.
        if len(received) > 1 and number == signal.SIGINT:
            raise KeyboardInterrupt

    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As it is under nohup.
        numbers.append(signal.SIGHUP)
    with contextlib.ExitStack() as undo:
        if threading.current_thread() is threading.main_thread():
            for number in numbers:
                undo.callback(signal.signal, number, signal.signal(number, note))
        yield lambda: bool(received)
