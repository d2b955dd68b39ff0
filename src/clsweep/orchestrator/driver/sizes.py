"""How many CPUs and how much of a GPU each job asks for, and whether a node can have it."""

from collections.abc import Iterable, Sequence

from clsweep.errors import InputError
from clsweep.orchestrator.driver.plan import Plan
from clsweep.orchestrator.sweep.config import Config
from clsweep.orchestrator.training.job import Capacity, Work

AUTO_GPU = 0.2
"""The share that `gpu: auto` asks for where there are GPUs, so that five seeds fit on one."""

Size = tuple[float, float]
"""CPUs and GPUs."""


def describe(size: Size) -> str:
    return f"{size[0]:g} CPU and {size[1]:g} GPU"


class Sizes:
    def __init__(self, plan: Plan, capacity: Capacity) -> None:
        self._plan, self._capacity = plan, capacity
        self._nodes = sorted({*capacity.present, *capacity.possible})

    def of_rows(self, configs: Sequence[Config]) -> Size:
        """What the one that asks for most asks for."""
        asked = [config.resources | self._plan.resources for config in configs]
        shares = [one["gpu"] for one in asked]
        gpu = max((share for share in shares if share != "auto"), default=0)
        has_gpus = self._capacity.has_usable_gpus and any(gpus for _, gpus in self._nodes)
        if not gpu and "auto" in shares and has_gpus:
            gpu = AUTO_GPU
        return max(one["cpu"] for one in asked), float(gpu)

    def of_work(self, work: Work) -> Size:
        cpu, gpu = self.of_rows(work.configs)
        if gpu:  # An earlier run may have found that it needs more.
            gpu = max(gpu, self._plan.histories[work.id].failure.get("gpu", 0))
        return cpu, float(gpu)

    def refuse_what_cannot_be_placed(self, sizes: Iterable[Size]) -> None:
        for size in sizes:
            if not self._capacity.open_ended and not self._capacity.slots(*size):
                raise InputError(
                    f"resources: a trial asks for {describe(size)}, and no node has that; they "
                    f"have {', or '.join(map(describe, self._nodes))}. Lower resources.cpu or "
                    "resources.gpu."
                )
