"""How attacks ask a predictor: compiled passes, with or without a gradient, from and to NumPy arrays."""

import numpy as np
import tensorflow as tf

from tfp_robust.attacks.losses import Loss, rival_lead
from tfp_robust.core.goals import Goal, Outputs
from tfp_robust.core.predictor import Predictor, log_mean_probability, margin, traced

ANY_ERROR = Goal()


def _gaps(outputs: Outputs, labels: tf.Tensor, rivals: tf.Tensor, goal: Goal, noisy: bool) -> tf.Tensor:
    """The gap to the goal. Until that is reached, it is the gap to reaching it through the rival."""
    gaps = goal.gap(outputs, labels, noisy=noisy)
    if len(labels.shape) > 1:
        return gaps
    scores = tf.stop_gradient(log_mean_probability(outputs["logits"]))
    return gaps + tf.where(goal.reached(gaps), 0.0, -margin(scores, labels) - rival_lead(scores, labels, rivals))


@traced
def _query(predictor: Predictor, images: tf.Tensor, labels: tf.Tensor, rivals: tf.Tensor, **how: object) -> tf.Tensor:
    return _gaps(predictor.outputs(images), labels, rivals, **how)  # type: ignore[arg-type]


@traced
def _ascent(
    predictor: Predictor, images: tf.Tensor, labels: tf.Tensor, rivals: tf.Tensor, loss: Loss, goal: Goal, noisy: bool
) -> list[tf.Tensor]:
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(images)
        outputs = predictor.outputs(images)
        gaps = _gaps(outputs, labels, rivals, goal, noisy)
        losses = goal.loss(loss(outputs["logits"], labels, rivals), gaps)
    gradient = tape.gradient(losses, images, unconnected_gradients="zero")
    return [losses, tf.where(tf.math.is_finite(gradient), gradient, 0.0), gaps]


def _or_any(rivals: np.ndarray | None, count: int) -> np.ndarray:
    return np.full(count, -1) if rivals is None else rivals


def query(
    predictor: Predictor,
    images: np.ndarray,
    labels: np.ndarray,
    rivals: np.ndarray | None = None,
    goal: Goal = ANY_ERROR,
) -> np.ndarray:
    """Each image's gap to the `goal`, `[n]`, as a black-box attacker gets it. By default that is its margin."""
    arrays = images, labels, _or_any(rivals, len(images))
    return _query(predictor, *arrays, goal=goal, noisy=predictor.varies(images)).numpy()


def ascent(
    predictor: Predictor,
    loss: Loss,
    images: np.ndarray,
    labels: np.ndarray,
    rivals: np.ndarray | None = None,
    goal: Goal = ANY_ERROR,
) -> list[np.ndarray]:
    """Each image's loss `[n]`, its gradient with zeros for what is not finite, and its gap to the `goal` `[n]`."""
    arrays = images, labels, _or_any(rivals, len(images))
    return [out.numpy() for out in _ascent(predictor, *arrays, loss=loss, goal=goal, noisy=predictor.varies(images))]


def ranked(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each image's wrong classes, `[n, classes - 1]`, by falling `scores`, `[n, classes]`."""
    is_true = np.arange(scores.shape[1]) == labels[:, None]
    return np.argsort(np.where(is_true, -np.inf, -scores), axis=1)[:, 1:]


def ranked_rivals(predictor: Predictor, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Each image's wrong classes, `[n, classes - 1]`, the likeliest first."""
    return ranked(predictor.scores(tf.constant(images)).numpy(), labels)
