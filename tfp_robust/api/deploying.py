"""`tfp_robust.export`: a model, with or without a defense, as the SavedModel of what an audit judges."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike
from tensorflow.python.eager import context

from tfp_robust.adapters import feeding
from tfp_robust.adapters.feed import Feed
from tfp_robust.adapters.target import as_predictor, input_shape
from tfp_robust.api import auditing as api
from tfp_robust.core.plan import Plan
from tfp_robust.core.predictor import Predictor
from tfp_robust.errors import InputError, blamed_on, explained
from tfp_robust.models import exporting
from tfp_robust.models.saving import Alarm


def export(
    model: Any,
    folder: Path | str,
    images: ArrayLike,
    labels: ArrayLike,
    *,
    input_range: tuple[float, float] | str = (0.0, 1.0),
    channels: str = "rgb",
    draws: int = Plan.draws,
) -> Path:
    """Write `folder/1/` and return it. Whatever the model takes, the export takes images in [0, 1].

    The clean `images`, which the model should not have trained on, set the alarm. With their `labels` they also show
    that the model is fed rightly. The arguments are those of `tfp_robust.audit`.
    """
    with explained():
        plan, feed = Plan(draws=draws), Feed(input_range=input_range, channels=channels)  # type: ignore[arg-type]
    opened, pictures, truth = api.opened(model, images, labels)
    pictures = feeding.fit(pictures, input_shape(opened, feed))
    eager = as_predictor(opened, pictures, truth, feed)
    with _unseeded(), blamed_on("the model cannot be saved as a graph", ": it must use TensorFlow's operations alone"):
        afresh = api.opened(model, images, labels)[0]  # a Keras model was traced above, under the seed
        compiled = as_predictor(afresh, pictures, truth, feed, run=_compiled)
        deployed, bare = compiled.with_draws(plan.draws), (compiled.facts.undefended or compiled).with_draws(10)
        if (eager.facts.undefended or eager).varies(pictures) and _frozen(bare, pictures[:16]):
            raise InputError("saving would freeze the model's noise: draw it with TensorFlow, and with no fixed seed")
        outputs = deployed.predict(pictures)
        alarm = Alarm.on(outputs["entropy"], draws=len(deployed(pictures[:1])))
        classes = list(map(str, range(outputs["probabilities"].shape[1])))
        card = {"model": api.default_name(model), "classes": classes, "wrapped": True, **api.defenses_of(model)}
        return exporting.write(deployed.sample, pictures.shape[1:], alarm, card, folder)


@contextmanager
def _unseeded() -> Iterator[None]:
    """A graph keeps the global seed that it was traced under, so every replica would draw alike. PGD sets one."""
    seed = context.global_seed()
    tf.random.set_seed(None)
    try:
        yield
    finally:
        tf.random.set_seed(seed)


def _frozen(predictor: Predictor, images: np.ndarray) -> bool:
    """Whether, in a graph, two calls give the same or the draws of one call do."""
    logits = tf.function(lambda: predictor(tf.constant(images)))
    first, second = logits().numpy(), logits().numpy()
    return np.array_equal(first, second) or (len(first) > 1 and bool((first == first[0]).all()))


def _compiled(fed: feeding.Fed, calls: int) -> Predictor:
    def sample(images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        logits = tf.concat([fed(images) for _ in range(calls)], axis=0)
        return tf.ensure_shape(logits, [calls * fed.draws, None, *fed.answer])

    return Predictor(sample)
