"""Labelled images, and the rule that splits them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from tfp_robust.core.arrays import Array, Lazy, batches, spill, take
from tfp_robust.errors import InputError
from tfp_robust.files import digest, digest_arrays

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["validation", "valid", "val"], "validation"),
    **dict.fromkeys(["test", "testing"], "test"),
}
HELD_OUT = 0.1
"""Share of each class that goes to a test or validation split that the source lacks."""


def to_unit(images: Array) -> Any:
    """uint8 pixels as float32 in [0, 1], the range that predictors and attacks work in."""
    if isinstance(images, Lazy):
        return Lazy(lambda rows: to_unit(images[rows]), len(images))
    return images.astype(np.float32) / 255


@dataclass(frozen=True)
class Split:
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
        return Split(take(self.pixels, rows), self.labels[rows], self.ids[rows], self.groups[rows])

    def joined(self, other: "Split") -> "Split":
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
    name: str
    classes: tuple[str, ...]
    train: Split
    validation: Split
    test: Split
    own_test: bool = True  # the source has a test split, so none was set aside
    decode: Callable[[str, int], np.ndarray] | None = None  # an image from its file, by id and size

    @staticmethod
    def completed(name: str, splits: dict[str, Split]) -> tuple[Split, Split, Split]:
        """The training, validation and test splits, from the source's. A lone validation split is the test split."""
        train, validation, test = splits["train"], splits.get("validation"), splits.get("test")
        if test is None and validation is not None:
            validation, test = None, validation
        if test is None:
            train, test = train.hold_out("test")
        if validation is None:
            train, validation = train.hold_out("validation")
        if not len(validation.labels) or not len(test.labels):
            raise InputError(f"the {name} data has too few different images to set some aside for validation and test")
        return train, validation, test

    @classmethod
    def from_splits(cls, name: str, classes: tuple[str, ...], splits: dict[str, Split]) -> "Dataset":
        if len(np.unique(splits["train"].labels)) < 2:
            raise InputError(f"the {name} data has training images of only one class")
        return cls(name, classes, *cls.completed(name, splits), own_test=bool({"validation", "test"} & set(splits)))

    def images_at(self, split: Split, size: int) -> Array:
        """The split's images read again at `size`, so that a large model needs no large copy of the whole set."""
        if self.decode is None or size == split.pixels.shape[1]:
            return split.pixels
        return spill(self.decode(name, size)[None] for name in split.ids.tolist())

    @cached_property
    def fingerprint(self) -> str:
        """A hash of every pixel and label, by split. Equal data has an equal fingerprint in any layout."""
        splits = (self.train, self.validation, self.test)
        return digest(self.classes, [(digest_arrays(s.pixels, s.labels), s.ids.tolist()) for s in splits])
