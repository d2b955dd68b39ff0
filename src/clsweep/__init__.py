"""Sweeps of unsupervised continual learners on Ray."""

import importlib
from typing import TYPE_CHECKING, Any

from clsweep.errors import InputError

if TYPE_CHECKING:
    from clsweep.api import curves, load_learner, results, resume, run
    from clsweep.learners.base import Learner, LearnerSettings, Needs

__all__ = [
    "InputError",
    "Learner",
    "LearnerSettings",
    "Needs",
    "curves",
    "load_learner",
    "results",
    "resume",
    "run",
]


def __getattr__(name: str) -> Any:
    """These need torch, which takes a second to import, and `clsweep --help` does not."""
    if name not in __all__:
        raise AttributeError(f"module 'clsweep' has no attribute {name!r}")
    return getattr(
        importlib.import_module("clsweep.learners.base" if name[0].isupper() else "clsweep.api"),
        name,
    )
