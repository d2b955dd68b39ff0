"""Read what format 1 wrote as format 2 has it. No file but the manifest is rewritten.

Format 1 trained each trial by itself, under `trials/TRIAL_ID`. Such a folder now holds earlier
attempts at the trial's training, which scored that one trial.
"""

from dataclasses import dataclass
from typing import Any

from clsweep.orchestrator.scoring.builtin import DEFAULTS
from clsweep.orchestrator.store import curves
from clsweep.orchestrator.store.records import RESULT, Record

TRIALS = "trials"
SCORED = (
    *("task_accuracy", "task_aware_accuracy", "embedding_accuracy"),
    *("prequential_accuracy", "batch_accuracy", "bwt", "forgetting", "fwt"),
    *("cluster_accuracy", "nmi", "ari", "knn_error_3", "knn_error_5", "knn_error_10"),
)
"""Its metrics of scoring. `clusters` was also a size, and counts as the training's."""
LATER_METRICS = ["accuracy", "balanced_accuracy", "average_accuracy", "matched_accuracy"]
"""Default metrics that it did not have. Its trials are finished without them."""
DATA_SETTINGS = ("dataset", "image_size", "channels", "pixel_range", "background")
LABELS_NOTE = "a class has only "


def manifest(plain: dict[str, Any]) -> dict[str, Any]:
    sweep = plain["sweep"]
    configs, run = list(map(_config, sweep["configs"])), sweep["run"] | {"keep": "final"}
    return plain | {"sweep": sweep | {"configs": configs, "run": run}, "added": []}


def _config(plain: dict[str, Any]) -> dict[str, Any]:
    code = dict(plain["code"])
    code["attribute"] = code.pop("class_name")
    columns = {"names": list(DEFAULTS), "own": {}}
    return plain | {"code": code, "columns": columns}


def attempt(plain: dict[str, Any]) -> dict[str, Any]:
    """`attempt.json`, which had the settings but not the whole configuration."""
    sections: dict[str, dict[str, Any]] = {"data": {}, "stream": {}, "learner": {}, "eval": {}}
    for key, value in plain["settings"].items():
        section, _, name = key.partition(".")
        sections["data" if section == "stream" and name in DATA_SETTINGS else section][name] = value
    unknown = {"choices": {}, "resources": {}, "told": ["unknown"], "published": {}}
    code = {"module": "", "class_name": "", "fingerprint": plain["code"]}
    config = sections | unknown | {"label": plain["config"], "data_id": plain["data"], "code": code}
    return plain | {"configs": [_config(config)]}


@dataclass(frozen=True)
class Format1Record(Record):
    trial_id: str
    origin: str
    """The attempt that set its earlier ones aside, if any: MLflow has that for its origin."""

    def _upgraded(self, content: dict[str, Any]) -> dict[str, Any]:
        metrics, notes = content.get("metrics", {}), content.get("notes", [])
        scores = {
            "metrics": {name: value for name, value in metrics.items() if name in SCORED},
            "measured": dict.fromkeys([*SCORED, "clusters"], ""),
            "partial": [],
            "predates": LATER_METRICS,
            "errors": {},
            "notes": [note for note in notes if note.startswith(LABELS_NOTE)],
            "diverged": content.get("diverged"),
        }
        is_one_task = self.name == RESULT and "task_accuracy" in metrics and "bwt" not in metrics
        return content | {
            "origin": self.origin,
            "trained": True,
            "tasks_ended": 1 if is_one_task else None,
            "metrics": {name: value for name, value in metrics.items() if name not in SCORED},
            "notes": [note for note in notes if not note.startswith(LABELS_NOTE)],
            "scores": {self.trial_id: scores},
        }

    def curves(self) -> curves.Curves:
        points = super().curves()[curves.TRAINING]
        return {
            curves.TRAINING: [point for point in points if point.metric not in SCORED],
            self.trial_id: [point for point in points if point.metric in SCORED],
        }

    def details(self) -> dict[str, Any]:
        old = super().details()
        shared = {"classes": old["classes"], "starts": old["starts"]}
        return shared | {"scores": {self.trial_id: figures(old)}}


def figures(scores: dict[str, Any]) -> dict[str, Any]:
    """What the figures show, from a `details.json` or from the `scores` of a checkpoint's state."""
    return {
        "accuracies": list(enumerate(scores["accuracies"])),
        "by_class": scores["by_class"],
        "confusion": scores["confusion"],
    }
