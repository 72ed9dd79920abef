"""Make an adversarial set on one model, and check it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_robust.adapters.feed import Feed
from tfp_robust.adapters.opening import open_model
from tfp_robust.adapters.target import as_predictor
from tfp_robust.attacks import Attack, DirectSquare, MinimalAttack, Square, Threat
from tfp_robust.attacks.cleverhans import unsaturated
from tfp_robust.core.arrays import Array, batches, collect
from tfp_robust.core.plan import Plan
from tfp_robust.core.predictor import Predictor, check_images, traced
from tfp_robust.errors import InputError, explained
from tfp_robust.files import derive_seed


@dataclass(frozen=True)
class AdversarialSet:
    """What `craft` gives."""

    images: Any  # a NumPy array, or a lazy one if the clean images were
    zero_gradient: np.ndarray  # bool [n]: the plain cross-entropy's gradient at the clean image is zero or not finite
    no_gradient: np.ndarray  # bool [n]: it is so even without saturation, and the Square Attack stood in


def _batches(images: Array, progress: Callable[[float], None]) -> Iterator[slice]:
    for rows in batches(images):
        yield rows
        progress(rows.stop / len(images))


@traced
def _lacks_gradient(predictor: Predictor, images: tf.Tensor, labels: tf.Tensor, *, plain: bool) -> tf.Tensor:
    """For each image, whether the gradient is useless: of the `plain` loss, or of the one that attacks use."""
    scores = predictor.scores if plain else unsaturated(predictor)
    with tf.GradientTape() as tape:
        tape.watch(images)
        loss = tf.nn.sparse_softmax_cross_entropy_with_logits(labels, scores(images))
    size = tf.reduce_sum(tf.abs(tape.gradient(loss, images, unconnected_gradients="zero")), axis=[1, 2, 3])
    return (size == 0) | ~tf.math.is_finite(size)


def predictor_of(model: Any, images: Array, labels: np.ndarray, feed: dict[str, Any]) -> Predictor:
    """A predictor as it is, and any other model as an audit would deploy it under the options `feed`."""
    check_images(images)
    if labels.shape not in (images.shape[:1], images.shape[:3]):
        raise InputError(f"labels must be one class number or one mask for each image, not of shape {labels.shape}")
    if isinstance(model, Predictor) and not feed:
        return model
    with explained():
        chosen = Feed(**{key: value for key, value in feed.items() if key != "architecture"})
    model = open_model(model, architecture=feed.get("architecture"))
    return as_predictor(model, images, labels, chosen).with_draws(Plan.draws)


def search(
    attack: MinimalAttack,
    predictor: Predictor,
    images: Array,
    labels: np.ndarray,
    *,
    seed: int = 0,
    progress: Callable[[float], None] = lambda share: None,
) -> Any:
    """The nearest adversarial images that `attack` finds, with no budget."""
    check_images(images)
    predictor.reseed(seed)
    y = labels.astype(np.int64)
    found = collect(
        (attack.search(predictor, images[rows].copy(), y[rows]) for rows in _batches(images, progress)), like=images
    )
    Threat(epsilon=1.0).check(found, images)
    return found


def craft(
    attack: Attack,
    predictor: Any,
    images: Array,
    labels: np.ndarray,
    threat: Threat,
    *,
    seed: int = 0,
    found: Array | None = None,
    progress: Callable[[float], None] = lambda share: None,
    **feed: Any,
) -> AdversarialSet:
    """Attack `images` at their true `labels`, with all the attack's steps.

    A gradient attack would leave an image without a gradient as it is, and it would pass for robust. Such images go to
    the Square Attack instead, unless their labels are masks.

    Args:
        attack: what makes the images.
        predictor: a `Predictor`, or any model that `tfp_robust.audit` takes.
        images: float32 `[n, height, width, channels]` in [0, 1], at the model's size.
        labels: `[n]`, in the order of the model's outputs; or masks `[n, height, width]`.
        threat: what the attack may do.
        seed: of the model's draws and the attack's noise.
        found: what `search` has given. It is then only clipped to the budget.
        progress: is told the share of the images that are done.
        **feed: how the model is fed, and the `architecture` of a saved one of your own, as for `tfp_robust.audit`.
    """
    labels = np.asarray(labels)
    predictor = predictor_of(predictor, images, labels, feed)
    gradient_free = Square() if threat.norm == "linf" else DirectSquare(queries=Square.queries)
    predictor.reseed(seed)
    zero_gradient, no_gradient = np.zeros(len(images), bool), np.zeros(len(images), bool)

    def make(rows: slice) -> np.ndarray:
        x, y, batch_seed = images[rows], labels[rows].astype(np.int64), derive_seed(seed, rows.start)
        if attack.uses_gradients and y.ndim == 1:
            zero_gradient[rows] = _lacks_gradient(predictor, x, y, plain=True)
            no_gradient[rows] = _lacks_gradient(predictor, x, y, plain=False)
        stuck = no_gradient[rows]
        if found is not None:
            made = threat.project(found[rows], x)
        else:  # a change in place must not pass for the clean image, nor reach the caller's array
            made = np.array(x if stuck.all() else attack(predictor, x.copy(), y, threat, seed=batch_seed), np.float32)
        if stuck.any():
            made[stuck] = gradient_free(predictor, x[stuck], y[stuck], threat, seed=batch_seed)
        threat.check(made, x)
        return made

    return AdversarialSet(collect(map(make, _batches(images, progress)), like=images), zero_gradient, no_gradient)
