"""Makes the random numbers in a user's model follow a seed that is a tensor.

Stock layers draw from stateful operations, whose seed is fixed when they are traced, and TFP's default initializers
repeat their first numbers for ever. Neither takes a seed from outside, so the few functions that all of them end in
are replaced while the model is built or called.
"""

import random
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import count
from typing import Any
from unittest.mock import patch

import numpy as np
import tensorflow as tf
from tensorflow.python.ops import gen_random_ops
from tensorflow.python.ops.control_flow_v2_func_graphs import CondBranchFuncGraph
from tf_keras.src.backend import RandomGenerator


def _key_and_counter(seed: tf.Tensor, generator: tf.random.Generator, shape: Any) -> tuple[tf.Tensor, tf.Tensor]:
    return tuple(tf.raw_ops.StatelessRandomGetKeyCounter(seed=seed))


_STATELESS: dict[tuple[Any, str], Callable[..., Any]] = {
    (gen_random_ops, "random_uniform"): lambda drawn, shape, dtype, **_: tf.raw_ops.StatelessRandomUniform(
        shape=shape, seed=drawn, dtype=dtype
    ),
    (gen_random_ops, "random_uniform_int"): lambda drawn, shape, low, high, **_: tf.raw_ops.StatelessRandomUniformInt(
        shape=shape, seed=drawn, minval=low, maxval=high
    ),
    (gen_random_ops, "random_standard_normal"): lambda drawn, shape, dtype, **_: tf.raw_ops.StatelessRandomNormal(
        shape=shape, seed=drawn, dtype=dtype
    ),
    (gen_random_ops, "truncated_normal"): lambda drawn, shape, dtype, **_: tf.raw_ops.StatelessTruncatedNormal(
        shape=shape, seed=drawn, dtype=dtype
    ),
    (tf.random.Generator, "_prepare_key_counter"): _key_and_counter,
    (RandomGenerator, "make_seed_for_stateless_op"): lambda drawn, generator: drawn,
}
"""For each source of random numbers, what takes its place. That gets a seed of its own, and then the same arguments."""


def _graph() -> tf.Graph | None:
    """The graph that is being traced. A branch of a `tf.cond` counts as the graph around it."""
    if tf.executing_eagerly():
        return None
    graph = tf.compat.v1.get_default_graph()
    while isinstance(graph, CondBranchFuncGraph):
        graph = graph.outer_graph
    return graph


@contextmanager
def seeded(seed: tf.Tensor) -> Iterator[None]:
    """Inside, each random operation draws from its own fold of `seed`, an int32 pair.

    One in a loop or a `tf.function` of the model's own stays as it is, since one fold would repeat there.
    """
    graph, folds = _graph(), count()

    def replacing(stateful: Callable[..., Any], stateless: Callable[..., Any]) -> Callable[..., Any]:
        @tf.autograph.experimental.do_not_convert
        def draw(*arguments: Any, **keywords: Any) -> Any:
            if _graph() is not graph:
                return stateful(*arguments, **keywords)
            return stateless(tf.random.fold_in(seed, next(folds)), *arguments, **keywords)

        return draw

    with ExitStack() as stack:
        for (owner, name), stateless in _STATELESS.items():
            stack.enter_context(patch.object(owner, name, replacing(getattr(owner, name), stateless)))
        yield


@contextmanager
def seeded_start(seed: int) -> Iterator[None]:
    """For building a model: Python's and NumPy's global generators follow `seed` too, and are put back afterwards."""
    python, numpy = random.getstate(), np.random.get_state()  # noqa: NPY002
    random.seed(seed)
    np.random.seed(seed % 2**32)  # noqa: NPY002
    try:
        with seeded(tf.constant([seed % 2**31, seed // 2**31 % 2**31])), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The initializer .* is unseeded|`layer.add_variable` is deprecated")
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)  # noqa: NPY002
