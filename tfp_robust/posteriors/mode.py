"""The mode of a small network's posterior, as the point estimate that HMC is compared with."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import tensorflow as tf
from scipy import optimize

from tfp_robust.data import to_unit
from tfp_robust.models.network import Trainable
from tfp_robust.models.training import train
from tfp_robust.posteriors.posterior import Fitted, Posterior, Problem

ITERATIONS = 500


def climb(network: Trainable, images: np.ndarray, labels: np.ndarray) -> None:
    """Move the weights to the nearest mode, by L-BFGS on all the training `images` and their `labels`."""
    weights, seed, data = network.trainable_variables, tf.constant([0, 0]), (tf.constant(images), tf.constant(labels))

    @tf.function(autograph=False)
    def at(flat: tf.Tensor) -> list[tf.Tensor]:
        for weight, part in zip(weights, tf.split(flat, [w.shape.num_elements() for w in weights]), strict=True):
            weight.assign(tf.reshape(part, weight.shape))
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(network.nll(*data, seed)) + network.regularizers(seed)[0]
        return [loss, tf.concat([tf.reshape(part, [-1]) for part in tape.gradient(loss, weights)], axis=0)]

    def loss_and_gradient(flat: np.ndarray) -> list[np.ndarray]:
        return [part.numpy().astype(float) for part in at(tf.constant(flat, tf.float32))]

    start = np.concatenate([np.ravel(weight) for weight in weights])
    found = optimize.minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options={"maxiter": ITERATIONS})
    loss_and_gradient(found.x)


class Mode(Posterior):
    """Adam, and then L-BFGS.

    Adam alone leaves some of the random first weights in directions where only the prior pulls. An attack uses those,
    so the point estimate would look less robust than it is.
    """

    needs_float32 = True

    def decided_by(self, settings: Mapping[str, Any]) -> list[Any]:
        return [*super().decided_by(settings), ITERATIONS]

    def fit(self, problem: Problem) -> Fitted:
        network = problem.build(problem.seed)
        history = train(network, problem.data, problem.training, seed=problem.seed)  # too short to need checkpoints
        began = time.process_time()
        climb(network, to_unit(problem.data.images), problem.data.labels.astype(np.int64))
        facts = {"train_images": len(problem.data.labels), "seed": problem.seed, "history": history}
        return network, facts | {"cpu_seconds": time.process_time() - began}
