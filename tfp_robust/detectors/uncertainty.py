"""A model's own uncertainty as its alarm. Scores are logarithms, since uncertainty spans many powers of ten.

References:
- Feinman et al. (2017): https://arxiv.org/abs/1703.00410
"""

from typing import ClassVar

import tensorflow as tf

from tfp_robust.core.options import options
from tfp_robust.core.predictor import uncertainty
from tfp_robust.detectors.detector import Detector, Guard
from tfp_robust.models.vgg import VGG


@options
class SoftmaxEntropy(Detector):
    """The control: what a plain CNN's confidence gives with no Bayes and no detector."""

    score: ClassVar[str] = "entropy"
    learns: ClassVar[bool] = False
    wants_confidence: ClassVar[bool] = True

    def fit(self, network: VGG, examples: object = None, *, draws: int = 30, seed: int = 0) -> Guard:
        sample = network.predictor(draws=draws).sample

        def watch(images: tf.Tensor, seed: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            logits = sample(images, seed)
            return logits, tf.math.log(uncertainty(logits)[self.score] + 1e-12)

        return Guard(watch)


@options
class DropoutUncertainty(SoftmaxEntropy):
    """Feinman et al. (2017): the variance of the probabilities over the draws of dropout."""

    score: ClassVar[str] = "variance"


@options
class Posterior(SoftmaxEntropy):
    """The part of the entropy that comes from the posterior."""

    score: ClassVar[str] = "mutual_information"
