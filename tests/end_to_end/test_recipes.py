"""The recipes for AWS and Kubernetes, and what differs between machines."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import jsonschema
import pytest
import torch
from ray.autoscaler._private.kuberay.node_provider import KubernetesHttpApiClient
from ruamel.yaml import YAML

import clsweep
from clsweep.errors import InputError
from clsweep.orchestrator import submitted
from clsweep.orchestrator.cluster import autoscaling
from clsweep.orchestrator.training.runtime import can_use_a_gpu
from tests.helpers import (
    ROOT,
    SMALL_KIERA,
    assert_mirrored,
    invoke,
    outcome,
    run_here,
    states,
    sweep,
)

pytestmark = pytest.mark.usefixtures("no_mirror")


def manifest(kind):
    return YAML(typ="safe").load(ROOT / f"kubernetes/{kind}.yaml")


def closed(schema):
    """Kubernetes drops a field that its schema lacks, so that is an error here."""
    if not isinstance(schema, dict):
        return schema
    schema = {key: closed(value) for key, value in schema.items()}
    return schema | {"additionalProperties": False} if "properties" in schema else schema


@pytest.mark.skipif("KUBERAY_CRDS" not in os.environ, reason="needs the folder of KubeRay's CRDs")
@pytest.mark.parametrize("kind", ["raycluster", "rayjob"])
def test_a_manifest_fits_kuberays_schema(kind):
    crd = YAML(typ="safe").load(Path(os.environ["KUBERAY_CRDS"], f"ray.io_{kind}s.yaml"))
    (version,) = (one for one in crd["spec"]["versions"] if one["name"] == "v1")
    schema = jsonschema.Draft4Validator(closed(version["schema"]["openAPIV3Schema"]))
    schema.validate(found := manifest(kind))
    assert not schema.is_valid(found | {"spec": found["spec"] | {"rayVerson": "2"}})


def test_both_manifests_have_a_token_and_the_images_version_of_ray():
    cluster = manifest("raycluster")["spec"]
    assert manifest("rayjob")["spec"]["rayClusterSpec"] == cluster
    assert cluster["authOptions"] == {"mode": "token"}
    assert f"ray:{cluster['rayVersion']}-" in (ROOT / "kubernetes/Dockerfile").read_text()


def test_kuberays_worker_groups_are_learnt(monkeypatch):
    cluster = manifest("raycluster") | {"metadata": {"name": "ours", "namespace": "lab"}}
    monkeypatch.setattr(
        KubernetesHttpApiClient, "get", lambda _, at: {"rayclusters/ours": cluster}[at]
    )
    monkeypatch.setenv("RAY_CLUSTER_NAMESPACE", "lab")
    monkeypatch.setenv("RAY_CLUSTER_NAME", "ours")
    nodes = autoscaling.possible_nodes(autoscaling.configuration())
    assert [(node["CPU"], node["GPU"]) for node in nodes] == [(4, 1)] * 8
    cluster["spec"]["workerGroupSpecs"][0]["maxReplicas"] = 2**31 - 1
    assert len(list(autoscaling.possible_nodes(autoscaling.configuration()))) == 1000
    monkeypatch.setenv("RAY_CLUSTER_NAME", "hidden")
    assert autoscaling.configuration() is None


def test_a_staged_sweep_runs_by_the_rayjobs_command_without_its_files():
    run_here(sweep(), out="plain")
    words = shlex.split(invoke("stage", "sweep.yaml", "--out", "out")[1])
    entrypoint = manifest("rayjob")["spec"]["entrypoint"]
    assert words == shlex.split(entrypoint.replace("s3://BUCKET/PATH", str(Path("out").resolve())))
    assert states() == ["pending"] * 2
    Path("probe.py").unlink()
    invoke(*words[1:3], "--in-process")
    assert outcome("out") == outcome("plain")


def test_a_first_boot_waits_for_apt():
    stand_ins = 'sleep() { :; }; sudo() { echo "$2"; ((++calls > 2)); }; '
    first = YAML(typ="safe").load(ROOT / "cluster.yaml")["setup_commands"][0]
    said = subprocess.check_output(["bash", "-c", stand_ins + first], text=True)
    assert said.split() == ["update", "update", "update", "install"]


@pytest.mark.parametrize(
    ("uri", "sent"),
    [
        ("https://mlflow.lab:5000/a", "https://mlflow.lab:5000/a"),
        ("https://hunter2@mlflow.lab", "https://mlflow.lab"),
        ("postgresql://me:hun@/t?er2@db/runs", "postgresql://me@db/runs"),
        (
            "postgresql://db/runs?password=hunter2&sslmode=require",
            "postgresql://db/runs?sslmode=require",
        ),
        ("databricks", "databricks"),
        ("sqlite:///mine.db", None),
    ],
)
def test_a_job_is_sent_addresses_and_no_secrets(uri, sent, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "hunter2")
    assert json.loads(submitted.packed()) == ({"MLFLOW_TRACKING_URI": sent} if sent else {})


def test_the_clusters_own_addresses_win(monkeypatch):
    sent = {"AWS_REGION": "laptop", "AWS_ENDPOINT_URL": "http://s3.lab"}
    monkeypatch.setattr(os, "environ", {"AWS_REGION": "own", submitted.CARRIER: json.dumps(sent)})
    submitted.adopt()
    assert (os.environ["AWS_REGION"], os.environ["AWS_ENDPOINT_URL"]) == ("own", "http://s3.lab")
    assert submitted.adopted() == {"AWS_ENDPOINT_URL": "http://s3.lab"}


@pytest.mark.parametrize(
    ("uri", "remedy"),
    [
        ("postgresql+psycopg2://me:hunter2@127.0.0.1/runs", "pip install psycopg2-binary"),
        ("databricks", "Set run.experiment"),
    ],
)
def test_an_mlflow_that_can_never_work_is_refused_before_any_trial(uri, remedy, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg2", None)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    with pytest.raises(InputError, match=remedy):
        run_here(sweep())
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("builds", "capability", "is_usable"),
    [
        (["sm_75", "sm_80", "sm_90"], (8, 9), True),
        (["sm_75", "sm_80", "sm_90"], (6, 1), False),
        (["sm_75", "sm_80", "sm_90"], (12, 0), False),
        (["sm_90", "compute_90"], (12, 0), True),
        (["sm_100", "sm_120"], (12, 1), True),
    ],
)
def test_a_gpu_counts_only_if_torch_has_kernels_for_it(builds, capability, is_usable, monkeypatch):
    answers = {"is_available": True, "device_count": 1, "get_arch_list": builds}
    for name, answer in (answers | {"get_device_capability": capability}).items():
        monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)
    assert can_use_a_gpu() == is_usable


def test_windows_is_pointed_to_wsl():
    program = "import sys; sys.platform = 'win32'; import clsweep"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode and len(done.stderr.splitlines()) == 1 and "WSL" in done.stderr


def with_own_mounts(mounts, *command, **options):
    apart = ["unshare", "--mount", "sh", "-ec", f'{mounts}; exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*apart, "true"]).returncode:
        pytest.skip("needs the right to make a mount namespace")
    done = subprocess.run([*apart, *command], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.slow
def test_it_runs_from_a_read_only_install_with_no_writable_home():
    install = shlex.quote(str(Path(clsweep.__file__).parent))
    Path("home").mkdir()
    mounts = f"mount --bind -o ro {install} {install}; mount -t tmpfs -o ro none home"
    environment = {
        name: os.environ.get(name, "") for name in ("PATH", "PYTHONPATH", "CLSWEEP_CACHE")
    }
    run = ["-m", "clsweep", "run", sweep(learner=SMALL_KIERA, seeds=1), "--out", "out"]
    with_own_mounts(mounts, sys.executable, *run, env=environment | {"HOME": f"{Path.cwd()}/home"})
    assert states() == ["finished"]
    assert_mirrored("out")


@pytest.mark.slow
@pytest.mark.parametrize(("quota", "cores"), [(1, 2), (64, 1)])
def test_a_private_ray_has_the_smaller_of_quota_and_affinity(quota, cores):
    limits = "/sys/fs/cgroup"
    mounts = f"mount -t tmpfs none {limits}; echo {quota}00000 100000 > {limits}/cpu.max"
    allowed = ",".join(map(str, sorted(os.sched_getaffinity(0))[:cores]))
    run = f"{sys.executable} -m clsweep run {sweep(resources={'cpu': 2, 'gpu': 0})} 2>&1 || true"
    done = with_own_mounts(mounts, "taskset", "--cpu-list", allowed, "sh", "-c", run)
    assert "they have 1 CPU" in done.stdout
