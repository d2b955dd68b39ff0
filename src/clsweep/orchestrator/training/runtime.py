"""The process in which a trial runs: threads, device, memory and global random numbers."""

import contextlib
import ctypes
import os
import platform
import re
from collections.abc import Iterator
from functools import cache
from importlib.metadata import version

import torch
from threadpoolctl import ThreadpoolController

from clsweep.orchestrator.guards.isolation import isolated
from clsweep.orchestrator.seeding import restored_globals

M_TRIM_THRESHOLD = -1
"""glibc's option for how much free memory the heap keeps, from malloc.h."""
M_MMAP_THRESHOLD = -3
"""Likewise, for the size from which a block bypasses the heap."""


@contextlib.contextmanager
def configured(threads: int, gpu: float, is_isolated: bool = True) -> Iterator[torch.device]:
    """Set the process up for one trial, and put it back afterwards.

    Unless it `is_isolated`, the caller's own settings of torch hold, and `threads` must be theirs.
    """
    keep_freed_memory()
    with contextlib.ExitStack() as undo:
        undo.enter_context(isolated() if is_isolated else restored_globals(torch.device("cpu")))
        torch.set_num_threads(threads)
        undo.enter_context(_thread_pools().limit(limits=threads, user_api="blas"))
        if gpu and can_use_a_gpu():
            yield undo.enter_context(_cuda(gpu))
        else:
            yield torch.device("cpu")


@cache
def _thread_pools() -> ThreadpoolController:
    return ThreadpoolController()


@contextlib.contextmanager
def _cuda(share: float) -> Iterator[torch.device]:
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    was_on = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    # Ray's fractions are bookkeeping. This is what keeps a trial out of its neighbours' memory.
    # A twentieth of the share is left for the CUDA context, which torch does not count.
    torch.cuda.set_per_process_memory_fraction(0.95 * share)
    try:
        yield torch.device("cuda")
    finally:
        torch.use_deterministic_algorithms(was_on, warn_only=only_warned)
        torch.cuda.set_per_process_memory_fraction(1.0)
        torch.cuda.empty_cache()


@cache
def keep_freed_memory() -> None:
    """glibc gives freed gradients back to the system, and then faults them in at every update."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(M_MMAP_THRESHOLD, 32 << 20)
        mallopt(M_TRIM_THRESHOLD, 256 << 20)


def can_use_a_gpu() -> bool:
    """Ray also counts Apple's GPU, and NVIDIA's for which this build of torch has no kernels."""
    if not torch.cuda.is_available():
        return False
    builds = torch.cuda.get_arch_list()
    capabilities = map(torch.cuda.get_device_capability, range(torch.cuda.device_count()))
    return any(_runs_on(build, capability) for capability in capabilities for build in builds)


def _runs_on(build: str, capability: tuple[int, int]) -> bool:
    """CUDA's rule: sm_86 runs on 8.6 and any later 8.x, and compute_86 on all from 8.6 on."""
    if not (match := re.fullmatch(r"(sm|compute)_(\d+)(\d)[a-z]?", build)):
        return True  # AMD's are named otherwise.
    oldest = int(match[2]), int(match[3])
    return oldest <= capability and (match[1] == "compute" or oldest[0] == capability[0])


def device_name(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    return f"CPU ({torch.backends.cpu.get_cpu_capability()})"


@cache
def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in ("clsweep", "torch", "numpy", "numba")}
    return {"python": platform.python_version()} | libraries
