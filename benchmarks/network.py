"""The bytes that reach a node which joins an empty cluster, and reads CURL's MNIST stream.

The head, with the shards and the bucket, is in one network namespace and the node in another.
Neither reaches any other network. It needs root.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import measure
from clsweep.orchestrator import processes
from tests.buckets import minio_bucket
from tests.ray_cluster import quiet_environment

HEAD, NODE = "10.78.0.1", "10.78.0.2"
WIRING = f"""
ip link set lo up
ip link add to-node type veth peer name wire
ip address add {HEAD}/24 dev to-node
ip link set to-node up
"""
JOINING = f"""
nsenter --net=/proc/$1/ns/net ip link set wire netns $$
ip link set lo up
ip address add {NODE}/24 dev wire
ip link set wire up
exec ray start --block --address={HEAD}:6379 --node-ip-address={NODE} --num-cpus=1
"""


def bytes_sent():
    links = json.loads(
        subprocess.check_output(["ip", "-json", "-stats", "link", "show", "to-node"])
    )
    return links[0]["stats64"]["tx"]["bytes"]


def main(has_copy):
    subprocess.run(["bash", "-ec", WIRING], check=True)
    if not has_copy:  # The node's cache cannot be written.
        Path("node").mkdir()
        Path("node/datasets").touch()
    stream = {"dataset": "mnist", "classes_per_task": 1, "batch_size": 100}
    learner = f"{Path(__file__).with_name('idle.py')}:Idle"
    sweep = {"seeds": 2, "learner": learner, "eval": {"skip": "defaults"}}
    sweep["stream"] = stream | {"batches_per_task": 5000}
    Path("sweep.yaml").write_text(json.dumps(sweep))
    with minio_bucket(HEAD) as bucket:
        os.environ.update(bucket.environment | quiet_environment(Path.cwd()))
        os.environ |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1", "RAY_TMPDIR": str(Path.cwd())}
        Path("ray_bootstrap_config.yaml").write_text((measure.ROOT / "cluster.yaml").read_text())
        quiet = {"stdout": subprocess.DEVNULL, "start_new_session": True}
        head = f"ray start --block --head --node-ip-address={HEAD} --num-cpus=0".split()
        started = [subprocess.Popen([*head, "--include-dashboard=false"], **quiet)]
        try:
            time.sleep(20)
            run = f"run sweep.yaml resources.gpu=0 --out {bucket.uri}/out --address {HEAD}:6379"
            command = [sys.executable, "-m", "clsweep", *run.split()]
            with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as driver:
                next(line for line in driver.stderr if "Waiting for the autoscaler" in line)
                time.sleep(5)
                join = ["unshare", "--net", "bash", "-ec", JOINING, "node", str(os.getpid())]
                own_cache = os.environ | {"CLSWEEP_CACHE": str(Path("node").absolute())}
                started.append(subprocess.Popen(join, env=own_cache, **quiet))
                for line in driver.stderr:
                    if line.endswith("finished\n"):
                        print(f"{line.strip()}: {bytes_sent() / 1e6:.0f} MB so far", flush=True)
        finally:
            for process in started:
                processes.end_session(process.pid)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        measure.clsweep("data", "fetch", "mnist")
        for mode in ("shards", "copy"):
            print(f"From the {mode}:", flush=True)
            apart = ["unshare", "--net", sys.executable, "-m", "benchmarks.network", mode]
            subprocess.run(apart, check=True)
    else:
        with tempfile.TemporaryDirectory(dir="/tmp") as folder:
            os.chdir(folder)
            main(has_copy=sys.argv[1] == "copy")
