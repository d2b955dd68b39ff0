"""Where a learner or a metric is defined."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Code:
    """A class or function, and the version of the code behind it."""

    module: str
    attribute: str
    """Its name in the module."""
    fingerprint: str
    root: str | None = None
    """The folder of the user's own files. None if the module is installed."""
    files: list[str] = field(default_factory=list)
    """The user's own files, relative to `root`, with the module's first."""
    original_root: str | None = None
    """Where the user has them, if `root` is a sweep's copy."""
