"""Which way of resizing a model was trained with. Libraries differ, and a model's robustness differs with them."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple, get_args

import numpy as np

from tfp_robust.adapters.class_order import Names
from tfp_robust.adapters.feed import Feed
from tfp_robust.adapters.misfeeding import ANY_GAIN, FEWEST_IMAGES, MOST_IMAGES
from tfp_robust.adapters.opening import Model, trained_here
from tfp_robust.adapters.sizing import canonical_order, fit, input_shape
from tfp_robust.adapters.target import probe_of
from tfp_robust.core.arrays import Array
from tfp_robust.data.images import Resize

MOST_PIXELS = 2**24
"""The ways are compared on as many images as make that many pixels: 334 at 224x224."""


class Resizing(NamedTuple):
    """How images are brought to a model's size."""

    way: Resize = "antialiased"
    reason: str | None = None  # None if there was nothing to choose

    @property
    def audited(self) -> dict[str, str]:
        """What it adds to `Adapted.audited`."""
        return {"Resizing": f"{self.way}, {self.reason}"} if self.reason else {}


def choose_resizing(
    model: Model,
    read: Callable[[np.ndarray, Resize], Array],
    labels: np.ndarray,
    feed: Feed,
    names: Names | None = None,
) -> Resizing:
    """The way that the `feed` names, or ours for our models, or else the one that fits the labels best.

    Args:
        model: a user's, opened.
        read: from row numbers and a way to those images in [0, 1]. If it resizes them, it does so in that way.
        labels: `[n]`, in an order that has nothing to do with their values.
        feed: what the user says of the model.
        names: the name of each label, if labels are more than numbers.
    """
    if feed.resize:
        return Resizing(feed.resize, "as given")
    if trained_here(model):
        return Resizing()
    shape = input_shape(model, feed)
    pixels = math.prod(fit(read(np.arange(1), "antialiased"), shape).shape[1:3])
    labels = labels[: min(max(MOST_PIXELS // pixels, FEWEST_IMAGES), MOST_IMAGES)]
    images = {way: np.asarray(fit(read(np.arange(len(labels)), way), shape, way)) for way in get_args(Resize)}
    if all(np.array_equal(resized, images["bilinear"]) for resized in images.values()):
        return Resizing()

    probe, rows = probe_of(model, images["bilinear"], labels, feed, names), canonical_order(images["bilinear"], labels)
    trials = {way: replace(probe, images=images[way][rows], labels=labels[rows]).trial(feed) for way in images}
    better = [way for way, trial in trials.items() if trial.more_likely(trials["bilinear"], ANY_GAIN)]
    if better:
        return Resizing(min(better, key=lambda way: trials[way].calibrated_losses.mean()), "which fits the model best")
    return Resizing("bilinear", "as in Keras's image_dataset_from_directory, since no other way fits clearly better")
