"""What every reader of an outside model gives."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

import tensorflow as tf

WAY_ROUND = (
    "if you trust it, load it yourself and pass the callable to tfp_robust.audit, or load it in a function and name "
    "that with --model module:name"
)

Outputs = Literal["logits", "probabilities", "sigmoid"]
"""What a model's scores are. "sigmoid" is one sigmoid, or an independent one for each class."""

Shape = tuple[int | None, ...]
"""Height, width and channels, or the shape of one input as a model declares it. None stands for any."""

SCORES = ("logits", "probabilities")
"""Among several outputs, the names of the one that is judged."""

NO_TENSOR = "the model does not answer with a tensor"


def channels_first(declared: Shape | None) -> bool:
    """Whether the shape of one input is `[channels, height, width]`."""
    return declared is not None and len(declared) == 3 and declared[0] in (1, 3) and declared[2] not in (1, 3, 4)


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
        gradients: False for a model that only answers queries.
        search: A cheaper `call` with about the same scores, in the same form, on which attacks search.
        prepare: For a model that must see images before it can be called. It takes a first batch as `call` would get
            it, and whether the user says that the model is random. It gives the `Foreign` that is then used.
        reseed: Sets the noise of the next calls in this thread, if that is in our hands.
        code: A hash of the user's code that made the model, if it was named as `module:name`.
        notes: How it is run, as further rows of `Adapted.audited`.
    """

    call: Callable[[tf.Tensor], Any]
    shape: Shape | None = None
    card: dict[str, Any] | None = None
    fingerprint: str | None = None
    outputs: Outputs | None = None
    classes: tuple[str, ...] | None = None
    compiled: bool = False
    augmentation: str | None = None
    gradients: bool = True
    search: Callable[[tf.Tensor], Any] | None = None
    prepare: Callable[[tf.Tensor, bool], "Foreign"] | None = None
    reseed: Callable[[int], None] | None = None
    code: str | None = None
    notes: Mapping[str, str] = field(default_factory=dict)


def only_queried(model: Foreign, reason: str) -> Foreign:
    """`model` as one that has no gradients, for this `reason`."""
    return replace(
        model, gradients=False, notes={**model.notes, "Gradients": f"none, since {reason}; it is only queried"}
    )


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
