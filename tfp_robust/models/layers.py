"""TFP's variational layers, and plain ones, behind one interface whose noise comes from a seed argument.

A layer is called as `layer(inputs, seed)` in training, where it uses its own gradient estimator and adds its
unscaled KL divergence to `losses`. `layer.sampler()` maps a seed to one sample of its weights, for prediction.
The stock layers fix their seed when they are traced, so a run with them can be neither resumed nor replayed.
"""

import math
from collections.abc import Callable
from typing import Any

import tensorflow as tf
import tensorflow_probability as tfp
import tf_keras
from tensorflow_probability import distributions as tfd
from tensorflow_probability.python.layers.internal.distribution_tensor_coercible import _TensorCoercible

Weights = tuple[tf.Tensor, tf.Tensor | None]
"""A kernel and its bias. Convolutions have no bias, since batch normalization follows them."""

Sampler = Callable[[tf.Tensor], Weights]


def standard_normal(shape: tf.TensorShape, seed: tf.Tensor) -> tf.Tensor:
    """The numbers of `tf.random.stateless_normal`, whose own Box-Muller transform is not vectorized on a CPU."""
    count = shape.num_elements()
    pairs = tf.bitcast(tf.random.stateless_uniform([(count + 1) // 2, 2], seed), tf.complex64)  # parts them cheaply
    radius = tf.sqrt(-2 * tf.math.log(tf.maximum(tf.math.real(pairs), 1e-7)))
    angle = 2 * math.pi * tf.math.imag(pairs)
    normals = tf.bitcast(tf.complex(radius * tf.sin(angle), radius * tf.cos(angle)), tf.float32)
    return tf.reshape(tf.reshape(normals, [-1])[:count], shape)


def _sampler(posterior: tfd.Normal) -> Callable[[tf.Tensor], tf.Tensor]:
    """Samples the posterior as it is now. TFP would work out its scales again for every sample."""
    loc, scale = tf.convert_to_tensor(posterior.loc), tf.convert_to_tensor(posterior.scale)
    return lambda seed: loc + scale * standard_normal(loc.shape, seed)


def random_signs(shape: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
    """Independent values of -1 or 1."""
    return tf.where(tf.random.stateless_uniform(shape, seed) < 0.5, -1.0, 1.0)


def posteriors(initializer: Any, initial_scale: float, use_bias: bool) -> dict[str, Any]:
    """What tells one of TFP's layers to have a normal posterior for its kernel and point biases."""
    mean_field, scale = tfp.layers.default_mean_field_normal_fn, _untransformed(initial_scale)
    return {
        "kernel_posterior_fn": mean_field(loc_initializer=initializer, untransformed_scale_initializer=scale),
        "bias_posterior_fn": mean_field(is_singular=True, loc_initializer="zeros") if use_bias else None,
    }


class _Point:
    """A layer with ordinary weights."""

    posterior, random = None, False
    kernel: tf.Variable
    bias: tf.Variable | None

    def __init__(self, *, initializer: Any, initial_scale: float, **settings: Any) -> None:
        super().__init__(kernel_initializer=initializer, **settings)  # type: ignore[call-arg]

    def call(self, inputs: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return super().call(inputs)  # type: ignore[misc]

    def sampler(self) -> Sampler:
        weights = tf.identity(self.kernel), None if self.bias is None else tf.identity(self.bias)
        return lambda seed: weights


class _MeanField:
    """A layer with an independent normal posterior for each kernel entry, a standard normal prior and point biases."""

    random = True
    kernel_posterior: tfd.Independent
    bias_posterior: tfd.Independent | None

    def __init__(self, *, initializer: Any, initial_scale: float, use_bias: bool = True, **settings: Any) -> None:
        super().__init__(  # type: ignore[call-arg]
            **posteriors(initializer, initial_scale, use_bias),
            kernel_posterior_tensor_fn=lambda _: self.posterior.loc + self._perturbation(self._noise),
            kernel_divergence_fn=lambda *_: self._divergence(),
            bias_posterior_tensor_fn=lambda distribution: distribution.mean(),
            **settings,
        )

    def add_variable(self, **settings: Any) -> tf.Variable:
        return self.add_weight(**settings)  # type: ignore[attr-defined]  # TFP calls the deprecated name

    @property
    def posterior(self) -> tfd.Normal:
        return self.kernel_posterior.distribution

    def call(self, inputs: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        self._noise, self._scale = seed, tf.convert_to_tensor(self.posterior.scale)  # one softplus for all its uses
        return super().call(inputs)  # type: ignore[misc]

    def _perturbation(self, seed: tf.Tensor) -> tf.Tensor:
        return self._scale * standard_normal(self._scale.shape, seed)

    def _divergence(self) -> tf.Tensor:
        """KL(posterior, N(0, 1)), in fewer passes over the weights than TFP's formula for any two normals."""
        squares = tf.nn.l2_loss(self.posterior.loc) + tf.nn.l2_loss(self._scale)
        return squares - tf.reduce_sum(tf.math.log(self._scale)) - self._scale.shape.num_elements() / 2

    def sampler(self) -> Sampler:
        kernel, bias = _sampler(self.posterior), None if self.bias_posterior is None else self.bias_posterior.mean()
        return lambda seed: (kernel(seed), bias)


class _Flipout(_MeanField):
    """Wen et al., 2018: one weight perturbation per batch, made nearly independent by random signs per image."""

    kernel_posterior_tensor = None
    _apply: Callable[[tf.Tensor, tf.Tensor], tf.Tensor]

    def _apply_variational_kernel(self, inputs: tf.Tensor) -> tf.Tensor:
        kernel_seed, input_seed, output_seed = tf.unstack(tf.random.split(self._noise, 3))
        loc = self.posterior.loc
        per_image = [tf.shape(inputs)[0]] + [1] * (inputs.shape.rank - 2)
        flipped = inputs * random_signs([*per_image, loc.shape[-2]], input_seed)
        perturbation = self._apply(flipped, self._perturbation(kernel_seed))
        return self._apply(inputs, loc) + perturbation * random_signs([*per_image, loc.shape[-1]], output_seed)


def _untransformed(scale: float) -> tf_keras.initializers.Initializer:
    return tf_keras.initializers.Constant(float(tfp.math.softplus_inverse(scale)))


class PointConvolution(_Point, tf_keras.layers.Conv2D):
    """A plain convolution."""


class PointDense(_Point, tf_keras.layers.Dense):
    """A plain dense layer."""


class DropoutDense(PointDense):
    """Gal and Ghahramani, 2016: inputs are dropped in prediction as in training. That is to drop rows of the kernel."""

    rate, random = 0.25, True

    def call(self, inputs: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        return super().call(tf.nn.experimental.stateless_dropout(inputs, self.rate, seed), seed)

    def sampler(self) -> Sampler:
        """From a seed to the kernel, with some rows dropped, and the bias."""
        kernel, bias, rows = tf.identity(self.kernel), tf.identity(self.bias), [self.kernel.shape[0], 1]
        return lambda seed: (tf.nn.experimental.stateless_dropout(kernel, self.rate, seed, noise_shape=rows), bias)


class BBBConvolution(_MeanField, tfp.layers.Convolution2DReparameterization):
    """Bayes by Backprop (Blundell et al., 2015, https://arxiv.org/abs/1505.05424): one kernel for each batch."""


class BBBDense(_MeanField, tfp.layers.DenseReparameterization):
    """The dense layer of Bayes by Backprop."""


class FlipoutConvolution(_Flipout, tfp.layers.Convolution2DFlipout):
    """A convolution with Flipout (Wen et al., 2018, https://arxiv.org/abs/1803.04386)."""

    def _apply(self, inputs: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
        return self._convolution_op(inputs, kernel)


class FlipoutDense(_Flipout, tfp.layers.DenseFlipout):
    """A dense layer with Flipout."""

    _apply = staticmethod(tf.matmul)


class LRTDense(_MeanField, tfp.layers.DenseLocalReparameterization):
    """Kingma et al. (2015, https://arxiv.org/abs/1506.02557): samples the outputs instead of the weights."""

    kernel_posterior_tensor = None

    def _apply_variational_kernel(self, inputs: tf.Tensor) -> tf.Tensor:
        variance = tf.matmul(tf.square(inputs), tf.square(self._scale))
        # Without the constant, a row of zeros out of a ReLU gives NaN gradients.
        outputs = tfd.Normal(tf.matmul(inputs, self.posterior.loc), tf.sqrt(variance + 1e-12))
        return outputs.sample(seed=self._noise)


class VIDense(tfp.layers.DenseVariational):
    """TFP's general variational layer. With our posterior it differs from BBB only in that its biases are random."""

    random = True

    def __init__(self, *, initializer: Any, initial_scale: float, **settings: Any) -> None:
        def make_posterior(kernel_size: int, bias_size: int, dtype: tf.DType) -> Callable[[tf.Tensor], Any]:
            kernel = initializer([kernel_size // bias_size, bias_size])
            start = tf.concat([tf.reshape(kernel, [-1]), tf.zeros(bias_size)], axis=0)
            self.loc = self.add_weight("loc", start.shape, initializer=lambda shape, dtype: start)
            self.rho = self.add_weight("untransformed_scale", start.shape, initializer=_untransformed(initial_scale))
            # DenseVariational turns the posterior into weights with `tf.convert_to_tensor`.
            return lambda inputs: _TensorCoercible(
                tfd.Independent(self.posterior, 1), lambda posterior: posterior.sample(seed=self._noise)
            )

        def make_prior(kernel_size: int, bias_size: int, dtype: tf.DType) -> Callable[[tf.Tensor], Any]:
            return lambda inputs: tfd.Independent(tfd.Normal(tf.zeros(kernel_size + bias_size), 1.0), 1)

        super().__init__(make_posterior_fn=make_posterior, make_prior_fn=make_prior, kl_use_exact=True, **settings)

    @property
    def posterior(self) -> tfd.Normal:
        """Over the flattened kernel, followed by the bias."""
        return tfd.Normal(self.loc, tf.nn.softplus(self.rho))

    def call(self, inputs: tf.Tensor, seed: tf.Tensor) -> tf.Tensor:
        self._noise = seed
        return super().call(inputs)

    def sampler(self) -> Sampler:
        """From a seed to one draw of the kernel, `[inputs, units]`, and of the bias."""
        sample = _sampler(self.posterior)

        def draw(seed: tf.Tensor) -> Weights:
            weights = sample(seed)
            return tf.reshape(weights[: -self.units], [-1, self.units]), weights[-self.units :]

        return draw


CONVOLUTIONS: dict[str, Any] = {"point": PointConvolution, "flipout": FlipoutConvolution, "bbb": BBBConvolution}
DENSE: dict[str, Any] = {
    "point": PointDense,
    "dropout": DropoutDense,
    "flipout": FlipoutDense,
    "bbb": BBBDense,
    "lrt": LRTDense,
    "vi": VIDense,
}
