"""The Gaussian noise of randomized smoothing, which training and certifying must agree on."""

import tensorflow as tf


def noisy(images: tf.Tensor, sigma: float, seed: tf.Tensor) -> tf.Tensor:
    """`images` plus independent N(0, `sigma`²) noise on every value, clipped to [0, 1].

    Noise leaves [0, 1], where many models are undefined. Clipping comes after it, so it counts as the first layer of
    the base classifier, and the guarantee holds for any base classifier.
    """
    return tf.clip_by_value(images + sigma * tf.random.stateless_normal(tf.shape(images), seed), 0.0, 1.0)
