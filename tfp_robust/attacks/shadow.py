"""The worst triangle of shade for each image (Zhong et al., 2022, https://arxiv.org/abs/2203.03818)."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tfp_robust.attacks.trials import Search, Trials
from tfp_robust.core import shadows

LONGEST_MOVE, SHORTEST_MOVE = 0.15, 0.015
"""A corner's move has a standard deviation between these shares of the image."""


@dataclass
class Shadows(Trials):
    """Trials that are a triangle each."""

    triangles: np.ndarray  # [n, 3, 2]


class ShadowByQueries(Search[Shadows]):
    """Random search over the corners. A pixel is in shade or not, so they have no gradient."""

    @cached_property
    def _dark(self) -> np.ndarray:
        return shadows.darkened(self.images, self.threat.epsilon)

    def render(self, trials: Shadows) -> np.ndarray:
        return shadows.cast(self.images[trials.image], self._dark[trials.image], trials.triangles)

    def fresh(self, numbers: np.ndarray, count: int) -> Shadows:
        image = np.tile(numbers, count)
        return Shadows(image, np.full(len(image), np.inf), shadows.random_triangles(self.rng, len(image)))

    def varied(self, trials: Shadows, spent: float) -> Shadows:
        count = len(trials.image)
        scales = (1 - spent / 2) * LONGEST_MOVE * (SHORTEST_MOVE / LONGEST_MOVE) ** self.rng.random((count, 1, 1))
        moved = trials.triangles + scales * self.rng.standard_normal((count, 3, 2))
        return replace(trials, triangles=np.clip(moved, -shadows.OVERHANG, 1 + shadows.OVERHANG))
