"""Carlini and Wagner's L2 attack (2017, https://arxiv.org/abs/1608.04644), untargeted and batched."""

from dataclasses import replace

import numpy as np
import tensorflow as tf

from tfp_robust.attacks.adam import Adam
from tfp_robust.attacks.queries import ANY_ERROR, query
from tfp_robust.core.attack import MinimalAttack
from tfp_robust.core.goals import Goal
from tfp_robust.core.options import Count, NonNegative, Positive, options
from tfp_robust.core.predictor import Predictor, traced
from tfp_robust.core.regions import per_image
from tfp_robust.core.threat import Threat

BISECTIONS = 11
INSIDE = 0.999
"""Pulls black and white pixels in from tanh's asymptotes, where they could never move."""


@traced
def _slope(predictor: Predictor, images: tf.Tensor, labels: tf.Tensor, goal: Goal, noisy: bool) -> list[tf.Tensor]:
    with tf.GradientTape() as tape:
        tape.watch(images)
        gaps = goal.gap(predictor.outputs(images), labels, noisy=noisy)
    return [gaps, tape.gradient(gaps, images, unconnected_gradients="zero")]


@options
class CarliniWagner(MinimalAttack):
    """Minimizes |x' - x|^2 + c max(margin(x') + confidence, 0), with a binary search for each image's own c.

    An image that is misclassified already, or on which every round fails, comes back unchanged.
    """

    rounds: Count = 5
    steps: Count = 100
    learning_rate: Positive = 0.01
    initial_constant: Positive = 0.1
    confidence: NonNegative = 0.001  # above zero, so that rounding cannot undo a success

    def __call__(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat, *, seed: int = 0
    ) -> np.ndarray:
        return threat.project(self.search(predictor, images, labels, threat.goal), images)

    def search(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, goal: Goal = ANY_ERROR
    ) -> np.ndarray:
        found, goal = images.copy(), replace(goal, confidence=self.confidence)
        if (left := ~goal.reached(query(predictor, images, labels, goal=goal))).any():
            found[left] = self._search(predictor, images[left], labels[left], goal)
        if predictor is not predictor.exact:
            found = _rescaled(predictor.exact, images, found, labels, goal)
            if (failed := left & (found == images).all(axis=(1, 2, 3))).any():
                found[failed] = self.search(predictor.exact, images[failed], labels[failed], goal)
        return found

    def _search(self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, goal: Goal) -> np.ndarray:
        best, best_distance = images.copy(), np.full(len(images), np.inf)
        constants = np.full(len(images), self.initial_constant, np.float32)
        low, high = np.zeros_like(constants), np.full_like(constants, np.inf)
        for _ in range(self.rounds):
            w, adam = np.arctanh((2 * images - 1) * INSIDE), Adam(self.learning_rate)
            fooled, succeeded = np.zeros((2, len(images)), bool)
            for _ in range(self.steps):
                candidates = (np.tanh(w) + 1) / 2
                fooled, slope = _hinge(predictor, candidates, labels, goal, fooled)
                change = candidates - images
                distance = np.square(change).sum(axis=(1, 2, 3))
                better = fooled & (distance < best_distance)
                best[better], best_distance[better] = candidates[better], distance[better]
                succeeded |= fooled
                w += adam.step((2 * change + per_image(constants) * slope) * 2 * candidates * (1 - candidates))
            low, high = np.where(succeeded, low, constants), np.where(succeeded, constants, high)
            constants = np.where(np.isinf(high), constants * 10, (low + high) / 2)
        return best


def _hinge(
    predictor: Predictor, images: np.ndarray, labels: np.ndarray, goal: Goal, likely: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Which images reach the goal, and the gradient of max(gap + confidence, 0).

    That is zero where they do, so those that are `likely` to are first tried with no backward pass.
    """
    fooled, slope, noisy = likely.copy(), np.zeros_like(images), predictor.varies(images)
    if likely.any():
        fooled[likely] = goal.reached(query(predictor, images[likely], labels[likely], goal=goal))
    if len(rows := np.flatnonzero(~fooled)):
        gaps, slope[rows] = _slope(predictor, images[rows], labels[rows], goal=goal, noisy=noisy)
        fooled[rows] = goal.reached(gaps)
        slope[fooled] = 0
    return fooled, slope


def _rescaled(exact: Predictor, images: np.ndarray, found: np.ndarray, labels: np.ndarray, goal: Goal) -> np.ndarray:
    """The least multiple of each change that succeeds in float32. The best point in bfloat16 is a lucky rounding."""
    low, high, best = np.full(len(images), 0.5), np.full(len(images), 2.5), images.copy()
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        candidates = np.clip(images + per_image(middle) * (found - images), 0, 1)
        fooled = goal.reached(query(exact, candidates, labels, goal=goal))
        best[fooled], low, high = candidates[fooled], np.where(fooled, low, middle), np.where(fooled, middle, high)
    return best
