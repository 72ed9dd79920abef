"""Simultaneous perturbation stochastic approximation (Uesato et al., 2018). It sees only scores."""

from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from tfp_robust.attacks.adam import Adam
from tfp_robust.attacks.objectives import query
from tfp_robust.attacks.threat import Attack, Threat
from tfp_robust.options import Count, Positive, options
from tfp_robust.predictive import Predictor


@options
class SPSA(Attack):
    """Adam on an estimate of the margin's gradient, from the clean image. Every image gets every step."""

    steps: Count = 20
    queries: Annotated[Count, Field(multiple_of=2)] = 128  # per step, in opposite pairs
    delta: Positive = 0.01  # how far a query lies from the current image, in each value
    reach: Positive = 5.0  # Adam's rate times the steps, in budgets

    uses_gradients: ClassVar[bool] = False

    def estimate(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """The mean of v (f(x + delta v) - f(x - delta v)) / (2 delta) over random sign patterns v."""
        gradient = np.zeros_like(images)
        for _ in range(self.queries // 2):
            signs = (rng.integers(2, size=images.shape, dtype=np.int8) * 2 - 1).astype(np.float32)
            up, down = (query(predictor, np.clip(images + d * signs, 0, 1), labels) for d in (self.delta, -self.delta))
            gradient += signs * (up - down)[:, None, None, None]
        return gradient / (self.delta * self.queries)

    def __call__(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat, *, seed: int = 0
    ) -> np.ndarray:
        rng, adam, current = np.random.default_rng(seed), Adam(threat.epsilon * self.reach / self.steps), images
        for _ in range(self.steps):
            current = threat.project(current + adam.step(self.estimate(predictor, current, labels, rng)), images)
        return current
