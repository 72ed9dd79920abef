"""What every reader of an outside model gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import tensorflow as tf

WAY_ROUND = "if you trust it, load it yourself and pass the callable to tfp_robust.audit"

Outputs = Literal["logits", "probabilities", "sigmoid"]
"""What a model's scores are. "sigmoid" is one sigmoid, or an independent one for each class."""


@dataclass(frozen=True)
class Foreign:
    """A model that we only call.

    Attributes:
        call: From a float32 batch of any size to the model's scores: a tensor, an `Activated`, or a list or a
            dictionary of these.
        shape: The shape of one input, if the model declares it.
        card: What our own exports say of themselves.
        fingerprint: A hash of the files that were loaded, or of a Keras object's weights.
        outputs: What the scores are, if the model's last activation, operation or distribution tells.
        classes: The names of the classes in the order of the scores, if the file has them.
        compiled: Whether `call` is a graph, which can be part of an attack's own.
        augmentation: The name of an augmentation layer that was saved switched on, if there is one.
    """

    call: Callable[[tf.Tensor], Any]
    shape: tuple[int | None, ...] | None = None
    card: dict[str, Any] | None = None
    fingerprint: str | None = None
    outputs: Outputs | None = None
    classes: tuple[str, ...] | None = None
    compiled: bool = False
    augmentation: str | None = None


class Activated(NamedTuple):
    """Scores `[batch, ..., classes]`, and what went into their last softmax or sigmoid, or None if that is unknown.

    The `logits` keep their gradient where the `outputs` have rounded to 0 or 1.
    """

    outputs: Any
    logits: Any

    @classmethod
    def of(cls, outputs: Any) -> "Activated":
        """`outputs` with the logits that Keras attaches to the result of its softmax and its sigmoid."""
        return cls(outputs, getattr(outputs, "_keras_logits", None))
