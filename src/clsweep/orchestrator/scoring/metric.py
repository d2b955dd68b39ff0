"""What a metric is. Ours and the user's are the same kind of object."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Literal, get_args

if TYPE_CHECKING:
    from clsweep.orchestrator.scoring.evaluation import Evaluation

Better = Literal["higher", "lower"]
Moment = Literal["end", "task ends", "evaluations", "batches"]


class States(IntEnum):
    """Which of a learner's states are needed, or at hand. Each includes those before it."""

    NONE = 0
    FINAL = 1
    TASK_ENDS = 2
    ALL = 3
    """Those within tasks too, which exist only during training."""


@dataclass(frozen=True, kw_only=True)
class MetricInfo:
    """All about a metric but its code."""

    name: str
    better: Better | None = None
    at: Moment = "end"
    """When it is measured. At `batches`, that is on a batch before it is learnt."""
    is_combined: bool = False
    """Whether its value comes from all its measurements. If not, they are its curve."""
    needs_labels: bool = False
    """If so, it is absent on data without labels."""
    decimals: int | None = None

    @property
    def sign(self) -> int:
        """1 if higher is better, -1 if lower is, and 0 if neither."""
        return {"higher": 1, "lower": -1, None: 0}[self.better]

    def states_measured(self, per_task: int) -> States:
        """The states at which it is measured, with `per_task` evaluations in each task."""
        if self.at == "batches" or (self.at == "evaluations" and per_task > 1):
            return States.ALL
        if self.at == "task ends" or (self.at == "evaluations" and per_task == 1):
            return States.TASK_ENDS
        return States.FINAL

    def states_needed(self, per_task: int) -> States:
        """The states without which it has no value. A curve can do with its last point."""
        if self.is_combined or self.at == "batches":
            return self.states_measured(per_task)
        return States.FINAL


@dataclass(frozen=True, kw_only=True)
class Metric(MetricInfo):
    measure: Callable[[Evaluation], Any]
    """Gives a number, or None where it is undefined. With `combine`, any plain value."""
    combine: Callable[[list[Any]], Any] | None = None
    """From the measurements that were defined, in order, to a number or None."""

    def __call__(self, test: Evaluation) -> Any:
        return self.measure(test)

    def info(self) -> MetricInfo:
        return MetricInfo(**{one.name: getattr(self, one.name) for one in fields(MetricInfo)})


def metric(
    *,
    better: Better | None,
    at: Moment = "end",
    combine: Callable[[list[Any]], Any] | None = None,
    needs_labels: bool = False,
    decimals: int | None = None,
) -> Callable[[Callable[[Evaluation], Any]], Metric]:
    """Make a metric of a function that takes an `Evaluation`. It gets the function's name.

        @clsweep.metric(better="higher")
        def spread(test):
            return test.embeddings.std()

    better: "higher", "lower", or None if it ranks nothing.
    at: "end", "task ends", "evaluations", or "batches" before they are learnt.
    combine: makes the value from the list of all measurements. Without it the last is the value,
        and all of them are a curve.
    needs_labels: leave it out on data without labels.
    decimals: for tables.
    """
    if better not in (*get_args(Better), None):
        raise ValueError(f'better is "higher", "lower" or None, not {better!r}')
    if at not in get_args(Moment):
        raise ValueError(f"at is one of {', '.join(map(repr, get_args(Moment)))}, not {at!r}")
    if decimals is not None and (type(decimals) is not int or not 0 <= decimals <= 17):
        raise ValueError(f"decimals is a whole number from 0 to 17, not {decimals!r}")

    def make(measure: Callable[[Evaluation], Any]) -> Metric:
        return Metric(
            name=measure.__name__,
            better=better,
            at=at,
            is_combined=combine is not None,
            needs_labels=needs_labels,
            decimals=decimals,
            measure=measure,
            combine=combine,
        )

    return make
