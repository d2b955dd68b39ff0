"""Which waiting jobs go into one process, to overlap on a GPU. `training.pack` runs them."""

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from itertools import islice

from clsweep.orchestrator.plugins.learners import learner_class
from clsweep.orchestrator.training.job import Job

MOST_PACKED = 8
"""One core queues the work of all, and cannot keep more of them busy."""
LOOK_AHEAD = 256
"""Waiting jobs among which a pack is made up."""


def is_packable(job: Job) -> bool:
    """A user's learner, scenario or metric may do anything to its process, so it has its own."""
    if not job.gpu or not all(code.is_built_in for code in job.work.codes()):
        return False
    return learner_class(job.work.config.code).packable


def pack_with(first: Job, queue: deque[Job], may_join: Callable[[Job], bool]) -> list[Job]:
    """`first`, and as many of the next jobs as fit on its GPU, which are taken out of `queue`."""
    if not may_join(first) or not is_packable(first):
        return [first]
    room = min(MOST_PACKED, int(1 / first.gpu)) - 1
    ahead = enumerate(islice(queue, LOOK_AHEAD))
    places = [place for place, job in ahead if may_join(job) and is_packable(job)][:room]
    pack = [first, *(queue[place] for place in places)]
    for place in reversed(places):
        del queue[place]
    return [replace(job, is_packed=len(pack) > 1) for job in pack]
