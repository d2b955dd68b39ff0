"""The drift test that makes KIERA deeper: Hoeffding bounds on the extractor's features."""

import math
from typing import Literal

from torch import Tensor

Verdict = Literal["stable", "warning", "drift"]
ALPHA_CUT, ALPHA_DRIFT, ALPHA_WARNING = 0.001, 0.001, 0.005


def judge(features: Tensor) -> Verdict:
    """Whether the early rows of `features` come from another distribution than the late ones."""
    rows, mean = len(features), features.mean(0)

    def margin(count: int) -> float:
        return math.sqrt(math.log(1 / ALPHA_CUT) / (2 * count))

    for cut in (rows // 4, rows // 2, 3 * rows // 4):
        early = features[:cut].mean(0)
        if cut and mean.mean() + margin(rows) <= early.mean() + margin(cut):
            break
    else:
        return "stable"

    gap, span = (early - mean).abs().mean(), (features.amax(0) - features.amin(0)).mean()

    def reaches(alpha: float) -> bool:
        # Features that never vary have a gap and a bound of 0, which is no drift.
        bound = span * math.sqrt((rows - cut) / (2 * cut * rows) * math.log(1 / alpha))
        return bool(span > 0 and gap >= bound)

    return "drift" if reaches(ALPHA_DRIFT) else "warning" if reaches(ALPHA_WARNING) else "stable"
