"""What all networks share."""

import abc
from collections.abc import Callable
from pkgutil import resolve_name
from typing import Any

import numpy as np
import tensorflow as tf
import tf_keras

from tfp_robust.catalog import NETWORKS
from tfp_robust.core.predictor import Facts, Predictor, cross_entropy
from tfp_robust.core.recipe import Architecture

Sample = Callable[[tf.Tensor, tf.Tensor], tf.Tensor]
Size = int | tuple[int, int]
"""The side of a square image, or a frame's height and width."""


def normalize(images: tf.Tensor) -> tf.Tensor:
    return (images - 0.5) * 4.0


class Network(tf_keras.Model):
    """What a study saves and exports: the model `kind` of the catalog, for RGB images of one `size`."""

    def __init__(self, kind: str, size: Size, architecture: Architecture) -> None:
        super().__init__(name="network")
        self.kind, self.size, self.architecture = kind, size, architecture

    @property
    def image_shape(self) -> tuple[int, int, int]:
        height, width = (self.size, self.size) if isinstance(self.size, int) else self.size
        return height, width, 3

    @abc.abstractmethod
    def sampler(self, draws: int) -> Sample:
        """From images and a seed to logits `[draws, batch, ..., classes]`, under the weights as they are now.

        A network that is not random ignores `draws`.
        """

    def sample(self, images: tf.Tensor, seed: tf.Tensor, *, draws: int) -> tf.Tensor:
        return self.sampler(draws)(images, seed)

    def named_weights(self) -> dict[str, tf.Variable]:
        """Every variable. Saved models depend on these names."""
        return {
            f"{layer.name}/{weight.name.split('/')[-1].split(':')[0]}": weight
            for layer in self.layers
            for weight in layer.weights
        }

    def posterior_scales(self) -> dict[str, np.ndarray]:
        """The standard deviation of each weight that has a posterior, by layer."""
        layers = [layer for layer in self.layers if getattr(layer, "posterior", None) is not None]
        return {layer.name: layer.posterior.stddev().numpy().ravel() for layer in layers}

    def predictor(self, *, draws: int, seed: int = 0, **variant: Any) -> Predictor:
        """`variant` goes to the `sampler` of a network that can leave parts of itself out."""
        signature = [tf.TensorSpec([None, *self.image_shape]), tf.TensorSpec([2], tf.int32)]
        sample = tf.function(self.sampler(draws, **variant), input_signature=signature, autograph=False)
        random = self.kind in NETWORKS and NETWORKS[self.kind].random
        redraw = (lambda draws: self.predictor(draws=draws, **variant)) if random else None
        return Predictor(sample, seed=seed, facts=Facts(self.image_shape, random=random), redraw=redraw)


class Trainable(Network):
    """`network(images, seed, training=True)` is one pass for training. `losses` then holds its KL terms."""

    norms: list[tf_keras.layers.BatchNormalization]

    def nll(self, images: tf.Tensor, labels: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        """The loss of each image in training."""
        return cross_entropy(labels, self(images, seed, training=True))


def build(kind: str, *, size: Size, classes: int, architecture: Architecture, seed: int = 0) -> Trainable:
    """An untrained network; for an ensemble, one member."""
    network = resolve_name(f"tfp_robust.models.{NETWORKS[kind].network}")
    return network(kind, size=size, classes=classes, architecture=architecture, seed=seed)
