"""Detectors that compare images with the clean ones, by a Gaussian kernel.

References:
- Feinman et al. (2017): https://arxiv.org/abs/1703.00410
- Grosse et al. (2017): https://arxiv.org/abs/1702.06280
- Gretton et al. (2012): https://jmlr.org/papers/v13/gretton12a.html
"""

from typing import Annotated, ClassVar

import numpy as np
import tensorflow as tf
from pydantic import Field
from scipy.spatial.distance import pdist
from sklearn.metrics.pairwise import rbf_kernel

from tfp_robust.core.arrays import by_batch
from tfp_robust.core.options import Count, options
from tfp_robust.detectors.detector import Detector, Examples, Guard, beside, flat
from tfp_robust.models.vgg import VGG

SETS = 100
"""How many sets are drawn from the images that `MMD` is shown."""


def _squared_distances(rows: tf.Tensor, others: np.ndarray) -> tf.Tensor:
    lengths = tf.reduce_sum(tf.square(rows), -1, keepdims=True) + np.square(others).sum(axis=1)
    return lengths - 2 * tf.matmul(rows, others, transpose_b=True)


@options
class KernelDensity(Detector):
    """Feinman et al. (2017): the negative log density of the last hidden layer, among the predicted class's images.

    The bandwidth is the median distance from an image to its nearest neighbour.
    """

    wants_confidence: ClassVar[bool] = True

    def fit(self, network: VGG, examples: Examples, *, draws: int = 30, seed: int = 0) -> Guard:
        activations = tf.function(network.activations())
        known = by_batch(lambda images: activations(images)[-2], examples.clean)
        nearest = by_batch(lambda rows: np.partition(_squared_distances(rows, known), 1, axis=1)[:, 1], known)
        variance, counts = max(float(np.median(nearest)), 1e-6), np.bincount(examples.labels)[examples.labels]

        def score(images: tf.Tensor, layers: list[tf.Tensor]) -> tf.Tensor:
            alike = tf.argmax(layers[-1], -1)[:, None] == examples.labels
            terms = -_squared_distances(layers[-2], known) / (2 * variance) - np.log(counts, dtype=np.float32)
            return -tf.reduce_logsumexp(tf.where(alike, terms, terms - 1000), axis=1)  # a class may have no image

        return beside(network, score)


def permutation_test(first: np.ndarray, second: np.ndarray, permutations: int, random: np.random.Generator) -> float:
    """The p-value of the maximum mean discrepancy between two sets of rows (Gretton et al., 2012)."""
    rows = np.concatenate([first, second]).astype(float)
    kernel = rbf_kernel(rows, gamma=1 / max(np.median(pdist(rows, "sqeuclidean")), 1e-12))
    signs = np.repeat([1 / len(first), -1 / len(second)], [len(first), len(second)])
    weights = np.vstack([signs, random.permuted(np.tile(signs, (permutations, 1)), axis=1)])
    statistics = np.sum(weights @ kernel * weights, axis=1)
    return float(np.mean(statistics >= statistics[0] - 1e-12))


@options
class MMD(Detector):
    """Grosse et al. (2017): tests a whole set of images against as many clean ones, and cannot point at one.

    The score of a single image, its distance from the clean ones under the kernel, is only there for attackers.
    """

    size: Annotated[Count, Field(ge=2, le=1000)] = 50  # of a set
    permutations: Annotated[Count, Field(ge=19, le=10_000)] = 199

    def fit(self, network: VGG, examples: Examples, *, draws: int = 30, seed: int = 0) -> Guard:
        clean = examples.clean.reshape(len(examples.clean), -1)
        few = clean[:256]
        width = float(np.median(pdist(few, "sqeuclidean")))

        def of_sets(images: np.ndarray, seed: int) -> np.ndarray:
            random, size = np.random.default_rng(seed), min(self.size, len(images), len(clean))

            def some(rows: np.ndarray) -> np.ndarray:
                return random.choice(rows, size, replace=False).reshape(size, -1)

            return np.array(
                [permutation_test(some(images), some(clean), self.permutations, random) for _ in range(SETS)]
            )

        guard = beside(
            network, lambda images, _: -tf.reduce_logsumexp(-_squared_distances(flat(images), few) / width, 1)
        )
        return Guard(guard.watch, of_sets=of_sets)
