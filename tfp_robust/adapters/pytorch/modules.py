"""A PyTorch module or function as a `Foreign`. A first batch shows how it is called, and how it can be made faster."""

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

from tfp_robust.adapters.interface import QUERIES_ONLY, Activated, Foreign
from tfp_robust.adapters.pytorch import bridge, copies
from tfp_robust.adapters.pytorch.forward import Forward, scores_in
from tfp_robust.core.precision import has_bfloat16
from tfp_robust.errors import InputError, blamed_on
from tfp_robust.files import digest, digest_arrays

TRIED = 8
"""At most so many images show how a model is called."""

SAME, CLOSE = 1e-4, 0.1
"""How far a copy's scores may be from the module's, as a share of the largest: in float32, and in bfloat16."""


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
        if any(".quantized" in type(layer).__module__ for layer in copy.modules()):
            notes = {"Mode": mode, "Gradients": "none, since the module is quantized; it is only queried"}
            return replace(_foreign(exact), fingerprint=fingerprint, gradients=False, notes=notes)
        exact = _with_channels_last(_looking_behind(exact, images), images)
        return replace(_foreign(exact, _for_search(exact, images)), fingerprint=fingerprint, notes={"Mode": mode})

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
        if torch.is_tensor(answers[-1]):
            return _foreign(_looking_behind(forward, images))
        return replace(_foreign(forward), gradients=False, notes=QUERIES_ONLY)

    return bridge.run(work)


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


def _answer(forward: Forward, images: torch.Tensor) -> torch.Tensor:
    """The logits, or else the scores, on noise that is the same for every call."""
    with torch.no_grad(), bridge.seeded(0):
        return forward(images)[-1]


def _agree(first: torch.Tensor, second: torch.Tensor, share: float) -> bool:
    return first.shape == second.shape and bool((first - second).abs().max() <= share * first.abs().max())


def _laid_out(forward: Forward, images: torch.Tensor) -> Forward:
    """With the channels first, as is PyTorch's custom, unless the model takes only our layout."""
    try:
        _answer(forward, images)
    except Exception:
        with suppress(Exception):
            _answer(other := replace(forward, channels_first=False), images)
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


def _works(candidate: Forward, original: Forward, images: torch.Tensor, share: float) -> bool:
    """Whether it has a gradient and the `original`'s scores. A random one's noise may fall on other units."""
    with suppress(Exception):
        leaf = images.clone().requires_grad_()
        if torch.autograd.grad(candidate(leaf)[-1].square().sum(), leaf)[0].isfinite().all():
            expected = _answer(original, images)
            with torch.no_grad(), bridge.seeded(1):
                random = not _agree(expected, original(images)[-1], SAME)
            return random or _agree(expected, _answer(candidate, images), share)
    return False


def _with_channels_last(forward: Forward, images: torch.Tensor) -> Forward:
    """It is faster, but a model that calls `view` may refuse it."""
    assert isinstance(forward.model, nn.Module)
    model = copies.with_channels_last(copies.frozen(forward.model))
    faster = replace(forward, model=model, memory_format=torch.channels_last)
    return faster if _works(faster, forward, images, SAME) else forward


def _for_search(exact: Forward, images: torch.Tensor) -> Forward | None:
    """A copy with its batch normalization folded, in bfloat16 where the CPU has that, if it keeps the scores."""
    best = exact
    with suppress(Exception):
        candidate = replace(exact, model=copies.folded(exact, images))
        if _agree(_answer(exact, images), _answer(candidate, images), SAME):
            best = candidate
    if has_bfloat16() and exact.device.type == "cpu" and exact.dtype == torch.float32:
        assert isinstance(best.model, nn.Module)
        candidate = replace(best, model=copies.in_bfloat16(best.model), bfloat16=True)
        best = candidate if _works(candidate, exact, images, CLOSE) else best
    return None if best is exact else best
