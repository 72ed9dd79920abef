"""The regions that stand for changes to a scene: a patch, a shadow, or a corruption such as fog."""

import abc
from dataclasses import dataclass
from itertools import chain

import numpy as np

from tfp_robust.core import patches, shadows
from tfp_robust.core.corruptions import corrupt
from tfp_robust.core.units import CORRUPTIONS

ROUNDING = 1e-5
"""How far a pixel may lie from the value that a region gives it."""


class PhysicalRegion(abc.ABC):
    """A set of changed copies of an image that is no ball around it. Images are `[n, height, width, channels]`."""

    @abc.abstractmethod
    def contains(self, candidates: np.ndarray, images: np.ndarray, epsilon: float) -> np.ndarray:
        """Whether each candidate is in its image's region of size `epsilon`, `[n]`, told from the pixels alone."""

    @abc.abstractmethod
    def random(self, images: np.ndarray, epsilon: float, rng: np.random.Generator) -> np.ndarray:
        """A random member of each image's region of size `epsilon`."""


class Patch(PhysicalRegion):
    """Any pixels within one square of side `epsilon`, anywhere in the image."""

    def contains(self, candidates: np.ndarray, images: np.ndarray, epsilon: float) -> np.ndarray:
        changed = (candidates != images).any(axis=3)
        return np.maximum(_extent(changed.any(axis=1)), _extent(changed.any(axis=2))) <= epsilon

    def random(self, images: np.ndarray, epsilon: float, rng: np.random.Generator) -> np.ndarray:
        side, count = int(epsilon), len(images)
        contents = rng.random((count, side, side, images.shape[3]), np.float32)
        return patches.pasted(images, contents, patches.random_places(rng, count, images.shape[1:], side))


def _extent(marked: np.ndarray) -> np.ndarray:
    """The length from the first true value in each row to the last."""
    return marked.any(axis=1) * (marked.shape[1] - marked.argmax(axis=1) - marked[:, ::-1].argmax(axis=1))


class Shadow(PhysicalRegion):
    """One convex polygon, within which every pixel has lost the share `epsilon` of its lightness."""

    def contains(self, candidates: np.ndarray, images: np.ndarray, epsilon: float) -> np.ndarray:
        def cast_on(candidate: np.ndarray, image: np.ndarray, dark: np.ndarray) -> bool:
            lit, shaded = (np.asarray(_same(candidate, each).all(axis=2)) for each in (image, dark))
            return bool(np.all(lit | shaded)) and shadows.hull_avoids(~lit, ~shaded)  # a black pixel is both

        return np.array(list(map(cast_on, candidates, images, shadows.darkened(images, epsilon))))

    def random(self, images: np.ndarray, epsilon: float, rng: np.random.Generator) -> np.ndarray:
        return shadows.cast(images, shadows.darkened(images, epsilon), shadows.random_triangles(rng, len(images)))


@dataclass(frozen=True)
class Corruption(PhysicalRegion):
    """The image under one of these `kinds` of corruption, at a severity of up to `epsilon`."""

    kinds: tuple[str, ...]

    def contains(self, candidates: np.ndarray, images: np.ndarray, epsilon: float) -> np.ndarray:
        def among(candidate: np.ndarray, image: np.ndarray) -> bool:
            levels = range(int(epsilon), 0, -1)
            members = (corrupt(image, kind, severity) for severity in levels for kind in self.kinds)
            return any(_same(candidate, member).all() for member in chain([image], members))

        return np.array(list(map(among, candidates, images)))

    def random(self, images: np.ndarray, epsilon: float, rng: np.random.Generator) -> np.ndarray:
        severities = rng.integers(1, int(epsilon) + 1, len(images))
        return np.stack(list(map(corrupt, images, rng.choice(self.kinds, len(images)), severities)))


def _same(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.abs(first - second) <= ROUNDING


PHYSICAL: dict[str, PhysicalRegion] = {
    "patch": Patch(),
    "shadow": Shadow(),
    "corruption": Corruption(CORRUPTIONS),
    **{kind: Corruption((kind,)) for kind in CORRUPTIONS},
}
"""Each by the name that a threat's `norm` gives it."""
