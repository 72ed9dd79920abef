"""The Square Attack for a model that is attacked itself: it copes with noisy scores, and works in L2 too."""

from collections.abc import Sequence

import numpy as np

from tfp_robust.attacks.objectives import look
from tfp_robust.attacks.square import Square
from tfp_robust.core.options import Count, options
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.threat import Submit, Threat, per_image

ROUND = 10
"""Queries between two fresh looks at the best image."""

L2_STEP = 0.25
"""The length of a square in L2, as a share of the budget."""


@options
class DirectSquare(Square):
    """Plain random search sticks on a noisy model, as soon as one lucky score cannot be beaten.

    Here each round scores the best image anew, and all queries of a round see the same draws where the predictor's
    noise follows its seed. The search is over a direction of length one, so it can go on under a smaller budget.
    """

    queries: Count = 500

    def __call__(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat, *, seed: int = 0
    ) -> np.ndarray:
        result = images.copy()

        def keep(rows: np.ndarray, candidates: np.ndarray, threat: Threat) -> np.ndarray:
            result[rows] = candidates
            return np.ones(len(rows), bool)

        self.descend(predictor, images, labels, [threat], np.zeros(len(images), int), keep, seed=seed)
        return result

    def descend(
        self,
        predictor: Predictor,
        images: np.ndarray,
        labels: np.ndarray,
        ladder: Sequence[Threat],
        rungs: np.ndarray,
        submit: Submit,
        *,
        seed: int = 0,
    ) -> None:
        """One search for the whole ladder: an image that is fooled keeps its pattern and steps down."""
        rng, rungs = np.random.default_rng(seed), rungs.copy()
        threat, budgets = ladder[0], np.array([threat.epsilon for threat in ladder])
        patterns = threat.unit(np.where(self._stripes(rng, images.shape), np.float32(1), np.float32(-1)))

        def place(rows: np.ndarray, pattern: np.ndarray) -> np.ndarray:
            return np.clip(images[rows] + per_image(budgets[rungs[rows]]) * pattern, 0, 1)

        def ask(rows: np.ndarray, pattern: np.ndarray, draws: int) -> list[np.ndarray]:
            predictor.reseed(draws)
            return look(predictor, place(rows, pattern), labels[rows])

        def hand_in(rows: np.ndarray) -> np.ndarray:
            """Returns the rows that stepped down."""
            if len(rows):
                rows = rows[submit(rows, place(rows, patterns[rows]), ladder[rungs[rows].max()])]
                rungs[rows] -= 1
            return rows

        for first in range(0, self.queries, ROUND):
            if not len(rows := np.flatnonzero(rungs >= 0)):
                return
            draws, pattern = int(rng.integers(2**31)), patterns[rows]
            best, reached = ask(rows, pattern, draws)
            if len(hand_in(rows[reached])):
                if not len(rows := np.flatnonzero(rungs >= 0)):
                    return
                pattern = patterns[rows]
                best, _ = ask(rows, pattern, draws)
            for spent in range(first + 1, min(first + ROUND, self.queries)):
                candidate = self._propose(pattern, threat, rng, spent)
                margins, _ = ask(rows, candidate, draws)
                better = margins < best
                pattern[better], best[better] = candidate[better], margins[better]
            patterns[rows] = pattern
        rows = np.flatnonzero(rungs >= 0)
        while len(rows):
            rows = hand_in(rows)
            rows = rows[rungs[rows] >= 0]

    def _propose(self, pattern: np.ndarray, threat: Threat, rng: np.random.Generator, spent: int) -> np.ndarray:
        square, up = self._squares(rng, pattern.shape, spent)
        candidate = pattern.copy()
        if threat.norm == "linf":
            up ^= (up == (pattern[square] > 0)).all(axis=(1, 2, 3), keepdims=True)  # or the query would be wasted
            candidate[square] = np.where(up, 1, -1)
            return candidate
        candidate[square] += np.where(up, L2_STEP, -L2_STEP) / pattern[square][0].size ** 0.5
        return threat.unit(candidate)
