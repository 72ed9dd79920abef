"""95 % intervals for accuracies and their differences, in points.

With one repeat they cover the sampling of images alone. With more they are Student's over the repeats, which also
covers training, but never narrower than the sampling of the images allows. Images that repeats have in common count for
less: `overlap` is the share of one repeat's that another has too.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import stats

Z = float(stats.norm.ppf(0.975))


class Estimate(NamedTuple):
    """A value and the ends of its 95 % interval."""

    value: float
    low: float
    high: float


@lru_cache(maxsize=4096)
def wilson(share: float, count: int) -> tuple[float, float]:
    """Wilson's score interval for `share` per cent of `count`."""
    interval = stats.binomtest(round(share * count / 100), count).proportion_ci(method="wilson")
    return 100 * interval.low, 100 * interval.high


def student(values: Sequence[float]) -> Estimate:
    """From one value for each repeat. With one repeat, both ends are NaN."""
    mean = float(np.mean(values))
    half = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values) if len(values) > 1 else np.nan
    return Estimate(mean, mean - half, mean + half)


def widened(values: Sequence[float], low: float, high: float, limits: tuple[float, float]) -> Estimate:
    """Student's interval, stretched to hold `low` and `high`."""
    own = student(values)
    return Estimate(own.value, max(np.nanmin([low, *own]), limits[0]), min(np.nanmax([high, *own]), limits[1]))


def _inflation(repeats: int, overlap: float) -> float:
    """The variance of a mean over all repeats' images, against that for as many different images."""
    return 1 + (repeats - 1) * overlap


def share(shares: np.ndarray, counts: np.ndarray, overlap: float) -> Estimate:
    """From each repeat's per cent, and the count that it is of."""
    count = round(counts.sum() / _inflation(len(counts), overlap))
    return widened(shares.tolist(), *wilson(np.average(shares, weights=counts), count), (0, 100))


def accuracy(repeats: Sequence[np.ndarray], overlap: float = 0) -> Estimate:
    """From whether each image of each repeat was right."""
    return share(
        np.array([100 * right.mean() for right in repeats]), np.array([len(right) for right in repeats]), overlap
    )


def gain(first: Sequence[np.ndarray], second: Sequence[np.ndarray], overlap: float = 0) -> Estimate:
    """How much more often `first` is right than `second` on the same images (Bonett and Price, 2012)."""
    differences = [one.astype(int) - other for one, other in zip(first, second, strict=True)]
    pooled, inflation = np.concatenate(differences), _inflation(len(differences), overlap)
    count = len(pooled) / inflation + 2
    won, lost = ((np.sum(pooled == sign) / inflation + 1) / count for sign in (1, -1))
    half = Z * np.sqrt((won + lost - (won - lost) ** 2) / count)
    low, high = 100 * (won - lost - half), 100 * (won - lost + half)
    return widened([100 * difference.mean() for difference in differences], low, high, (-100, 100))
