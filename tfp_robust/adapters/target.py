"""Any model as the predictors that an audit needs."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_robust import catalog, models
from tfp_robust.adapters import feeding, foreign
from tfp_robust.adapters.feed import Feed
from tfp_robust.adapters.foreign import Foreign
from tfp_robust.core.arrays import Array
from tfp_robust.core.predictor import Facts, Predictor
from tfp_robust.defenses import Defended
from tfp_robust.errors import InputError
from tfp_robust.models.network import Network

Model = Network | Predictor | Foreign | Defended


def open_model(model: Any, shape: feeding.Shape | None = None) -> Model:
    """`shape` is that of one input, for a model that declares none."""
    if isinstance(model, Defended):
        return replace(model, model=open_model(model.model, shape))
    if isinstance(model, str | Path):
        path = Path(model).expanduser()
        model = models.load(path) if (path / "model.json").exists() else foreign.read(path)
    if isinstance(model, models.TrainedModel):
        return model.network
    if not isinstance(model, Model):
        if not callable(model):
            raise InputError(f"the model is a {type(model).__name__}: give a path, a Keras model or a callable")
        model = foreign.wrap(model)
    return replace(model, shape=shape) if isinstance(model, Foreign) and model.shape is None else model


def is_ours(model: Model) -> bool:
    """Whether it is known to take RGB in [0, 1]."""
    model = model.bare if isinstance(model, Defended) else model
    return not isinstance(model, Foreign) or model.card is not None


def trained_here(model: Model) -> bool:
    """Whether it is known not to have seen our validation images."""
    return model.card is not None and not model.card.get("wrapped") if isinstance(model, Foreign) else True


def input_shape(model: Model, feed: Feed) -> feeding.Shape:
    """The height, width and channels of the images that `model` takes. None stands for any."""
    if isinstance(model, Defended):
        return input_shape(model.model, feed)
    if isinstance(model, Network):
        return model.image_shape
    height, width, channels = feeding.image_shape(model.shape if isinstance(model, Foreign) else None)
    return height, width, channels or (1 if feed.channels == "grey" else None)


def eager(fed: feeding.Fed, calls: int) -> Predictor:
    """Tracing a stranger's code would fail on NumPy, or freeze its noise. `py_function` keeps it eager."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = tf.config.threading.get_inter_op_parallelism_threads() or int(os.getenv("TF_NUM_INTEROP_THREADS", 0))
    if (threads or cores) == 1:  # a compiled model inside `py_function` would wait for that one thread for ever
        raise InputError("auditing this model needs two of TensorFlow's threads: set TF_NUM_INTEROP_THREADS=2")

    def run(images: tf.Tensor) -> tf.Tensor:
        # The zero gives a gradient of the right shape to a model that has none.
        return tf.concat([fed(images) for _ in range(calls)], axis=0) + 0 * tf.reduce_sum(images)

    def sample(images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(tf.py_function(run, [images], tf.float32), [calls * fed.draws, None, *fed.answer])

    return Predictor(sample, eager=True)


def check_feed(model: Model, feed: Feed) -> None:
    if is_ours(model) and feed != Feed():
        raise InputError("this model takes RGB in [0, 1]: leave out the input range and the channels")


def as_predictor(
    model: Any,
    images: Array,
    labels: np.ndarray,
    feed: Feed = Feed(),  # noqa: B008
    random: bool | None = None,
    run: Callable[[feeding.Fed, int], Predictor] = eager,
) -> Predictor:
    """Any model as a predictor, once `images` have shown that it is fed rightly and has a score for each label.

    The images are at the model's size. The labels are classes `[n]`, or for a segmenter masks `[n, height, width]`.
    """
    model, frames = open_model(model), labels.ndim > 1
    if isinstance(model, Defended):
        model.defense.check(images[:16])
        inner = as_predictor(model.model, images, labels, feed, random, run)
        if inner.facts.random and model.defense.random and not (inner.facts.undefended or inner).varies(images):
            raise InputError("the model is meant to be random, but without its defense two calls give the same")
        return model.defense(inner)
    check_feed(model, feed)
    if isinstance(model, Network):
        if frames and (model.kind not in catalog.SEGMENTERS or model.image_shape != images.shape[1:]):
            raise InputError(f"{model.kind} is no segmenter for frames of the shape {images.shape[1:]}")
        if not frames and model.kind in catalog.SEGMENTERS:
            raise InputError(f"{model.kind} is a segmenter: score it with tfp_robust.score_segmenter")
        return _checked(model.predictor(draws=1), images, labels)
    if isinstance(model, Predictor):
        facts = replace(model.facts, random=random)
        return _checked(Predictor(model.repeated(1).sample, eager=model.eager, facts=facts), images, labels)
    kind = feeding.FedFrames if frames else feeding.Fed
    fed = kind(model, feed, images)
    if model.card and trained_here(model) and model.card["model"] in catalog.MODELS:
        random = catalog.MODELS[model.card["model"]].random
    once = _checked(run(fed, 1), images, labels)
    if not is_ours(model):
        feeding.refuse_misfeeding(model, feed, images, labels, kind)

    def make(calls: int, redraw: Callable[[int], Predictor] | None = None) -> Predictor:
        return Predictor((made := run(fed, calls)).sample, eager=made.eager, facts=Facts(random=random), redraw=redraw)

    # A model that gives several draws, or their mean, is deployed as one call.
    return make(1, make if once.varies(images) and fed.draws == 1 and model.card is None else None)


def _checked(predictor: Predictor, images: Array, labels: np.ndarray) -> Predictor:
    if (classes := predictor(images[:1]).shape[-1]) > labels.max():
        return predictor
    if labels.ndim > 1:
        frame = np.argmax(labels.max(axis=(1, 2)))
        raise InputError(
            f"mask {frame} has the value {labels.max()}: not one of the model's {classes} classes, nor void"
        )
    raise InputError(f"the model has {classes} classes, counted from 0, and there is a label {labels.max()}")
