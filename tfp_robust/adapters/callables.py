"""A model that is a Python object: a Keras model, a PyTorch module, or a function of tensors or of arrays."""

import sys
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_robust.adapters import keras_model
from tfp_robust.adapters.calling import unpacked
from tfp_robust.adapters.interface import NO_TENSOR, Activated, Foreign, only_queried
from tfp_robust.adapters.tfp_distributions import distribution_of, scores_of
from tfp_robust.errors import InputError

WRONG_KIND = (AttributeError, TypeError, ValueError)
"""What a function raises when it is given another library's array."""


def wrap(model: Any) -> Foreign:
    """Take any callable.

    A Keras model is compiled, as its `predict` would be. Anything else runs eagerly, so that its noise stays fresh.
    """
    if keras_model.recognizes(model):
        return keras_model.wrap(model)
    if _is_pytorch(model, "nn.Module"):
        from tfp_robust.adapters.pytorch import modules

        return modules.wrap(model)
    return Foreign(partial(_call, model, tf.identity), prepare=partial(_prepared, model))


def _is_pytorch(thing: object, kind: str) -> bool:
    """Whoever has such an object has imported PyTorch, so we need not."""
    return bool(sys.modules.get("torch")) and isinstance(thing, attrgetter(kind)(sys.modules["torch"]))


def _prepared(function: Callable[[Any], Any], inputs: tf.Tensor, random: bool) -> Foreign:
    """The function with the first kind of input that it takes: TensorFlow's, NumPy's, or PyTorch's."""
    ways: list[Callable[..., Foreign]] = [partial(_given, tf.identity), partial(_given, np.array)]
    if sys.modules.get("torch"):
        from tfp_robust.adapters.pytorch import modules

        ways.append(modules.function)
    errors = []
    for way in ways:
        try:
            return way(function, inputs)
        except (InputError, MemoryError):
            raise
        except Exception as error:
            errors.append(error)
    raise next((error for error in errors if not isinstance(error, WRONG_KIND)), errors[1])


def _given(convert: Callable[[tf.Tensor], Any], function: Callable[[Any], Any], inputs: tf.Tensor) -> Foreign:
    """A function that answers with a tensor is taken to have a gradient, so that the checks notice if it is hidden."""
    with keras_model.inference_by_default():
        answer = function(convert(inputs))
    if _is_pytorch(answer, "Tensor"):
        from tfp_robust.adapters.pytorch import modules

        if found := modules.converting_function(function, inputs):
            return found
    found = Foreign(partial(_call, function, convert))
    return found if tf.is_tensor(unpacked(_activated(answer)).outputs) else only_queried(found, NO_TENSOR)


def _call(function: Callable[[Any], Any], convert: Callable[[tf.Tensor], Any], inputs: tf.Tensor) -> Any:
    with keras_model.inference_by_default():
        return _activated(function(convert(inputs)))


def _activated(given: Any) -> Any:
    """What a callable gave, with the logits of a distribution or of a Keras activation in it."""
    if isinstance(given, dict):
        return {name: _activated(part) for name, part in given.items()}
    if type(given) in (list, tuple) and len(given) == 1:
        return [_activated(given[0])]
    if _is_pytorch(given, "Tensor"):
        return given.detach().cpu().float().numpy() if given.is_floating_point() else given.cpu().numpy()
    if (distribution := distribution_of(given)) is not None:
        return scores_of(distribution)[0]
    return given if Activated.of(given).logits is None else Activated.of(given)
