from itertools import product

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.spatial.distance import jensenshannon
from scipy.special import softmax
from sklearn.metrics import accuracy_score, jaccard_score

import tfp_robust
from tfp_robust import attacks, catalog, models
from tfp_robust.attacks.losses import CrossEntropy
from tfp_robust.core.predictor import Predictor
from tfp_robust.errors import InputError
from tfp_robust.evaluation import iou as metrics
from tfp_robust.models.augmentation import augment

SEED = tf.constant([0, 0])
GREYS = np.linspace(0.305, 0.695, 40, dtype=np.float32).reshape(2, 4, 5)
FRAMES, MASKS = GREYS[..., None].repeat(3, -1), np.where(GREYS > 0.5, 1, 0)


def by_brightness(frames):
    return 40 * (tf.reduce_mean(frames, -1, keepdims=True) - 0.5) * [-0.5, 0.5]


@given(arrays(int, (3, 4, 4), elements=st.integers(-1, 3)), arrays(int, (3, 4, 4), elements=st.integers(0, 4)))
def test_mean_iou_is_scikit_learns_without_the_void(masks, predicted):
    masks[0, 0, 0] = 1
    true, said = masks[masks >= 0], predicted[masks >= 0]
    counts = metrics.counts(masks, predicted, 5)
    found = metrics.scores(counts, counts)
    assert found["miou"] == pytest.approx(100 * jaccard_score(true, said, labels=np.unique(true), average="macro"))
    assert found["accuracy"] == pytest.approx(100 * accuracy_score(true, said))


@given(st.integers(0, 1000))
def test_the_worst_case_is_no_better_than_any_attack(seed):
    random = np.random.default_rng(seed)
    masks = random.integers(-1, 3, (4, 3, 3))
    candidates = np.stack([metrics.counts(masks, said, 3) for said in random.integers(0, 3, (3, 4, 3, 3))])
    worst = candidates[metrics.most_harmful(candidates), range(4)]
    assert metrics.mean_iou(worst.sum(axis=0)) <= metrics.mean_iou(candidates.sum(axis=1)).min()


@pytest.mark.parametrize("steps", [1, 3])
def test_the_crf_is_brute_force_mean_field(steps):
    random = np.random.default_rng(0)
    image, logits = random.uniform(0.4, 0.6, (4, 5, 3)), random.normal(size=(4, 5, 3))
    beliefs, pixels = softmax(logits, axis=-1), list(product(range(4), range(5)))
    for _ in range(steps):
        energy = -logits.copy()
        for here, there in product(pixels, pixels):
            apart = np.subtract(here, there)
            if 0 < np.abs(apart).max() <= 2:
                kernel = np.exp(-np.sum((image[here] - image[there]) ** 2) / (2 * 0.1**2) - apart @ apart / (2 * 2**2))
                for label, other in product(range(3), repeat=2):
                    energy[here][label] += 0.7 * kernel * (label != other) * beliefs[there][other]
        beliefs = softmax(-energy, axis=-1)
    crf = models.CRF(steps=steps, radius=2, stride=1, weight=0.7, color=0.1)
    with tf.GradientTape() as tape:
        tape.watch(inputs := [tf.constant(array[None], tf.float32) for array in (image, logits)])
        ours = tf.nn.softmax(crf.refine(*inputs))
        first = ours[0, 0, 0, 0]
    np.testing.assert_allclose(ours[0], beliefs, atol=1e-5)
    assert all(np.any(gradient[0, 1, 1]) for gradient in tape.gradient(first, inputs))


def test_the_strong_attacks_loss_is_scipys_divergence_without_the_void():
    logits, labels = (
        np.random.default_rng(0).normal(0, 0.3, (1, 1, 1, 3, 4)).astype(np.float32),
        np.array([[[2, -1, 0]]]),
    )
    theirs = sum(jensenshannon(softmax(logits[0, 0, 0, i]), np.eye(4)[labels[0, 0, i]]) ** 2 for i in (0, 2))
    assert float(CrossEntropy()(logits, tf.constant(labels), np.array([-1]))[0]) == pytest.approx(2 * theirs, rel=1e-4)


