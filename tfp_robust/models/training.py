"""Training on the evidence lower bound, resumable by the epoch."""

import json
import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras

from tfp_robust.core.recipe import AdversarialTraining, Training
from tfp_robust.data.dataset import Split, to_unit
from tfp_robust.errors import InputError
from tfp_robust.files import derive_seed, read_arrays, write_arrays
from tfp_robust.models.augmentation import augment
from tfp_robust.models.network import Trainable

WARM_UP = 0.1
"""Share of the steps over which the learning rate rises."""

NORM_WINDOW = 0.02
"""Share of the steps that batch normalization's running statistics average. The weights barely move in the last."""


RAMP = 0.15
"""Share of the steps over which the budget of adversarial training rises from zero."""


def negative_elbo(nll: tf.Tensor, kl: tf.Tensor, *, examples: int, kl_weight: float) -> tf.Tensor:
    """The loss per training image. This is the only place where the KL divergence is scaled."""
    return nll + kl_weight * kl / examples


def _attacked(
    network: Trainable,
    images: tf.Tensor,
    labels: tf.Tensor,
    seed: tf.Tensor,
    attack: AdversarialTraining,
    ramp: tf.Tensor,
) -> tf.Tensor:
    """PGD from a random start, on a fresh draw at each step. One step is that of Wong et al. (2020)."""
    # The full budget would wipe out a very dark image, and the network would learn to ignore all such images.
    contrast = tf.math.reduce_std(images, axis=[1, 2, 3], keepdims=True)
    epsilon = ramp * tf.minimum(attack.epsilon, attack.contrast * contrast)
    low, high = tf.maximum(images - epsilon, 0.0), tf.minimum(images + epsilon, 1.0)
    start_seed, *weight_seeds = tf.unstack(tf.random.split(seed, attack.steps + 1))
    images = low + (high - low) * tf.random.stateless_uniform(tf.shape(images), start_seed)
    for weight_seed in weight_seeds:
        with tf.GradientTape(watch_accessed_variables=False) as tape:
            tape.watch(images)
            loss = network.nll(images, labels, weight_seed)
        if (gradient := tape.gradient(loss, images)) is None:
            raise InputError(f"{network.kind} cannot be trained on attacked images: it has no gradient to its input")
        move = 1.25 / attack.steps**0.5 * epsilon * tf.sign(gradient)
        images = tf.minimum(tf.maximum(images + move, low), high)
    return images


def make_step(
    network: Trainable,
    recipe: Training,
    attack: AdversarialTraining | None,
    examples: int,
    steps: int,
    rising: bool = False,
) -> tuple[Callable, dict[str, tf.Variable]]:
    """A compiled training step, and every variable that it changes."""
    warm_up = math.ceil(WARM_UP * steps)
    schedule = tf_keras.optimizers.schedules.CosineDecay(
        0.0, max(steps - warm_up, 1), warmup_target=recipe.learning_rate, warmup_steps=warm_up
    )
    optimizer = tf_keras.optimizers.legacy.Adam(schedule)  # the legacy class updates in one fused operation
    for norm in network.norms:
        norm.momentum = 1 - 1 / max(NORM_WINDOW * steps, 10)
    label_spec = tf.TensorSpec([None, *network.label_shape], tf.int64)
    signature = [tf.TensorSpec([None, *network.image_shape]), label_spec, tf.TensorSpec([2], tf.int32)]

    @tf.function(input_signature=signature, autograph=False)
    def step(images: tf.Tensor, labels: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        image_seed, weight_seed = tf.unstack(tf.random.split(seed))
        images, labels = augment(images, labels, image_seed, recipe.augmentation)
        if attack:
            ramp = tf.minimum(tf.cast(optimizer.iterations, tf.float32) / (RAMP * steps), 1.0) if rising else 1.0
            images = _attacked(network, images, labels, tf.random.fold_in(image_seed, 1), attack, ramp)
        with tf.GradientTape() as tape:
            nll = tf.reduce_mean(network.nll(images, labels, weight_seed))
            kl, penalty = network.regularizers(weight_seed)
            loss = negative_elbo(nll, kl, examples=examples, kl_weight=recipe.kl_weight) + penalty
        optimizer.minimize(loss, network.trainable_variables, tape=tape)
        return tf.stack([nll, kl])

    step.get_concrete_function()  # makes the optimizer's variables
    return step, network.named_weights() | {f"optimizer/{i}": v for i, v in enumerate(optimizer.variables())}


def train(
    network: Trainable,
    data: Split,
    recipe: Training,
    *,
    seed: int,
    adversarial: AdversarialTraining | None = None,
    checkpoint: Path | None = None,
    progress: Callable[[float], None] = lambda share: None,
) -> list[dict[str, float]]:
    """Train `network` in place. Returns, for each epoch, the mean `nll` and `kl` in nats and the seconds spent.

    Batches and noise depend only on `seed`, the epoch and the step. A run that resumes from `checkpoint`
    therefore ends with the same weights as one that was never stopped.
    """
    stages: Sequence[tuple[Training, AdversarialTraining | None]]
    stages = adversarial.stages(recipe) if adversarial else [(recipe, None)]
    examples, epochs, first = len(data.labels), sum(stage.epochs for stage, _ in stages), 0
    batches = math.ceil(examples / recipe.batch_size)
    saved = read_arrays(checkpoint) if checkpoint and checkpoint.exists() else {}
    history = json.loads(str(saved.get("history", "[]")))
    for name, variable in network.named_weights().items() if saved else ():
        variable.assign(saved[name])

    def run(step: Callable, rows: np.ndarray, epoch: int, batch: int) -> np.ndarray:
        images, labels = to_unit(data.pixels[rows]), data.labels[rows].astype(np.int64)
        return step(images, labels, [derive_seed(seed, epoch), batch]).numpy()

    for stage, attack in stages:
        step, variables = make_step(network, stage, attack, examples, batches * stage.epochs, rising=not first)
        begun = first < len(history) < first + stage.epochs  # otherwise the optimizer starts afresh
        state = saved if begun else {name: v.numpy() for name, v in variables.items()}
        run(step, np.arange(min(recipe.batch_size, examples)), 0, 0)  # undone below; keeps compilation off the clock
        for name, variable in variables.items():
            variable.assign(state[name])
        first += stage.epochs
        for epoch in range(len(history), first):
            order = np.random.default_rng([seed, epoch]).permutation(examples)
            wall, cpu, terms = time.perf_counter(), time.process_time(), []
            for batch, rows in enumerate(np.array_split(order, batches)):
                terms.append(run(step, rows, epoch, batch))
                if not np.isfinite(terms[-1]).all():
                    rate = "adversarial.learning_rate" if attack else "training.learning_rate"
                    raise InputError(f"training {network.kind} diverged in epoch {epoch + 1}: lower {rate}")
                progress((epoch + (batch + 1) / batches) / epochs)
            nll, kl = np.mean(terms, axis=0, dtype=float).tolist()
            seconds = {"wall_seconds": time.perf_counter() - wall, "cpu_seconds": time.process_time() - cpu}
            history.append({"nll": nll, "kl": kl, **seconds})
            if checkpoint:
                arrays = {name: v.numpy() for name, v in variables.items()}
                write_arrays(checkpoint, arrays | {"history": json.dumps(history)})
    return history
