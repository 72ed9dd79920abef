"""What attacks climb or descend, all on the log of the mean probability: the prediction that is deployed."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_robust.predictive import Predictor

MAX_LEAD = 12.0


def margin(scores: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
    """The true class's score less the best other one: negative where the image is misclassified."""
    is_true = tf.one_hot(labels, scores.shape[-1], True, False)
    return tf.reduce_sum(tf.where(is_true, scores, 0.0), -1) - tf.reduce_max(tf.where(is_true, -np.inf, scores), -1)


def query(predictor: Predictor, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The margin as a black-box attacker gets it: a number, with no gradient."""
    return margin(predictor.scores(tf.constant(images)), labels).numpy()


@lru_cache(maxsize=4)  # CleverHans traces again for each new callable
def unsaturated(predictor: Predictor) -> Callable[[tf.Tensor], tf.Tensor]:
    """The predictor's scores, with the top class's lead cut to `MAX_LEAD` by a constant.

    Past a lead of about 100 the gradient of the cross-entropy rounds to zero in float32, and an attack leaves the
    image as it is. For a correctly classified image the cut changes that gradient's length and not its direction.
    """

    def model_fn(images: tf.Tensor) -> tf.Tensor:
        scores = predictor.scores(images)
        top = tf.argmax(scores, axis=-1)
        excess = tf.stop_gradient(tf.nn.relu(margin(scores, top) - MAX_LEAD))
        return tf.nn.log_softmax(scores - tf.one_hot(top, scores.shape[-1]) * excess[..., None])

    return model_fn


def cleverhans_arguments(predictor: Predictor, images: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """What every CleverHans attack must be told: left alone, it clips nothing and attacks its own guessed labels."""
    return {
        "model_fn": unsaturated(predictor),
        "x": tf.constant(images),
        "y": tf.constant(labels, tf.int64),
        "norm": np.inf,
        "clip_min": 0.0,
        "clip_max": 1.0,
        "sanity_checks": False,  # they crash; `Threat.check` stands in
    }
