"""A PyTorch module or function as a `Foreign`. A first batch shows how it is called."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import tensorflow as tf
import torch
from torch import nn

from tfp_robust.adapters.interface import NO_TENSOR, Activated, Foreign, only_queried
from tfp_robust.adapters.pytorch import bridge, copies
from tfp_robust.adapters.pytorch.faster import answer, for_search, gradient, with_channels_last
from tfp_robust.adapters.pytorch.forward import Forward, scores_in
from tfp_robust.errors import InputError, blamed_on
from tfp_robust.files import digest, digest_arrays

TRIED = 8
"""At most so many images show how a model is called."""


def wrap(module: nn.Module) -> Foreign:
    """The `module`, which must be prepared before it is called."""

    def unprepared(inputs: tf.Tensor) -> Any:
        return _prepared(module, inputs, False).call(inputs)

    return Foreign(unprepared, prepare=partial(_prepared, module))


def _prepared(module: nn.Module, inputs: tf.Tensor, random: bool) -> Foreign:
    def work() -> Foreign:
        with blamed_on("the module cannot be copied", ": pass a function that calls it"):
            copy = copies.frozen(module)
        mode, fingerprint = copies.set_modes(copy, random=random), _fingerprint(copy)
        weights = (weight for weight in chain(copy.parameters(), copy.buffers()) if weight.is_floating_point())
        like, images = next(weights, torch.zeros(())), _few(inputs)
        switched = {own for own, its in zip(module.modules(), copy.modules(), strict=False) if not its.training}
        with _refusing_training(switched):
            exact = _laid_out(Forward(copy, like.device, like.dtype), images)
        quantized = any(".quantized" in type(layer).__module__ for layer in copy.modules())
        if reason := "the module is quantized" if quantized else _failure(exact, images):
            found = _only_queried(exact, reason)
        else:
            exact = with_channels_last(_looking_behind(exact, images), images)
            found = _foreign(exact, for_search(exact, images))
        return replace(found, fingerprint=fingerprint, notes={"Mode": mode, **found.notes})

    return bridge.run(work)


def function(model: Callable[[torch.Tensor], Any], inputs: tf.Tensor) -> Foreign:
    """A function of float32 tensors on the CPU, given a first batch of `inputs`. It runs as it is written."""
    answers: list[Any] = []

    def watched(images: torch.Tensor) -> Any:
        answers.append(scores_in(model(images), len(images)))
        return answers[-1]

    def work() -> Foreign:
        images = _few(inputs)
        with _refusing_training(set()):
            forward = replace(_laid_out(Forward(watched, torch.device("cpu")), images), model=model)
        if reason := _failure(forward, images) if torch.is_tensor(answers[-1]) else NO_TENSOR:
            return _only_queried(forward, reason)
        return _foreign(_looking_behind(forward, images))

    return bridge.run(work)


def converting_function(model: Callable[[Any], Any], inputs: tf.Tensor) -> Foreign | None:
    """A function that makes a tensor of the `inputs` itself, if it also takes one and lets its gradient through."""

    def work() -> Foreign | None:
        forward, images = Forward(model, torch.device("cpu"), channels_first=False), _few(inputs)
        with suppress(Exception):
            if gradient(forward, images).any():
                return _foreign(_looking_behind(forward, images))
        return None

    return bridge.run(work)


def _failure(forward: Forward, images: torch.Tensor) -> str | None:
    """Why it cannot be run with a gradient, if so. One that is merely cut off is left for the checks to report."""
    try:
        with blamed_on("the model fails when it is asked for them"):
            gradient(forward, images)
    except InputError as error:
        return str(error)
    return None


def _only_queried(forward: Forward, reason: str) -> Foreign:
    found = _foreign(forward)
    return only_queried(replace(found, call=lambda inputs: found.call(tf.stop_gradient(inputs))), reason)


def _refusing_training(layers: set[nn.Module]) -> Any:
    """A scope that stops a call of batch normalization, or of one of these `layers`, in training mode.

    A function reaches the user's own layers, and so may a closure in the copy of a module.
    """

    def refuse(layer: nn.Module, given: Any) -> None:
        if layer.training and (copies.keeps_statistics(layer) or layer in layers):
            raise InputError(f"the model calls a {type(layer).__name__} in training mode: call .eval() on its module")

    return nn.modules.module.register_module_forward_pre_hook(refuse)


def _foreign(exact: Forward, search: Forward | None = None) -> Foreign:
    seeds = bridge.Seeds()

    def call(forward: Forward, inputs: tf.Tensor) -> Activated:
        scores, *logits = tf.unstack(bridge.call(forward, seeds, inputs))
        return Activated(scores, logits[0] if logits else None)

    return Foreign(partial(call, exact), search=partial(call, search) if search else None, reseed=seeds.restart)


def _few(inputs: tf.Tensor) -> torch.Tensor:
    """Two images at least, since one alone fits more layouts."""
    return torch.from_numpy(inputs.numpy()[np.arange(np.clip(len(inputs), 2, TRIED)) % len(inputs)])


def _fingerprint(module: nn.Module) -> str:
    """A hash of the layers, their modes and their weights."""

    def held(value: Any) -> Any:
        if not torch.is_tensor(value):
            return [held(part) for part in value] if isinstance(value, tuple) else str(type(value))
        return digest_arrays(np.atleast_1d(value.to_dense().dequantize().float().numpy(force=True)))

    layers = [(type(layer).__qualname__, layer.extra_repr(), layer.training) for layer in module.modules()]
    return digest(layers, [held(value) for value in chain(module.state_dict().values(), module.buffers())])


def _laid_out(forward: Forward, images: torch.Tensor) -> Forward:
    """With the channels first, as is PyTorch's custom, unless the model takes only our layout."""
    try:
        answer(forward, images)
    except Exception:
        with suppress(Exception):
            answer(other := replace(forward, channels_first=False), images)
            return other
        raise
    return forward


def _looking_behind(forward: Forward, images: torch.Tensor) -> Forward:
    """With the logits of a last softmax or sigmoid, which keep their gradient where those have rounded to 0 or 1."""
    with suppress(Exception), torch.no_grad():
        scores, logits = (behind := replace(forward, activated=True))(images)
        if any(torch.allclose(scores, again, atol=0.01) for again in (logits.softmax(-1), logits.sigmoid())):
            return behind
    return forward
