"""TFP's Flipout layers as they come, behind the interface of ours."""

from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp

from tfp_robust.models.layers import posteriors


class _Stock:
    def __init__(self, *, initializer: Any, initial_scale: float, use_bias: bool = True, **settings: Any) -> None:
        super().__init__(**posteriors(initializer, initial_scale, use_bias), **settings)

    def add_variable(self, **settings: Any) -> tf.Variable:
        return self.add_weight(**settings)  # type: ignore[attr-defined]  # TFP calls the deprecated name

    def call(self, inputs: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return super().call(inputs)  # type: ignore[misc]


class StockConvolution(_Stock, tfp.layers.Convolution2DFlipout):
    """The stock layer. It ignores the seed."""


class StockDense(_Stock, tfp.layers.DenseFlipout):
    """The stock layer. It ignores the seed."""
