"""What SWAG and SGHMC share: SGD that keeps snapshots of the weights, and networks that are made from such."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_robust.data import to_unit
from tfp_robust.errors import InputError
from tfp_robust.files import derive_seed
from tfp_robust.models.augmentation import augment
from tfp_robust.models.layers import standard_normal
from tfp_robust.models.network import Network, Trainable
from tfp_robust.models.training import Stage, make_step, run_stages
from tfp_robust.posteriors.posterior import Problem

FRICTION = 0.1
"""The share of the velocity that a step loses, which is a momentum of 0.9."""

NORM_IMAGES = 4096
"""Training images from which each sample's batch statistics are made."""

Schedule = Callable[[tf.Tensor], tuple[Any, Any]]
"""From a step's number to its learning rate, and to its temperature divided by the number of training images."""


class SnapshotSGD:
    """SGD with momentum and Langevin noise on the mean loss (Chen et al., 2014, https://arxiv.org/abs/1402.4102).

    A step is v = (1 - friction) v - rate (gradient + decay w) + N(0, 2 friction rate temperature), and then w = w + v.
    At a temperature of zero it is plain SGD. `snapshots`, `[len(keep), size]`, holds all `weights`, end to end, after
    each of the steps in `keep`.
    """

    def __init__(
        self, weights: Sequence[tf.Variable], schedule: Schedule, keep: Sequence[int], *, decay: float, seed: int
    ) -> None:
        self.schedule, self.keep, self.decay, self.seed = schedule, tf.constant(keep, tf.int64), decay, seed
        self.sizes = [weight.shape.num_elements() for weight in weights]
        self.iterations, self.velocities = tf.Variable(0, dtype=tf.int64), [tf.Variable(0 * w) for w in weights]
        self.snapshots = tf.Variable(tf.zeros([len(keep), sum(self.sizes)]))

    def variables(self) -> list[tf.Variable]:
        """All that a checkpoint must hold."""
        return [self.iterations, self.snapshots, *self.velocities]

    def minimize(self, loss: tf.Tensor, weights: Sequence[tf.Variable], tape: tf.GradientTape) -> None:
        """Take a step."""
        step = self.iterations.read_value()
        rate, temperature = (tf.cast(value, tf.float32) for value in self.schedule(step))
        for weight, velocity, gradient in zip(weights, self.velocities, tape.gradient(loss, weights), strict=True):
            velocity.assign((1 - FRICTION) * velocity - rate * (gradient + self.decay * weight))

        def shake() -> None:
            noise = standard_normal(self.snapshots.shape[1:], tf.stack([self.seed, tf.cast(step, tf.int32)]))
            parts = tf.split(tf.sqrt(2 * FRICTION * rate * temperature) * noise, self.sizes)
            for velocity, part in zip(self.velocities, parts, strict=True):
                velocity.assign_add(tf.reshape(part, velocity.shape))

        def store() -> None:
            flat = tf.concat([tf.reshape(weight, [-1]) for weight in weights], axis=0)
            self.snapshots.scatter_nd_update(tf.where(self.keep == step), flat[tf.newaxis])

        tf.cond(temperature > 0, shake, lambda: None)
        for weight, velocity in zip(weights, self.velocities, strict=True):
            weight.assign_add(velocity)
        tf.cond(tf.reduce_any(self.keep == step), store, lambda: None)
        self.iterations.assign_add(1)


def evenly(count: int, steps: int) -> np.ndarray:
    """The numbers of `count` of so many `steps`, at even intervals. The last step is one of them."""
    return np.arange(1, count + 1) * steps // count - 1


def collect(
    network: Trainable, problem: Problem, epochs: int, optimizer: Callable[[int], SnapshotSGD], seed: int
) -> tuple[np.ndarray, list[dict[str, Any]]]:
    """Train `network` with the `optimizer` for a number of steps. Returns the snapshots and the history."""
    examples, batch_size, (table,) = len(problem.data.labels), problem.training.batch_size, problem.settings
    made = optimizer(epochs * -(-examples // batch_size))
    if len(set(made.keep.numpy().tolist()) - {-1}) < len(made.keep):
        raise InputError(f"{network.kind} has more snapshots than steps to take them at: train for more epochs")

    def make(steps: int) -> Any:
        return make_step(network, problem.training, None, examples, steps, optimizer=lambda _: made)

    history = run_stages(
        network,
        problem.data,
        [Stage(epochs, batch_size, make, f"{table}.learning_rate")],
        seed=seed,
        checkpoint=problem.checkpoint,
        progress=problem.progress,
        kept={"snapshots": made.snapshots},
    )
    return made.snapshots.numpy(), history


def networks(samples: Iterable[np.ndarray], problem: Problem) -> list[Network]:
    """One for each of the flat `samples`, with the batch statistics that belong to its weights."""
    network, made = problem.build(0), []
    renormalize, weights = _renormalizer(network, problem), network.trainable_variables
    for sample in samples:
        parts = tf.split(tf.constant(sample, tf.float32), [weight.shape.num_elements() for weight in weights])
        for weight, part in zip(weights, parts, strict=True):
            weight.assign(tf.reshape(part, weight.shape))
        renormalize()
        made.append(problem.build(0))
        made[-1].set_weights(network.get_weights())
    return list(made)


def _renormalizer(network: Trainable, problem: Problem) -> Callable[[], None]:
    """What sets the network's batch statistics to their means over some batches like those of its training."""
    data, recipe = problem.data.sample(NORM_IMAGES, derive_seed(problem.seed, "statistics")), problem.training
    statistics = [variable for norm in network.norms for variable in (norm.moving_mean, norm.moving_variance)]
    groups = np.array_split(np.arange(len(data.labels)), -(-len(data.labels) // recipe.batch_size))
    for norm in network.norms:
        norm.momentum = 0.0  # a pass then leaves the statistics of its own batch

    @tf.function(reduce_retracing=True, autograph=False)
    def of_batch(images: tf.Tensor, labels: tf.Tensor, seed: tf.Tensor) -> list[tf.Tensor]:
        network(augment(images, labels, seed, recipe.augmentation)[0], seed, training=True)
        return [variable.read_value() for variable in statistics]

    def renormalize() -> None:
        found = [
            of_batch(to_unit(data.images[rows]), data.labels[rows], tf.constant([problem.seed, number]))
            for number, rows in enumerate(groups)
        ]
        for variable, values in zip(statistics, zip(*found, strict=True), strict=True):
            variable.assign(np.mean(values, axis=0))

    return renormalize
