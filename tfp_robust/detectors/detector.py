"""What a detector is, what it learns from, and what it gives."""

import abc
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from tfp_robust.core.arrays import Array
from tfp_robust.core.predictor import Predictor, check_images, log_mean_probability, traced
from tfp_robust.data import Split
from tfp_robust.models.network import Sample
from tfp_robust.models.saving import FALSE_ALARMS
from tfp_robust.models.vgg import VGG

TOGETHER = 25
"""Images that share weight draws. With more, a rate of alarms would be that of one lucky or unlucky set of draws."""

Watch = Callable[[tf.Tensor, tf.Tensor], tuple[tf.Tensor, tf.Tensor]]
"""From images and a seed to the classifier's logits `[draws, batch, classes]` and a score `[batch]`, with gradients."""


@dataclass(frozen=True)
class Examples:
    """What a detector may learn from, as float32 in [0, 1]."""

    clean: np.ndarray
    labels: np.ndarray
    noisy: np.ndarray  # a harmless copy of each clean image
    adversarial: np.ndarray  # any number of images that fool the model
    train: Split  # all of the model's training images

    def split(self, labels: np.ndarray, adversarial: int) -> Split:
        """All three kinds, to train on: the harmless ones have `labels`, and the others the class `adversarial`."""
        pixels = 255 * np.concatenate([self.clean, self.noisy, self.adversarial])  # floats: rounding would undo attacks
        classes, names = [labels, labels, np.full(len(self.adversarial), adversarial)], np.arange(len(pixels))
        return Split(pixels, np.concatenate(classes), names, names)


def noisy_copies(images: np.ndarray, most: float, seed: int) -> np.ndarray:
    """Gaussian noise whose standard deviation is uniform up to `most`, so that it spans the attacks' sizes."""
    random = np.random.default_rng(seed)
    noise = random.uniform(0, most, (len(images), 1, 1, 1)) * random.standard_normal(images.shape)
    return np.clip(images + noise, 0, 1).astype(np.float32)


@traced
def _look(joint: Predictor, images: tf.Tensor) -> tf.Tensor:
    outputs = joint(images)
    label = tf.argmax(log_mean_probability(outputs[..., :-1]), -1)
    return tf.stack([tf.cast(label, tf.float32), outputs[0, :, -1]], axis=1)


@dataclass(frozen=True)
class Guard:
    """A classifier with an alarm, which rings where the score is above `threshold`."""

    watch: Watch
    threshold: float | None = None
    spread: float = 1.0  # the standard deviation of harmless images' scores
    noise: float = 0.0  # that of one image's score from call to call, near the threshold
    of_sets: Callable[[np.ndarray, int], np.ndarray] | None = None  # from images and a seed to p-values of their sets

    @classmethod
    def silent(cls, sample: Sample) -> "Guard":
        """A classifier with no alarm."""
        return cls(lambda images, seed: (sample(images, seed), tf.zeros(tf.shape(images)[:1])))

    @cached_property
    def joint(self) -> Predictor:
        """The logits with the score as one more column, which is how an attack gets both from one pass."""

        def sample(images: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
            logits, score = self.watch(images, seed)
            return tf.concat([logits, tf.zeros_like(logits[..., :1]) + score[:, None]], axis=-1)

        return Predictor(sample)

    def look(self, images: Array) -> tuple[np.ndarray, np.ndarray]:
        """Each image's predicted class and its score."""
        check_images(images)
        parts = [_look(self.joint, images[start : start + TOGETHER]) for start in range(0, len(images), TOGETHER)]
        labels, scores = np.concatenate(parts).T
        return labels.astype(np.int64), scores

    def calibrated(self, harmless: np.ndarray, false_alarms: float = FALSE_ALARMS) -> "Guard":
        """The same, ringing on that share of these images. Neither the model nor the detector should have seen them."""
        first, second = (self.look(harmless)[1] for _ in range(2))
        near = first + second >= np.quantile(first + second, 1 - 2 * false_alarms)
        noise = float(np.sqrt(np.mean(np.square(first - second)[near]) / 2))
        return replace(
            self, threshold=float(np.quantile(first, 1 - false_alarms)), spread=float(first.std()), noise=noise
        )

    def alarm(self, images: Array) -> np.ndarray:
        if self.threshold is None:
            raise ValueError("this guard has no threshold yet: call calibrated()")
        return self.look(images)[1] > self.threshold


class Detector(abc.ABC):
    """Settings for an alarm."""

    learns: ClassVar[bool] = True
    """Whether it needs examples."""

    rings: ClassVar[bool] = True
    """Whether it has a score, and so needs a threshold."""

    wants_confidence: ClassVar[bool] = False
    """Whether its score falls as the classifier grows sure, so that an attacker should push on past the boundary."""

    @abc.abstractmethod
    def fit(self, network: VGG, examples: Any, *, draws: int = 30, seed: int = 0) -> Guard:
        """`examples` are `Examples`, or None for a detector that does not learn. `draws` is for a random network."""


def beside(network: VGG, score: Callable[[tf.Tensor, list[tf.Tensor]], tf.Tensor]) -> Guard:
    """A CNN as it is, with a `score` of the images and of its `activations`."""
    activations = network.activations()

    def watch(images: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        layers = activations(images)
        return layers[-1][tf.newaxis], score(images, layers)

    return Guard(watch)


def flat(images: tf.Tensor) -> tf.Tensor:
    return tf.reshape(images, [-1, images.shape[1:].num_elements()])
