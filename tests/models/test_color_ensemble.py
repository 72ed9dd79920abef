import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from skimage import transform

from tfp_robust import models
from tfp_robust.imaging.resampling import enlarged
from tfp_robust.imaging.wavelets import denoised
from tfp_robust.models.color_ensemble import densest

SEED = tf.constant([0, 0])
IMAGES = np.random.default_rng(0).random((4, 8, 8, 3), np.float32)


@given(st.integers(0, 4), st.integers(0, 4))
def test_the_crop_lies_where_the_activations_do_and_is_enlarged_bilinearly(top, left):
    features, image = np.zeros((1, 16, 16, 2), np.float32), np.random.default_rng(top).random((16, 16, 3), np.float32)
    features[0, top : top + 12, left : left + 12] = 1
    tops, lefts = densest(features, 16, 12)
    theirs = transform.resize(image[top : top + 12, left : left + 12], (16, 16), order=1, mode="edge")
    np.testing.assert_allclose(enlarged(tf.constant(image[None]), tops, lefts, 12)[0], theirs, atol=1e-5)


def test_each_ablation_leaves_out_its_own_step():
    network = models.build("color-ensemble", size=8, classes=3, architecture=models.Architecture(width=1 / 16))

    def passes(images=IMAGES, **variant):
        return network.sampler(1, **variant)(tf.constant(images), SEED).numpy()

    whole = passes()
    assert len(np.unique(whole, axis=0)) == 8
    np.testing.assert_array_equal(passes(crop=False), whole[::2])
    np.testing.assert_array_equal(passes(spaces=("rgb",)), whole[:2])
    np.testing.assert_array_equal(passes(denoised(tf.constant(IMAGES)), denoise=False), whole)
    assert not np.allclose(passes(denoise=False), whole)


def test_folded_units_give_what_training_does_under_the_same_statistics():
    network = models.build("resnet", size=8, classes=3, architecture=models.Architecture(width=1 / 16))
    images = np.random.default_rng(0).random((2000, 8, 8, 3), np.float32)
    for norm in network.norms:
        norm.momentum = 0.0
    in_training = network(images, SEED, training=True)
    np.testing.assert_allclose(network.sample(images, SEED, draws=1)[0], in_training, atol=0.01)
