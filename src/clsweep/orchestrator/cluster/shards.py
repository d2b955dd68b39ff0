"""Shard actors. They belong to the driver: in a trial's placement group they could deadlock it."""

from typing import Any

import numpy as np
import ray

from clsweep.files import Folder
from clsweep.streams.dataset import Dataset
from clsweep.streams.shards import Pending, Reader, Shard, join


class ShardActor(Shard):
    def __init__(self, uri: str, number: int, shards: int) -> None:
        super().__init__(Dataset.open(Folder.at(uri)), number, shards)


def shard_name(data_id: str, number: int) -> str:
    return f"shard-{data_id}-{number}"


def start_shards(data_id: str, uri: str, count: int) -> list[Any]:
    """They live as long as the handles, and are rebuilt elsewhere if their process or node dies."""
    options = ray.remote(ShardActor).options
    return [
        options(
            name=shard_name(data_id, number),
            num_cpus=0,
            max_restarts=-1,
            max_task_retries=-1,
            scheduling_strategy="SPREAD",
        ).remote(uri, number, count)
        for number in range(count)
    ]


def shards_reader(dataset: Dataset, count: int) -> Reader:
    def reader(number: int) -> Reader:
        shard = ray.get_actor(shard_name(dataset.id, number))

        def ask(rows: np.ndarray) -> Pending:
            answer: Any = shard.read.remote(rows)
            return lambda: ray.get(answer)

        return ask

    return join(dataset, [reader(number) for number in range(count)])
