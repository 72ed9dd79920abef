"""Detectors on principal components. scikit-learn fits them and TensorFlow applies them, with gradients.

References:
- Hendrycks and Gimpel (2017): https://arxiv.org/abs/1608.00530
- Bhagoji et al. (2018): https://arxiv.org/abs/1704.02654
- Li and Li (2017): https://arxiv.org/abs/1612.07767
"""

from collections.abc import Callable
from typing import Annotated, Any, ClassVar

import numpy as np
import tensorflow as tf
from pydantic import Field
from sklearn.decomposition import PCA
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from tfp_robust import models
from tfp_robust.core.arrays import by_batch
from tfp_robust.core.options import Count, Positive, options
from tfp_robust.data import to_unit
from tfp_robust.detectors.detector import Detector, Examples, Guard, beside, flat
from tfp_robust.models.blocks import Composed, Folded
from tfp_robust.models.layers import PointDense
from tfp_robust.models.vgg import VGG

MAX_IMAGES = 20_000
FLOOR = 1e-7
"""Added to each variance before whitening, since a direction may have none."""


def _whitening(rows: np.ndarray, chosen: Callable[[int], slice] = slice) -> Callable[[tf.Tensor], tf.Tensor]:
    """From rows to their whitened weights on the principal components that are `chosen`, given how many there are."""
    pca = PCA(svd_solver="covariance_eigh").fit(rows.reshape(len(rows), -1).astype(float))
    matrix = (pca.components_.T / np.sqrt(pca.explained_variance_ + FLOOR))[:, chosen(pca.n_components_)]
    mean, matrix = (tf.constant(array, tf.float32) for array in (pca.mean_, matrix))
    return lambda x: (flat(x) - mean) @ matrix


@options
class PCATail(Detector):
    """Hendrycks and Gimpel (2017): the score is the log mean square of the last whitened components."""

    share: Annotated[Positive, Field(le=1)] = 0.25  # of the components

    def fit(self, network: VGG, examples: Examples, *, draws: int = 30, seed: int = 0) -> Guard:
        images = to_unit(examples.train.sample(MAX_IMAGES, seed).images)  # the tail takes many to estimate
        tail = _whitening(images, lambda count: slice(int(count * (1 - self.share)), None))
        return beside(network, lambda images, _: tf.math.log(tf.reduce_mean(tf.square(tail(images)), -1) + 1e-12))


class _Perceptron(Composed):
    def __init__(self, front: Callable[[tf.Tensor], tf.Tensor], **settings: Any) -> None:
        self.__dict__["front"] = front  # Keras would take it for a layer
        super().__init__("pca-reduce", architecture=models.Architecture(), **settings)

    def assemble(self) -> None:
        for units in (512, 256):
            self.part(PointDense, units=units, activation="relu")
        self.part(PointDense, units=self.classes)

    def forward(self, images: tf.Tensor, seed: tf.Tensor, folded: Folded) -> tf.Tensor:
        x = self.front(images)
        for layer in self.parts:
            x = layer(x, seed)
        return x


@options
class PCAReduce(Detector):
    """Bhagoji et al. (2018): a perceptron on the first components takes the classifier's place. It never rings."""

    components: Count = 100
    epochs: Count = 15

    rings: ClassVar[bool] = False

    def fit(self, network: VGG, examples: Examples, *, draws: int = 30, seed: int = 0) -> Guard:
        front = _whitening(examples.clean, lambda count: slice(self.components))
        reduced = _Perceptron(front, size=network.size, classes=network.head[-1].units, seed=seed)
        recipe = models.Training(epochs=self.epochs, augmentation=models.Augmentation(shift=0.03, light=0.5))
        models.train(reduced, examples.train, recipe, seed=seed)
        return Guard.silent(reduced.sampler(1))


@options
class PCACascade(Detector):
    """Li and Li (2017): a linear SVM for each of the first convolutions, on statistics of its channels.

    An image is let through as soon as one stage does, so the score is the least of the stages'. Each stage is set to
    keep `recall` of the adversarial examples, and the next learns from the harmless ones that it kept too.
    """

    stages: Annotated[Count, Field(le=13)] = 4
    recall: Annotated[Positive, Field(le=1)] = 0.97

    def fit(self, network: VGG, examples: Examples, *, draws: int = 30, seed: int = 0) -> Guard:
        activations, stages = network.activations(), []
        first = activations(tf.constant(examples.clean[:256]))[: self.stages]
        bases = [_whitening(layer.numpy().reshape(-1, layer.shape[-1])) for layer in first]

        def statistics(layers: list[tf.Tensor], stage: int) -> tf.Tensor:
            shape = layers[stage].shape[1:]
            weights = tf.reshape(bases[stage](tf.reshape(layers[stage], [-1, shape[-1]])), [-1, *shape])
            return tf.concat([tf.reduce_mean(tf.abs(weights), [1, 2]), tf.reduce_max(layers[stage], [1, 2])], -1)

        images = np.concatenate([examples.clean, examples.noisy, examples.adversarial])
        attacked = np.arange(len(images)) >= len(images) - len(examples.adversarial)
        kept = np.ones(len(images), bool)
        for stage in range(self.stages):
            if attacked[kept].all():
                break
            described = tf.function(lambda x, stage=stage: statistics(activations(x), stage))
            scaled = (scaler := StandardScaler()).fit_transform(by_batch(described, images[kept]))
            svm = LinearSVC(class_weight="balanced", dual=False).fit(scaled, attacked[kept])
            decisions = scaled @ svm.coef_[0]
            cut, slope = np.quantile(decisions[attacked[kept]], 1 - self.recall), svm.coef_[0] / scaler.scale_
            stages.append((slope.astype(np.float32), float(cut + slope @ scaler.mean_)))
            kept[kept] = attacked[kept] | (decisions > cut)

        def score(images: tf.Tensor, layers: list[tf.Tensor]) -> tf.Tensor:
            leads = [tf.linalg.matvec(statistics(layers, i), slope) - cut for i, (slope, cut) in enumerate(stages)]
            return tf.reduce_min(leads, axis=0)

        return beside(network, score)
