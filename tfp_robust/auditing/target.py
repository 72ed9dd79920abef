"""Any model as the predictors that an audit needs."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_robust import catalog, models
from tfp_robust.arrays import Array
from tfp_robust.auditing import feeding
from tfp_robust.auditing.plan import Feed, Plan
from tfp_robust.defenses import Defended, Defense
from tfp_robust.errors import InputError
from tfp_robust.models import foreign
from tfp_robust.models.foreign import Foreign
from tfp_robust.models.network import Network
from tfp_robust.predictive import Predictor

Model = Network | Predictor | Foreign | Defended


@dataclass(frozen=True)
class Target:
    deployed: Predictor  # what is judged
    attacked: Predictor  # what attacks see
    doubled: Predictor  # the same with twice the draws
    once: Predictor  # one draw, or one call of a model that gives several
    bare: Predictor  # what an attacker sees who knows of no defense
    random: bool | None  # whether it is meant to be random, if anyone has said

    @classmethod
    def of(cls, make: Callable[[int], Predictor], plan: Plan, random: bool | None) -> "Target":
        make = cache(make)  # equal predictors are traced once
        attacked = make(plan.gradient_draws)
        return cls(make(plan.draws), attacked, make(2 * plan.gradient_draws), make(1), attacked, random)

    @classmethod
    def fixed(cls, once: Predictor, random: bool | None) -> "Target":
        return cls(once, once, once, once, once, random)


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


def target(
    model: Model,
    images: Array,
    labels: np.ndarray,
    plan: Plan,
    feed: Feed,
    random: bool | None = None,
    run: Callable[[feeding.Fed, int], Predictor] = eager,
) -> Target:
    """`model` behind predictors, once `images` have shown that it is fed rightly and has a score for each label."""
    if isinstance(model, Defended):
        model.defense.check(images[:16])
        inner = target(model.model, images, labels, plan, feed, random, run)
        if inner.random and model.defense.random and not inner.bare.varies(images):  # no later check could tell
            raise InputError("the model is meant to be random, but without its defense two calls give the same")
        return _defended(inner, model.defense, plan)
    check_feed(model, feed)
    if isinstance(model, Network):
        if model.kind in catalog.SEGMENTERS:
            raise InputError(f"{model.kind} is a segmenter: score it with tfp_robust.score_segmenter")
        random = catalog.MODELS[model.kind].random
        made = (
            Target.of(lambda draws: model.predictor(draws=draws), plan, random)
            if random
            else Target.fixed(model.predictor(draws=1), random)
        )
        return _checked(made, images, labels)
    make: Callable[[int], Predictor]
    if isinstance(model, Predictor):
        make, averages = model.repeated, True
    else:
        fed = feeding.Fed(model, feed, images)
        make, averages = partial(run, fed), fed.draws > 1 or model.card is not None
        if model.card and trained_here(model) and model.card["model"] in catalog.MODELS:
            random = catalog.MODELS[model.card["model"]].random
    fixed = _checked(Target.fixed(make(1), random), images, labels)
    if not is_ours(model):
        feeding.refuse_misfeeding(model, feed, images, labels)  # type: ignore[arg-type]
    if not fixed.once.varies(images):
        return fixed
    # A model that gives several draws, or their mean, is deployed as one call.
    return replace(fixed, doubled=make(2)) if averages else Target.of(make, plan, random)


def _defended(inner: Target, defense: Defense, plan: Plan) -> Target:
    """Under a random defense, each draw is one change of the image and one draw or call of the model."""
    if defense.random:
        return replace(Target.of(lambda draws: defense(inner.once, draws=draws), plan, True), bare=inner.bare)
    behind = cache(lambda predictor: defense(predictor))
    deployed, attacked, doubled, once = map(behind, (inner.deployed, inner.attacked, inner.doubled, inner.once))
    return Target(deployed, attacked, doubled, once, inner.bare, inner.random)


def _checked(target: Target, images: Array, labels: np.ndarray) -> Target:
    classes = target.deployed.predict(images[:1])["probabilities"].shape[1]
    if labels.max() >= classes:
        raise InputError(f"the model has {classes} classes, counted from 0, and there is a label {labels.max()}")
    return target
