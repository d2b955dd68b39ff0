"""Start a private Ray or join a cluster, and find out what it can run."""

import contextlib
import os
import secrets
import socket
import time
from pathlib import Path
from typing import Any

import joblib
import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from clsweep.errors import InputError
from clsweep.files import Folder
from clsweep.orchestrator import submitted
from clsweep.orchestrator.cluster import autoscaling
from clsweep.orchestrator.store.attempt import Attempt
from clsweep.orchestrator.store.folder import MANIFEST
from clsweep.orchestrator.training.job import Capacity, Job

PROBE_SECONDS = 120
RESCUE_SECONDS = 120
"""A busy node can take a minute to start the task that uploads a log."""


def connect(address: str | None, scratch: Path) -> None:
    namespace = f"clsweep-{secrets.token_hex(8)}"
    if address:
        try:
            if address != "auto":  # Ray would knock for minutes.
                _knock(address)
            ray.init(address, namespace=namespace, runtime_env=_for_workers())
        except Exception as error:
            cause = str(error).strip().splitlines()[0]
            raise InputError(f"The Ray cluster at {address} cannot be joined: {cause}") from None
        return
    # A Ray head asks the clouds' metadata addresses who it is, unless its home has this file.
    (scratch / autoscaling.BOOTSTRAP).write_text("{}")
    home = str(Path.home())
    os.environ.update(HOME=str(scratch), CLSWEEP_HOME=home)
    ray.init(
        "local",
        namespace=namespace,
        num_cpus=joblib.cpu_count(),  # Unlike Ray, it heeds both a quota and an affinity.
        include_dashboard=False,
        _temp_dir=str(scratch),
    )
    os.environ["HOME"] = home


def _for_workers() -> dict[str, Any] | None:
    variables = submitted.adopted()
    return {"env_vars": variables} if variables else None


def _knock(address: str) -> None:
    host, _, port = address.rpartition(":")
    socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()


def wait_until_the_head_is_gone() -> None:
    """Ray itself would wait a minute or more for it to come back."""
    address = str(ray.get_runtime_context().gcs_address)
    with contextlib.suppress(OSError):
        while True:
            _knock(address)
            time.sleep(1)


def capacity(address: str | None) -> Capacity:
    nodes = _nodes()
    present = [_size(node["Resources"]) for node in nodes]
    if not address:
        return Capacity(present)
    [head] = [node for node in nodes if "node:__internal_head__" in node["Resources"]]
    config = ray.get(on_node(head["NodeID"], autoscaling.configuration), timeout=PROBE_SECONDS)
    possible = list(map(_size, autoscaling.possible_nodes(config or {})))
    # The autoscaler fills in a node type's resources from its cloud where the file gives none.
    is_open_ended = config is None or any(not cpus for cpus, _ in possible)
    return Capacity(present, possible, is_open_ended, _has_usable_gpus(nodes))


def _has_usable_gpus(nodes: list[dict[str, Any]]) -> bool:
    """The first node with GPUs answers for all. With no answer, they count as usable."""
    for node in nodes:
        if node["Resources"].get("GPU"):
            with contextlib.suppress(ray.exceptions.RayError):
                # A worker that has seen all the GPUs could not later be held to one of them.
                answer = on_node(node["NodeID"], _can_use_a_gpu, max_calls=1)
                return ray.get(answer, timeout=PROBE_SECONDS)
            break
    return True


def _can_use_a_gpu() -> bool:
    from clsweep.orchestrator.training.runtime import can_use_a_gpu  # Only the node needs torch.

    return can_use_a_gpu()


def check_folder_is_shared(uri: str) -> None:
    blind = []
    for node, answer in [(node, on_node(node["NodeID"], _sees, uri)) for node in _nodes()]:
        try:
            if not ray.get(answer, timeout=PROBE_SECONDS):
                blind.append(node["NodeManagerAddress"])
        except ray.exceptions.RayTaskError as error:
            cause = str(error).strip().splitlines()[-1]
            raise InputError(
                f"The node {node['NodeManagerAddress']} cannot open {uri}: {cause}"
            ) from None
        except ray.exceptions.RayError:
            continue  # The node has gone. Each worker checks for itself as well.
    if blind:
        raise InputError(
            f"{uri} cannot be seen from {', '.join(blind[:5])}. Give --out a folder that every "
            "node mounts at the same path, or s3://BUCKET/PATH."
        )


def rescue_log(job: Job, address: str | None) -> None:
    """A worker that has crashed leaves its log on its node, unless the folder is on a disk.

    Without the node's address, all are asked.
    """
    if "://" not in job.folder:
        return
    nodes = [node for node in _nodes() if address in (None, node["NodeManagerAddress"])]
    uploads = [
        on_node(node["NodeID"], _upload_log, job.folder, job.work.id, job.attempt) for node in nodes
    ]
    if uploads:
        ray.wait(uploads, num_returns=len(uploads), timeout=RESCUE_SECONDS)


def _upload_log(uri: str, training_id: str, attempt: str) -> None:
    Attempt(Folder.at(uri), training_id, attempt).close()


def _nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"]]


def _size(resources: dict[str, float]) -> tuple[float, float]:
    return resources.get("CPU", 0), resources.get("GPU", 0)


def on_node(node_id: str, function: Any, *arguments: Any, **options: Any) -> Any:
    there = NodeAffinitySchedulingStrategy(node_id, soft=False)
    options |= {"num_cpus": 0, "scheduling_strategy": there}
    return ray.remote(**options)(function).remote(*arguments)


def _sees(uri: str) -> bool:
    return Folder.at(uri).has(MANIFEST)
