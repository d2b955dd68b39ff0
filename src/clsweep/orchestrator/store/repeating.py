"""Write to a folder at intervals, in the background."""

import contextlib
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def repeating(write: Callable[[], None], seconds: float) -> Iterator[None]:
    """Within, a thread calls `write` every so many seconds, and outlasts a storage fault."""
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(seconds):
            with contextlib.suppress(OSError):
                write()

    thread = threading.Thread(target=repeat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
