"""Each transformation against another library's."""

import io

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from scipy.ndimage import gaussian_filter
from skimage import color, data, restoration

from tfp_robust.core.predictor import Predictor
from tfp_robust.defenses import JPEG, GaussianBlur, Grayscale, HSVJitter, PixelDeflection, ResizePad, WaveletDenoise
from tfp_robust.defenses.resize_pad import under_patterns
from tfp_robust.errors import InputError
from tfp_robust.imaging.color_spaces import from_hsv, to_hsv, to_lab, to_yuv

PIXELS = data.astronaut()[40:232:6, 120:312:6]
PHOTO = PIXELS[None].astype(np.float32) / 255
SEED = tf.constant([1, 2])
DEFENSES = [ResizePad(), JPEG(), GaussianBlur(), HSVJitter(), Grayscale(), WaveletDenoise(), PixelDeflection()]
SHADES = st.integers(0, 255).map(lambda value: np.float32(value / 255))


def changed(defense, images, seed=SEED):
    return defense.transform(tf.constant(images), seed).numpy()


def test_resize_pad_takes_every_size_and_place_and_no_other():
    patterns = np.stack(
        [
            tf.image.pad_to_bounding_box(tf.image.resize(PHOTO[0], [side, side]), top, left, 32, 32)
            for side in range(29, 32)
            for top in range(33 - side)
            for left in range(33 - side)
        ]
    )
    errors = np.array([np.abs(patterns - one).max((1, 2, 3)) for one in changed(ResizePad(), PHOTO.repeat(600, 0))])
    assert errors.min(axis=1).max() < 1e-5
    assert len(set(errors.argmin(axis=1))) == len(patterns) == 29


def test_blur_is_scipys():
    image = PHOTO[:, :, :20]
    blur, weights = (gaussian_filter(x, (0, 1.5, 1.5, 0), mode="constant", truncate=9) for x in (image, 0 * image + 1))
    np.testing.assert_allclose(changed(GaussianBlur(lowest=1.5, highest=1.5), image), blur / weights, atol=1e-5)


@pytest.mark.parametrize("quality", [20, 90])
def test_jpeg_is_pillows(quality):
    Image.fromarray(PIXELS).save(stream := io.BytesIO(), "JPEG", quality=quality)
    theirs, ours = np.asarray(Image.open(stream)) / 255, changed(JPEG(lowest=quality, highest=quality), PHOTO)[0]
    assert np.abs(ours - theirs).mean() < 0.25 * np.abs(PHOTO[0] - theirs).mean()


def test_grayscale_is_pillows():
    theirs = np.asarray(Image.fromarray(PIXELS).convert("L").convert("RGB")) / 255
    np.testing.assert_allclose(changed(Grayscale(), PHOTO)[0], theirs, atol=0.003)


@given(arrays(np.float32, (4, 3), elements=SHADES))
def test_hsv_is_scikit_images_and_comes_back(pixels):
    np.testing.assert_allclose(to_hsv(tf.constant(pixels)), color.rgb2hsv(pixels), atol=1e-5)
    np.testing.assert_allclose(from_hsv(to_hsv(tf.constant(pixels))), pixels, atol=1e-5)


def test_jitter_spans_its_limits():
    hsv = np.array([0.5, 0.4, 0.5])
    found = color.rgb2hsv(changed(HSVJitter(), np.tile(color.hsv2rgb(hsv).astype(np.float32), (2000, 1, 1, 1))))[
        :, 0, 0
    ]
    changes = np.column_stack([found[:, 0] - 0.5, np.log(found[:, 1:] / hsv[1:])])
    np.testing.assert_allclose([-changes.min(0), changes.max(0)], [[0.05, 0.2, 0.2]] * 2, rtol=0.02)


@pytest.mark.parametrize("defense", DEFENSES, ids=lambda defense: defense.name)
@given(
    st.tuples(st.just(2), st.integers(1, 9), st.integers(1, 9), st.just(3)).flatmap(
        lambda shape: arrays(np.float32, shape, elements=SHADES)
    )
)
def test_any_image_keeps_its_shape_and_range_and_has_a_finite_gradient(defense, images):
    with tf.GradientTape() as tape:
        tape.watch(x := tf.constant(images))
        made = defense.transform(x, SEED)
    assert made.shape == images.shape
    assert -1e-6 <= made.numpy().min() <= made.numpy().max() <= 1 + 1e-6
    assert np.isfinite(tape.gradient(made, x)).all()


