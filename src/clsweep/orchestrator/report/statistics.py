"""Means with t intervals, differences paired by seed, and Holm's correction."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from scipy.special import stdtr, stdtrit

CONFIDENCE = 0.95


@dataclass(frozen=True)
class Summary:
    n: int
    mean: float | None = None
    std: float | None = None
    """The sample deviation. With one value there is none, and no interval."""
    ci_low: float | None = None
    ci_high: float | None = None


def summarise(values: Sequence[float]) -> Summary:
    n = len(values)
    if n < 2:
        return Summary(n, *values)
    mean = values[0] if len(set(values)) == 1 else math.fsum(values) / n
    std = math.hypot(*(value - mean for value in values)) / math.sqrt(n - 1)
    half = float(stdtrit(n - 1, (1 + CONFIDENCE) / 2)) * std / math.sqrt(n)
    return Summary(n, mean, std, mean - half, mean + half)


def paired(
    values: Mapping[int, float], baseline: Mapping[int, float]
) -> tuple[Summary, float | None]:
    """The differences at the seeds that both have, and the two-sided p of a paired t-test."""
    difference = summarise(
        [value - baseline[seed] for seed, value in values.items() if seed in baseline]
    )
    if difference.mean is None or not difference.std:  # Differences that never vary have no t.
        return difference, None
    t = difference.mean / difference.std * math.sqrt(difference.n)
    return difference, 2 * float(stdtr(difference.n - 1, -abs(t)))


def holm(p_values: Sequence[float | None]) -> list[float | None]:
    ranked = sorted((p, place) for place, p in enumerate(p_values) if p is not None)
    adjusted: list[float | None] = [None] * len(p_values)
    highest = 0.0
    for rank, (p, place) in enumerate(ranked):
        adjusted[place] = highest = min(1.0, max(highest, (len(ranked) - rank) * p))
    return adjusted
