"""A sweep's experiment in MLflow. Runs are found by tag, since their ids cannot be chosen."""

import contextlib
import re
import shutil
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import mlflow
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from clsweep.files import Folder, cache_folder, digest
from clsweep.orchestrator.mirror.target import ARTIFACTS, DATABASE, database_uri, tracking_server
from clsweep.orchestrator.store.folder import Manifest

ONE_REQUEST = 1000
KEY, SWEEP = "clsweep.key", "sweep_id"


@dataclass
class Run:
    id: str
    artifact_uri: str
    status: str
    tags: dict[str, str]
    has_params: bool = False
    metrics: set[str] = field(default_factory=set)


def legal(name: str) -> str:
    """A key that MLflow takes. Different names stay different."""
    cleaned = re.sub(r"[^\w.\- /]|(?<![^/])[./]|/$", "_", name)
    return (
        name if cleaned == name and 0 < len(name) <= 250 else f"{cleaned[:240]}-{digest(name)[:4]}"
    )


class Runs:
    def __init__(self, manifest: Manifest, local: Path) -> None:
        self.sweep_id, server = manifest.id, tracking_server()
        artifacts = (
            None
            if server and server.startswith(("http", "databricks"))
            else (local / ARTIFACTS).as_uri()
        )
        self.client = MlflowClient(server or _private_database(local))
        experiment = self.client.get_experiment_by_name(manifest.sweep.name)
        if experiment and experiment.lifecycle_stage == "deleted":
            self.client.restore_experiment(
                experiment.experiment_id
            )  # Its name cannot be used again.
        self.experiment = (
            experiment.experiment_id
            if experiment
            else self.client.create_experiment(
                manifest.sweep.name,
                artifacts,
                {"mlflow.experimentKind": "custom_model_development"},
            )
        )
        self.by_key: dict[str, Run] = {}
        for run in self._search():
            if self.by_key.setdefault(run.tags[KEY], run) is not run:
                self.client.delete_run(run.id)  # A request that seemed lost arrived after all.

    def _search(self) -> list[Run]:
        runs, page = [], None
        while page is None or page.token:
            page = self.client.search_runs(
                [self.experiment],
                f"tags.{SWEEP} = '{self.sweep_id}'",
                order_by=["attributes.start_time"],
                page_token=None if page is None else page.token,
            )
            runs += [
                Run(
                    run.info.run_id,
                    run.info.artifact_uri,
                    run.info.status,
                    run.data.tags,
                    bool(run.data.params),
                    set(run.data.metrics),
                )
                for run in page
                if KEY in run.data.tags
            ]
        return runs

    def ensure(
        self, key: str, name: str, tags: Mapping[str, str], started: float | None = None
    ) -> Run:
        """The one run under `key`, with this name and these tags."""
        tags = {KEY: key, SWEEP: self.sweep_id, "mlflow.runName": name[:250], **tags}
        if key not in self.by_key:
            start = int(1000 * (started or time.time()))
            info = self.client.create_run(self.experiment, start, tags, name[:250]).info
            self.by_key[key] = Run(info.run_id, info.artifact_uri, info.status, tags)
        self.log(self.by_key[key], tags=tags)
        return self.by_key[key]

    def discard(self, key: str) -> None:
        self.client.delete_run(self.by_key.pop(key).id)

    def log(
        self,
        run: Run,
        metrics: Iterable[Metric] = (),
        params: Mapping[str, str] = {},
        tags: Mapping[str, str] = {},
    ) -> None:
        """Tags go last, so one can mark what was logged with it as complete."""
        tags = {
            key: value[:5000] for key, value in tags.items() if run.tags.get(key) != value[:5000]
        }
        params = {} if run.has_params else params  # They cannot be changed.
        entries = [Param(legal(key), value[:6000]) for key, value in params.items()]
        metrics, marks = list(metrics), [RunTag(*tag) for tag in tags.items()]
        if len(metrics) + len(entries) + len(marks) > ONE_REQUEST:  # Else they would go first.
            self.client.log_batch(run.id, metrics, entries, synchronous=True)
            metrics, entries = [], []
        self.client.log_batch(run.id, metrics, entries, marks, synchronous=True)
        run.has_params |= bool(params)
        run.tags = run.tags | tags

    def set_status(self, run: Run, status: str, ended: float | None = None) -> None:
        if status == "RUNNING" != run.status:
            self.client.update_run(run.id, status)
        elif status != run.status:
            self.client.set_terminated(run.id, status, int(1000 * (ended or time.time())))
        run.status = status

    @contextlib.contextmanager
    def artifacts(self, run: Run) -> Iterator[Path]:
        """A folder whose files become the run's artifacts."""
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder)
            # The client's own method would first read the whole run back.
            store = get_artifact_repository(run.artifact_uri, self.client.tracking_uri)
            store.log_artifacts(folder)


def _private_database(local: Path) -> str:
    """The private database, begun afresh after a move, since its artifacts' paths are absolute."""
    database, place = local / DATABASE, local / ARTIFACTS / "place.txt"
    if not database.exists() or not place.exists() or place.read_bytes() != bytes(local):
        shutil.rmtree(local / ARTIFACTS, ignore_errors=True)
        if database.exists():
            database.replace(database.with_suffix(".old.db"))  # It may hold the user's own notes.
        Folder.at(local).write(DATABASE, _empty_database())
        Folder.at(place.parent).write(place.name, bytes(local))
    return database_uri(local)


def _empty_database() -> bytes:
    """MLflow takes seconds to make its tables, and a kill meanwhile would leave half of them."""
    cache, name = Folder.at(cache_folder() / "mlflow"), f"empty-{mlflow.__version__}.db"
    if not cache.has(name):
        with tempfile.TemporaryDirectory() as scratch:
            with contextlib.chdir(scratch):
                MlflowClient(database_uri(Path(scratch))).search_experiments()
            cache.write(name, Path(scratch, DATABASE).read_bytes())
    return cache.read(name)
