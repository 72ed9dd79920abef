"""Attacks of a few steps that run inside a training step (Madry et al., 2018, https://arxiv.org/abs/1706.06083).

They make images to learn from, and are far too weak to judge a model by.
"""

from collections.abc import Callable

import tensorflow as tf

from tfp_robust.errors import InputError

Loss = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], tf.Tensor]
"""From images `[batch, height, width, channels]`, their labels and a seed to each image's loss, `[batch]`."""


def input_gradient(loss: Loss, images: tf.Tensor, labels: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """That of the `loss`, shaped like the `images`."""
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch(images)
        losses = loss(images, labels, seed)
    if (gradient := tape.gradient(losses, images)) is None:
        raise InputError("the model cannot be trained on attacked images: it has no gradient to its input")
    return gradient


def capped(epsilon: float, images: tf.Tensor, contrast: float) -> tf.Tensor:
    """Each image's L-infinity budget, `[batch, 1, 1, 1]`: at most `contrast` times its own standard deviation.

    The full budget would wipe out a very dark image, and the network would learn to ignore all such images.
    """
    return tf.minimum(epsilon, contrast * tf.math.reduce_std(images, axis=[1, 2, 3], keepdims=True))


def linf_pgd(
    loss: Loss, images: tf.Tensor, labels: tf.Tensor, seed: tf.Tensor, epsilon: tf.Tensor, steps: int
) -> tf.Tensor:
    """PGD from a random start, on a fresh draw at each step. One step is that of Wong et al. (2020)."""
    low, high = tf.maximum(images - epsilon, 0.0), tf.minimum(images + epsilon, 1.0)
    start_seed, *weight_seeds = tf.unstack(tf.random.split(seed, steps + 1))
    images = low + (high - low) * tf.random.stateless_uniform(tf.shape(images), start_seed)
    for weight_seed in weight_seeds:
        move = 1.25 / steps**0.5 * epsilon * tf.sign(input_gradient(loss, images, labels, weight_seed))
        images = tf.minimum(tf.maximum(images + move, low), high)
    return images


def l2_pgd(
    loss: Loss, images: tf.Tensor, labels: tf.Tensor, seed: tf.Tensor, epsilon: tf.Tensor, steps: int
) -> tf.Tensor:
    """The same in L2. It starts at the clean image, since a random start would only use up the budget."""
    attacked = images
    for weight_seed in tf.unstack(tf.random.split(seed, steps)):
        direction = tf.math.l2_normalize(input_gradient(loss, attacked, labels, weight_seed), [1, 2, 3], 1e-30)
        change = attacked + 1.25 / steps**0.5 * epsilon * direction - images
        length = tf.math.reduce_euclidean_norm(change, [1, 2, 3], keepdims=True)
        attacked = tf.clip_by_value(images + change * tf.minimum(epsilon / (length + 1e-12), 1.0), 0.0, 1.0)
    return attacked
