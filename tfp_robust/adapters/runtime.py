"""The runtime of an ONNX or TFLite file, as a function from float32 batches of any size to real scores."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from tfp_robust.adapters.interface import SCORES
from tfp_robust.adapters.twin.graph import Grid
from tfp_robust.errors import InputError
from tfp_robust.quiet import threads

MOST_WORKERS = 8
"""Each needs memory for its own feature maps, and in LiteRT for its own copy of the weights."""

MOST_INPUTS = 2**28
"""The numbers in one batch of a file's own size."""


@dataclass(frozen=True)
class Runtime:
    """A file that is ready to run. It always runs at the batch size that it declares, as it does when deployed.

    Attributes:
        name: That of the runtime, with its version.
        run: From one batch to the scores, followed by their logits if those were asked for. Threads call it at once.
        batch: The number of images that `run` takes, or None for any.
        shape: That of one image, with None for a free size.
        dtype: The type of the input.
        grids: Those of the input and of each result, or None for one that is not quantized.
    """

    name: str
    run: Callable[[np.ndarray], list[np.ndarray]]
    batch: int | None
    shape: tuple[int | None, ...]
    dtype: np.dtype
    grids: list[Grid | None]

    def __call__(self, inputs: np.ndarray) -> list[np.ndarray]:
        """The results for any number of real-valued `inputs`, each as float32 `[images, ...]`."""
        size, count = self.batch or 1, len(inputs)
        encoded = self._encoded(inputs)
        if count % size:
            encoded = encoded[np.arange(count + -count % size) % count]
        share = size * math.ceil(len(encoded) / size / _workers())
        shares = [encoded[start : start + share] for start in range(0, count, share)]
        parts = [part for found in (_pool().map if len(shares) > 1 else map)(self._in_turn, shares) for part in found]
        results = (np.concatenate(each)[:count].astype(np.float32) for each in zip(*parts, strict=True))
        return [
            np.float32(grid.scale) * (result - grid.zero) if grid else result
            for result, grid in zip(results, self.grids[1:], strict=True)
        ]

    def _encoded(self, inputs: np.ndarray) -> np.ndarray:
        if self.dtype.kind in "iu":
            grid, ends = self.grids[0], np.iinfo(self.dtype)
            inputs = np.rint(inputs / np.float32(grid.scale)) + grid.zero if grid else np.rint(inputs)
            inputs = inputs.clip(ends.min, ends.max)
        return np.ascontiguousarray(inputs, self.dtype)

    def _in_turn(self, inputs: np.ndarray) -> list[list[np.ndarray]]:
        size = self.batch or len(inputs)
        batches = inputs.reshape(-1, size, *inputs.shape[1:])
        return [[_by_image(result, size) for result in self.run(batch)] for batch in batches]


def _by_image(result: np.ndarray, count: int) -> np.ndarray:
    if result.ndim > 1 and len(result) != count:
        raise ValueError(f"it gives scores of shape {result.shape} for a batch of {count}")
    return result if result.ndim > 1 else result.reshape(count, -1)


@cache
def _workers() -> int:
    """As many as TensorFlow has threads for one operation."""
    return min(threads(), MOST_WORKERS)


@cache
def _pool() -> ThreadPoolExecutor:
    """Threads share out the images. A runtime's own would share out each layer, which gains little on one image."""
    return ThreadPoolExecutor(_workers())


def check_inputs(path: Path, inputs: Mapping[str, tuple[np.dtype, list[int | None]]]) -> None:
    """Refuse a file unless its `inputs`, each a type and a shape by name, are one batch of pixels."""
    if len(inputs) != 1:
        raise InputError(f"{path} has {len(inputs)} inputs, {list(inputs)[:5]}: save a model that takes only images")
    ((dtype, shape),) = inputs.values()
    if dtype.kind not in "fiu" or len(shape) < 2:
        raise InputError(f"{path} takes {dtype.name} {shape}, not a batch of pixels: save a model that takes images")
    if math.prod(size or 1 for size in shape) > MOST_INPUTS:
        raise InputError(f"{path} takes inputs of shape {shape}, and the limit is {MOST_INPUTS:,} numbers in a batch")


def scores_among(path: Path, outputs: Mapping[str, Any]) -> Any:
    """Of a file's real-valued `outputs` by name, the one that holds the scores."""
    named = [name for name in SCORES if name in outputs]
    if not named and len(outputs) != 1:
        raise InputError(
            f"{path} has {len(outputs)} outputs that could be scores: save a model with one, or name one of them logits"
        )
    return outputs[(named or list(outputs))[0]]
