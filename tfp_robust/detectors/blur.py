"""Li and Li's (2017) mean filter, as an alarm.

References:
- Li and Li (2017): https://arxiv.org/abs/1612.07767
"""

from typing import ClassVar

import tensorflow as tf

from tfp_robust.core.options import Count, options
from tfp_robust.core.predictor import margin
from tfp_robust.detectors.detector import Detector, Guard, beside
from tfp_robust.models.vgg import VGG


@options
class MeanBlur(Detector):
    """The score is how far a blurred copy is from getting the image's own class."""

    size: Count = 3

    learns: ClassVar[bool] = False

    def fit(self, network: VGG, examples: object = None, *, draws: int = 30, seed: int = 0) -> Guard:
        activations = network.activations()

        def score(images: tf.Tensor, layers: list[tf.Tensor]) -> tf.Tensor:
            return -margin(activations(tf.nn.avg_pool2d(images, self.size, 1, "SAME"))[-1], tf.argmax(layers[-1], -1))

        return beside(network, score)
