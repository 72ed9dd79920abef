"""Make an adversarial set on one model, and check it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import tensorflow as tf

from tfp_robust.attacks import Attack, MinimalAttack, Square, Threat
from tfp_robust.attacks.objectives import unsaturated
from tfp_robust.files import derive_seed
from tfp_robust.predictive import Predictor, batches, check_images


@dataclass(frozen=True)
class AdversarialSet:
    images: np.ndarray
    zero_gradient: np.ndarray  # bool [n]: the plain cross-entropy's gradient at the clean image is zero or not finite
    no_gradient: np.ndarray  # bool [n]: it is so even without saturation, and the Square Attack stood in


def _batches(images: np.ndarray, progress: Callable[[float], None]) -> Iterator[slice]:
    for rows in batches(images):
        yield rows
        progress(rows.stop / len(images))


@tf.function(reduce_retracing=True)
def _lacks_gradient(predictor: Predictor, images: tf.Tensor, labels: tf.Tensor, *, plain: bool) -> tf.Tensor:
    """For each image, whether the gradient is useless: of the `plain` loss, or of the one that attacks use."""
    scores = predictor.scores if plain else unsaturated(predictor)
    with tf.GradientTape() as tape:
        tape.watch(images)
        loss = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, scores(images))
    size = tf.reduce_sum(tf.abs(tape.gradient(loss, images, unconnected_gradients="zero")), axis=[1, 2, 3])
    return (size == 0) | ~tf.math.is_finite(size)


def search(
    attack: MinimalAttack,
    predictor: Predictor,
    images: np.ndarray,
    labels: np.ndarray,
    *,
    seed: int = 0,
    progress: Callable[[float], None] = lambda share: None,
) -> np.ndarray:
    """The nearest adversarial images that `attack` finds, with no budget."""
    check_images(images)
    predictor.reseed(seed)
    parts = _batches(images, progress)
    found = np.concatenate([attack.search(predictor, images[rows], labels[rows].astype(np.int64)) for rows in parts])
    Threat(epsilon=1.0).check(found, images)
    return found


def craft(
    attack: Attack,
    predictor: Predictor,
    images: np.ndarray,
    labels: np.ndarray,
    threat: Threat,
    *,
    seed: int = 0,
    found: np.ndarray | None = None,
    progress: Callable[[float], None] = lambda share: None,
) -> AdversarialSet:
    """Attack `images` at their true `labels`. Given what `search` has `found`, only clip that to the budget.

    A gradient attack would leave an image without a gradient as it is, and it would pass for robust.
    Such images go to the Square Attack instead.
    """
    check_images(images)
    predictor.reseed(seed)
    result = AdversarialSet(images.copy(), np.zeros(len(images), bool), np.zeros(len(images), bool))
    for rows in _batches(images, progress):
        x, y, batch_seed = images[rows], labels[rows].astype(np.int64), derive_seed(seed, rows.start)
        if attack.uses_gradients:
            for lacking, plain in ((result.zero_gradient, True), (result.no_gradient, False)):
                lacking[rows] = _lacks_gradient(predictor, tf.constant(x), tf.constant(y), plain=plain)
        stuck = result.no_gradient[rows]
        if found is not None:
            result.images[rows] = threat.project(found[rows], x)
        elif not stuck.all():
            result.images[rows] = attack(predictor, x, y, threat, seed=batch_seed)
        if stuck.any():
            result.images[rows][stuck] = Square()(predictor, x[stuck], y[stuck], threat, seed=batch_seed)
    threat.check(result.images, images)
    return result
