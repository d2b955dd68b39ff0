"""Choose, sort and compare rows. Every format prints the one table that results."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from clsweep.errors import InputError, suggest
from clsweep.orchestrator.report import catalogue, statistics
from clsweep.orchestrator.report.results import Row
from clsweep.orchestrator.report.statistics import Summary
from clsweep.orchestrator.scoring.builtin import COSTS, in_order
from clsweep.orchestrator.scoring.metric import MetricInfo
from clsweep.orchestrator.sweep.config import spell
from clsweep.orchestrator.sweep.selection import matches

PICKED_ON_TEST = "The best of {} configurations is picked on the test images, which flatters it."
PUBLISHED = "Published figures are the authors', and their ± is a population deviation."


@dataclass(frozen=True)
class Choices:
    metrics: Sequence[str] = ()
    every_metric: bool = False
    """With no `metrics`: all that there are, and not only the few that matter most."""
    where: Sequence[str] = ()
    sort: str | None = None
    baseline: str | None = None


@dataclass(frozen=True)
class Difference:
    summary: Summary
    p: float | None
    p_holm: float | None


@dataclass
class Line:
    row: Row
    cells: dict[str, Summary]
    notes: list[str]
    differences: dict[str, Difference] = field(default_factory=dict)

    def mean(self, metric: str) -> float | None:
        return statistics.summarise(list(self.row.values(metric).values())).mean


@dataclass
class Table:
    metrics: list[str]
    lines: list[Line]
    baseline: str | None = None
    is_ranked: bool = False

    @cached_property
    def _own_metrics(self) -> dict[str, MetricInfo]:
        columns = (line.row.config.columns for line in self.lines)
        return {name: metric.info for one in columns for name, metric in one.own.items()}

    def info(self, metric: str) -> MetricInfo:
        return self._own_metrics.get(metric) or catalogue.info(metric)

    @property
    def title(self) -> str:
        return ", ".join(dict.fromkeys(line.row.sweep for line in self.lines))

    @property
    def splits(self) -> list[str]:
        return sorted({line.row.config.eval["split"] for line in self.lines})

    @property
    def caption(self) -> str:
        return f"Mean ± sample deviation over seeds, on the {' and '.join(self.splits)} images."

    def warnings(self, marks_best: bool = False) -> list[str]:
        is_picked = (self.is_ranked or marks_best) and len(self.lines) > 1 and "test" in self.splits
        published = any(set(line.row.config.published) & set(self.metrics) for line in self.lines)
        warnings = [PUBLISHED] if published else []
        if is_picked:
            warnings.append(PICKED_ON_TEST.format(len(self.lines)))
        return warnings


def by_benchmark(lines: list[Line]) -> list[list[Line]]:
    """The lines with all their seeds, grouped by the images that they are scored on."""
    groups: dict[tuple[str, str], list[Line]] = {}
    for line in lines:
        if line.row.is_complete:
            config = line.row.config
            groups.setdefault((config.data["dataset"], config.eval["split"]), []).append(line)
    return list(groups.values())


def winners(rivals: list[Line], metric: MetricInfo) -> list[Line]:
    """Those tied for the best mean, among those that have the metric at every seed."""
    lines = [line for line in rivals if len(line.row.values(metric.name)) == len(line.row.seeds)]
    if not lines or not metric.better or why_unrankable(lines, metric.name):
        return []
    scores = [metric.sign * (line.mean(metric.name) or 0) for line in lines]
    top = max(scores)
    return [line for line, score in zip(lines, scores, strict=True) if score == top]


def why_unrankable(lines: list[Line], metric: str) -> str | None:
    counts = (
        [count for line in lines if (count := line.mean("clusters"))]
        if metric == "cluster_accuracy"
        else []
    )
    if counts and max(counts) > catalogue.COMPARABLE_CLUSTERS * min(counts):
        return (
            "cluster_accuracy rises with the number of clusters, which goes from "
            f"{min(counts):.0f} to "
            f"{max(counts):.0f} here. Rank by nmi, or narrow the rows with --where."
        )
    if len({line.row.config.eval["split"] for line in lines}) > 1:
        return (
            "Some rows are scored on test images and some on validation images. Narrow them with "
            "--where."
        )
    return None


def build(rows: list[Row], choices: Choices) -> Table:
    """Raises InputError for a metric or configuration that is not there."""
    baseline = _one(rows, choices.baseline) if choices.baseline else None
    for pattern in choices.where:
        if not (kept := [row for row in rows if matches(pattern, _words(row))]):
            raise InputError(
                f"--where: nothing matches {pattern!r}. {suggest(pattern, (r.label for r in rows))}"
            )
        rows = kept
    if baseline and not any(row is baseline for row in rows):
        rows = [baseline, *rows]
    metrics = _metrics(rows, choices)
    lines = [
        Line(
            row,
            {name: statistics.summarise(list(row.values(name).values())) for name in metrics},
            row.notes(),
        )
        for row in rows
    ]
    table = Table(metrics, lines, baseline.label if baseline else None)
    if len(table.splits) > 1:
        for line in lines:
            line.notes.append(f"on the {line.row.config.eval['split']} images")
    if baseline:
        _compare(table, baseline)
    if metric := choices.sort:
        if reason := why_unrankable(lines, metric):
            raise InputError(reason)
        sign = table.info(metric).sign or -1
        lines.sort(key=lambda line: (line.mean(metric) is None, -sign * (line.mean(metric) or 0)))
        table.is_ranked = bool(table.info(metric).better)
    return table


def _words(row: Row) -> str:
    """A row answers to its label, and to any of its settings as `learner.lr=0.001`."""
    return " ".join(
        [row.label, *(f"{key}={spell(value)}" for key, value in row.config.settings().items())]
    )


def _one(rows: list[Row], name: str) -> Row:
    found = [row for row in rows if row.label == name] or [
        row for row in rows if matches(name, _words(row))
    ]
    if len(found) != 1:
        labels = [row.label for row in found or rows]
        cause = f"{len(found)} configurations match" if found else "no configuration is"
        raise InputError(f"--baseline: {cause} {name!r}. {suggest('' if found else name, labels)}")
    return found[0]


def _metrics(rows: list[Row], choices: Choices) -> list[str]:
    present = {name for row in rows for name in row.metrics}
    named = {name for row in rows for name in row.config.columns.named}
    for name in filter(None, (*choices.metrics, choices.sort)):
        if name not in {*present, *named, *catalogue.METRICS}:
            raise InputError(
                f"There is no metric {name!r}. "
                f"{suggest(name, in_order(present) or catalogue.METRICS)}"
            )
    if choices.metrics:
        chosen = list(choices.metrics)
    elif choices.every_metric:
        chosen = in_order(present or set(catalogue.HEADLINE))
    else:
        wanted = {name for row in rows for name in row.config.published} or set(catalogue.HEADLINE)
        if len({row.config.learner["name"] for row in rows}) > 1:
            wanted |= {"updates", "task_accuracy"}  # A comparison of learners states their budgets.
        wanted |= named - {"batch_accuracy"}
        scores = (present & wanted) - set(COSTS)
        if present and not any(name in named or catalogue.info(name).better for name in scores):
            wanted |= set(COSTS)
        chosen = in_order(wanted & present if present else wanted)
    chosen = list(dict.fromkeys([*chosen, *filter(None, [choices.sort])]))
    if "cluster_accuracy" in chosen and "clusters" not in chosen:
        chosen.insert(chosen.index("cluster_accuracy") + 1, "clusters")
    return chosen


def _compare(table: Table, baseline: Row) -> None:
    """Holm's correction runs over the configurations, for each metric apart."""
    lines = []
    for line in table.lines:
        if line.row.config.stream_id != baseline.config.stream_id:
            line.notes.append("not paired, since its stream is not the baseline's")
        elif line.row is not baseline:
            lines.append(line)
    for metric in table.metrics:
        tests = [
            statistics.paired(line.row.values(metric), baseline.values(metric)) for line in lines
        ]
        for line, (summary, p), adjusted in zip(
            lines, tests, statistics.holm([p for _, p in tests]), strict=True
        ):
            if summary.n:
                line.differences[metric] = Difference(summary, p, adjusted)
