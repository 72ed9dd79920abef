"""A model object of Keras 2 or Keras 3, run as its `predict` runs it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import numpy as np
import tensorflow as tf
import tf_keras
from keras.src.layers.layer import CallContext
from tensorflow.python.autograph.core.ag_ctx import ControlStatusCtx, Status
from tf_keras.src.engine.base_layer_utils import call_context

from tfp_robust.adapters import tracing
from tfp_robust.adapters.interface import Foreign
from tfp_robust.errors import InputError
from tfp_robust.files import digest_arrays


def recognizes(model: object) -> bool:
    """Whether `model` is a Keras model that can be compiled. A subclass that asks to run eagerly may not be."""
    if not isinstance(model, keras.Model | tf_keras.Model):
        return False
    return bool(getattr(model, "inputs", None)) or not model.run_eagerly


def wrap(model: Any) -> Foreign:
    """Compile the model's `predict_step`: layers are in inference mode unless the model passes `training=True`."""
    inputs = tf.nest.flatten(getattr(model, "inputs", None) or [])
    if len(inputs) > 1:
        raise InputError(f"the model has {len(inputs)} inputs: pass a callable that takes only images")
    spec = tf.TensorSpec(inputs[0].shape, inputs[0].dtype) if inputs else tf.TensorSpec(None)
    if inputs and isinstance(model, keras.Sequential | tf_keras.Sequential):  # it keeps the size of its first batch
        spec = tf.TensorSpec([None, *spec.shape[1:]], spec.dtype)
    foreign = tracing.compiled(partial(_predict, model), spec)
    if not model.built:
        return foreign
    return replace(foreign, fingerprint=digest_arrays(*map(np.atleast_1d, model.get_weights())))


def _predict(model: Any, images: tf.Tensor) -> Any:
    """`predict` compiles with AutoGraph, which a model's own `if` and `for` may need."""
    step = tf.__internal__.autograph.tf_convert(model.predict_step, ControlStatusCtx(Status.ENABLED))
    with inference_by_default():  # Keras 3 passes no `training` to a subclass whose `call` lacks it
        return step(images)


_lock = threading.Lock()
_open_scopes = 0


@contextmanager
def inference_by_default() -> Iterator[None]:
    """Within this scope, a Keras layer that is not given `training` takes it to be False, as under `predict`.

    Without it, the augmentation layers of a model that a callable wraps would be on. Neither Keras has a public
    switch for this, so the default is put where each of them looks for the value of an enclosing call.
    """
    global _open_scopes
    with _lock:
        _open_scopes += 1
        CallContext.training = False
    try:
        context = call_context()
        with context.enter(layer=None, inputs=None, build_graph=False, call_context_args={"training": False}):
            context.in_call = False  # or the layers would keep the losses of every call
            yield
    finally:
        with _lock:
            _open_scopes -= 1
            if not _open_scopes:
                del CallContext.training
