"""95 % intervals for accuracies and their differences, in points.

With one repeat they cover the sampling of images alone. With more they are Student's over the repeats, which also
covers training, but never narrower than the sampling of all the images allows.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import stats

Z = float(stats.norm.ppf(0.975))


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def wilson(share: float, count: int) -> tuple[float, float]:
    """Wilson's score interval for `share` per cent of `count`."""
    interval = stats.binomtest(round(share * count / 100), count).proportion_ci(method="wilson")
    return 100 * interval.low, 100 * interval.high


def _widened(values: Sequence[float], low: float, high: float, floor: float) -> Estimate:
    mean = float(np.mean(values))
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values) if len(values) > 1 else 0
    return Estimate(mean, max(min(low, mean - half), floor), min(max(high, mean + half), 100))


def share(shares: np.ndarray, counts: np.ndarray) -> Estimate:
    """From each repeat's per cent, and the count that it is of."""
    return _widened(shares.tolist(), *wilson(np.average(shares, weights=counts), int(counts.sum())), floor=0)


def accuracy(repeats: Sequence[np.ndarray]) -> Estimate:
    """From whether each image of each repeat was right."""
    return share(np.array([100 * right.mean() for right in repeats]), np.array([len(right) for right in repeats]))


def gain(first: Sequence[np.ndarray], second: Sequence[np.ndarray]) -> Estimate:
    """How much more often `first` is right than `second` on the same images (Bonett and Price, 2012)."""
    differences = [one.astype(int) - other for one, other in zip(first, second, strict=True)]
    pooled = np.concatenate(differences)
    count = len(pooled) + 2
    won, lost = (np.sum(pooled == 1) + 1) / count, (np.sum(pooled == -1) + 1) / count
    half = Z * np.sqrt((won + lost - (won - lost) ** 2) / count)
    low, high = 100 * (won - lost - half), 100 * (won - lost + half)
    return _widened([100 * difference.mean() for difference in differences], low, high, floor=-100)
