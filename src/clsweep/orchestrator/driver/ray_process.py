"""Start the child process that owns Ray. That takes seconds, so a command does it first.

This imports no torch, so that Ray can start while the driver imports that and plans the sweep.
"""

import contextlib
import os
import secrets
import tempfile
from collections.abc import Iterator
from pathlib import Path

import joblib

from clsweep.files import cache_folder
from clsweep.orchestrator import processes

TUNE_ENVIRONMENT = {
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # Under `uv run`, Ray would upload the current folder.
    "RAY_USAGE_STATS_ENABLED": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000000",
    "TUNE_MAX_PENDING_TRIALS_PG": "100000",  # The schedule limits them, for each size of trial.
}
PRIVATE_RAY_ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Else Ray binds the LAN address.
    "RAY_AUTH_MODE": "token",
    "RAY_USAGE_STATS_REPORT_URL": "",
}
IDLE_RAY_ENVIRONMENT = {
    "RAY_gcs_rpc_server_reconnect_timeout_s": "3",  # Nobody will restart it but us.
    "RAY_enable_metrics_collection": "0",
    "RAY_enable_timeline": "0",
    "RAY_event_stats": "0",
    "RAY_task_events_report_interval_ms": "0",
    "RAY_raylet_report_resources_period_milliseconds": "1000",
    "RAY_raylet_check_gc_period_milliseconds": "2000",
    "RAY_memory_monitor_refresh_ms": "1000",
    "RAY_gcs_pull_resource_loads_period_milliseconds": "60000",
    "RAY_local_fs_monitor_interval_ms": "5000",
    "REPORTER_UPDATE_INTERVAL_MS": "600000",
    "AUTOSCALER_UPDATE_INTERVAL_S": "600",
}
"""A private Ray has no dashboard and no other nodes to keep informed."""


class RayProcess:
    """A private Ray starts at once. A cluster is joined only when the driver says to begin."""

    def __init__(self, address: str | None, log: Path) -> None:
        # Not under TMPDIR: Ray's sockets go here, and their paths may have only 107 bytes.
        self._scratch = tempfile.mkdtemp(
            prefix="clsweep-", dir=os.environ.get("RAY_TMPDIR", "/tmp")
        )
        module, environment = "clsweep.orchestrator.cluster", _environment(address)
        self._process, self.line = processes.spawn(module, log, environment)
        with contextlib.suppress(OSError):  # The next read finds out.
            self.line.send((address, self._scratch))

    def close(self) -> None:
        if not self.line.closed:
            processes.end_session(self._process.pid, self._scratch)
            self._process.wait()
            self.line.close()


@contextlib.contextmanager
def started_early(address: str | None, is_wanted: bool) -> Iterator[RayProcess | None]:
    """Before it is known whether there is work. On one core that would gain nothing."""
    if not is_wanted or joblib.cpu_count() == 1:
        yield None
        return
    with contextlib.closing(RayProcess(address, log=Path(os.devnull))) as process:
        yield process


def _environment(address: str | None) -> dict[str, str]:
    environment = os.environ | TUNE_ENVIRONMENT | {"CLSWEEP_CACHE": str(cache_folder())}
    if address:
        return environment
    defaults = IDLE_RAY_ENVIRONMENT | {
        "AWS_SHARED_CREDENTIALS_FILE": str(Path.home() / ".aws/credentials"),
        "AWS_CONFIG_FILE": str(Path.home() / ".aws/config"),
    }
    token = {"RAY_AUTH_TOKEN": secrets.token_hex(32)}
    return defaults | environment | PRIVATE_RAY_ENVIRONMENT | token
