"""One model, of ours or from outside, made ready to be called. Its feeding and class order are not yet checked."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_robust import catalog
from tfp_robust.adapters import predictors
from tfp_robust.adapters.calling import Caller, arranged, preprocess
from tfp_robust.adapters.class_order import Names
from tfp_robust.adapters.feed import Feed
from tfp_robust.adapters.interface import Foreign
from tfp_robust.adapters.labels_only import gives_labels, with_scores
from tfp_robust.adapters.opening import Bare, trained_here
from tfp_robust.adapters.outputs import read_outputs
from tfp_robust.core.arrays import Array, batches
from tfp_robust.core.predictor import Facts, Predictor
from tfp_robust.errors import InputError, blamed_on
from tfp_robust.files import digest, digest_arrays
from tfp_robust.models import TrainedModel


@dataclass(frozen=True)
class Runnable:
    """A model without its defenses, in its own class order.

    Attributes:
        predictor: The model as the user says that it is fed.
        logits: One eager call on images in [0, 1] under any feed, which gives `[draws, batch, ..., outputs]`.
        notes: How it is read and run, as rows of `Adapted.audited`.
    """

    predictor: Predictor
    logits: Callable[[tf.Tensor, Feed], tf.Tensor]
    notes: Mapping[str, str]


def our_predictor(model: Any, images: Array, labels: np.ndarray) -> Predictor:
    """One of our models with one draw, or a `Predictor` as it is. Masks as `labels` ask for a segmenter."""
    if isinstance(model, Predictor):
        return model
    network, frames = model.network if isinstance(model, TrainedModel) else model, labels.ndim > 1
    if frames and (network.kind not in catalog.SEGMENTERS or network.image_shape != images.shape[1:]):
        raise InputError(f"{network.kind} is no segmenter for frames of the shape {images.shape[1:]}")
    if not frames and network.kind in catalog.SEGMENTERS:
        raise InputError(f"{network.kind} is a segmenter: score it with tfp_robust.score_segmenter")
    return network.predictor(draws=1)


def inside(model: Bare, images: Array, labels: np.ndarray) -> Runnable:
    """One of our models, or a user's `Predictor`, which is judged with the draws that it has."""
    found = our_predictor(model, images, labels)
    stream, facts, notes = found.repeated(1), found.facts, {"Outputs": "logits"}
    if isinstance(model, TrainedModel):
        facts = replace(facts, fingerprint=digest(model.fingerprint, model.network.kind, model.network.architecture))
        if not model.facts.get("convergence", {}).get("converged", True):
            notes["Chains"] = "not converged, so the figures are those of these samples and not of their posterior"
    redraw, varies = None if found is model else found.with_draws, predictors.varies(stream, images)
    made = Predictor(found.sample, eager=found.eager, facts=facts, redraw=redraw, varies=varies, search=found.search)
    return Runnable(made, lambda batch, feed: stream(batch), notes)


def outside(
    model: Foreign, images: Array, labels: np.ndarray, feed: Feed, names: Names | None, *, graph: bool
) -> Runnable:
    """Another's model, once the `images` have shown how it is called and what it gives. See `adapt`."""
    if model.augmentation and model.card is None and not feed.random:
        raise InputError(
            f"the SavedModel was saved with its augmentation layer {model.augmentation} switched on, so it does not "
            "answer as the model's predict does: give the .keras file, or export a function that calls the model with "
            "training=False. To judge it as it is served, give --random (in Python, random=True)"
        )
    first, caller = tf.constant(images[batches(images)[0]]), partial(Caller, segmenter=labels.ndim > 1)
    with blamed_on(f"the model fails on a batch of shape {tuple(first.shape)}"):
        inputs = arranged(preprocess(first, feed), model.shape)
        if model.prepare:
            ready = model.prepare(inputs, bool(feed.random))
            model = replace(ready, shape=ready.shape or model.shape, code=model.code)
        if gives_labels(model, inputs):
            model = with_scores(model, images, labels, feed, names)
        call = caller(model)
        call(preprocess(first, feed))
    with blamed_on("the model fails on a batch of one image, and attacks need batches of every size"):
        call(preprocess(first[:1], feed))
    reading = read_outputs(call, feed, images)

    def logits(batch: tf.Tensor, tried: Feed = feed, call: Caller = call) -> tf.Tensor:
        return reading.logits(call(preprocess(batch, tried)))

    def probed(batch: tf.Tensor, tried: Feed) -> tf.Tensor:
        with blamed_on("the model fails on some of the images"):
            return logits(batch, tried)

    random = predictors.varies(logits, images)
    entry = catalog.MODELS.get(model.card["model"]) if model.card and trained_here(model) else None
    fingerprint = _fingerprint(model, None if random else partial(logits, first))
    predictor = predictors.from_calls(
        logits,
        images,
        Facts(random=entry.random if entry else None, fingerprint=fingerprint, gradients=model.gradients),
        random=random,
        redraws=model.card is None,  # one call of our export is already the mean of its draws
        graph=graph or model.compiled,
        search=partial(logits, call=caller(replace(model, call=model.search))) if model.search else None,
        reseed=model.reseed,
    )
    return Runnable(predictor, probed, {"Outputs": f"{reading.kind}, {reading.source}", **model.notes})


def _fingerprint(model: Foreign, answers: Callable[[], tf.Tensor] | None) -> str | None:
    """A user's code may hold weights where no hash reaches, as in a runtime's session, so its `answers` count too.

    A random model has none to give, and then needs weights that are known.
    """
    if model.code is None:
        return model.fingerprint
    if answers is None:
        return model.fingerprint and digest(model.code, model.fingerprint)
    return digest(model.code, model.fingerprint, digest_arrays(answers().numpy()))
