"""From the classes that a user names to the images and the targets that are attacked."""

import difflib
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pandas as pd

from tfp_robust.core.threat import Threat
from tfp_robust.data.signs import SIGNS
from tfp_robust.errors import InputError
from tfp_robust.studies.audit.threat_settings import Threats

MAP_ATTEMPTS, ATTEMPTS_PER_IMAGE = 2000, 8
"""The map has about so many pairs of an image and a target, or so many for each image of the audit if that is more.

Each class has at least one image in it.
"""

WHOLE_MAP, PART_OF_MAP = 50, 20
"""Up to the first number of classes, the map has them all. Past it, it has so many of those with the most images."""


@dataclass(frozen=True)
class Scope:
    """A user's `threats`, once they are known to fit the model and its images."""

    threats: Threats
    names: Sequence[str]  # of the classes
    pairs: Sequence[tuple[int, int]]  # each named source with its target


def scope_of(
    threats: Threats, names: Sequence[str], shape: Sequence[int], labels: np.ndarray, *, gtsrb: bool = False
) -> Scope:
    """Raise an `InputError` for a patch that does not fit, or for a class that is unknown or has no image.

    Args:
        threats: as the user gave them.
        names: of the classes. If they are the numbers 0 to 42, the names of GTSRB's signs are understood too.
        shape: of one image.
        labels: of the images from which the sources are taken.
        gtsrb: whether the data are known to be GTSRB, so that results show the signs' names in any case.
    """
    for side in threats.patch_sizes:
        Threat(norm="patch", epsilon=side).check_fits(tuple(shape))
    numbered = list(names) == [str(number) for number in range(len(SIGNS))]
    if numbered and (gtsrb or any(re.search("[A-Za-z]", text) for text in threats.named_pairs)):
        names = SIGNS
    pairs = list(dict.fromkeys(_pair(text, names) for text in threats.named_pairs))
    for source, target in pairs:
        if source == target:
            raise InputError(f"--targets names {names[source]!r} as its own target: give two classes")
        if source not in labels:
            raise InputError(f"--targets names {names[source]!r}, but none of the {len(labels):,} images shows it")
    return Scope(threats, names, pairs)


def _pair(text: str, names: Sequence[str]) -> tuple[int, int]:
    """A name may hold a colon itself, so each one is tried as the divide."""
    first, *others = (colon.start() for colon in re.finditer(":", text))
    for place in others:
        with suppress(InputError):
            return _class(text[:place], names), _class(text[place + 1 :], names)
    return _class(text[:first], names), _class(text[first + 1 :], names)


def _class(text: str, names: Sequence[str]) -> int:
    """By its exact name, or by one that differs only in case and punctuation, or else by its number."""

    def plain(name: str) -> str:
        return re.sub(r"[\s_-]+", "_", name.strip().casefold())

    for spelled in (str, plain):
        found = [number for number, name in enumerate(names) if spelled(name) == spelled(text)]
        if len(found) > 1:
            raise InputError(f"--targets names {text!r}, which fits the classes {found[0]} and {found[1]}: give one")
        if found:
            return found[0]
    if re.fullmatch(r"\s*\d{1,9}\s*", text) and int(text) < len(names):
        return int(text)
    like = ", ".join(map(repr, difflib.get_close_matches(text, names) or names[:3]))
    raise InputError(
        f"--targets names {text!r}, which is no class: give a number from 0 to {len(names) - 1}, or a name like {like}"
    )


def named_attempts(scope: Scope, labels: np.ndarray, most: int) -> pd.DataFrame:
    """A row with an `image`, its `source` and a `target`, for up to the `most` images of each named pair."""
    rows = [
        (image, source, target) for source, target in scope.pairs for image in np.flatnonzero(labels == source)[:most]
    ]
    return pd.DataFrame(rows, columns=["image", "source", "target"])


def commonest(labels: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` of the classes in `labels`, those with the most images first."""
    classes, counts = np.unique(labels, return_counts=True)
    return classes[np.argsort(-counts, kind="stable")[:count]]


def map_attempts(scope: Scope, labels: np.ndarray, most: int) -> pd.DataFrame:
    """The same rows for every two classes, on up to the `most` images. Those with one target lie together."""
    targets = np.arange(len(scope.names)) if len(scope.names) <= WHOLE_MAP else np.sort(commonest(labels, PART_OF_MAP))
    images = pd.DataFrame({"image": np.arange(len(labels)), "source": labels})
    images = images[images.source.isin(targets)]
    attempts = max(MAP_ATTEMPTS, ATTEMPTS_PER_IMAGE * most)
    count = max(min(attempts // max(len(targets) - 1, 1), most), images.source.nunique())
    in_turn = np.argsort(images.groupby("source").cumcount().to_numpy(), kind="stable")
    rows = pd.DataFrame({"target": targets}).merge(images.iloc[in_turn[:count]], how="cross")
    return rows[rows.source != rows.target].reset_index(drop=True)