@pytest.mark.parametrize("name", catalog.ARNAB_ATTACKS)
def test_each_pixel_moves_towards_the_other_class_and_void_ones_stay(name):
    masks = np.where(np.arange(5) == 0, -1, MASKS)
    predictor = Predictor(lambda frames, seed: by_brightness(frames)[None])
    made = catalog.build(name)(predictor, FRAMES, masks, attacks.Threat(epsilon=4 / 255))
    np.testing.assert_allclose((made - FRAMES)[..., 0], np.where(masks < 0, 0, 1 - 2 * masks) * 4 / 255, atol=1e-6)


def test_the_iterative_schedule_is_the_papers():
    steps = [attacks.IterativeFGSM().schedule(level / 255)[0] for level in (0.25, 0.5, 1, 2, 4, 8, 16, 32)]
    assert steps == [1, 1, 2, 3, 5, 10, 20, 36]


@given(st.integers(0, 1000))
def test_masks_move_with_their_frames(seed):
    masks = np.kron(np.arange(4).reshape(1, 2, 2), np.ones((1, 12, 16), int))
    limits = models.Augmentation(shift=0.2, rotate=20, zoom=0.3, mirror=True)
    frames, moved = augment(
        tf.constant(masks[..., None].repeat(3, -1) / 4, tf.float32), tf.constant(masks), [seed, 0], limits
    )
    known = moved.numpy() >= 0
    assert np.mean((np.rint(4 * frames[..., 0]) == moved)[known]) > 0.93


@pytest.mark.parametrize("kind", catalog.SEGMENTERS)
def test_every_segmenter_takes_an_odd_size_and_learns_nothing_from_void(kind):
    network = models.build(kind, size=(17, 22), classes=3, architecture=models.Architecture(width=1 / 32))
    frames = np.random.default_rng(0).random((2, 17, 22, 3), np.float32)
    logits = network.sample(frames, SEED, draws=2).numpy()
    assert np.unique(logits, axis=0).shape == (1 + (kind == "residual-flipout"), 2, 17, 22, 3)
    losses = network.nll(frames, tf.constant(np.stack([np.full((17, 22), -1), np.ones((17, 22), int)])), SEED)
    assert losses[0] == 0 < losses[1]
    assert len(network.named_weights()) == len(network.weights)


def test_a_users_segmenter_loses_exactly_the_pixels_within_the_budget(tmp_path, compile_report):
    masks = np.where(GREYS > 0.6, 255, MASKS)  # 20 dark pixels and 10 bright ones are left, and 5 of each fall
    result = tfp_robust.score_segmenter(
        lambda frames: tf.nn.softmax(by_brightness(frames / 255)),
        FRAMES,
        masks,
        input_range=(0, 255),
        epsilons=[0.05],
        steps=5,
    )
    assert result.rows.miou.tolist() == pytest.approx([100, *[100 * (15 / 25 + 5 / 15) / 2] * 6])
    assert "Worst-case mean IoU" in compile_report(result.write(tmp_path / "report").parent)


@pytest.mark.parametrize(
    ("model", "masks", "message"),
    [
        (by_brightness, MASKS[:, :3], "masks must be integers of the shape"),
        (by_brightness, MASKS * 7, "mask 1 has the value 7"),
        (lambda frames: by_brightness(frames / 255), MASKS, r"input_range=\(0, 255\)"),
        (lambda frames: tf.reduce_mean(by_brightness(frames), [1, 2]), MASKS, "not scores of the shape"),
    ],
)
def test_what_would_give_a_wrong_figure_is_refused(model, masks, message):
    with pytest.raises(InputError, match=message):
        tfp_robust.score_segmenter(model, FRAMES, masks)


def scored(model):
    """Every pixel lies within the budget of the boundary, so the true worst case is a mean IoU of zero."""
    result = tfp_robust.score_segmenter(model, FRAMES, MASKS, epsilons=[0.2], attacks="apgd", steps=6)
    return result, result.rows.set_index("condition").miou


@pytest.mark.parametrize("scale", [1, 1e4])
def test_large_logits_do_not_protect_a_segmenter(scale):
    result, miou = scored(lambda frames: scale * by_brightness(frames))
    assert (miou["apgd"], miou["worst-case"], result.trusted) == (0, 0, True)


@pytest.mark.parametrize(
    ("hide", "check"), [(lambda x: tf.stop_gradient(2 * x) - x, "unbounded"), (tf.stop_gradient, "gradients")]
)
def test_hidden_gradients_do_not_pass_for_a_robust_segmenter(hide, check):
    result, miou = scored(lambda frames: by_brightness(hide(frames)))
    assert miou["apgd"] > 30
    assert check in set(result.failures.check)
    assert not result.trusted
