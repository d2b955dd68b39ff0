"""On a cluster, each node that runs a trial gets its own copy of the data set, in its cache.

No actor holds it, since one would keep an autoscaler from giving the node back.
"""

import shutil

import numpy as np
import psutil
import ray
from filelock import FileLock

from clsweep.files import Folder
from clsweep.orchestrator.cluster.connection import on_node
from clsweep.streams.dataset import DESCRIPTION, Dataset, cache_path
from clsweep.streams.shards import Pending, Reader, Shard

MOST_ROOM = 0.5
"""The share of a node's memory, and of its free disk, that a copy may take."""


class NodeReader:
    """Reads from the shards until the copy is there, or for good if there can be none."""

    def __init__(self, dataset: Dataset, shards: Reader) -> None:
        self._reader = shards
        node = ray.get_runtime_context().get_node_id()
        self._copying = on_node(node, copy_to_cache, dataset.folder.uri)

    def ask(self, rows: np.ndarray) -> Pending:
        if self._copying and ray.wait([self._copying], timeout=0)[0]:
            try:
                if path := ray.get(self._copying):
                    self._reader = Shard(Dataset.open(Folder.at(path))).ask
            except (OSError, ray.exceptions.RayError) as error:
                print(f"This node has no copy of the data, and reads from the shards: {error}")
            self._copying = None
        return self._reader(rows)


def copy_to_cache(uri: str) -> str | None:
    """Gives the copy's folder, or None if there is no room or it arrived damaged."""
    dataset = Dataset.open(Folder.at(uri))
    size, place = len(dataset) * dataset.image_bytes, cache_path(dataset.id)
    if size > MOST_ROOM * psutil.virtual_memory().total:
        return None
    place.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(f"{place}.lock"):
        if Dataset.cached(dataset.id):
            return str(place)
        if size >= MOST_ROOM * shutil.disk_usage(place.parent).free:
            return None
        (place / DESCRIPTION).unlink(missing_ok=True)
        dataset.copy_to(Folder.at(place))
        return str(place) if Dataset.cached(dataset.id) else None
