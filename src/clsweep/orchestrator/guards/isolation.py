"""Keep what one learner does to the process's settings from reaching the next."""

import contextlib
import logging
import multiprocessing
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import torch

from clsweep.orchestrator.seeding import restored_globals


class Setting(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], Any]
    default: Any


def _attribute(owner: Any, name: str, default: Any) -> Setting:
    return Setting(lambda: getattr(owner, name), lambda value: setattr(owner, name, value), default)


def _older_switch(get: Callable[[], Any], set: Callable[[Any], Any], default: Any) -> Setting:
    """torch refuses to tell one of these once `fp32_precision` has been set against it."""

    def get_if_told() -> Any:
        try:
            return get()
        except RuntimeError:
            return None

    return Setting(get_if_told, lambda value: value is None or set(value), default)


def _deterministic() -> tuple[bool, bool]:
    return (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
    )


def _flushes_subnormals() -> bool:
    return float(torch.tensor(2e-38, dtype=torch.float32, device="cpu") / 16) == 0


def _set_default_device(device: str) -> None:
    torch.set_default_device(None if device == "cpu" else device)


@cache
def _settings() -> list[Setting]:
    """All of torch's and NumPy's that can change a result. Wider ones come before narrower."""
    backends: Any = torch.backends
    cudnn, mkldnn, matmul = backends.cudnn, backends.mkldnn, backends.cuda.matmul
    precisions = [
        *((backends, "none"), (cudnn, "none"), (mkldnn, "none")),
        *((matmul, "none"), (cudnn.conv, "tf32"), (cudnn.rnn, "tf32")),
        *((mkldnn.matmul, "none"), (mkldnn.conv, "none"), (mkldnn.rnn, "none")),
    ]
    errors = {"divide": "warn", "over": "warn", "under": "ignore", "invalid": "warn"}
    return [
        Setting(torch.get_default_dtype, torch.set_default_dtype, torch.float32),
        Setting(lambda: str(torch.get_default_device()), _set_default_device, "cpu"),
        Setting(torch.is_grad_enabled, torch.set_grad_enabled, True),
        Setting(torch.is_anomaly_enabled, torch.set_anomaly_enabled, False),
        Setting(_flushes_subnormals, torch.set_flush_denormal, False),
        Setting(
            _deterministic,
            lambda both: torch.use_deterministic_algorithms(both[0], warn_only=both[1]),
            (False, False),
        ),
        _older_switch(
            torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "highest"
        ),
        _older_switch(lambda: cudnn.allow_tf32, lambda on: setattr(cudnn, "allow_tf32", on), True),
        *(_attribute(owner, "fp32_precision", default) for owner, default in precisions),
        _attribute(cudnn, "enabled", True),
        _attribute(cudnn, "benchmark", False),
        _attribute(cudnn, "deterministic", False),
        _attribute(mkldnn, "enabled", True),
        _attribute(mkldnn, "deterministic", False),
        _attribute(matmul, "allow_fp16_reduced_precision_reduction", True),
        _attribute(matmul, "allow_bf16_reduced_precision_reduction", True),
        Setting(np.geterr, lambda value: np.seterr(**value), errors),
        # Only a fork has the trial's own copy of the user's files, as a DataLoader's workers need.
        Setting(
            lambda: multiprocessing.get_start_method(allow_none=True),
            lambda method: multiprocessing.set_start_method(method, force=True),
            "fork" if sys.platform == "linux" else None,
        ),
    ]


def _apply(values: list[Any]) -> None:
    for setting, value in zip(_settings(), values, strict=True):
        if setting.get() != value:
            setting.set(value)


def _restore_environment(before: dict[str, str]) -> None:
    for name in os.environ.keys() - before.keys():
        del os.environ[name]
    os.environ.update({name: one for name, one in before.items() if os.environ.get(name) != one})


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """Within, the libraries have their default settings. Afterwards all is as it was."""
    root = logging.getLogger()
    with contextlib.ExitStack() as undo:
        undo.enter_context(restored_globals(torch.device("cpu")))
        undo.enter_context(warnings.catch_warnings())
        undo.enter_context(contextlib.chdir("."))
        undo.callback(_restore_environment, dict(os.environ))
        undo.callback(sys.path.__setitem__, slice(None), list(sys.path))
        undo.callback(setattr, root, "handlers", list(root.handlers))
        undo.callback(root.setLevel, root.level)
        undo.callback(torch.set_num_threads, torch.get_num_threads())
        undo.callback(_apply, [setting.get() for setting in _settings()])
        _apply([setting.default for setting in _settings()])
        yield
