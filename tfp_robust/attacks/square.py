"""The L-infinity Square Attack (Andriushchenko et al., 2020, https://arxiv.org/abs/1912.00049). It sees only scores."""

from bisect import bisect_left
from typing import ClassVar

import numpy as np

from tfp_robust.attacks.queries import query
from tfp_robust.core.attack import Attack
from tfp_robust.core.options import Count, Share, options
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.threat import Threat

HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)
"""The queries, out of 10,000, after which the square's area halves."""


def stripes(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Whether each value of images of this `shape` starts above the clean one, the same all down a column."""
    return np.broadcast_to(rng.random((shape[0], 1, *shape[2:])) < 0.5, shape)


def squares(
    rng: np.random.Generator, shape: tuple[int, ...], area: float, spent: int, queries: int
) -> tuple[tuple, np.ndarray]:
    """An index of one square in each image, after `spent` of the `queries`, and whether each channel goes up there."""
    count, height, width, channels = shape
    area /= 2 ** bisect_left(HALVINGS, spent * 10_000 // queries)
    side = max(min(round((area * height * width) ** 0.5), height - 1, width - 1), 1)
    rows, columns = (rng.integers(n - side + 1, size=(count, 1)) + np.arange(side) for n in (height, width))
    square = np.arange(count)[:, None, None], rows[:, :, None], columns[:, None, :]
    return square, rng.random((count, 1, 1, channels)) < 0.5


@options
class Square(Attack):
    """Random search over corners of the budget, from vertical stripes. Every image gets every query."""

    queries: Count = 1000
    area: Share = 0.8  # the first square's share of the image

    uses_gradients: ClassVar[bool] = False

    def __call__(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat, *, seed: int = 0
    ) -> np.ndarray:
        if threat.norm != "linf":
            raise ValueError("Square is an L-infinity attack; DirectSquare also works in L2")
        rng = np.random.default_rng(seed)
        high, low = threat.project(images + 1, images), threat.project(images - 1, images)
        best = np.where(stripes(rng, images.shape), high, low)
        best_margin = query(predictor, best, labels)
        for spent in range(self.queries - 1):
            square, up = squares(rng, images.shape, self.area, spent, self.queries)
            # A square that would change nothing is turned over, so as not to waste the query.
            up ^= (np.where(up, high[square], low[square]) == best[square]).all(axis=(1, 2, 3), keepdims=True)
            candidate = best.copy()
            candidate[square] = np.where(up, high[square], low[square])
            candidate_margin = query(predictor, candidate, labels)
            better = candidate_margin < best_margin
            best[better], best_margin[better] = candidate[better], candidate_margin[better]
        return best
