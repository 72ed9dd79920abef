"""Detectors that are networks, trained on adversarial images.

References:
- Gong et al. (2017): https://arxiv.org/abs/1704.04960
- Metzen et al. (2017): https://arxiv.org/abs/1702.04267
- Grosse et al. (2017): https://arxiv.org/abs/1702.06280
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_robust import models
from tfp_robust.core.options import Count, options
from tfp_robust.detectors.detector import Detector, Examples, Guard, beside
from tfp_robust.models.blocks import Composed, Folded, chain
from tfp_robust.models.layers import PointDense
from tfp_robust.models.network import normalize
from tfp_robust.models.vgg import VGG

INNER = 3
"""The convolution whose output `Activations` reads: the fourth, after the second pooling."""


class _Discriminator(Composed):
    """Tells harmless from adversarial in what a fixed `front` makes of an image."""

    def __init__(self, front: Callable[[tf.Tensor], tf.Tensor], size: Any, seed: int) -> None:
        self.__dict__["front"] = front  # Keras would take it for a layer
        super().__init__("the detector", size=size, classes=2, architecture=models.Architecture(), seed=seed)

    def assemble(self) -> None:
        self.trunk = chain([self.unit(64), self.unit(128, stride=2), self.unit(256, stride=2), self.unit(256, 1)])
        self._head = self.part(PointDense, units=2)

    def forward(self, images: tf.Tensor, seed: tf.Tensor, folded: Folded) -> tf.Tensor:
        return self.logits(self.front(images), folded)

    def logits(self, features: tf.Tensor, folded: Folded) -> tf.Tensor:
        features = self.trunk(features, folded)
        return self._head(tf.concat([tf.reduce_mean(features, [1, 2]), tf.reduce_max(features, [1, 2])], -1), None)


@options
class BinaryClassifier(Detector):
    """Gong et al. (2017): a second network, on the pixels."""

    epochs: Count = 6

    def _features(self, images: tf.Tensor, layers: list[tf.Tensor]) -> tf.Tensor:
        return normalize(images)

    def fit(self, network: VGG, examples: Examples, *, draws: int = 30, seed: int = 0) -> Guard:
        activations = network.activations()
        binary = _Discriminator(lambda images: self._features(images, activations(images)), network.size, seed)
        recipe = models.Training(epochs=self.epochs, learning_rate=5e-3)
        models.train(binary, examples.split(np.zeros_like(examples.labels), 1), recipe, seed=seed)
        folded = binary.folded()
        return beside(
            network, lambda *seen: tf.linalg.matvec(binary.logits(self._features(*seen), folded), [-1.0, 1.0])
        )


@options
class Activations(BinaryClassifier):
    """Metzen et al. (2017): the same, on the classifier's inner activations."""

    def _features(self, images: tf.Tensor, layers: list[tf.Tensor]) -> tf.Tensor:
        return layers[INNER]


@options
class ExtraClass(Detector):
    """Grosse et al. (2017): the classifier is trained on with one more class. The score is that class's log odds."""

    epochs: Count = 4

    def fit(self, network: VGG, examples: Examples, *, draws: int = 30, seed: int = 0) -> Guard:
        classes, weights = network.head[-1].units, network.named_weights()
        wider = models.build(network.kind, size=network.size, classes=classes + 1, architecture=network.architecture)
        for name, variable in wider.named_weights().items():
            variable.assign(
                np.pad(weights[name], [(0, n - m) for n, m in zip(variable.shape, weights[name].shape, strict=True)])
            )
        models.train(wider, examples.split(examples.labels, classes), models.Training(epochs=self.epochs), seed=seed)
        sample = wider.predictor(draws=1).sample

        def watch(images: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            logits, extra = tf.split(sample(images, seed), [classes, 1], axis=-1)
            return logits, extra[0, :, 0] - tf.reduce_logsumexp(logits[0], -1)

        return Guard(watch)
