"""What an attacker wants: any error, a chosen class, wrong pixels, or an error that stays under an alarm."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import tensorflow as tf

from tfp_robust.core import alarm
from tfp_robust.core.predictor import UNCERTAINTY, log_mean_probability, margin, uncertainty

Outputs = Mapping[str, tf.Tensor]
"""What `Predictor.outputs` gives for a batch."""

CLEARANCE = 1e-3
"""How far past the boundary, in scores, an image must be, so that rounding cannot undo a success."""

STANDARD_ERRORS = 3.0
"""How much a random margin or score must have to spare, since the best of many steps is lucky."""


@dataclass(frozen=True, kw_only=True)
class Goal:
    """Any error of the deployed prediction, by a margin of `confidence`. The other goals derive from this one."""

    confidence: float = CLEARANCE

    def gap(self, outputs: Outputs, labels: tf.Tensor, *, noisy: bool) -> tf.Tensor:
        """How far each image is from the goal, `[batch]`.

        If the model is `noisy`, an error that other draws might undo has a gap of zero.
        """
        logits = outputs["logits"]
        lead = self._lead(log_mean_probability(logits), labels)
        if not noisy:
            return lead
        error = tf.math.reduce_std(margin(logits, labels), 0) / tf.sqrt(tf.cast(tf.shape(logits)[0], tf.float32))
        return lead + tf.stop_gradient(tf.minimum(STANDARD_ERRORS * error, tf.nn.relu(-lead)))

    def _lead(self, scores: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        return margin(scores, labels)

    def reached(self, gaps: Any) -> Any:
        """Whether each of these gaps is a success."""
        return gaps < -self.confidence

    def loss(self, error: tf.Tensor, gaps: tf.Tensor) -> tf.Tensor:
        """What an attack climbs, `[batch]`, given the loss by which it would cause an `error`, and the `gaps`."""
        return error


@dataclass(frozen=True, kw_only=True)
class Targeted(Goal):
    """The class that the attacker has chosen. Under this goal, each image's label is its target and not its truth."""

    def _lead(self, scores: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        return -margin(scores, labels)

    def loss(self, error: tf.Tensor, gaps: tf.Tensor) -> tf.Tensor:
        return -error


@dataclass(frozen=True, kw_only=True)
class WrongPixels(Goal):
    """As many wrong pixels as possible. The labels are masks `[batch, height, width]`, with -1 for void."""

    def gap(self, outputs: Outputs, labels: tf.Tensor, *, noisy: bool) -> tf.Tensor:
        """The share of the pixels that are right. A small smooth term breaks ties."""
        leads = margin(log_mean_probability(outputs["logits"]), labels)
        right = tf.cast(leads > -self.confidence, tf.float32) + 1e-3 * (1 + tf.nn.softsign(leads))
        return tf.reduce_mean(tf.where(labels < 0, 0.0, right), [1, 2])


@dataclass(frozen=True, kw_only=True)
class UnderAlarm(Goal):
    """An error whose `score` stays under `threshold` (Carlini and Wagner, 2017, https://arxiv.org/abs/1705.07263).

    An attack first crosses the boundary and then lowers the score. Were the two losses added from the start, an alarm
    that rings near the boundary would hold the image back.
    """

    score: str  # a key of the predictor's outputs, or a kind of uncertainty
    threshold: float
    spread: float = 1.0  # the standard deviation of harmless images' levels
    noise: float = 0.0  # that of one image's level from call to call, near the threshold
    push_on: bool = False  # also raise the confidence for as long as the score is too high

    UNCROSSED = 100.0
    """Added to the gap of an image that is still right, so that any error counts as nearer to the goal."""

    @classmethod
    def calibrated(
        cls, score: str, first: np.ndarray, second: np.ndarray, false_alarms: float = alarm.FALSE_ALARMS
    ) -> Self:
        """For the alarm that rings on `false_alarms` of some harmless images, from two passes' scores on them."""
        one, other = (np.asarray(_level(score, scores)) for scores in (first, second))
        near = one + other >= alarm.threshold(one + other, 2 * false_alarms)
        noise = float(np.sqrt(np.mean(np.square(one - other)[near]) / 2))
        spread = max(float(one.std()), 1e-6)
        return cls(score=score, threshold=alarm.threshold(first, false_alarms), spread=spread, noise=noise)

    def gap(self, outputs: Outputs, labels: tf.Tensor, *, noisy: bool) -> tf.Tensor:
        lead = super().gap(outputs, labels, noisy=noisy)
        scores = uncertainty(outputs["logits"]) if self.score in UNCERTAINTY else outputs
        excess = self._excess(scores[self.score]) + CLEARANCE - self.confidence
        excess -= tf.stop_gradient(tf.nn.relu(excess - self.UNCROSSED / 2))  # caps the value, and not the gradient
        if self.push_on:
            excess += lead - tf.stop_gradient(lead)
        return tf.where(self.reached(lead), tf.maximum(lead, excess), lead + self.UNCROSSED + self.confidence)

    def quiet(self, scores: np.ndarray) -> np.ndarray:
        """Whether each of these scores is so far under the threshold that other draws would leave it there."""
        return np.asarray(self._excess(scores) <= 0)

    def _excess(self, scores: Any) -> tf.Tensor:
        aim = _level(self.score, self.threshold) - STANDARD_ERRORS * self.noise
        return (_level(self.score, scores) - aim) / self.spread

    def loss(self, error: tf.Tensor, gaps: tf.Tensor) -> tf.Tensor:
        return tf.where(gaps < self.UNCROSSED, -gaps, error - self.UNCROSSED)


def _level(score: str, values: Any) -> tf.Tensor:
    """Uncertainty spans many powers of ten, so it is attacked through its logarithm."""
    return tf.math.log(values + 1e-12) if score in UNCERTAINTY else values
