"""A user's model on a data set: which images it has not seen, and how they are brought to it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from tfp_robust.adapters.feed import MAX_SIDE, Feed
from tfp_robust.adapters.misfeeding import MOST_IMAGES
from tfp_robust.adapters.opening import Model, class_names, singles, trained_here
from tfp_robust.adapters.resizing import Resizing, choose_resizing
from tfp_robust.adapters.sizing import Shape, declared_shape, fit, input_shape, size_text
from tfp_robust.adapters.target import Adapted, adapt
from tfp_robust.core.arrays import Array
from tfp_robust.data import Dataset, Split, to_unit
from tfp_robust.data.images import Resize
from tfp_robust.errors import InputError
from tfp_robust.report.text import listed

MAX_PIXELS = 2**26
"""Of the clean images that are scored, probed or set thresholds for a user's model: 1,337 at 224x224."""


def check_classes(model: Model, feed: Feed, data: Dataset) -> None:
    """Refuse a model that names more or fewer classes than a known data set has."""
    classes = class_names(model)
    if classes and data.name != "folder" and feed.classes is None and len(classes) != len(data.classes):
        raise InputError(f"the model has {len(classes)} classes and the data has {len(data.classes)}")


def as_in_training(models: Iterable[Model], data: Dataset) -> Dataset:
    """The data, split as their study did if any of the `models` is ours and may have trained on it."""
    ours = [one for model in models for one in singles(model) if trained_here(one) and class_names(one) == data.classes]
    sizes = sorted({declared_shape(one)[0] or data.test.pixels.shape[1] for one in ours})
    first, *others = [_set_aside(data.at_size(size)) for size in sizes] or [data]
    if any(not np.array_equal(other.test.ids, first.test.ids) for other in others):
        raise InputError(
            f"these models may have trained on this data at the sizes {listed(list(map(str, sizes)))}, which set "
            "different test images aside: audit one size at a time, or give data that has a test folder"
        )
    return first


def _set_aside(data: Dataset) -> Dataset:
    """A folder without splits is read as all test images, where a study holds some out."""
    if data.own_test or len(data.train.labels):
        return data
    rest, test = data.test.hold_out("test")
    train, validation = rest.hold_out("validation")
    return replace(data, train=train, validation=validation, test=test) if len(validation.labels) else data


def size_for(shape: tuple[int | None, ...], data: Dataset, pool: Split) -> tuple[int, int]:
    """The height and width that the model asks for, or else the images' own."""
    height, width = shape[:2]
    if height and width:
        return height, width
    native = data.native_size(pool)
    if max(native) > MAX_SIDE:
        raise InputError(
            f"the model takes any size, and the images' own, {size_text(native)}, is past the limit of {MAX_SIDE}: "
            "give the size that it is deployed at with --image-size"
        )
    return height or native[0], width or native[1]


@dataclass(frozen=True)
class Reader:
    """Reads the images of a data set as one model takes them."""

    data: Dataset
    shape: Shape  # height, width and channels
    resizing: Resizing = Resizing()  # noqa: RUF009

    @classmethod
    def of(cls, model: Model, feed: Feed, data: Dataset, pool: Split) -> "Reader":
        """The one for `model`. The `pool` of images, in random order, shows which way of resizing suits it."""
        shape = input_shape(model, feed)
        size = size_for(shape, data, pool)

        def read(rows: np.ndarray, way: Resize) -> Array:
            return to_unit(data.images_at(pool.take(rows), size, way))

        return cls(data, (*size, shape[2] or 3), choose_resizing(model, read, pool.labels, feed, data.classes))

    def __call__(self, split: Split) -> Array:
        """The split's images, float32 `[n, height, width, channels]` in [0, 1]."""
        size = cast(tuple[int, int], self.shape[:2])
        return fit(to_unit(self.data.images_at(split, size, self.resizing.way)), self.shape)

    @property
    def most(self) -> int:
        """How many images make `MAX_PIXELS`."""
        return max(MAX_PIXELS // math.prod(cast(tuple[int, int], self.shape[:2])), 1)

    def adapt(self, model: Model, feed: Feed, pool: Split) -> Adapted:
        """The model as a predictor, once the first images of the `pool` have shown that it is fed rightly."""
        probed = pool.take(np.arange(len(pool.labels))[: min(self.most, MOST_IMAGES)])
        subject = adapt(model, self(probed), probed.labels, feed, self.data.classes)
        return replace(subject, audited=subject.audited | self.resizing.audited)
