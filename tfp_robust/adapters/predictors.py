"""Predictors that are made of an outside model's calls, or of another predictor's logits."""

import os
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import tensorflow as tf

from tfp_robust.core.arrays import Array, batches
from tfp_robust.core.predictor import Facts, Predictor
from tfp_robust.errors import InputError

Logits = Callable[[tf.Tensor], tf.Tensor]
"""One call of a model: from images in [0, 1] to `[draws, batch, ..., classes]`."""


def varies(logits: Logits, images: Array) -> bool:
    """Whether two calls differ by more than rounding on any of the `images`."""
    passes = ((logits(batch), logits(batch)) for batch in (tf.constant(images[rows]) for rows in batches(images)))
    return not all(np.allclose(first, second, rtol=1e-5, atol=1e-5) for first, second in passes)


def from_calls(logits: Logits, images: Array, facts: Facts, *, redraws: bool, graph: bool) -> Predictor:
    """The predictor whose draws are calls of an outside model.

    Args:
        logits: one call.
        images: all that are at hand. They show whether the model is random.
        facts: what is known of the model.
        redraws: whether a random model is deployed as the mean of several calls, and not as one.
        graph: whether the model is traced. Tracing a stranger's code may fail on NumPy, or freeze its noise, so
            it otherwise runs eagerly, inside `tf.py_function`.
    """
    if not graph and _threads() == 1:  # a compiled model inside `py_function` would wait for that thread for ever
        raise InputError("auditing a callable needs two of TensorFlow's threads: set TF_NUM_INTEROP_THREADS=2")
    draws, _, *answer = logits(tf.constant(images[:1])).shape
    random = varies(logits, images)

    def make(calls: int, redraw: Callable[[int], Predictor] | None = None) -> Predictor:
        def run(images: tf.Tensor) -> tf.Tensor:
            # The zero gives a gradient of the right shape to a model that has none.
            return tf.concat([logits(images) for _ in range(calls)], axis=0) + 0 * tf.reduce_sum(images)

        def sample(images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
            drawn = run(images) if graph else tf.py_function(run, [images], tf.float32)
            return tf.ensure_shape(drawn, [calls * draws, None, *answer])

        return Predictor(sample, eager=not graph, facts=facts, redraw=redraw, varies=random)

    return make(1, make if random and redraws and draws == 1 else None)


def _threads() -> int | None:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    chosen = tf.config.threading.get_inter_op_parallelism_threads() or int(os.getenv("TF_NUM_INTEROP_THREADS", 0))
    return chosen or cores


def rearranged(predictor: Predictor, order: np.ndarray, facts: Facts, varies: bool | None) -> Predictor:
    """`predictor` with its logits in that `order` and with these `facts`. `varies` is whether two passes differ."""

    def gathered(images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return tf.gather(predictor.sample(images, seed), order, axis=-1)

    def redraw(draws: int) -> Predictor:
        other = predictor.with_draws(draws)
        return made if other is predictor else rearranged(other, order, facts, varies)

    bare = predictor.facts.undefended
    known = replace(facts, undefended=bare and rearranged(bare, order, bare.facts, None))
    sample = predictor.sample if np.array_equal(order, np.arange(len(order))) else gathered
    made = Predictor(sample, eager=predictor.eager, facts=known, redraw=redraw, varies=varies)
    return made
