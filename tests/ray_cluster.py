"""A Ray cluster of several nodes on loopback, in a process session of its own."""

import contextlib
import os
import secrets
import signal
import sys
import tempfile
from multiprocessing.connection import Connection
from pathlib import Path

from clsweep.orchestrator import processes

NO_TOKEN = "none"


def quiet_environment(home):
    """Under which Ray keeps to loopback and asks the clouds' metadata addresses nothing."""
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",
    }


class RayCluster:
    def __init__(self, process, line, home, environment):
        self.process = process
        self._line, self.home, self.environment = line, home, environment
        self.cache = home / "cache"
        """The nodes' own."""
        self.address, self.dashboard = line.recv()

    def add(self, cpus, gpus=0, outlasts_sigterm=False):
        """The last is as with `env --block-signal=TERM ray start`."""
        self._line.send((cpus, gpus, outlasts_sigterm))
        return self._line.recv()

    def kill(self, node):
        self._line.send(node)
        self._line.recv()


@contextlib.contextmanager
def ray_cluster(dashboard_port=None, port=0, token=None):
    """Its head has no CPUs. Clients need its `environment`."""
    home = Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp"))
    environment = quiet_environment(home) | {"RAY_TMPDIR": str(home)}
    if token == NO_TOKEN:
        environment["RAY_AUTH_MODE"] = "disabled"
    elif token:
        environment["RAY_AUTH_TOKEN"] = token
    (home / "cache").mkdir()
    found = {
        "CLSWEEP_CACHE": str(home / "cache"),
        "PYTHONPATH": os.pathsep.join(
            [str(Path(__file__).parents[1]), *filter(None, [os.environ.get("PYTHONPATH")])]
        ),
    }
    process, line = processes.spawn(
        "tests.ray_cluster", Path("cluster.log"), os.environ | environment | found
    )
    try:
        line.send((dashboard_port, port))
        yield RayCluster(process, line, home, environment)
    finally:
        processes.end_session(process.pid, str(home))
        process.wait()


def serve(line):
    from ray.cluster_utils import Cluster

    port, gcs_port = line.recv()
    common = {"dashboard_agent_listen_port": 0, "object_store_memory": 200 << 20}
    head = {
        "num_cpus": 0,
        "gcs_server_port": gcs_port or None,
        "include_dashboard": bool(port),
        "dashboard_port": port or 0,
        "dashboard_host": "127.0.0.1",
    }
    # A dead node is noticed in seconds, not in half a minute.
    config = {
        "health_check_period_ms": 1000,
        "health_check_failure_threshold": 5,
        "health_check_initial_delay_ms": 0,
    }
    cluster = Cluster(
        initialize_head=True,
        head_node_args=head | common | {"_system_config": config},
        enable_token_auth=os.environ["RAY_AUTH_MODE"] == "token",
    )
    line.send((cluster.address, f"http://127.0.0.1:{port}"))
    nodes = {}
    while True:
        if isinstance(message := line.recv(), str):
            line.send(cluster.remove_node(nodes[message], allow_graceful=False))
        else:
            cpus, gpus, outlasts_sigterm = message
            signal.pthread_sigmask(signal.SIG_SETMASK, {signal.SIGTERM} if outlasts_sigterm else ())
            node = cluster.add_node(num_cpus=cpus, num_gpus=gpus, **common)
            signal.pthread_sigmask(signal.SIG_SETMASK, ())
            nodes[node.node_id] = node
            line.send(node.node_id)


if __name__ == "__main__":
    try:
        serve(Connection(int(sys.argv[1])))
    finally:
        processes.end_session(os.getpid())
