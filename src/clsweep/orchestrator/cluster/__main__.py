"""The driver's child process that owns Ray.

Ray takes over signals, the environment and standard output, and ends its process when the cluster
dies. Here all that is contained, and the driver can start it again.
"""

import os
import signal
import sys
import threading
import time
from collections import deque
from multiprocessing.connection import Connection
from pathlib import Path
from queue import SimpleQueue
from typing import Any

import ray

from clsweep.errors import InputError
from clsweep.orchestrator import processes
from clsweep.orchestrator.cluster import connection, learners, shards, tuning
from clsweep.orchestrator.training.job import Job

SAVE_SECONDS = 10
"""For trials whose nodes outlive the head. When this process ends, Ray kills its actors."""


def main(line: Connection) -> None:
    # `scancel` and pre-emption send SIGTERM to every process. A private Ray's inherit this mask,
    # and so outlast it until the trials have saved and the driver ends them.
    signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
    address, scratch = line.recv()
    packs: deque[list[Job]] = deque()
    beginning: SimpleQueue[tuple[str, int]] = SimpleQueue()
    threading.Thread(target=_listen, args=(line, beginning, packs, scratch), daemon=True).start()
    if not address:
        connection.connect(None, Path(scratch))
    folder, shard_count = beginning.get()
    try:
        if address:
            connection.connect(address, Path(scratch))
        processes.outlast_sigterm()  # Ray has just installed a handler of its own.
        if address:
            connection.check_folder_is_shared(folder)
        line.send(connection.capacity(address))
    except InputError as error:
        line.send(error)
        return
    reading = {"shards": shard_count, "is_joined": bool(address)}
    tuning.tune_for_ever(packs, reading, line.send, Path(scratch))


def _listen(
    line: Connection, beginning: SimpleQueue[tuple[str, int]], packs: deque[list[Job]], scratch: str
) -> None:
    serving: dict[str, list[Any]] = {}
    try:
        while True:
            match line.recv():
                case ("begin", folder, shard_count, log):
                    with log.open("ab") as output:  # Until now, there may have been no folder.
                        os.dup2(output.fileno(), sys.stdout.fileno())
                        os.dup2(output.fileno(), sys.stderr.fileno())
                    beginning.put((folder, shard_count))
                case list() as pack:
                    for job in pack:
                        if (data_id := job.work.config.data_id) not in serving:
                            serving[data_id] = shards.start_shards(data_id, job.data, shard_count)
                    packs.append(pack)
                case ("release", data_id):
                    for shard in serving.pop(data_id, []):
                        ray.kill(shard)
                case "stop":
                    threading.Thread(
                        target=_end_with_the_head, args=(scratch,), daemon=True
                    ).start()
                    learners.ask_all_to_stop()
    finally:  # The driver has finished, or was killed.
        _end(scratch)


def _end_with_the_head(scratch: str) -> None:
    """The signal that stops the run may have ended a joined cluster too."""
    connection.wait_until_the_head_is_gone()
    time.sleep(SAVE_SECONDS)
    _end(scratch)


def _end(scratch: str) -> None:
    processes.end_session(os.getpid(), scratch)
    os._exit(0)


if __name__ == "__main__":
    main(Connection(int(sys.argv[1])))
