import os
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from tests.buckets import minio_bucket
from tests.helpers import Orders

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

SHARED_DATA = Path(__file__).parents[2] / "shared" / "data"


@pytest.fixture(scope="session", autouse=True)
def private_environment(tmp_path_factory):
    """No test reads the user's cache, data, servers or cloud credentials."""
    torch.set_num_threads(1)
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "MLFLOW_", "RAY_"))]:
            patch.delenv(name)
        patch.setenv("CLSWEEP_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("CLSWEEP_DATA", str(tmp_path_factory.mktemp("data")))
        patch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        yield


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def real_data():
    if not SHARED_DATA.is_dir():
        pytest.skip("the real data sets are not beside the checkout")
    return SHARED_DATA


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("cuda") and not torch.cuda.is_available():
            item.add_marker(pytest.mark.skip("no GPU"))


@pytest.fixture
def orders(tmp_path, monkeypatch):
    folder = tmp_path / ".orders"  # Hidden, or the orders would count as the learner's inputs.
    folder.mkdir()
    monkeypatch.setenv("PROBE_ORDERS", str(folder))
    return Orders(folder)


@pytest.fixture
def minio(monkeypatch):
    if not shutil.which("minio"):
        pytest.skip("needs minio")
    with minio_bucket() as bucket:
        for name, value in bucket.environment.items():
            monkeypatch.setenv(name, value)
        yield bucket


@pytest.fixture
def bucket(minio):
    return minio.uri


@pytest.fixture
def no_mirror(monkeypatch):
    """For tests that are not about MLflow, whose process takes seconds to start."""

    class Absent:
        def __init__(self, *_, **__):
            pass

        changed = finish = abandon = __init__

    monkeypatch.setattr("clsweep.orchestrator.driver.run.MirrorClient", Absent)
