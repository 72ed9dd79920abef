"""A model that answers with a class number alone."""

from dataclasses import replace

import numpy as np
import tensorflow as tf

from tfp_robust.adapters.calling import arranged, preprocess, unpacked
from tfp_robust.adapters.class_order import Names
from tfp_robust.adapters.feed import Feed
from tfp_robust.adapters.interface import Foreign
from tfp_robust.core.arrays import Array, by_batch
from tfp_robust.errors import InputError

LEAD = 20.0
"""The logit of the class that is named. The others' are zero."""

MOST_CLASSES = 100_000
OUT_OF_RANGE = "the model gives a label outside its {} classes: list them all with --classes (in Python, classes=...)"


def gives_labels(model: Foreign, inputs: tf.Tensor) -> bool:
    """Whether the model answers a batch of its `inputs` with one integer or truth value for each."""
    answer = np.asarray(unpacked(model.call(inputs)).outputs)
    return answer.dtype.kind in "biu" and answer.size == len(inputs)


def with_scores(model: Foreign, images: Array, labels: np.ndarray, feed: Feed, names: Names | None) -> Foreign:
    """The same model with logits `[batch, classes]` that are `LEAD` for its answer, and with no gradient.

    Its classes are those that the `feed` or the data's `names` list, or else run up to the highest label that is seen.
    """

    def answers(inputs: tf.Tensor) -> tf.Tensor:
        return tf.reshape(tf.cast(tf.convert_to_tensor(unpacked(model.call(inputs)).outputs), tf.int64), [-1])

    seen = by_batch(lambda batch: answers(arranged(preprocess(tf.constant(batch), feed), model.shape)), images)
    count = len(feed.classes or names or ()) or min(int(max(labels.max(), seen.max(), 1)) + 1, MOST_CLASSES)
    if not 0 <= seen.min() <= seen.max() < count:
        raise InputError(OUT_OF_RANGE.format(count))

    def call(inputs: tf.Tensor) -> tf.Tensor:
        said = answers(inputs)
        tf.debugging.Assert(tf.reduce_all((said >= 0) & (said < count)), [OUT_OF_RANGE.format(count)])
        return tf.one_hot(said, count, LEAD, 0.0)

    notes = {**model.notes, "Outputs": "labels alone"}
    return replace(model, call=call, search=None, outputs="logits", gradients=False, notes=notes)
