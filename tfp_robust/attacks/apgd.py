"""Auto-PGD (Croce and Hein, 2020, https://arxiv.org/abs/2003.01690) on the posterior predictive."""

import math
from dataclasses import dataclass

import numpy as np

from tfp_robust.attacks.gradient_ascent import GradientAscent, Optimizer
from tfp_robust.core.attack import Attempts
from tfp_robust.core.options import options
from tfp_robust.core.regions import per_image
from tfp_robust.core.threat import Threat

CHECKPOINTS = (0.22, 0.41, 0.57, 0.70, 0.80, 0.87, 0.93, 0.99)
"""Shares of the steps after which an image's step may be halved."""


@dataclass
class _AutoStep(Optimizer):
    previous: np.ndarray
    best: np.ndarray
    best_gradient: np.ndarray
    size: np.ndarray
    noisy: np.ndarray  # the highest loss would be the luckiest, so the latest point counts as the best
    loss: np.ndarray
    best_loss: np.ndarray
    rises: np.ndarray  # steps since the last checkpoint that raised the loss
    stale: np.ndarray  # neither the size nor the best loss has changed since the last checkpoint

    def move(self, loss: np.ndarray, gradient: np.ndarray, step: int, steps: int, of: Attempts, threat: Threat) -> None:
        self.rises += loss > self.loss
        self.loss, better = loss, (loss > self.best_loss) | self.noisy
        self.best[better], self.best_gradient[better] = self.point[better], gradient[better]
        self.best_loss[better], self.stale[better] = loss[better], False
        checkpoints = [0, *(math.ceil(share * steps) for share in CHECKPOINTS)]
        if step in checkpoints[1:]:
            window = step - max(earlier for earlier in checkpoints if earlier < step)
            halve = (self.rises <= 0.75 * window) | self.stale
            self.size[halve] /= 2
            self.point[halve], gradient[halve] = self.best[halve], self.best_gradient[halve]
            self.rises[:], self.stale = 0, ~halve
        point = self.point
        ahead = threat.project(point + per_image(self.size) * threat.unit(gradient), of.images, of.budgets)
        if step:
            ahead = threat.project(0.5 * point + 0.75 * ahead - 0.25 * self.previous, of.images, of.budgets)
        self.previous, self.point = point, ahead


@options
class APGD(GradientAscent):
    """PGD with momentum. An image that does not get on halves its step and goes back to its best point."""

    random_start: bool = True

    def start(self, attempts: Attempts, threat: Threat, seed: int) -> np.ndarray:
        if self.random_start:
            return threat.random_start(attempts.images, seed, attempts.budgets)
        return super().start(attempts, threat, seed)

    def optimizer(self, points: np.ndarray, budgets: np.ndarray, *, noisy: bool) -> Optimizer:
        count = len(points)
        return _AutoStep(
            point=points,
            previous=points,
            best=points.copy(),
            best_gradient=np.zeros_like(points),
            size=2 * budgets,
            noisy=np.full(count, noisy),
            loss=np.full(count, np.inf),
            best_loss=np.full(count, -np.inf),
            rises=np.zeros(count, int),
            stale=np.zeros(count, bool),
        )
