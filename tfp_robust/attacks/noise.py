"""Random changes that use the whole budget: the floor that any real attack must beat."""

from typing import ClassVar

import numpy as np

from tfp_robust.attacks.queries import query
from tfp_robust.core.attack import Attempts, ResumableAttack
from tfp_robust.core.options import Count, options
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.regions import per_image
from tfp_robust.core.threat import Threat


@options
class Noise(ResumableAttack):
    """Keeps the most harmful of a few random directions."""

    tries: Count = 5

    uses_gradients: ClassVar[bool] = False

    @property
    def effort(self) -> int:
        return self.tries

    def improve(
        self, predictor: Predictor, attempts: Attempts, points: np.ndarray, threat: Threat, effort: int, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        rng, best, best_gaps = np.random.default_rng(seed), points.copy(), np.full(len(points), np.inf)
        for _ in range(effort):
            change = per_image(attempts.budgets) * threat.unit(rng.random(points.shape, np.float32) - 0.5)
            candidates = threat.project(attempts.images + change, attempts.images, attempts.budgets)
            gaps = query(predictor, candidates, attempts.labels, goal=threat.goal)
            better = gaps < best_gaps
            best[better], best_gaps[better] = candidates[better], gaps[better]
        return best, best_gaps
