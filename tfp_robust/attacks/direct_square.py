"""The Square Attack for a model that is attacked itself: it copes with noisy scores, and works in L2 too."""

from typing import ClassVar

import numpy as np

from tfp_robust.attacks.queries import query
from tfp_robust.attacks.square import squares, stripes
from tfp_robust.core.attack import Attempts, ResumableAttack
from tfp_robust.core.options import Count, Share, options
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.regions import per_image
from tfp_robust.core.threat import Threat

ROUND = 10
"""Queries between two fresh scorings of the best image."""

L2_STEP = 0.25
"""The length of a square in L2, as a share of the budget."""


@options
class DirectSquare(ResumableAttack):
    """Plain random search (https://arxiv.org/abs/1912.00049) sticks on a noisy model, at the first lucky score.

    Here each round scores the best image anew, and all queries of a round see the same draws where the predictor's
    noise follows its seed.
    """

    queries: Count = 500
    area: Share = 0.8  # the first square's share of the image
    stop: bool = True  # leave an image once the goal is reached

    uses_gradients: ClassVar[bool] = False

    @property
    def effort(self) -> int:
        return self.queries

    def start(self, attempts: Attempts, threat: Threat, seed: int) -> np.ndarray:
        up = stripes(np.random.default_rng([seed, 0]), attempts.images.shape)
        return _placed(threat.unit(np.where(up, np.float32(1), np.float32(-1))), attempts)

    def improve(
        self, predictor: Predictor, attempts: Attempts, points: np.ndarray, threat: Threat, effort: int, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        rng, patterns = np.random.default_rng([seed, 1]), threat.unit(points - attempts.images)
        rows, gaps = np.arange(len(points)), np.full(len(points), np.inf)

        def ask(pattern: np.ndarray, of: Attempts, draws: int) -> np.ndarray:
            if predictor.varies(points):
                predictor.reseed(draws)
            return query(predictor, _placed(pattern, of), of.labels, goal=threat.goal)

        for first in range(0, effort, ROUND):
            draws = int(rng.integers(2**31))
            gaps[rows] = ask(patterns[rows], attempts.take(rows), draws)
            if not len(rows := rows[~(threat.goal.reached(gaps[rows]) & self.stop)]):
                break
            pattern, best, left = patterns[rows], gaps[rows], attempts.take(rows)
            for spent in range(first + 1, min(first + ROUND, effort)):
                candidate = self._propose(pattern, threat, rng, spent, effort)
                found = ask(candidate, left, draws)
                better = found < best
                pattern[better], best[better] = candidate[better], found[better]
            patterns[rows], gaps[rows] = pattern, best
        return _placed(patterns, attempts), gaps

    def _propose(
        self, pattern: np.ndarray, threat: Threat, rng: np.random.Generator, spent: int, queries: int
    ) -> np.ndarray:
        square, up = squares(rng, pattern.shape, self.area, spent, queries)
        candidate = pattern.copy()
        if threat.norm == "linf":
            up ^= (up == (pattern[square] > 0)).all(axis=(1, 2, 3), keepdims=True)  # or the query would be wasted
            candidate[square] = np.where(up, 1, -1)
            return candidate
        candidate[square] += np.where(up, L2_STEP, -L2_STEP) / pattern[square][0].size ** 0.5
        return threat.unit(candidate)


def _placed(patterns: np.ndarray, attempts: Attempts) -> np.ndarray:
    """The images with these changes of size one, each scaled to its budget."""
    return np.clip(attempts.images + per_image(attempts.budgets) * patterns, 0, 1)
