"""Where the mirror is, and how MLflow is kept quiet."""

import os
import re
from pathlib import Path
from urllib.parse import quote

QUIET = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_LOGGING_LEVEL": "ERROR",
    # MLflow would retry for minutes, and a retried POST can make a second run.
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
}
"""The environment of any process that imports MLflow."""
DATABASE = "mlflow.db"
ARTIFACTS = "mlflow-artifacts"


def tracking_server() -> str | None:
    """The user's own server or database, if they have named one."""
    return os.environ.get("MLFLOW_TRACKING_URI") or None


def database_uri(local: Path) -> str:
    return f"sqlite:///{quote(str(local / DATABASE))}"


def without_credentials(text: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", text)
