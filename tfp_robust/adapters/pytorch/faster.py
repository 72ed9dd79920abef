"""Faster ways to run a module. Each is kept only if some images show that it gives the same scores."""

from contextlib import suppress
from dataclasses import replace

import torch
from torch import nn

from tfp_robust.adapters.pytorch import bridge, copies
from tfp_robust.adapters.pytorch.forward import Forward
from tfp_robust.core.precision import has_bfloat16

SAME, CLOSE = 1e-4, 0.1
"""How far a copy's scores may be from the module's, as a share of the largest: in float32, and in bfloat16."""


def answer(forward: Forward, images: torch.Tensor) -> torch.Tensor:
    """The logits, or else the scores, on noise that is the same for every call."""
    with torch.no_grad(), bridge.seeded(0):
        return forward(images)[-1]


def gradient(forward: Forward, images: torch.Tensor) -> torch.Tensor:
    """The gradient of the squared scores, in the shape of the `images`. It is zero if the model cuts it off."""
    leaf = images.clone().requires_grad_()
    scores = forward(leaf)[-1]
    return bridge.backward(scores, leaf, scores.detach())


def _agree(first: torch.Tensor, second: torch.Tensor, share: float) -> bool:
    return first.shape == second.shape and bool((first - second).abs().max() <= share * first.abs().max())


def _works(candidate: Forward, original: Forward, images: torch.Tensor, share: float) -> bool:
    """Whether it has a gradient and the `original`'s scores. A random one's noise may fall on other units."""
    with suppress(Exception):
        if gradient(candidate, images).isfinite().all():
            expected = answer(original, images)
            with torch.no_grad(), bridge.seeded(1):
                random = not _agree(expected, original(images)[-1], SAME)
            return random or _agree(expected, answer(candidate, images), share)
    return False


def with_channels_last(forward: Forward, images: torch.Tensor) -> Forward:
    """The same with the channels last in memory, unless the model refuses that, as one that calls `view` may."""
    assert isinstance(forward.model, nn.Module)
    model = copies.with_channels_last(copies.frozen(forward.model))
    faster = replace(forward, model=model, memory_format=torch.channels_last)
    return faster if _works(faster, forward, images, SAME) else forward


def for_search(exact: Forward, images: torch.Tensor) -> Forward | None:
    """A copy with its batch normalization folded, in bfloat16 where the CPU has that, if it keeps the scores."""
    best = exact
    with suppress(Exception):
        candidate = replace(exact, model=copies.folded(exact, images))
        if _agree(answer(exact, images), answer(candidate, images), SAME):
            best = candidate
    if has_bfloat16() and exact.device.type == "cpu" and exact.dtype == torch.float32:
        assert isinstance(best.model, nn.Module)
        candidate = replace(best, model=copies.in_bfloat16(best.model), bfloat16=True)
        best = candidate if _works(candidate, exact, images, CLOSE) else best
    return None if best is exact else best
