"""SPSA (Uesato et al., 2018, https://arxiv.org/abs/1802.05666). It sees only scores."""

import math
from dataclasses import replace
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from tfp_robust.attacks.adam import Adam
from tfp_robust.attacks.queries import query
from tfp_robust.attacks.stopping import Remaining
from tfp_robust.core.arrays import batches
from tfp_robust.core.attack import Attack
from tfp_robust.core.options import Count, Positive, options
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.threat import Threat

PARTS = 4
"""Into which a verdict cuts the queries of a step."""


@options
class SPSA(Attack):
    """Adam on an estimate of the margin's gradient, from the clean image."""

    steps: Count = 20
    queries: Annotated[Count, Field(multiple_of=2)] = 128  # per step, in opposite pairs
    delta: Positive = 0.01  # how far a query lies from the current image, in each value
    reach: Positive = 5.0  # Adam's rate times the steps, in budgets

    uses_gradients: ClassVar[bool] = False

    def estimate(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """The mean of v (f(x + delta v) - f(x - delta v)) / (2 delta) over random sign patterns v."""
        gradient, count = np.zeros_like(images), len(images)
        pairs = np.broadcast_to(images[0], (count * self.queries // 2, *images.shape[1:]))
        together = max(batches(pairs)[0].stop // count, 1)  # a pass over a few images is mostly overhead
        for first in range(0, self.queries // 2, together):
            shape = min(together, self.queries // 2 - first), *images.shape
            signs = (rng.integers(2, size=shape, dtype=np.int8) * 2 - 1).astype(np.float32)
            up, down = (
                query(predictor, np.clip(images + d * signs, 0, 1).reshape(-1, *shape[2:]), np.tile(labels, shape[0]))
                for d in (self.delta, -self.delta)
            )
            gradient += np.einsum("pi,pi...->i...", (up - down).reshape(-1, count), signs)
        return gradient / (self.delta * self.queries)

    def __call__(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat, *, seed: int = 0
    ) -> np.ndarray:
        rng, adam, current = np.random.default_rng(seed), Adam(threat.epsilon * self.reach / self.steps), images
        for _ in range(self.steps):
            current = threat.project(current + adam.step(self.estimate(predictor, current, labels, rng)), images)
        return current

    def verdict(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat, *, seed: int = 0
    ) -> np.ndarray:
        """Adam takes steps to reach the budget's edge, so after each part of a step one more query tries that edge."""
        rng, adam = np.random.default_rng(seed), Adam(threat.epsilon * self.reach / self.steps)
        parts, remaining = math.gcd(self.queries // 2, PARTS), Remaining(len(images), noisy=predictor.varies(images))
        part, (current, tried) = replace(self, queries=self.queries // parts), np.stack([images, images])
        gradient, total = np.zeros((2, *images.shape), np.float32)
        for turn in range(1, self.steps * parts + 1):
            adam.keep(
                remaining.keep(threat.goal.reached(query(predictor, tried[remaining.rows], labels[remaining.rows])))
            )
            if not len(rows := remaining.rows):
                break
            estimate = part.estimate(predictor, current[rows], labels[rows], rng) / parts
            gradient[rows] += estimate
            total[rows] += estimate
            if turn % parts:
                tried[rows] = threat.project(images[rows] - threat.epsilon * threat.unit(total[rows]), images[rows])
            else:
                tried[rows] = current[rows] = threat.project(current[rows] + adam.step(gradient[rows]), images[rows])
                gradient[rows] = 0
        return tried
