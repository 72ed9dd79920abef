"""Hamiltonian Monte Carlo on the last layer of a trained network: the exact posterior that `laplace` approximates."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_robust.core.arrays import by_batch
from tfp_robust.data import to_unit
from tfp_robust.models.network import Network, Trainable
from tfp_robust.posteriors import convergence
from tfp_robust.posteriors.chains import Target
from tfp_robust.posteriors.laplace import Curvature
from tfp_robust.posteriors.posterior import Fitted, Posterior, Problem
from tfp_robust.posteriors.sampled import Logits, Sampled, sample, with_ones


def _linear(weights: tf.Tensor, inputs: tf.Tensor) -> tf.Tensor:
    """Logits `[batch, draws, classes]`, from weights `[draws, classes * inputs]` and `inputs` `[batch, inputs]`."""
    rows = tf.reshape(weights, [-1, inputs.shape[1]])
    draws = weights.shape[0]
    return tf.reshape(tf.matmul(inputs, rows, transpose_b=True), [-1, draws, rows.shape[0] // draws])


class SampledLastLayer(Sampled):
    """The features of `base`, under samples of its last layer with a row for each class."""

    def __init__(self, kind: str, base: Any, count: int) -> None:
        super().__init__(kind, base, count, base.last_layer().size)
        self.base = base

    def layer_inputs(self) -> Callable[[tf.Tensor], tf.Tensor]:
        features = self.base.features()
        return lambda images: with_ones(features(tf.ensure_shape(images, [None, *self.image_shape])))

    def logits(self, weights: tf.Tensor) -> Logits:
        return lambda inputs: tf.transpose(_linear(weights, inputs), [1, 0, 2])

    def named_weights(self) -> dict[str, tf.Variable]:
        return self.base.named_weights() | super().named_weights()


class SoftmaxRegression(Target):
    """The posterior of a linear layer under a normal prior of that `precision`. It has a single mode.

    `training` and `watched` are each the layer's inputs, `[n, inputs]`, with their labels.
    """

    def __init__(self, training: tuple[Any, Any], watched: tuple[Any, Any], precision: float) -> None:
        self.inputs, self.labels, self.precision = tf.constant(training[0]), training[1].astype(np.int64), precision
        self.watched, self.watched_labels = tf.constant(watched[0]), watched[1]

    def log_density(self, weights: tf.Tensor) -> tf.Tensor:
        labels = np.tile(self.labels[:, None], (1, weights.shape[0]))
        losses = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, _linear(weights, self.inputs))
        return -tf.reduce_sum(losses, axis=0) - self.precision * tf.reduce_sum(tf.square(weights), axis=1) / 2

    def watch(self, weights: tf.Tensor) -> tf.Tensor:
        return convergence.predictions(tf.transpose(_linear(weights, self.watched), [1, 0, 2]), self.watched_labels)

    def scale(self, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """`[classes, inputs, inputs]`: each class's own block of the Hessian, averaged over the chains, to the -1/2."""
        p, inputs = tf.nn.softmax(_linear(tf.constant(weights), self.inputs)).numpy(), self.inputs.numpy().astype(float)
        blocks = [(inputs.T * spread) @ inputs for spread in np.mean(p * (1 - p), axis=1).T]
        values, axes = np.linalg.eigh(blocks)
        return axes / np.sqrt(np.maximum(values, 0) + self.precision)[:, None]

    def stretch(self, scale: tf.Tensor, moves: tf.Tensor) -> tf.Tensor:
        by_class = tf.reshape(moves, [-1, *scale.shape[:2]])
        return tf.reshape(tf.einsum("cij,dcj->dci", scale, by_class), moves.shape)


class HMCHead(Posterior):
    """The prior is that of `laplace`. Each chain starts from the trained weights, moved by noise of its own."""

    needs_float32 = True

    def fit(self, problem: Problem) -> Fitted:
        chains, (start,) = problem.settings["hmc_head"], problem.starts
        network = SampledLastLayer(self.kind, start.network, chains.chains * chains.samples)
        trained, read = network.base.last_layer(), tf.function(network.layer_inputs(), reduce_retracing=True)
        inputs, (images, labels) = by_batch(read, to_unit(problem.data.pixels)), convergence.watched(problem.validation)
        precision = Curvature.of(lambda batch: batch[:, :-1], trained, inputs).best_prior(trained)
        target = SoftmaxRegression((inputs, problem.data.labels), (by_batch(read, images), labels), precision)
        mode, rng = trained.T.reshape(1, -1), np.random.default_rng(problem.seed)
        noise = rng.standard_normal((chains.chains, mode.size), "f")
        spread = target.stretch(tf.constant(target.scale(mode, rng), tf.float32), tf.constant(noise)).numpy()
        samples, facts = sample(target, mode + spread, chains, problem)
        network.assign(samples)
        return network, start.facts | facts | {"history": start.facts["history"], "prior_precision": precision}

    def empty(self, build: Callable[[], Trainable], description: Mapping[str, Any]) -> Network:
        return SampledLastLayer(self.kind, build(), description["samples"])
