"""Launch all the kernels of a training step at once, as a CUDA graph."""

import gc
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from clsweep.learners.devices import cuda_arithmetic


class _Captured(NamedTuple):
    """A CUDA graph, with the tensors that it reads and writes at every launch."""

    graph: torch.cuda.CUDAGraph
    inputs: dict[int, Tensor]
    """By their places among the step's inputs."""
    result: Tensor


class Graphs:
    """Runs training steps: directly on a CPU, and on CUDA as one graph launch each.

    - A step is captured once for each name, shapes of its tensors, and values of its other inputs.
    - It must not bring a tensor's value to the CPU, as `item` or an `if` does.
    - It may change only the tensors that `state` yields, and only in place.
    - Its result is overwritten when the same step runs again.
    """

    def __init__(self, state: Callable[[], Iterable[Tensor]], precision: str) -> None:
        self._state, self._precision = state, precision
        self._captured: dict[Hashable, _Captured] = {}

    def run(self, step: Callable[..., Tensor], *inputs: Any) -> Tensor:
        """`step(*inputs)`. The first input is a tensor."""
        if not inputs[0].is_cuda:
            return step(*inputs)
        key = (step.__name__, *[one.shape if isinstance(one, Tensor) else one for one in inputs])
        captured = self._captured.get(key)
        if captured is None:
            copies = [one.clone() if isinstance(one, Tensor) else one for one in inputs]
            captured = self._captured[key] = self._capture(step, copies)
        for place, static in captured.inputs.items():
            static.copy_(inputs[place])
        captured.graph.replay()
        return captured.result

    def _capture(self, step: Callable[..., Tensor], inputs: list[Any]) -> _Captured:
        graph, main = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        side = _capture_stream(inputs[0].device)
        side.wait_stream(main)
        # In this thread, the backward pass has the same cuBLAS workspace as the forward one.
        in_this_thread = torch.autograd.set_multithreading_enabled(False)
        with in_this_thread, cuda_arithmetic(self._precision), torch.cuda.stream(side):
            # CUDA's libraries set themselves up on first use, which a capture cannot hold.
            # That first run is undone, so a resumed trial takes no extra step.
            saved = [tensor.clone() for tensor in self._state()]
            step(*inputs)
            for tensor, earlier in zip(self._state(), saved, strict=True):
                tensor.copy_(earlier)
            _make_room()
            with _own_cublas_workspace(), _no_garbage_collection():
                graph.capture_begin(capture_error_mode="thread_local")
                try:
                    result = step(*inputs)
                finally:
                    graph.capture_end()
        main.wait_stream(side)
        tensors = {place: one for place, one in enumerate(inputs) if isinstance(one, Tensor)}
        return _Captured(graph, tensors, result)


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """The default stream cannot be captured."""
    return torch.cuda.Stream(device)


def _make_room() -> None:
    """torch holds on to the memory of discarded graphs, and cannot free it during a capture."""
    total = torch.cuda.get_device_properties(torch.cuda.current_device()).total_memory
    if torch.cuda.memory_reserved() > torch.cuda.get_per_process_memory_fraction() * total / 2:
        torch.cuda.empty_cache()


@contextmanager
def _own_cublas_workspace() -> Iterator[None]:
    """Have a capture allocate cuBLAS's scratch memory anew, and so in the graph's own pool.

    torch keeps one workspace for each stream, which all graphs captured on it would share. Two
    that ran at once would overwrite each other's sums, and discarding one would free the other's
    workspace: https://github.com/pytorch/pytorch/issues/193402. No public call does this.
    """
    torch._C._cuda_clearCublasWorkspaces()
    try:
        yield
    finally:
        torch._C._cuda_clearCublasWorkspaces()


@contextmanager
def _no_garbage_collection() -> Iterator[None]:
    """A collection could destroy a discarded graph, which CUDA forbids during a capture."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()
