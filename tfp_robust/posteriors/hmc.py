"""Hamiltonian Monte Carlo on all weights of a small network, with the gradient of the whole training set.

This is the posterior for which Carbone et al. (2020, https://arxiv.org/abs/2002.04359) predict robustness.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_robust.data import to_unit
from tfp_robust.models.mlp import activate, scaled_pixels
from tfp_robust.models.network import Network, Trainable
from tfp_robust.posteriors import convergence
from tfp_robust.posteriors.chains import Target
from tfp_robust.posteriors.posterior import Fitted, Posterior, Problem
from tfp_robust.posteriors.sampled import Logits, Sampled, sample, with_ones

FISHER_DRAWS = 8
"""Sets of labels that are drawn from the chains' own predictions, to estimate the curvature."""


class SampledMLP(Sampled):
    """Samples of the weights of a `models.mlp.MLP`: a row for each hidden unit, and then one for each class."""

    def __init__(self, kind: str, base: Trainable, count: int) -> None:
        hidden = base.architecture.hidden
        shapes = (hidden, int(np.prod(base.image_shape)) + 1), (base.classes, hidden + 1)
        super().__init__(kind, base, count, sum(units * inputs for units, inputs in shapes))
        self.shapes = shapes

    def split(self, weights: tf.Tensor) -> list[tf.Tensor]:
        """The two layers of `weights`, each `[draws, units, inputs + 1]`."""
        parts = tf.split(weights, [units * inputs for units, inputs in self.shapes], axis=1)
        return [tf.reshape(part, [-1, *shape]) for part, shape in zip(parts, self.shapes, strict=True)]

    def layer_inputs(self) -> Callable[[tf.Tensor], tf.Tensor]:
        return lambda images: with_ones(scaled_pixels(tf.ensure_shape(images, [None, *self.image_shape])))

    def logits(self, weights: tf.Tensor) -> Logits:
        (first, last), (hidden, width) = self.split(weights), self.shapes[0]
        rows, kernel, bias = tf.reshape(first, [-1, width]), last[..., :-1], last[..., -1:]

        def logits(inputs: tf.Tensor) -> tf.Tensor:
            x = tf.reshape(tf.matmul(rows, inputs, transpose_b=True), [first.shape[0], hidden, -1])
            return tf.transpose(kernel @ activate(x, hidden) + bias, [0, 2, 1])

        return logits


class MLPTarget(Target):
    """The posterior of an MLP, with its first layer in the principal axes of the training images.

    The prior is the same in any axes, and in these a diagonal preconditioner suits the likelihood. It is the same for
    all units of a layer, since they trade their roles as a chain goes on.
    """

    def __init__(self, network: SampledMLP, training: tuple[Any, Any], watched: tuple[Any, Any]) -> None:
        self.network, (self.labels, self.watched_labels) = network, (training[1].astype(np.int64), watched[1])
        inputs, others = (network.layer_inputs()(tf.constant(images)) for images, _ in (training, watched))
        self.axes = tf.linalg.eigh(tf.matmul(inputs, inputs, transpose_a=True))[1]
        self.inputs, self.watched = inputs @ self.axes, others @ self.axes

    def _log_likelihood(self, weights: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        logits = self.network.logits(weights)(self.inputs)
        return -tf.reduce_sum(tf.nn.sparse_softmax_cross_entropy_with_logits(labels, logits), axis=1)

    def log_density(self, weights: tf.Tensor) -> tf.Tensor:
        labels = np.tile(self.labels, (weights.shape[0], 1))
        return self._log_likelihood(weights, labels) - tf.reduce_sum(tf.square(weights), axis=1) / 2

    def watch(self, weights: tf.Tensor) -> tf.Tensor:
        return convergence.predictions(self.network.logits(weights)(self.watched), self.watched_labels)

    def scale(self, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """From the prior's precision and the diagonal of the Fisher information."""
        at, squares = tf.constant(weights), []
        logits = self.network.logits(at)(self.inputs).numpy()
        for _ in range(FISHER_DRAWS):
            with tf.GradientTape() as tape:
                tape.watch(at)
                likelihood = self._log_likelihood(at, np.argmax(logits + rng.gumbel(size=logits.shape), axis=-1))
            squares.append(tf.square(tape.gradient(likelihood, at)))
        layers = self.network.split(tf.concat(squares, axis=0))
        return np.concatenate([np.tile(1 + np.mean(x, axis=(0, 1)), x.shape[1]) for x in layers]) ** -0.5

    def in_pixels(self, weights: np.ndarray) -> np.ndarray:
        """`weights` `[draws, size]`, with the first layer turned back from the principal axes."""
        first, last = self.network.split(tf.constant(weights))
        layers = tf.matmul(first, self.axes, transpose_b=True), last
        return np.concatenate([np.reshape(layer, [len(weights), -1]) for layer in layers], axis=1)


class HMC(Posterior):
    """Each chain starts from its own draw of the prior."""

    needs_float32 = True

    def fit(self, problem: Problem) -> Fitted:
        chains, data = problem.settings["hmc"], problem.data
        network = SampledMLP(self.kind, problem.build(0), chains.chains * chains.samples)
        target = MLPTarget(network, (to_unit(data.images), data.labels), convergence.watched(problem.validation))
        start = np.random.default_rng(problem.seed).standard_normal((chains.chains, network.samples.shape[1]), "f")
        samples, facts = sample(target, start, chains, problem)
        network.assign(np.stack([target.in_pixels(half) for half in samples]))
        return network, facts

    def empty(self, build: Callable[[], Trainable], description: Mapping[str, Any]) -> Network:
        return SampledMLP(self.kind, build(), description["samples"])
