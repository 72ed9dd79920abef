"""One pass through a PyTorch model: from our layout to its own, and from whatever it answers to its scores."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from tfp_robust.adapters.interface import SCORES
from tfp_robust.errors import InputError

NAMES = (*SCORES, "out")
"""Of the output that is judged. The last is what torchvision's segmenters call it."""


@dataclass(frozen=True)
class Forward:
    """Takes float32 `[batch, height, width, channels]` on the CPU, and gives `[1, batch, ..., outputs]` there.

    Attributes:
        model: A module or a function.
        device, dtype: Of the model's input.
        channels_first: Whether it takes `[batch, channels, height, width]`.
        memory_format: How that input lies in memory. Convolutions are faster with the channels last.
        bfloat16: Whether it runs under autocast.
        activated: Whether what went into its last softmax or sigmoid is given too, as a second row.
    """

    model: Callable[[torch.Tensor], Any]
    device: torch.device
    dtype: torch.dtype = torch.float32
    channels_first: bool = True
    memory_format: torch.memory_format = torch.contiguous_format
    bfloat16: bool = False
    activated: bool = False

    def __call__(self, images: torch.Tensor) -> torch.Tensor:
        if self.channels_first:
            images = images[:, None] if images.ndim == 3 else images.permute(0, 3, 1, 2)
        # The copy lets the model change its input in place.
        inputs = images.to(self.device, self.dtype, copy=True, memory_format=self.memory_format)
        last = _LastActivation()
        with torch.autocast("cpu", enabled=self.bfloat16), last if self.activated else nullcontext():
            scores = scores_in(self.model(inputs), len(images))
        if self.activated and scores is not last.result:
            raise InputError("the model ends in a softmax or a sigmoid on some images, and not on others")
        rows = torch.stack([scores, last.logits]) if self.activated else torch.as_tensor(scores)[None]
        if self.channels_first and rows.ndim == 5:
            rows = rows.permute(0, 1, 3, 4, 2)
        return rows.to("cpu", torch.float32 if rows.is_floating_point() else rows.dtype)


def scores_in(answer: Any, count: int) -> Any:
    """The scores in a model's `answer` to `count` images: those of one of the `NAMES`, or else the first."""
    for name in NAMES:
        if (found := answer.get(name) if isinstance(answer, Mapping) else getattr(answer, name, None)) is not None:
            return found
    if not isinstance(answer, Mapping | list | tuple):
        return answer
    parts = filter(torch.is_tensor, answer.values() if isinstance(answer, Mapping) else answer)
    floats = [part for part in parts if part.is_floating_point() and part.shape[:1] == (count,)]
    if not floats:
        raise InputError("none of the model's outputs is a tensor with scores for each image")
    return next((part for part in floats if part.ndim > 1), floats[0])


class _LastActivation(TorchFunctionMode):
    """Keeps the latest softmax or sigmoid that is computed within its scope."""

    logits: Any = None
    result: Any = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if args and getattr(func, "__name__", "") in ("softmax", "sigmoid"):
            self.logits, self.result = args[0], result
        return result
