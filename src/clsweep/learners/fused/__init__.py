"""Triton kernels, each of which does the work of several of torch's on a GPU.

A step of a small network is a chain of kernels that take microseconds, so its time follows their
number. Each file says what plain computation it stands in for. None uses atomic additions or
tunes itself, so results repeat to the bit.

Import the files only where they are used: a build of torch for CPUs comes without Triton.
"""

import importlib.util
import os
import shutil

import torch
from torch import Tensor


def is_available(device: torch.device) -> bool:
    """Triton needs Ampere or later for bfloat16, and a C compiler to build its launchers."""
    if device.type != "cuda" or not torch.version.cuda or not importlib.util.find_spec("triton"):
        return False
    has_compiler = "CC" in os.environ or any(map(shutil.which, ("gcc", "clang")))
    return has_compiler and torch.cuda.get_device_capability(device)[0] >= 8


def serves(weight: Tensor) -> bool:
    """A learner keeps weights in bfloat16 on a GPU only where these kernels are available."""
    return weight.is_cuda and weight.dtype == torch.bfloat16
