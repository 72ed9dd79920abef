"""Other libraries' attacks on a compiled model, each with the settings of ours and in each set-up worth trying."""

from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import Any

import foolbox
import numpy as np
import tensorflow as tf
from art.attacks import evasion
from art.estimators.classification import TensorFlowV2Classifier
from cleverhans.tf2.attacks import spsa as cleverhans_spsa
from cleverhans.tf2.attacks.projected_gradient_descent import projected_gradient_descent
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

from tfp_robust.attacks import PGD, SPSA, CarliniWagner, DeepFool, DirectSquare
from tfp_robust.models.network import Network
from tfp_robust.studies.benchmark.race import Run, Side, in_batches

Logits = Callable[[tf.Tensor], tf.Tensor]


def compiled(network: Network) -> Logits:
    """The network's own layers in one graph. Each call is a fresh draw.

    The weights become constants, or a library that tapes eagerly would pay for their gradients too.
    """

    @tf.function(input_signature=[tf.TensorSpec([None, *network.image_shape])])
    def logits(images: tf.Tensor) -> tf.Tensor:
        return network(images, tf.random.uniform([2], maxval=2**31 - 1, dtype=tf.int32))

    frozen = convert_variables_to_constants_v2(logits.get_concrete_function())
    return tf.function(lambda images: frozen(images)[0], input_signature=logits.input_signature)


def by_foolbox(attack: foolbox.Attack, model: Logits, epsilon: float | None = None, draws: int = 1) -> Run:
    """Foolbox's `attack` on `model`, as a function from images and labels to adversarial images."""
    wrapped = for_foolbox(model, draws)
    budget = {} if epsilon is None else {"epsilon": epsilon}
    return lambda images, labels: attack.run(wrapped, tf.constant(images), tf.constant(labels), **budget).numpy()  # type: ignore[attr-defined]


def for_foolbox(model: Logits, draws: int = 1) -> foolbox.Model:
    """Over several `draws`, Foolbox averages logits."""
    wrapped = foolbox.TensorFlowModel(model, bounds=(0, 1))
    return wrapped if draws == 1 else foolbox.models.ExpectationOverTransformationWrapper(wrapped, n_steps=draws)


def by_art(attack: Any, model: Logits, **settings: Any) -> Run:
    """ART's `attack` with these `settings` on `model`, as a function from images and labels to adversarial images."""

    @cache  # it compiles the model again
    def classifier(classes: int, shape: tuple[int, ...]) -> TensorFlowV2Classifier:
        return TensorFlowV2Classifier(
            lambda batch, training=False: model(batch),
            classes,
            shape,
            loss_object=tf.keras.losses.CategoricalCrossentropy(from_logits=True),
            clip_values=(0, 1),
        )

    def run(images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        one_hot = np.eye(model(images[:1]).shape[1], dtype=np.float32)[labels]
        return attack(classifier(one_hot.shape[1], images.shape[1:]), verbose=False, **settings).generate(
            images, one_hot
        )

    return run


def _sizes(library: str, run: Run, *sizes: int) -> Iterator[Side]:
    return (Side(library, f"batch {size}", in_batches(run, size)) for size in sizes)


def pgd(model: Logits, ours: PGD, epsilon: float) -> Iterator[Side]:
    """None of the three can drop an image."""
    step = epsilon * ours.reach / ours.steps

    def cleverhans(images: np.ndarray, labels: np.ndarray, steps: int = ours.steps) -> np.ndarray:
        return projected_gradient_descent(
            *(model, tf.constant(images), epsilon, step, steps, np.inf),
            **{"clip_min": 0.0, "clip_max": 1.0, "y": tf.constant(labels), "rand_init": True, "sanity_checks": False},
        ).numpy()

    for size in (64, 256):
        # CleverHans compiles for each batch size, and seeding our PGD clears TensorFlow's compiled kernels.
        prime = in_batches(partial(cleverhans, steps=1), size)
        yield Side("CleverHans", f"batch {size}", in_batches(cleverhans, size), prime=prime)
    attack = foolbox.attacks.LinfPGD(steps=ours.steps, abs_stepsize=step)
    yield from _sizes("Foolbox", by_foolbox(attack, model, epsilon), 256)
    settings = {"eps": epsilon, "eps_step": step, "max_iter": ours.steps, "num_random_init": 1, "batch_size": 256}
    yield Side("ART", "batch 256", by_art(evasion.ProjectedGradientDescent, model, **settings))


def deepfool(model: Logits, ours: DeepFool) -> Iterator[Side]:
    """Foolbox goes on until a whole batch is fooled, so small batches may win."""
    attack = foolbox.attacks.L2DeepFoolAttack(steps=ours.steps, candidates=ours.candidates, overshoot=ours.overshoot)
    yield from _sizes("Foolbox", by_foolbox(attack, model), 8, 32, 128)
    settings = {"max_iter": ours.steps, "nb_grads": ours.candidates, "epsilon": ours.overshoot, "batch_size": 1}
    yield Side("ART", "batch 1", by_art(evasion.DeepFool, model, **settings), share=0)


def carlini_wagner(model: Logits, ours: CarliniWagner) -> Iterator[Side]:
    """Foolbox ends a round when the batch's loss stalls. CleverHans's attack fails under Keras 3, and on batches."""
    attack = foolbox.attacks.L2CarliniWagnerAttack(
        ours.rounds, ours.steps, ours.learning_rate, ours.confidence, ours.initial_constant
    )
    yield from _sizes("Foolbox", by_foolbox(attack, model), 16, 64)
    settings = {"binary_search_steps": ours.rounds, "max_iter": ours.steps, "initial_const": ours.initial_constant}
    run = by_art(evasion.CarliniL2Method, model, learning_rate=ours.learning_rate, batch_size=1, **settings)
    yield Side("ART", "batch 1", run, share=0)


def square(model: Logits, ours: DirectSquare, epsilon: float) -> Iterator[Side]:
    """ART has the only Square Attack for TensorFlow."""
    settings = {"eps": epsilon, "max_iter": ours.queries, "p_init": ours.area, "batch_size": 256}
    yield Side("ART", "batch 256, stops early", by_art(evasion.SquareAttack, model, **settings))


def spsa(model: Logits, ours: SPSA, epsilon: float) -> Iterator[Side]:
    """CleverHans's loop and optimizer, one image at a time as it demands. Its `spsa` itself fails under Keras 3."""
    methods = {name: method for name, method in vars(cleverhans_spsa.SPSAAdam).items() if not name.startswith("__")}
    adam = {"lr": epsilon * ours.reach / ours.steps, "beta_1": 0.9, "beta_2": 0.999, "epsilon": 1e-7}
    estimate = {"_delta": ours.delta, "_num_samples": ours.queries // 2, "_num_iters": 1}
    optimizer = type("Optimizer", (), methods | adam | estimate)()

    def loss(images: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
        logits = model(images)
        return -cleverhans_spsa.margin_logit_loss(logits, label, logits.shape[-1])

    def one(threshold: float | None, image: tf.Tensor, label: tf.Tensor) -> tf.Tensor:
        arguments = loss, image, label, epsilon, ours.steps, optimizer, 0.0, 1.0, threshold
        return cleverhans_spsa.projected_optimization(*arguments)

    for setup, threshold in {"every step": None, "stops early": 0.0}.items():
        yield Side(
            "CleverHans",
            setup,
            in_batches(tf.function(partial(one, threshold)), 1),
            share=1 if threshold == 0 else 1 / 8,
        )
