"""Random changes that use the whole budget: the floor that any real attack must beat."""

from typing import ClassVar

import numpy as np

from tfp_robust.attacks.objectives import query
from tfp_robust.core.options import Count, options
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.threat import Attack, Threat


@options
class Noise(Attack):
    """Keeps the most harmful of a few random directions."""

    tries: Count = 5

    uses_gradients: ClassVar[bool] = False

    def __call__(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat, *, seed: int = 0
    ) -> np.ndarray:
        rng, best, best_margin = np.random.default_rng(seed), images.copy(), np.full(len(images), np.inf)
        for _ in range(self.tries):
            direction = threat.unit(rng.standard_normal(images.shape, np.float32))
            candidate = np.clip(images + threat.epsilon * direction, 0, 1)
            margin = query(predictor, candidate, labels)
            better = margin < best_margin
            best[better], best_margin[better] = candidate[better], margin[better]
        return best
