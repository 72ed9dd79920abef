"""What gradient attacks climb to cause an error. None of these losses saturates, however large the logits are."""

import abc
import math
from dataclasses import dataclass

import tensorflow as tf

from tfp_robust.core.predictor import log_mean_probability, margin, split_scores

MAX_SPREAD = 2.0
"""The standard deviation of the draws' margins above which `Margin` scales the logits down."""

PIXEL_LEAD = 2.0
"""The mean lead of a frame's right pixels above which its losses are scaled down."""


@dataclass(frozen=True)
class Loss(abc.ABC):
    """A loss for each image, `[batch]`, from logits `[draws, batch, ..., classes]`, labels and rivals.

    A rival is the class to aim at, or -1 for whichever wrong class leads.
    """

    @abc.abstractmethod
    def of_predictions(self, logits: tf.Tensor, labels: tf.Tensor, rivals: tf.Tensor) -> tf.Tensor:
        """The loss of each image or pixel, in the shape of `labels`. It is about zero at the boundary."""

    def saturated(self, losses: tf.Tensor) -> tf.Tensor:
        """Levels off where a pixel is wrong already, so that it stops drawing on the budget."""
        return -tf.nn.softplus(-losses)

    def __call__(self, logits: tf.Tensor, labels: tf.Tensor, rivals: tf.Tensor) -> tf.Tensor:
        if len(labels.shape) == 1:
            return self.of_predictions(logits, labels, rivals)
        losses = self.of_predictions(logits, tf.maximum(labels, 0), rivals[:, None, None])
        leads = tf.where(labels < 0, 0.0, tf.nn.relu(-tf.stop_gradient(losses)))
        mean = tf.reduce_sum(leads, [1, 2], True) / tf.maximum(tf.reduce_sum(tf.sign(leads), [1, 2], True), 1)
        return tf.reduce_sum(
            tf.where(labels < 0, 0.0, self.saturated(losses / tf.maximum(mean / PIXEL_LEAD, 1))), [1, 2]
        )


def rival_lead(scores: tf.Tensor, labels: tf.Tensor, rivals: tf.Tensor) -> tf.Tensor:
    """The rival's score less the true class's, from scores `[..., classes]`."""
    true, others = split_scores(scores, labels)
    return tf.where(rivals < 0, tf.reduce_max(others, -1), split_scores(scores, rivals)[0]) - true


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """log((1 - p) / p) for the true class. It rises and falls with -log p, but its gradient never rounds to zero.

    For pixels it becomes twice the Jensen-Shannon divergence (Croce et al., 2024, https://arxiv.org/abs/2306.12941).
    """

    def of_predictions(self, logits: tf.Tensor, labels: tf.Tensor, rivals: tf.Tensor) -> tf.Tensor:
        true, others = split_scores(log_mean_probability(logits), labels)
        return tf.reduce_logsumexp(others, -1) - true

    def saturated(self, losses: tf.Tensor) -> tf.Tensor:
        p = tf.sigmoid(-losses)
        return 2 * math.log(2) - (1 + p) * tf.math.log1p(p) - p * tf.nn.softplus(losses)


@dataclass(frozen=True)
class Margin(Loss):
    """The rival's lead in the deployed prediction.

    Draws with huge logits are votes, and a count of votes has no gradient. So such logits get a temperature first.
    """

    def of_predictions(self, logits: tf.Tensor, labels: tf.Tensor, rivals: tf.Tensor) -> tf.Tensor:
        temperature = tf.maximum(tf.math.reduce_std(margin(tf.stop_gradient(logits), labels), 0) / MAX_SPREAD, 1.0)
        return rival_lead(log_mean_probability(logits / temperature[..., None]), labels, rivals)


@dataclass(frozen=True)
class EveryDraw(Loss):
    """Pushes every draw or member toward the same rival, and lets go of those that are won.

    Under the mean probability, the surest draw alone steers the gradient.
    """

    def of_predictions(self, logits: tf.Tensor, labels: tf.Tensor, rivals: tf.Tensor) -> tf.Tensor:
        return tf.reduce_mean(self.saturated(rival_lead(logits, labels, rivals) / 2), 0)