@pytest.mark.parametrize("defense", DEFENSES, ids=lambda defense: defense.name)
def test_each_image_has_its_own_draw_from_the_seed(defense):
    first, again, other = (changed(defense, PHOTO.repeat(8, 0), tf.constant([seed, 0])) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, again)
    assert (len(np.unique(first, axis=0)) > 1) == (not np.array_equal(first, other)) == defense.random


@pytest.mark.parametrize(
    "defense",
    [ResizePad(), GaussianBlur(), HSVJitter(), Grayscale(), WaveletDenoise(), PixelDeflection()],
    ids=lambda d: d.name,
)
def test_gradients_are_the_slopes(defense):
    images, weights, direction = np.random.default_rng(0).uniform(0.1, 0.7, (3, 4, 8, 8, 3)).astype(np.float32)
    with tf.GradientTape() as tape:
        tape.watch(x := tf.constant(images))
        total = tf.reduce_sum(defense.transform(x, SEED) * weights)
    up, down = (np.sum(changed(defense, images + step * direction) * weights, dtype=float) for step in (1e-3, -1e-3))
    assert np.sum(tape.gradient(total, x) * direction) == pytest.approx((up - down) / 2e-3, rel=0.01)


def test_settings_and_images_that_cannot_work_are_refused():
    with pytest.raises(ValueError, match="must not exceed"):
        JPEG(lowest=90, highest=10)
    with pytest.raises(InputError, match="grayscale needs RGB"):
        changed(Grayscale(), PHOTO[..., :1])


@given(arrays(np.float32, (1, 2, 3, 3), elements=SHADES))
def test_lab_and_yuv_are_scikit_images_with_finite_gradients(images):
    for ours, theirs, tolerance in ((to_lab, color.rgb2lab, 2e-3), (to_yuv, color.rgb2yuv, 1e-5)):
        with tf.GradientTape() as tape:
            tape.watch(x := tf.constant(images))
            converted = ours(x)
        np.testing.assert_allclose(converted, theirs(images), atol=tolerance)
        assert np.isfinite(tape.gradient(converted, x)).all()


@pytest.mark.parametrize("shape", [(32, 32), (21, 37), (8, 8), (64, 70)])
@pytest.mark.parametrize(("defense", "sigma"), [(WaveletDenoise(), None), (PixelDeflection(share=0.0), 0.04)])
def test_denoising_is_scikit_images(shape, defense, sigma):
    photo = data.astronaut()[40::4, 120::4][: shape[0], : shape[1]] / 255
    noisy = np.random.default_rng(0).normal(0.1 + 0.8 * photo, 0.02).clip(0, 1)
    theirs = restoration.denoise_wavelet(noisy, sigma, channel_axis=-1).clip(0, 1)
    np.testing.assert_allclose(changed(defense, noisy[None].astype(np.float32))[0], theirs, atol=1e-5)
    assert np.abs(theirs - noisy).max() > 0.01


def test_deflection_moves_its_share_of_the_pixels_within_its_window():
    places = np.stack([*np.mgrid[:32, :32], np.zeros((32, 32))], axis=-1)[None].repeat(20, 0).astype(np.float32)
    moves = np.rint(32 * changed(PixelDeflection(share=0.2, noise=1e-9), places / 32) - places)
    assert (moves.min(), moves.max()) == (-2, 2)
    assert moves.any(axis=-1).mean() == pytest.approx(0.2 * 24 / 25, abs=0.015)


def test_the_attackers_patterns_are_the_defenses():
    patterns = ResizePad().typical(32)
    assert (len(patterns), patterns[0], len(ResizePad().typical(331))) == (14, (29, 1, 1), 24)
    shown = under_patterns(Predictor(lambda images, seed: images[None]), patterns)(PHOTO)
    theirs = [tf.image.pad_to_bounding_box(tf.image.resize(PHOTO, [n, n]), *place, 32, 32) for n, *place in patterns]
    np.testing.assert_allclose(shown[0], np.mean(theirs, axis=0), atol=1e-5)
