"""ResNet-10 (He et al., 2016, https://arxiv.org/abs/1512.03385), with the stem for small images."""

import tensorflow as tf

from tfp_robust.models.blocks import Composed, Folded, chain
from tfp_robust.models.layers import PointDense
from tfp_robust.models.network import normalize


class ResNet(Composed):
    """Four residual blocks and a linear head on their mean over the image."""

    def assemble(self) -> None:
        stem = [self.unit(64), self.residual(64)]
        self._trunk = chain([*stem, *(self.residual(channels, stride=2) for channels in (128, 256, 512))])
        self._head = self.part(PointDense, units=self.classes)

    def forward(self, images: tf.Tensor, seed: tf.Tensor, folded: Folded) -> tf.Tensor:
        return self._head(tf.reduce_mean(self._trunk(normalize(images), folded), [1, 2]), seed)
