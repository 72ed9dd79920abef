"""`tfp_robust.export`: a model, with or without a defense, as the SavedModel of what an audit judges."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import ArrayLike
from tensorflow.python.eager import context

from tfp_robust.adapters.feed import Feed
from tfp_robust.adapters.opening import default_name, defenses_of
from tfp_robust.adapters.resizing import choose_resizing
from tfp_robust.adapters.sizing import fit, input_shape
from tfp_robust.adapters.target import adapt
from tfp_robust.api.auditing import opened
from tfp_robust.core.arrays import Array, batches
from tfp_robust.core.plan import Plan
from tfp_robust.core.predictor import Predictor
from tfp_robust.errors import InputError, blamed_on, explained
from tfp_robust.models import exporting
from tfp_robust.models.saving import Alarm


def export(
    model: Any, folder: Path | str, images: ArrayLike, labels: ArrayLike, *, draws: int = Plan.draws, **feeding: Any
) -> Path:
    """Add a version to `folder` and return its path. Whatever the model takes, the export takes images in [0, 1].

    The clean `images`, which the model should not have trained on, set the alarm. With their `labels` they also show
    that the model is fed rightly, and the export numbers the classes as the labels do. The arguments are those of
    `tfp_robust.audit`, and `feeding` holds fields of `Feed`.
    """
    with explained():
        plan, feed = Plan(draws=draws), Feed(**feeding)
    with _unseeded():
        subject, given, truth = opened(model, images, labels)
        resizing = choose_resizing(subject, lambda rows, way: given[rows], truth, feed)
        pictures = fit(given, input_shape(subject, feed), resizing.way)
        predictor = adapt(subject, pictures, truth, feed, graph=True).predictor
        with blamed_on("the model cannot be saved as a graph", ": it must use TensorFlow's operations alone"):
            deployed, bare = predictor.with_draws(plan.draws), predictor.facts.undefended or predictor
            if (bare.varies(pictures) or bare.facts.random) and _frozen(bare.with_draws(10), pictures):
                raise InputError("saving would freeze the model's noise: draw it with TensorFlow, with no fixed seed")
            outputs = deployed.predict(pictures)
            alarm = Alarm.on(outputs["entropy"], draws=len(deployed(pictures[:1])))
            classes = predictor.facts.classes or list(map(str, range(outputs["probabilities"].shape[1])))
            card = {"model": default_name(model), "classes": classes, "wrapped": True, **defenses_of(model)}
            random = bool(deployed.facts.random) or deployed.varies(pictures)
            try:
                return exporting.write(deployed.sample, pictures.shape[1:], alarm, card, folder, random=random)
            except OSError as error:  # no fault of the model's
                raise InputError(f"cannot export to {folder}: {error}") from None


@contextmanager
def _unseeded() -> Iterator[None]:
    """A graph keeps the global seed that it was traced under, so every replica would draw alike.

    Putting the seed back with `tf.random.set_seed` would restart the caller's random numbers, so it is only hidden.
    """
    state = context.context()
    seed, state._seed = state._seed, None
    try:
        yield
    finally:
        state._seed = seed


def _frozen(predictor: Predictor, images: Array) -> bool:
    """Whether, in a graph, two calls give the same on all `images`, or the draws of one call do."""
    logits = tf.function(lambda batch: predictor(batch))
    for rows in batches(images):
        first, second = (logits(tf.constant(images[rows])).numpy() for _ in range(2))
        if not np.array_equal(first, second) and (len(first) == 1 or (first != first[0]).any()):
            return False
    return True
