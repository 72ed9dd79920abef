"""One sticker for a whole class (Eykholt et al., 2018, https://arxiv.org/abs/1707.08945)."""

import math
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from tfp_robust.attacks.losses import CrossEntropy
from tfp_robust.attacks.patch import painted
from tfp_robust.attacks.queries import ascent, query
from tfp_robust.core.arrays import batches
from tfp_robust.core.goals import Goal
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.regions import REGIONS, per_image
from tfp_robust.core.stickers import Poses, Sticker

PLACES = tuple(product((0.3, 0.5, 0.7), (0.3, 0.5, 0.7)))

ROUNDS = ((len(PLACES), 0.1), (3, 0.3), (1, 1.0))
"""For each round: the places that are left, and their share of the steps."""

IMAGES_PER_STEP = 16
FIRST_STEP, DECAY = 0.3, 0.8

QUERIES_PER_STEP = 6
"""Take the place of a gradient if the model has none."""

WON = 2.0
"""A gap this far past the goal counts for no more, so that the effort goes to the images that are left."""


@dataclass(frozen=True)
class StickerAttack:
    """Improves a sticker on a few of the images at a time, in fresh poses, at ever fewer of nine places.

    Args:
        predictor: the model.
        images, labels: those on which the sticker is made, `[n, height, width, channels]` and `[n]`.
        goal: what the attacker wants.
        rng: of all noise.
    """

    predictor: Predictor
    images: np.ndarray
    labels: np.ndarray
    goal: Goal
    rng: np.random.Generator

    def make(self, side: int, steps: int) -> Sticker:
        """The best sticker of this `side`, in 8-bit values, after a last round of so many `steps`."""
        grey = np.full((side, side, self.images.shape[3]), 0.5, np.float32)
        stickers = [Sticker(grey, place) for place in PLACES]
        improved = self._by_gradients if self.predictor.facts.gradients else self._by_queries
        for kept, share in ROUNDS:
            stickers = [improved(sticker, math.ceil(share * steps)) for sticker in stickers[:kept]]
            stickers.sort(key=lambda sticker: np.mean([self._gap(*self._posed(sticker), sticker) for _ in range(3)]))
        return replace(stickers[0], pixels=np.round(255 * stickers[0].pixels) / 255)

    def _posed(self, sticker: Sticker) -> tuple[Poses, np.ndarray]:
        rows = self.rng.integers(len(self.labels), size=IMAGES_PER_STEP)
        return Poses(self.images[rows], sticker, self.rng), self.labels[rows]

    def _gap(self, poses: Poses, labels: np.ndarray, sticker: Sticker) -> float:
        changed = poses.applied(sticker.pixels)
        gaps = [query(self.predictor, changed[rows], labels[rows], goal=self.goal) for rows in batches(changed)]
        return float(np.maximum(np.concatenate(gaps), -WON).mean())

    def _by_gradients(self, sticker: Sticker, steps: int) -> Sticker:
        velocity = np.zeros(sticker.pixels.shape)
        for step in range(steps):
            poses, labels = self._posed(sticker)
            changed = poses.applied(sticker.pixels)
            parts = [
                ascent(self.predictor, CrossEntropy(), changed[r], labels[r], goal=self.goal) for r in batches(changed)
            ]
            _, gradients, gaps = map(np.concatenate, zip(*parts, strict=True))
            pull = poses.pulled_back(REGIONS["l2"].unit(gradients) * per_image(gaps > -WON))
            velocity = DECAY * velocity + pull
            size = FIRST_STEP * (1 + math.cos(math.pi * step / steps)) / 2
            sticker = replace(sticker, pixels=np.clip(sticker.pixels + size * np.sign(velocity), 0, 1))
        return sticker

    def _by_queries(self, sticker: Sticker, steps: int) -> Sticker:
        for step in range(steps):
            posed = self._posed(sticker)
            best = self._gap(*posed, sticker)
            for _ in range(QUERIES_PER_STEP):
                share = (1 - step / steps) * self.rng.random()
                other = replace(sticker, pixels=painted(sticker.pixels[None], share, self.rng)[0])
                if (gap := self._gap(*posed, other)) < best:
                    sticker, best = other, gap
        return sticker
