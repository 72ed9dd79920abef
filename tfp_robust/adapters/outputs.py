"""What kind of numbers an outside model gives, and how they become logits."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import tensorflow as tf

from tfp_robust.adapters.calling import Caller, preprocess
from tfp_robust.adapters.feed import Feed, Outputs
from tfp_robust.adapters.interface import Activated
from tfp_robust.core.arrays import Array, batches
from tfp_robust.errors import InputError, blamed_on

SMALLEST = 1e-30
"""Added to a probability before its logarithm is taken."""


@dataclass(frozen=True)
class Reading:
    """How a model's scores are read.

    Attributes:
        kind: What the scores are. Log-probabilities count as logits.
        before_activation: Whether the model also hands out what went into its last softmax or sigmoid.
        source: How the kind is known, in words.
    """

    kind: Outputs
    before_activation: bool
    source: str

    def logits(self, found: Activated) -> tf.Tensor:
        """The logits `[..., classes]` behind these scores. A single score is that of the second of two classes."""
        if self.before_activation:
            logits = found.logits
        elif self.kind == "logits":
            logits = found.outputs
        elif self.kind == "probabilities":
            logits = _log(found.outputs)
        else:  # a sigmoid that has rounded to 1 gets the largest logit that float32 tells from it
            logits = _log(found.outputs) - _log(tf.maximum(1 - found.outputs, 2.0**-25))
        return tf.concat([tf.zeros_like(logits), logits], axis=-1) if logits.shape[-1] == 1 else logits


def _log(probabilities: tf.Tensor) -> tf.Tensor:
    return tf.math.log(tf.nn.relu(probabilities) + SMALLEST)


@dataclass(frozen=True)
class _Span:
    """What all the scores seen so far have in common."""

    low: float = np.inf
    high: float = -np.inf
    least_sum: float = np.inf
    most_sum: float = -np.inf

    def including(self, scores: tf.Tensor | None) -> "_Span":
        if scores is None:
            return self
        values = scores.numpy()
        sums = values.sum(axis=-1) if values.shape[-1] > 1 else np.zeros(1)  # a single score is no share of a whole
        return _Span(
            min(self.low, values.min()),
            max(self.high, values.max()),
            min(self.least_sum, sums.min()),
            max(self.most_sum, sums.max()),
        )

    @property
    def sum_to_one(self) -> bool:
        return self.least_sum >= 0.98 and self.most_sum <= 1.02

    @property
    def multiple_of_probabilities(self) -> bool:
        """Whether the scores are shares of a whole number above 1, as are percentages and a sum of softmaxes."""
        whole = np.round(self.most_sum)
        return self.low >= 0 and whole > 1 and np.allclose([self.least_sum, self.most_sum], whole, rtol=1e-3)

    @property
    def in_unit_interval(self) -> bool:
        return -1e-5 <= self.low <= self.high <= 1 + 1e-5


def _made_up(call: Caller, feed: Feed, shape: tuple[int, ...], gains: tuple[float, ...]) -> Iterator[Activated]:
    """The finite scores of a black, a white and six noise images, stretched about grey by each of the `gains`."""
    images = np.random.default_rng(0).random((8, *shape), np.float32)
    images[0], images[1] = 0, 1
    for gain in gains:
        with suppress(Exception):  # a model may refuse what is no image
            found = call(preprocess(tf.constant(0.5 + gain * (images - 0.5)), feed))
            if np.isfinite(found.outputs).all():
                yield found


def read_outputs(call: Caller, feed: Feed, images: Array) -> Reading:
    """Find out what the model gives: from the `feed`, from the model's own word, or else from its scores.

    Those are the scores of all `images` and of some made-up ones, on which logits leave [0, 1] if they ever do.
    """
    outputs, inner = _Span(), _Span()
    for rows in batches(images):
        with blamed_on("the model fails on some of the images"):
            found = call(preprocess(tf.constant(images[rows]), feed))
        if not np.isfinite(found.outputs).all():
            raise InputError("the model's outputs are not finite on clean images")
        outputs, inner = outputs.including(found.outputs), inner.including(found.logits)
    single, clean = found.outputs.shape[-1] == 1, outputs
    for found in _made_up(call, feed, images.shape[1:], (1,)):
        outputs, inner = outputs.including(found.outputs), inner.including(found.logits)
    extreme = outputs
    for found in _made_up(call, feed, images.shape[1:], (16, 1024)):
        extreme, inner = extreme.including(found.outputs), inner.including(found.logits)

    # Probabilities under the last softmax are a fault of the deployed model, so they are not looked past.
    activated = found.logits is not None and not (inner.in_unit_interval and (single or inner.sum_to_one))
    declared = call.model.outputs
    if extreme.multiple_of_probabilities and feed.outputs in (None, "probabilities"):
        return Reading("probabilities", False, f"found from their values, which add up to {extreme.most_sum:.0f}")
    if feed.outputs:
        reading = Reading(feed.outputs, activated and feed.outputs != "logits", "as given")
    elif declared in ("probabilities", "sigmoid"):
        reading = Reading(declared, activated, "as the model declares")
    elif outputs.in_unit_interval and outputs.sum_to_one:
        reading = Reading("probabilities", activated, "found from their values")
    elif found.logits is not None:
        reading = Reading("sigmoid", activated, "as the model declares")
    elif declared and not (single and extreme.in_unit_interval):
        reading = Reading(declared, False, "as the model declares")
    else:
        reading = Reading(_from_values(outputs, extreme, single), False, "found from their values")

    if single and reading.kind == "probabilities":
        reading = replace(reading, kind="sigmoid")
    if reading.kind != "logits" and not clean.in_unit_interval:
        raise InputError(f"the model's outputs run from {clean.low:.3g} to {clean.high:.3g}, so give --outputs logits")
    if feed.outputs == reading.kind == "probabilities" and not clean.sum_to_one:
        raise InputError("the model's outputs do not add up to 1, so give --outputs sigmoid or --outputs logits")
    return reading


def _from_values(on_images: _Span, on_anything: _Span, single: bool) -> Outputs:
    """The kind of scores that do not add up to 1."""
    if not on_images.in_unit_interval or not (single or on_anything.in_unit_interval):
        return "logits"
    # As a logit, a single score that is never negative would always name the same class.
    near_an_end = 0.5 if single else 0.05
    if on_anything.in_unit_interval and on_anything.low < near_an_end and on_anything.high > 1 - near_an_end:
        return "sigmoid"
    raise InputError(
        f"the model's outputs run from {on_images.low:.3g} to {on_images.high:.3g}, so they may be logits or sigmoids: "
        "say which with --outputs logits or --outputs sigmoid (in Python, outputs=...)"
    )
