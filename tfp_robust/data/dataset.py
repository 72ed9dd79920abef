"""Labelled images, and the rule that splits them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from statistics import median_high
from typing import Any

import numpy as np

from tfp_robust.core.arrays import Array, Lazy, batches, spill, take
from tfp_robust.data.images import Originals, Resize, in_memory
from tfp_robust.errors import InputError
from tfp_robust.files import digest, digest_arrays

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "val"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
HELD_OUT = 0.1
"""Share of each class that goes to a test or validation split that the source lacks."""
MAX_IMAGES = 2_000_000
MAX_PIXEL_BYTES = 64 * 2**30


def check_size(source: object, images: int, shape: tuple[int, int]) -> None:
    """Refuse a `source` whose number of `images`, at the height and width `shape`, is past the limits."""
    height, width = shape
    if images > MAX_IMAGES or images * height * width * 3 > MAX_PIXEL_BYTES:
        limit = f"{MAX_IMAGES:,} images and {MAX_PIXEL_BYTES >> 30} GiB of pixels"
        raise InputError(f"{source} has {images:,} images, which at {width}x{height} is past the limit of {limit}")


def to_unit(images: Array) -> Any:
    """uint8 pixels as float32 in [0, 1], the range that predictors and attacks work in."""
    if isinstance(images, Lazy):
        return Lazy(lambda rows: to_unit(images[rows]), len(images))
    return images.astype(np.float32) / 255


@dataclass(frozen=True)
class Split:
    """Images with their labels, one row each."""

    pixels: Array  # uint8 [n, height, width, 3], read a batch at a time
    labels: np.ndarray  # int64 [n]; or masks, int16 [n, height, width] with -1 for void
    ids: np.ndarray  # str [n]; the same whichever layout the data came in
    groups: np.ndarray  # str [n]; images of one group never part

    @cached_property
    def images(self) -> np.ndarray:
        """All pixels, in memory."""
        return np.asarray(self.pixels)

    @classmethod
    def of(cls, examples: Iterable[tuple[np.ndarray, int, str, str]]) -> "Split":
        """From each example's image, label, id and group."""
        labels, ids, groups = [], [], []

        def images() -> Iterator[np.ndarray]:
            for image, label, name, group in examples:
                labels.append(label)
                ids.append(name)
                groups.append(group)
                yield image[None]

        return cls(spill(images()), np.array(labels, np.int64), np.array(ids), np.array(groups))

    def take(self, rows: np.ndarray) -> "Split":
        """The images at these row numbers, or under this mask."""
        return Split(take(self.pixels, rows), self.labels[rows], self.ids[rows], self.groups[rows])

    def emptied(self) -> "Split":
        """A split of the same image size without images."""
        return self.take(np.arange(0))

    def joined(self, other: "Split") -> "Split":
        """These images, and then the other's."""
        pixels = spill(split.pixels[rows] for split in (self, other) for rows in batches(split.pixels))
        columns = zip(*((split.labels, split.ids, split.groups) for split in (self, other)), strict=True)
        return Split(pixels, *map(np.concatenate, columns))

    def sample(self, count: int | None, seed: int) -> "Split":
        """A seeded sample without replacement, in random order. A larger one begins with the smaller."""
        return self.take(np.argsort([digest(seed, name) for name in self.ids.tolist()])[:count])

    def hold_out(self, purpose: str) -> tuple["Split", "Split"]:
        """What is left, and a tenth of each class in whole groups.

        Groups are taken in the order of their hashes, so neither a seed nor a library's version moves the split.
        A class gives at least one group and never its last.
        """
        members = defaultdict(list)
        for row, group in enumerate(self.groups.tolist()):
            members[group].append(row)
        by_class = defaultdict(list)
        for group in sorted(members, key=lambda group: digest(purpose, group)):
            by_class[self.labels[members[group][0]]].append(members[group])
        held = np.zeros(len(self.labels), bool)
        for label, groups in by_class.items():
            wanted, taken = HELD_OUT * np.sum(self.labels == label), 0
            for rows in groups[:-1]:
                if taken == 0 or taken + len(rows) / 2 < wanted:
                    held[rows] = True
                    taken += len(rows)
        return self.take(~held), self.take(held)


@dataclass(frozen=True)
class Dataset:
    """Named classes, and three splits whose labels are places in `classes`."""

    name: str
    classes: tuple[str, ...]
    train: Split
    validation: Split
    test: Split
    own_test: bool = True  # the source has a test split, so none was set aside
    originals: Originals | None = None  # None if the splits' pixels are the originals
    reload: Callable[..., "Dataset"] | None = None  # reads the source again, at another `size`

    @staticmethod
    def completed(name: str, splits: dict[str, Split], for_training: bool = True) -> tuple[Split, Split, Split]:
        """The training, validation and test splits, from the source's. A lone validation split is the test split.

        Unless they are `for_training`, the first two may be empty.
        """
        train = splits.get("train") or next(iter(splits.values())).emptied()
        validation, test = splits.get("validation"), splits.get("test")
        if test is None and validation is not None:
            validation, test = None, validation
        if test is None:
            train, test = train.hold_out("test")
        if validation is None:
            train, validation = train.hold_out("validation")
        if not len(test.labels) or (for_training and not len(validation.labels)):
            raise InputError(f"the {name} data has too few different images to set some aside for validation and test")
        return train, validation, test

    @classmethod
    def from_splits(
        cls, name: str, classes: tuple[str, ...], splits: dict[str, Split], for_training: bool = True
    ) -> "Dataset":
        """A classification set from the source's `train`, `validation` and `test` splits, or from some of them."""
        if for_training and "train" not in splits:
            raise InputError(f"the {name} data has no labelled train split")
        if for_training and len(np.unique(splits["train"].labels)) < 2:
            raise InputError(f"the {name} data has training images of only one class")
        own_test = bool({"validation", "test"} & set(splits))
        return cls(name, classes, *cls.completed(name, splits, for_training), own_test=own_test)

    def at_size(self, size: int) -> "Dataset":
        """The data as a study of that image size has it.

        What is set aside follows a hash of the resized pixels, so it differs from size to size.
        """
        return self if self.reload is None or self.test.pixels.shape[1] == size else self.reload(size=size)

    def native_size(self, split: Split) -> tuple[int, int]:
        """The height and width that the split's images have in the source, once upright.

        It is the size of more than half of them, or else the median height and the median width.
        """
        if self.originals is None or not len(split.ids):
            return split.pixels.shape[1], split.pixels.shape[2]
        heights, widths = zip(*self.originals.sizes(split.ids.tolist()), strict=True)
        return median_high(heights), median_high(widths)

    def images_at(self, split: Split, size: int | tuple[int, int], resize: Resize = "antialiased") -> Array:
        """The split's images as uint8 `[n, height, width, 3]`, where `size` is a side or `(height, width)`.

        They are read from the source again, so that a large model needs no large copy of the whole set.
        """
        height, width = np.broadcast_to(size, 2).tolist()
        if (height, width) == split.pixels.shape[1:3] and resize == "antialiased":
            return split.pixels
        ids = split.ids.tolist()
        check_size(f"the {self.name} data", len(ids), (height, width))
        originals = self.originals or Originals(lambda: zip(ids, map(in_memory, split.images, ids), strict=True))
        return originals.read(ids, (height, width), resize)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of every pixel and label, by split. Equal data has an equal fingerprint in any layout."""
        splits = (self.train, self.validation, self.test)
        return digest(self.classes, [(digest_arrays(s.pixels, s.labels), s.ids.tolist()) for s in splits])
