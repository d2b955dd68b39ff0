"""What makes small networks fast on each device: bfloat16 on CPUs, and TF32 on CUDA."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from clsweep.learners.turns import wait_for

BFLOAT16_INSTRUCTIONS = ("avx512_bf16", "amx_bf16", "bf16")
"""AVX-512's, AMX's and ARM's. Without any, bfloat16 is emulated, and slower than float32."""


def choose_precision(device: torch.device, exact: bool) -> str:
    """The format of the large matrix products: float32 if `exact`, else the device's fastest."""
    if exact:
        return "float32"
    if device.type == "cuda":
        has_tf32 = torch.cuda.get_device_capability(device)[0] >= 8  # Ampere and later.
        return "tf32" if has_tf32 else "float32"
    has_instructions = any(map(torch.cpu.get_capabilities().get, BFLOAT16_INSTRUCTIONS))
    return "bfloat16" if has_instructions and torch.backends.mkldnn.is_available() else "float32"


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


class HostCopy:
    """Brings one tensor after another to the CPU, each into the same memory.

    Unlike `tensor.cpu()`, it does not wait for work that is queued between `start` and `wait`, and
    it lets the other trials of a pack go on.
    """

    def __init__(self) -> None:
        self._array = np.empty(0)
        self._pinned = torch.empty(0)
        """From a GPU, the memory of `_array`."""
        self._done: torch.Event | None = None

    def start(self, tensor: Tensor) -> None:
        """All tensors must be float32, and on one device."""
        if not tensor.is_cuda:
            self._array = tensor.numpy()
            return
        if self._done is None or self._pinned.shape != tensor.shape:
            self._pinned = torch.empty(tensor.shape, dtype=torch.float32, pin_memory=True)
            self._array, self._done = self._pinned.numpy(), torch.Event(tensor.device)
        self._pinned.copy_(tensor, non_blocking=True)
        self._done.record()

    def wait(self) -> np.ndarray:
        """The tensor's values, which the next `start` overwrites."""
        if self._done is not None:
            wait_for(self._done)
        return self._array
