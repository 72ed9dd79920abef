"""Momentum (Dong et al., 2018, https://arxiv.org/abs/1710.06081) with a step that falls along a cosine."""

import math
from dataclasses import dataclass

import numpy as np

from tfp_robust.attacks.gradient_ascent import GradientAscent, Optimizer
from tfp_robust.core.attack import Attempts
from tfp_robust.core.options import options
from tfp_robust.core.regions import REGIONS, per_image
from tfp_robust.core.threat import Threat

DECAY = 0.5
LONG_RUN = 8
"""From this many steps on, the first crosses the whole region. In a shorter run it is as long as the budget."""


@dataclass
class _CosineStep(Optimizer):
    velocity: np.ndarray

    def decay(self, steps: int) -> float:
        return DECAY

    def move(self, loss: np.ndarray, gradient: np.ndarray, step: int, steps: int, of: Attempts, threat: Threat) -> None:
        self.velocity = self.decay(steps) * self.velocity + REGIONS["l2"].unit(gradient)
        size = (2 if steps >= LONG_RUN else 1) * (1 + math.cos(math.pi * step / steps)) / 2
        moved = self.point + per_image(size * of.budgets) * threat.unit(self.velocity)
        self.point = threat.project(moved, of.images, of.budgets)


class _NoisyCosineStep(_CosineStep):
    """The gradient may be mostly noise, so the velocity averages about √steps of them."""

    def decay(self, steps: int) -> float:
        return max(DECAY, 1 - steps**-0.5)


@options
class Momentum(GradientAscent):
    """Its step does not depend on the loss, so it gets far in a few steps and a noisy loss does not stall it."""

    def optimizer(self, points: np.ndarray, budgets: np.ndarray, *, noisy: bool) -> Optimizer:
        return (_NoisyCosineStep if noisy else _CosineStep)(points, np.zeros_like(points))
