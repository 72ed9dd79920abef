"""The Jacobian saliency map attack (Papernot et al., 2016, https://arxiv.org/abs/1511.07528), batched."""

from typing import Annotated

import numpy as np
import tensorflow as tf
from pydantic import Field

from tfp_robust.attacks.queries import ranked_rivals
from tfp_robust.core.attack import MinimalAttack
from tfp_robust.core.goals import CLEARANCE
from tfp_robust.core.options import Positive, options
from tfp_robust.core.predictor import Predictor, margin, traced


@traced
def _saliency(predictor: Predictor, images: tf.Tensor, labels: tf.Tensor, targets: tf.Tensor) -> list[tf.Tensor]:
    with tf.GradientTape() as tape:
        tape.watch(images)
        scores = predictor.scores(images)
        aim = tf.gather(scores, targets, batch_dims=1)
    return [margin(scores, labels), tape.gradient(aim, images, unconnected_gradients="zero")]


@options
class JSMA(MinimalAttack):
    """Raises two values at a time towards the likeliest wrong class, until the image is misclassified.

    The map is that of the probabilities. Their sum is fixed, so the most salient pair is simply the two values
    with the largest gradient, and no search over pairs is needed.
    """

    theta: Annotated[Positive, Field(le=1)] = 1.0  # what a step adds to a value
    gamma: Annotated[Positive, Field(le=1)] = 0.1  # the share of the values that may change

    def search(self, predictor: Predictor, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        targets, rows = ranked_rivals(predictor, images, labels)[:, 0], np.arange(len(images))
        flat = images.reshape(len(images), -1).copy()
        free, current = flat < 1, flat.reshape(images.shape)
        for _ in range(int(self.gamma * flat.shape[1] / 2)):
            margins, gradients = (
                out.numpy() for out in _saliency(predictor, current[rows], labels[rows], targets[rows])
            )
            saliency = np.where(free[rows], gradients.reshape(len(rows), -1), 0)
            goes_on = (margins > -CLEARANCE) & (saliency.max(axis=1) > 0)
            rows, saliency = rows[goes_on], saliency[goes_on]
            if not len(rows):
                break
            best = np.argpartition(-saliency, 1, axis=1)[:, :2]
            helps, pair = np.take_along_axis(saliency, best, axis=1) > 0, (rows[:, None], best)
            flat[pair], free[pair] = np.minimum(flat[pair] + self.theta * helps, 1), free[pair] & ~helps
        return current
