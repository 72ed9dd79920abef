"""What CleverHans's attacks need to be given."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context

from tfp_robust.core.predictor import Predictor, margin
from tfp_robust.core.threat import Threat

MAX_LEAD = 12.0
NORMS = {"linf": np.inf, "l2": 2}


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

    return predictor.traces.setdefault(unsaturated, model_fn)  # CleverHans traces again for each new callable


def cleverhans_arguments(
    predictor: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat
) -> dict[str, Any]:
    """What every CleverHans attack must be told: left alone, it clips nothing and attacks its own guessed labels."""
    return {
        "model_fn": unsaturated(predictor),
        "x": tf.constant(images),
        "y": tf.constant(labels, tf.int64),
        "eps": threat.epsilon,
        "norm": NORMS[threat.norm],
        "clip_min": 0.0,
        "clip_max": 1.0,
        "sanity_checks": False,  # they crash; `Threat.check` stands in
    }


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """CleverHans takes no seed but the global one. The caller's, and its place in its stream, are put back after."""
    state = vars(context.context())
    before = {name: state.get(name) for name in ("_seed", "_rng")}
    tf.random.set_seed(seed)
    try:
        yield
    finally:
        state.update(before)
