import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy import special, stats

from tfp_robust.core.arrays import batches
from tfp_robust.core.predictor import Predictor, log_mean_probability, summarize


@given(arrays(np.float32, array_shapes(min_dims=3, max_dims=5, max_side=4), elements=st.floats(-300, 300, width=32)))
def test_summary_matches_scipy_for_any_axes_and_saturation(logits):
    draws = special.softmax(logits.astype(float), axis=-1)
    entropy = stats.entropy(draws.mean(0), axis=-1)
    summary = summarize(tf.constant(logits))
    np.testing.assert_allclose(summary["probabilities"], draws.mean(0), atol=1e-4)
    np.testing.assert_allclose(summary["variance"], draws.var(0).sum(-1), atol=1e-4)
    np.testing.assert_allclose(summary["entropy"], entropy, atol=1e-4)
    np.testing.assert_allclose(
        summary["mutual_information"], entropy - stats.entropy(draws, axis=-1).mean(0), atol=1e-4
    )


@given(st.integers(1, 600), st.integers(4, 512))
def test_batches_cover_every_image_once_in_bounded_memory(count, size):
    rows = [np.arange(count)[part] for part in batches(np.empty((count, size, size, 0)))]
    assert np.concatenate(rows).tolist() == list(range(count))
    assert max(map(len, rows)) * size**2 <= 512**2


def test_probabilities_are_averaged_and_not_logits():
    logits = tf.constant([[[100.0, 0.0]], [[0.0, 5.0]], [[0.0, 5.0]]])
    assert np.argmax(log_mean_probability(logits)) == 1


def test_draws_are_fresh_inside_an_outer_function_and_repeat_after_reseeding():
    tf.random.set_seed(0)
    predictor = Predictor(lambda images, seed: tf.random.stateless_normal([1, 1, 2], seed))
    unrolled = tf.function(lambda: tf.stack([predictor.scores(tf.zeros([1, 1, 1, 3])) for _ in range(4)]))
    runs = []
    for seed in (1, 2, 1):
        predictor.reseed(seed)
        runs.append(unrolled().numpy()[:, 0, 0])
    assert len({*runs[0], *runs[1]}) == 8
    np.testing.assert_array_equal(runs[0], runs[2])


@pytest.mark.parametrize("images", [np.ones((1, 1, 1, 3), np.uint8), np.full((1, 1, 1, 3), 255, np.float32)])
def test_images_in_another_range_are_refused(images):
    with pytest.raises(ValueError, match=r"\[0, 1\]"):
        Predictor(lambda images, seed: images).predict(images)
