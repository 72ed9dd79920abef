"""A function of PyTorch's as a differentiable function of TensorFlow's eager tensors."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from typing import Any

import numpy as np
import tensorflow as tf
import torch
from tensorflow.python.eager import record

from tfp_robust.errors import InputError

Function = Callable[[torch.Tensor], torch.Tensor]

_thread = ThreadPoolExecutor(1, "pytorch")


def run(work: Callable[[], Any], seed: int = 0) -> Any:
    """Do `work` under a `seed`, on the one thread that does all of PyTorch's work.

    TensorFlow calls from several threads. Each would start its own pool of PyTorch's threads, and they would race for
    its random numbers. The caller's `no_grad` and `autocast` do not reach this thread either.
    """

    def scoped() -> Any:
        with seeded(seed), _without_tf32():
            return work()

    return _thread.submit(scoped).result()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Within this scope, random numbers come from `seed`. Afterwards they go on from where they were."""
    generators = [torch.default_generator, *torch.cuda.default_generators]
    states = [generator.get_state() for generator in generators]
    for generator in generators:
        generator.manual_seed(seed)
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


def _without_tf32() -> Any:
    """On a GPU, convolutions would by default round their factors to 10 bits, and might not repeat."""
    if not torch.cuda.is_initialized():
        return nullcontext()
    return torch.backends.cudnn.flags(enabled=True, deterministic=True, allow_tf32=False)


class Seeds(threading.local):
    """A seed for each call of a model. Each thread has its own stream of them."""

    def __init__(self) -> None:
        self.restart(0)

    def restart(self, seed: int) -> None:
        """Start this thread's stream again, from `seed`."""
        self._stream = np.random.default_rng(seed)

    def __next__(self) -> int:
        return int(self._stream.integers(2**63))


def call(function: Function, seeds: Seeds, inputs: tf.Tensor) -> tf.Tensor:
    """`function(inputs)`, both on the CPU, under the next of the `seeds`. A tape can take its gradient once."""
    if not tf.executing_eagerly():
        raise InputError("a PyTorch model cannot be saved as a TensorFlow graph")
    seed, taped = next(seeds), record.should_record_backprop([inputs])

    @tf.custom_gradient
    def bridged(inputs: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        pixels = inputs.numpy()

        def forward() -> tuple[torch.Tensor, torch.Tensor]:
            with torch.set_grad_enabled(taped):
                leaf = torch.from_numpy(pixels).requires_grad_(taped)
                return leaf, function(leaf)

        leaf, answer = run(forward, seed)

        def gradient(upstream: tf.Tensor) -> tf.Tensor:
            weights = torch.from_numpy(tf.convert_to_tensor(upstream).numpy())
            return tf.constant(run(lambda: backward(answer, leaf, weights), seed).numpy())

        return tf.constant(answer.detach().numpy()), gradient

    return bridged(inputs)


def backward(answer: torch.Tensor, leaf: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    """The gradient of the weighted `answer` at `leaf`. It is zero if the model has cut it off."""
    if not answer.requires_grad:
        return torch.zeros_like(leaf)
    return torch.autograd.grad(answer, leaf, weights, allow_unused=True, materialize_grads=True)[0]
