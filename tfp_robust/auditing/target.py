"""Any model as the three predictors that an audit needs."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_robust import catalog, models
from tfp_robust.arrays import Array
from tfp_robust.auditing import feeding
from tfp_robust.auditing.plan import Feed, Plan
from tfp_robust.errors import InputError
from tfp_robust.models import foreign
from tfp_robust.models.foreign import Foreign
from tfp_robust.models.vgg import Network
from tfp_robust.predictive import Predictor

Model = Network | Predictor | Foreign


@dataclass(frozen=True)
class Target:
    deployed: Predictor  # what is judged
    attacked: Predictor  # what attacks see
    doubled: Predictor  # the same with twice the draws
    random: bool | None  # whether it is meant to be random, if anyone has said

    @classmethod
    def of(cls, make: Callable[[int], Predictor], draws: int, gradient_draws: int, random: bool | None) -> "Target":
        make = cache(make)  # equal predictors are traced once
        return cls(make(draws), make(gradient_draws), make(2 * gradient_draws), random)


def open_model(model: Any) -> Model:
    if isinstance(model, str | Path):
        path = Path(model).expanduser()
        model = models.load(path) if (path / "model.json").exists() else foreign.read(path)
    if isinstance(model, models.TrainedModel):
        return model.network
    if isinstance(model, Model):
        return model
    if not callable(model):
        raise InputError(f"the model is a {type(model).__name__}: give a path, a Keras model or a callable")
    return foreign.wrap(model)


def is_ours(model: Model) -> bool:
    return not isinstance(model, Foreign) or model.card is not None


def input_shape(model: Model, feed: Feed) -> feeding.Shape:
    """The height, width and channels of the images that `model` takes. None stands for any."""
    if isinstance(model, Network):
        return model.size, model.size, 3
    height, width, channels = feeding.image_shape(model.shape if isinstance(model, Foreign) else None)
    return height, width, channels or (1 if feed.channels == "grey" else None)


def target(
    model: Model, images: Array, labels: np.ndarray, plan: Plan, feed: Feed, random: bool | None = None
) -> Target:
    """`model` behind predictors, once `images` have shown that it is fed rightly and has a score for each label."""
    if is_ours(model) and feed != Feed():
        raise InputError("this model takes RGB in [0, 1]: leave out the input range and the channels")
    if isinstance(model, Network):
        random = catalog.MODELS[model.kind].random
        if random:
            made = Target.of(lambda draws: model.predictor(draws=draws), plan.draws, plan.gradient_draws, random)
        else:
            once = model.predictor(draws=1)
            made = Target(once, once, once, random)
        return _checked(made, images, labels)
    make: Callable[[int], Predictor]
    if isinstance(model, Predictor):
        make, averages = model.repeated, True
    else:
        fed = feeding.Fed(model, feed, images)
        make, averages = (lambda calls: _eager(fed, calls)), fed.draws > 1 or model.card is not None
        if model.card:
            random = catalog.MODELS[model.card["model"]].random if model.card["model"] in catalog.MODELS else None
    once = make(1)
    _checked(Target(once, once, once, random), images, labels)
    if not is_ours(model):
        feeding.refuse_misfeeding(model, feed, images, labels)  # type: ignore[arg-type]
    if not once.varies(images):
        return Target(once, once, once, random)
    # A model that gives several draws, or their mean, is deployed as one call.
    return Target(once, once, make(2), random) if averages else Target.of(make, plan.draws, plan.gradient_draws, random)


def _checked(target: Target, images: Array, labels: np.ndarray) -> Target:
    classes = target.deployed.predict(images[:1])["probabilities"].shape[1]
    if labels.max() >= classes:
        raise InputError(f"the model has {classes} classes, counted from 0, and there is a label {labels.max()}")
    return target


def _eager(fed: feeding.Fed, calls: int) -> Predictor:
    """Tracing a stranger's code would fail on NumPy, or freeze its noise. `py_function` keeps it eager."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    threads = tf.config.threading.get_inter_op_parallelism_threads() or int(os.getenv("TF_NUM_INTEROP_THREADS", 0))
    if (threads or cores) == 1:  # a compiled model inside `py_function` would wait for that one thread for ever
        raise InputError("auditing this model needs two of TensorFlow's threads: set TF_NUM_INTEROP_THREADS=2")

    def run(images: tf.Tensor) -> tf.Tensor:
        # The zero gives a gradient of the right shape to a model that has none.
        return tf.concat([fed(images) for _ in range(calls)], axis=0) + 0 * tf.reduce_sum(images)

    def sample(images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return tf.ensure_shape(tf.py_function(run, [images], tf.float32), [calls * fed.draws, None, fed.classes])

    return Predictor(sample, eager=True)
