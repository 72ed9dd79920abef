"""Random resizing and padding (Xie et al., 2018), and the fixed patterns that their attackers aim at.

References:
- Xie et al. (2018): https://arxiv.org/abs/1711.01991
"""

from collections.abc import Sequence
from typing import Annotated, ClassVar

import tensorflow as tf
from pydantic import Field

from tfp_robust.core.options import Positive, options
from tfp_robust.core.predictor import Predictor
from tfp_robust.defenses.defense import Defense, uniform
from tfp_robust.imaging.resampling import placed, separable

Pattern = tuple[int, int, int]
"""The longer side after shrinking, and the padding above and to the left, in pixels."""


@options
class ResizePad(Defense):
    """Shrinks an image by one or more pixels and pads it with black, so that the model keeps its input size."""

    smallest: Annotated[Positive, Field(lt=1)] = 299 / 331  # share of the side

    name: ClassVar[str] = "resize-pad"

    @property
    def random(self) -> bool:
        return True

    def shortest(self, side: int) -> int:
        """The fewest pixels that a `side` of this many is shrunk to."""
        return max(min(round(self.smallest * side), side - 1), 1)

    def transform(self, images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        sizes, (scale, *places) = images.shape[1:3], uniform(images, seed, 3)
        side, shortest = max(sizes), self.shortest(max(sizes))
        share, matrices = (shortest + tf.floor(scale * (side - shortest))) / side, []
        for size, place in zip(sizes, places, strict=True):
            lengths = tf.maximum(tf.round(share * size), 1)
            matrices.append(placed(size, lengths, tf.floor(place * (size - lengths + 1))))
        return separable(images, *matrices)

    def typical(self, side: int) -> list[Pattern]:
        """Up to five sizes, each in the four corners and the middle. The first is the smallest, in the middle."""
        shortest, found = self.shortest(side), []
        for length in (round(shortest + (side - 1 - shortest) * step / 4) for step in range(5)):
            room = side - length
            places = [(room // 2, room // 2), (0, 0), (0, room), (room, 0), (room, room)]
            found += [(length, top, left) for top, left in places]
        return list(dict.fromkeys(found))


def under_patterns(predictor: Predictor, patterns: Sequence[Pattern]) -> Predictor:
    """The model behind all of the `patterns` for square images. Its logits are their mean, so that each one steers."""

    def shown(images: tf.Tensor, pattern: Pattern) -> tf.Tensor:
        length, *starts = (tf.fill(tf.shape(images)[:1], float(number)) for number in pattern)
        return separable(images, *(placed(images.shape[1], length, start) for start in starts))

    return Predictor(
        lambda images, seed: tf.reduce_mean([predictor.sample(shown(images, p), seed) for p in patterns], 0)
    )
