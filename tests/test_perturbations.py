import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from skimage.util import random_noise

from tfp_robust import catalog

RAMP = np.tile(np.arange(256, dtype=np.float32) / 255, 300).reshape(25, 32, 32, 3)


@pytest.mark.parametrize(
    ("name", "mode"), [("gaussian", "gaussian"), ("speckle", "speckle"), ("salt-pepper", "s&p"), ("poisson", "poisson")]
)
def test_noise_is_as_strong_as_scikit_images_default(name, mode):
    ours = catalog.build(name)(RAMP, np.random.default_rng(0)) - RAMP
    theirs = random_noise(RAMP, mode, rng=1) - RAMP
    assert ours.std() == pytest.approx(theirs.std(), rel=0.05)
    assert ours.mean() == pytest.approx(theirs.mean(), abs=2e-3)
    assert stats.wasserstein_distance(ours.ravel(), theirs.ravel()) < 3e-3


@given(st.sampled_from(list(catalog.PERTURBATIONS)), st.integers(1, 9), st.integers(1, 9), st.integers(0, 99))
def test_any_shape_stays_in_range_and_the_input_is_untouched(name, height, width, seed):
    images = np.random.default_rng(seed).random((2, height, width, 3), np.float32)
    before = images.copy()
    first, second = (catalog.build(name)(images, np.random.default_rng(seed)) for _ in range(2))
    assert (first.shape, first.dtype) == (images.shape, np.float32)
    assert 0 <= first.min() <= first.max() <= 1
    np.testing.assert_array_equal(first, second)
    np.testing.assert_array_equal(images, before)


@pytest.mark.parametrize(("name", "mean"), [("erase", 0), ("erase-color", 0.5)])
def test_erasing_fills_one_rectangle_of_the_stated_area(name, mean):
    erased = catalog.build(name)(np.ones((300, 32, 32, 3), np.float32), np.random.default_rng(0))
    masks = (erased != 1).any(-1)
    np.testing.assert_array_equal(masks.sum((1, 2)), masks.any(1).sum(1) * masks.any(2).sum(1))
    areas = masks.mean((1, 2))
    assert 0.015 < areas.min() < 0.04
    assert 0.36 < areas.max() < 0.43
    assert erased[masks].mean() == pytest.approx(mean, abs=0.01)
