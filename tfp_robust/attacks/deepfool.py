"""DeepFool in L2 (Moosavi-Dezfooli et al., 2016, https://arxiv.org/abs/1511.04599), batched."""

from typing import Annotated

import numpy as np
import tensorflow as tf
from pydantic import Field

from tfp_robust.attacks.queries import query, ranked_rivals
from tfp_robust.core.attack import MinimalAttack
from tfp_robust.core.goals import CLEARANCE
from tfp_robust.core.options import Count, NonNegative, options
from tfp_robust.core.predictor import Predictor, traced

TOGETHER = 9
"""Rivals that share one forward pass."""


@traced
def _gaps(predictor: Predictor, images: tf.Tensor, labels: tf.Tensor, rivals: tf.Tensor) -> list[list[tf.Tensor]]:
    """For each column of `rivals`, the true class's lead over it and that lead's gradient."""
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(images)
        scores = predictor.scores(images)
        leads = tf.gather(scores, labels[:, None], batch_dims=1) - tf.gather(scores, rivals, batch_dims=1)
        gaps = tf.unstack(leads, axis=1)
    return [[gap, tape.gradient(gap, images, unconnected_gradients="zero")] for gap in gaps]


@options
class DeepFool(MinimalAttack):
    """Steps to the nearest linearized boundary until the image is misclassified."""

    steps: Count = 50
    candidates: Annotated[Count, Field(ge=2)] = 10  # classes considered: the true one and its likeliest rivals
    overshoot: NonNegative = 0.02

    def search(self, predictor: Predictor, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        rivals = ranked_rivals(predictor, images, labels)[:, : self.candidates - 1]
        current, total, active = images.copy(), np.zeros_like(images), np.arange(len(images))
        for _ in range(self.steps):
            active = active[query(predictor, current[active], labels[active]) > -CLEARANCE]
            if not len(active):
                break
            total[active] += _nearest_boundary(predictor, current[active], labels[active], rivals[active])
            current[active] = np.clip(images[active] + (1 + self.overshoot) * total[active], 0, 1)
        return current


def _nearest_boundary(predictor: Predictor, images: np.ndarray, labels: np.ndarray, rivals: np.ndarray) -> np.ndarray:
    """The shortest move across a rival's linearized boundary; none where all gradients are zero."""
    move, shortest = np.zeros_like(images), np.full(len(images), np.inf)
    together = 1 if predictor.eager else TOGETHER
    for first in range(0, rivals.shape[1], together):
        for pair in _gaps(predictor, images, labels, rivals[:, first : first + together]):
            gap, gradient = (value.numpy() for value in pair)
            norm = np.linalg.norm(gradient.reshape(len(images), -1), axis=1)
            distance = np.divide(gap + 2 * CLEARANCE, norm, out=np.full(len(images), np.inf), where=norm > 0)
            nearer = distance < shortest
            shortest[nearer] = distance[nearer]
            move[nearer] = -gradient[nearer] * (distance[nearer] / norm[nearer])[:, None, None, None]
    return move
