"""Projected gradient descent (Madry et al., 2018, https://arxiv.org/abs/1706.06083), by CleverHans."""

from contextlib import nullcontext
from typing import ClassVar

import numpy as np
from cleverhans.tf2.attacks.projected_gradient_descent import projected_gradient_descent

from tfp_robust.attacks.cleverhans import cleverhans_arguments, seeded
from tfp_robust.attacks.losses import CrossEntropy
from tfp_robust.attacks.queries import ascent
from tfp_robust.attacks.stopping import Remaining
from tfp_robust.core.attack import Attack
from tfp_robust.core.options import Count, Positive, options
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.threat import Threat


@options
class PGD(Attack):
    """Steps along the sign of the gradient, from a random start, each projected back into the budget."""

    steps: Count = 40
    reach: Positive = 2.5  # the length of all steps together, in budgets

    random_start: ClassVar[bool] = True

    def __call__(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat, *, seed: int = 0
    ) -> np.ndarray:
        with seeded(seed) if self.random_start else nullcontext(), predictor.precision():
            return projected_gradient_descent(
                **cleverhans_arguments(predictor, images, labels, threat),
                eps_iter=self._step(threat),
                nb_iter=self.steps,
                rand_init=self.random_start,
            ).numpy()

    def verdict(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat, *, seed: int = 0
    ) -> np.ndarray:
        """CleverHans's steps, taken here, since its loop cannot drop an image."""
        current = threat.random_start(images, seed) if self.random_start else images.copy()
        remaining = Remaining(len(images), noisy=predictor.varies(images))
        for _ in range(self.steps):
            _, gradient, gaps = ascent(predictor, CrossEntropy(), current[remaining.rows], labels[remaining.rows])
            gradient, rows = gradient[remaining.keep(threat.goal.reached(gaps))], remaining.rows
            if not len(rows):
                break
            current[rows] = threat.project(current[rows] + self._step(threat) * threat.unit(gradient), images[rows])
        return current

    def _step(self, threat: Threat) -> float:
        return threat.epsilon * min(self.reach / self.steps, 1)
