"""What a defense is, and the pieces that several share."""

import abc
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfp_robust.core.predictor import Predictor
from tfp_robust.errors import InputError

TRIED_SEEDS = 24
"""A defense that does not say whether it is random is taken for deterministic if so many seeds change nothing."""


class Defense(abc.ABC):
    """Settings for a change to the images. It maps a predictor to a predictor."""

    name: ClassVar[str] = "defense"

    @property
    def random(self) -> bool:
        """Whether `transform` depends on its seed. Unless a subclass says, it is tried on some random images."""
        with tf.init_scope(), suppress(Exception):  # one that takes only images of another shape counts as random
            images = tf.random.stateless_uniform([8, 32, 32, 3], [0, 0])
            changed = (self.transform(images, tf.constant([seed, 0])) for seed in range(TRIED_SEEDS))
            first = next(changed)
            return any(not np.array_equal(first, other) for other in changed)
        return True

    @abc.abstractmethod
    def transform(self, images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """Images of the same shape in [0, 1], each changed by its own draw from `seed`, with a useful gradient."""

    def __call__(self, predictor: Predictor, *, draws: int = 1) -> Predictor:
        """`predictor` behind this defense. A random one gives `draws` times its draws, each under another change."""
        if not isinstance(predictor, Predictor):
            raise InputError(f"a defense is called with a Predictor: give a {type(predictor).__name__} to its wrap()")

        def sample(images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
            own, rest = tf.unstack(tf.random.split(seed))
            return predictor.sample(tf.ensure_shape(self.transform(images, own), images.shape), rest)

        def redraw(draws: int) -> Predictor:
            """Under a random defense, each draw is one change of the image and one draw or call of the model."""
            return self(predictor.with_draws(1), draws=draws) if self.random else behind(predictor.with_draws(draws))

        inner, behind = predictor.facts, cache(lambda model: once if model is predictor else self(model))
        facts = replace(inner, random=self.random or inner.random, undefended=inner.undefended or predictor)
        once = Predictor(sample, eager=predictor.eager, facts=facts, redraw=redraw)
        return once.repeated(draws) if self.random and draws > 1 else once

    def check(self, images: np.ndarray) -> None:
        """Stop if `transform` breaks its promises on these images, since every figure would then be wrong."""
        first, again, other = (np.asarray(self.transform(tf.constant(images), tf.constant([i, 0]))) for i in (1, 1, 2))
        if first.shape != images.shape or not np.all(np.abs(first - 0.5) <= 0.501):
            raise InputError(f"the defense {self.name} must give images of the same shape, in [0, 1]")
        if not np.allclose(first, again, atol=1e-6):
            raise InputError(
                f"the defense {self.name} has noise that is not from its seed, and a graph would freeze it"
            )
        if not self.random and not np.allclose(first, other, atol=1e-6):
            raise InputError(f"the defense {self.name} changes with its seed, and says that it is not random")

    def wrap(self, model: Any) -> "Defended":
        """`model` behind this defense, for `tfp_robust.audit` and `tfp_robust.export`. It may be any that they take."""
        return Defended(model, self)


class RangedDefense(Defense):
    """One that draws each image's strength between its settings `lowest` and `highest`."""

    lowest: float
    highest: float

    def __post_init__(self) -> None:
        if self.lowest > self.highest:
            raise ValueError("lowest must not exceed highest")

    @property
    def random(self) -> bool:
        return self.lowest < self.highest


@dataclass(frozen=True)
class Defended:
    """A `model` behind a `defense`, as `Defense.wrap` gives it. The model may itself be defended."""

    model: Any
    defense: Defense

    @property
    def bare(self) -> Any:
        """The model under every defense."""
        return self.model.bare if isinstance(self.model, Defended) else self.model

    @property
    def described(self) -> list[str]:
        """Each defense with its settings, in the order that an image meets them."""
        settings = ", ".join(f"{k} {v:g}" for k, v in vars(self.defense).items() if isinstance(v, int | float))
        own = f"{self.defense.name} ({settings})" if settings else self.defense.name
        return [own, *(self.model.described if isinstance(self.model, Defended) else [])]


def straight_through(images: tf.Tensor, changed: tf.Tensor) -> tf.Tensor:
    """`changed`, with the gradient that `images` would have (Athalye et al., 2018, https://arxiv.org/abs/1802.00420)."""
    return tf.stop_gradient(changed) + (images - tf.stop_gradient(images))


def uniform(images: tf.Tensor, seed: tf.Tensor, count: int) -> list[tf.Tensor]:
    """`count` numbers in [0, 1) for each image. They do not depend on how many images follow it."""
    return tf.unstack(tf.random.stateless_uniform([tf.shape(images)[0], count], seed), axis=1)
