"""Let trials take turns in one thread: while one waits for the GPU, the next queues its work.

Each runs as a greenlet, which is a function that can be paused in the middle of a call. Threads
would lose more to handing Python's lock over than a GPU takes for a step.
"""

from collections.abc import Callable, Sequence

import torch
from greenlet import getcurrent, greenlet


class _Turn(greenlet):
    """One of the tasks of `take_turns`."""


def take_turns[Result](
    tasks: Sequence[Callable[[], Result]], streams: Sequence[torch.cuda.Stream | None]
) -> list[Result]:
    """Run each task on its stream until it waits, then the next, and so on until all have ended."""
    turns = [_Turn(task) for task in tasks]
    results: dict[_Turn, Result] = {}
    while len(results) < len(turns):
        for turn, stream in zip(turns, streams, strict=True):
            if turn not in results:
                if stream is not None:
                    torch.cuda.set_stream(stream)
                result = turn.switch()
                if turn.dead:
                    results[turn] = result
    return [results[turn] for turn in turns]


def wait_for(event: torch.Event) -> None:
    """Others may run meanwhile, so do not call this within `no_grad` or any such context."""
    turn = getcurrent()
    if not isinstance(turn, _Turn):
        event.synchronize()
        return
    assert turn.parent is not None
    turn.parent.switch()
    while not event.query():
        turn.parent.switch()
