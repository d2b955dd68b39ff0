"""What makes small networks fast on each device: bfloat16 on CPUs, graphs and TF32 on CUDA."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


def choose_precision(device: torch.device, exact: bool) -> str:
    """The format of the large matrix products: float32 if `exact`, else the device's fastest."""
    if exact:
        return "float32"
    if device.type == "cuda":
        has_tf32 = torch.cuda.get_device_capability(device)[0] >= 8  # Ampere and later.
        return "tf32" if has_tf32 else "float32"
    # Without these instructions bfloat16 is emulated, and slower than float32.
    native = torch.backends.mkldnn.is_available() and torch.cpu._is_avx512_bf16_supported()
    return "bfloat16" if native else "float32"


@contextmanager
def cuda_arithmetic(precision: str) -> Iterator[None]:
    """Repeatable CUDA kernels, with TF32 only if it is asked for."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    mode = "tf32" if precision == "tf32" else "ieee"
    wanted = [
        (matmul, "fp32_precision", mode),
        (cudnn.conv, "fp32_precision", mode),  # type: ignore[attr-defined]
        (cudnn, "deterministic", True),
        (cudnn, "benchmark", False),
    ]
    before = [getattr(owner, name) for owner, name, _ in wanted]
    try:
        for owner, name, value in wanted:
            setattr(owner, name, value)
        yield
    finally:
        for (owner, name, _), earlier in zip(wanted, before, strict=True):
            setattr(owner, name, earlier)


class _Captured(NamedTuple):
    """A CUDA graph, with the tensors that it reads and writes at every launch."""

    graph: torch.cuda.CUDAGraph
    inputs: list[Tensor]
    result: Tensor


class Graphs:
    """Runs training steps: directly on a CPU, and on CUDA as one graph launch each.

    - A step is captured once for each name and each set of input shapes.
    - It must not bring a tensor's value to the CPU, as `item` or an `if` does.
    - It may change only the tensors that `state` yields, and only in place.
    - Its result is overwritten when the same step runs again.
    """

    def __init__(self, state: Callable[[], Iterable[Tensor]], precision: str) -> None:
        self._state, self._precision = state, precision
        self._captured: dict[Hashable, _Captured] = {}

    def run(self, step: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        """`step(*inputs)`."""
        if not inputs[0].is_cuda:
            return step(*inputs)
        key = (step.__name__, *(tensor.shape for tensor in inputs))
        if key not in self._captured:
            self._captured[key] = self._capture(step, [tensor.clone() for tensor in inputs])
        captured = self._captured[key]
        for static, tensor in zip(captured.inputs, inputs, strict=True):
            static.copy_(tensor)
        captured.graph.replay()
        return captured.result

    def _capture(self, step: Callable[..., Tensor], inputs: list[Tensor]) -> _Captured:
        graph, main = torch.cuda.CUDAGraph(), torch.cuda.current_stream()
        side = _capture_stream(inputs[0].device)
        side.wait_stream(main)
        with cuda_arithmetic(self._precision), torch.cuda.stream(side):
            # CUDA's libraries set themselves up on first use, which a capture cannot hold.
            # That first run is undone, so a resumed trial takes no extra step.
            saved = [tensor.clone() for tensor in self._state()]
            step(*inputs)
            for tensor, earlier in zip(self._state(), saved, strict=True):
                tensor.copy_(earlier)
            graph.capture_begin(capture_error_mode="thread_local")
            try:
                result = step(*inputs)
            finally:
                graph.capture_end()
        main.wait_stream(side)
        return _Captured(graph, inputs, result)


@cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all graphs, since cuBLAS keeps a workspace for each stream that it has met."""
    return torch.cuda.Stream(device)


def to_host(tensor: Tensor) -> Callable[[], np.ndarray]:
    """Start a copy to the CPU, and return a function that waits for it.

    Unlike `tensor.cpu()` called later, that does not wait for work queued in the meantime.
    """
    if not tensor.is_cuda:
        return tensor.numpy
    copy, done = tensor.to("cpu", non_blocking=True), torch.cuda.Event()
    done.record()

    def wait() -> np.ndarray:
        done.synchronize()
        return copy.numpy()

    return wait
