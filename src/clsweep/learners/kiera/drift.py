"""The drift test that makes KIERA deeper: Hoeffding bounds on the extractor's features."""

import math
from typing import Literal

from torch import Tensor

Status = Literal["stable", "warning", "drift"]

ALPHA_CUT = 0.001
"""The significance level for finding the cutting point: the paper's alpha."""
ALPHA_DRIFT = 0.001
"""For a drift: alpha_d."""
ALPHA_WARNING = 0.005
"""For a warning: alpha_w."""


def detect(features: Tensor) -> Status:
    """Test whether the early rows of `features` (N, F) are distributed unlike the whole.

    1. Find the cutting point, where the early rows end. Without one, the stream is stable.
    2. Take the gap between the early rows' mean and the mean of all, averaged over features.
    3. Compare it with the Hoeffding bounds for a drift and for a warning.
    """
    rows, mean = len(features), features.mean(0)
    cut = _cutting_point(features, mean)
    if cut is None:
        return "stable"
    gap = (features[:cut].mean(0) - mean).abs().mean()
    span = (features.amax(0) - features.amin(0)).mean()
    if span == 0:  # Features that never vary would reach their bound of 0.
        return "stable"

    def bound(alpha: float) -> Tensor:
        return span * math.sqrt((rows - cut) / (2 * cut * rows) * math.log(1 / alpha))

    if gap >= bound(ALPHA_DRIFT):
        return "drift"
    if gap >= bound(ALPHA_WARNING):
        return "warning"
    return "stable"


def _cutting_point(features: Tensor, mean: Tensor) -> int | None:
    """The first of N/4, N/2 and 3N/4 rows whose mean has an upper bound as high as that of all.

    `features` is (N, F), and `mean` (F,) is their mean.
    """
    rows = len(features)

    def upper_bound(means: Tensor, count: int) -> Tensor:
        return means.mean() + math.sqrt(math.log(1 / ALPHA_CUT) / (2 * count))

    for cut in (rows // 4, rows // 2, 3 * rows // 4):
        if cut and upper_bound(features[:cut].mean(0), cut) >= upper_bound(mean, rows):
            return cut
    return None
