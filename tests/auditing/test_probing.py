"""What is found out about a model from its answers: its outputs, its randomness, its class order and its feeding."""

import re

import keras
import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from scipy.special import log_softmax
from skimage.exposure import equalize_hist
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier

import tfp_robust
from tfp_robust.adapters import misfeeding
from tfp_robust.adapters.class_order import better_order
from tfp_robust.adapters.feed import Feed
from tfp_robust.adapters.opening import open_model
from tfp_robust.adapters.sizing import declared_shape
from tfp_robust.adapters.target import adapt, as_predictor
from tfp_robust.adapters.trials import Trial
from tfp_robust.core.predictor import Predictor
from tfp_robust.data import to_unit
from tfp_robust.errors import InputError, explained


def adapted(model, linear, names=None, rows=slice(None), **feed):
    return adapt(model, linear.images[rows], linear.labels[rows], Feed(**feed), names)


def assert_is(found, linear):
    answer = found.predictor.predict(linear.images)["probabilities"]
    np.testing.assert_allclose(answer, tf.nn.softmax(linear(linear.images)), atol=2e-3)


def greys(*spans):
    levels = np.concatenate([np.linspace(*span) for span in spans]).astype(np.float32)
    return np.ones((len(levels), 2, 2, 3), np.float32) * levels[:, None, None, None], (levels > 0.5).astype(int)


def brightness(images):
    return tf.reduce_mean(images, [1, 2, 3]) - 0.5


@pytest.mark.parametrize(
    ("activation", "kind"),
    [(tf.identity, "logits"), (tf.nn.softmax, "probabilities"), (tf.nn.log_softmax, "logits"), (tf.sigmoid, "sigmoid")],
)
def test_the_kind_of_output_is_found_from_its_values(linear, activation, kind):
    found = adapted(lambda images: activation(linear(images)).numpy(), linear)
    assert found.audited["Outputs"] == f"{kind}, found from their values"
    assert_is(found, linear)


@pytest.mark.parametrize("whole", [3, 100])
def test_percentages_and_sums_of_softmaxes_are_probabilities(linear, whole):
    assert_is(adapted(lambda images: whole * tf.nn.softmax(linear(images)), linear), linear)


def test_the_scores_of_a_last_convolution_need_no_flattening(linear):
    assert_is(adapted(lambda images: linear(images)[:, None, None], linear), linear)


def test_a_flat_input_is_a_grey_square_read_row_by_row():
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(4)])
    model.set_weights([10 * np.eye(4), np.zeros(4)])
    images = np.eye(4, dtype=np.float32).reshape(4, 2, 2, 1)
    assert declared_shape(open_model(model)) == (2, 2, 1)
    np.testing.assert_allclose(as_predictor(model, images, np.arange(4))(images)[0], 10 * np.eye(4), atol=1e-5)
    with pytest.raises(InputError, match="a callable that reshapes"):
        as_predictor(keras.Sequential([keras.Input((12,)), keras.layers.Dense(4)]), images, np.arange(4))


def test_a_logit_that_lies_in_the_unit_interval_on_all_images_is_still_a_logit():
    images, labels = greys((0.51, 0.7, 300))
    predictor = as_predictor(lambda images: 4 * brightness(images), images, labels)
    assert predictor.predict(images)["label"].all()


def test_a_first_batch_that_looks_like_probabilities_decides_nothing():
    images, labels = greys((0.51, 0.7, 256), (0.3, 0.49, 256))
    predictor = as_predictor(lambda images: 4 * brightness(images), images, labels)
    np.testing.assert_array_equal(predictor.predict(images)["label"], labels)


def test_outputs_that_cannot_be_told_need_the_option(linear):
    def cosine(images):
        return 0.5 + 0.1 * tf.tanh(linear(images) / 10)

    with pytest.raises(InputError, match="--outputs logits or --outputs sigmoid"):
        adapted(cosine, linear)
    logits = adapted(cosine, linear, outputs="logits").predictor(linear.images)[0]
    np.testing.assert_allclose(logits, cosine(linear.images), atol=1e-6)
    with pytest.raises(InputError, match="do not add up to 1"):
        adapted(cosine, linear, outputs="probabilities")
    with pytest.raises(InputError, match="give --outputs logits"):
        adapted(linear, linear, outputs="sigmoid")


def test_noise_that_only_the_last_images_show_is_found():
    def model(images):
        return 40 * brightness(images) + tf.nn.relu(brightness(images) - 0.19) * tf.random.normal([len(images)])

    images, labels = greys((0.3, 0.68, 300), (0.7, 0.71, 2))
    assert len(as_predictor(model, images, labels).with_draws(3)(images)) == 3


def test_a_predictor_is_taken_as_it_is(linear):
    predictor = Predictor(lambda images, seed: linear(images)[None])
    assert as_predictor(predictor, linear.images[:1], linear.labels[:1]) is predictor
    with pytest.raises(InputError, match="takes RGB"):
        adapted(predictor, linear, channels="bgr")
    assert as_predictor(linear, linear.images[:1], linear.labels[:1])(linear.images).shape == (1, 100, 10)


@pytest.mark.slow
def test_the_order_of_the_images_changes_nothing(linear, short):
    plan = short | {"steps": 1, "queries": 3, "perturbations": ["gaussian"]}
    first, second = (tfp_robust.audit(linear, linear.images[::by], linear.labels[::by], **plan) for by in (1, -1))
    for table in ("rows", "alarm", "calibration"):
        pd.testing.assert_frame_equal(getattr(first, table), getattr(second, table))
    assert list(first.records[0]["audited"]) == ["Fingerprint", "Image size", "Feeding", "Outputs", "Class order"]


NAMES = ["bus", "car", "give way", "speed20", "speed30", "speed100", "stop", "SUV", "tram", "van"]


def in_order(linear, order):
    return lambda images: tf.gather(linear(images), order, axis=1)


@pytest.mark.parametrize(("order", "said"), [(np.arange(10), "2 before 10"), (np.argsort(NAMES), "sorted as text")])
def test_our_order_and_that_of_keras_need_no_option(linear, order, said):
    found = adapted(in_order(linear, order), linear, NAMES)
    assert said in found.audited["Class order"]
    assert_is(found, linear)


def test_numbers_may_be_sorted_as_text_and_only_some_may_be_there():
    """Class c is the grey c / 12. Sorted as text, the outputs are those of 0, 1, 10, 11, 2 and so on."""
    levels = np.float32(sorted(range(12), key=str)) / 12

    def model(images):
        return -100 * tf.abs(brightness(images)[:, None] + 0.5 - levels)

    images = greys((0, 11 / 12, 12))[0]
    assert as_predictor(model, images, np.arange(12)).predict(images)["label"].tolist() == list(range(12))
    some = adapt(model, images[[3, 10]], np.arange(2), Feed(), ["00003", "00010"]).predictor
    assert some.predict(images[[3, 10]])["label"].tolist() == [0, 1]


@pytest.mark.parametrize("names", [None, NAMES])
def test_two_swapped_classes_stop_with_the_option_that_mends_them(linear, names):
    order = [0, 1, 2, 3, 4, 5, 7, 6, 8, 9]
    classes = [NAMES[label] for label in order] if names else order
    with pytest.raises(
        InputError, match=re.escape(f"--classes '{','.join(classes)}'" if names else f"classes={order}")
    ):
        adapted(in_order(linear, order), linear, names)
    assert_is(adapted(in_order(linear, order), linear, names, classes=classes), linear)


def test_a_weak_model_is_given_no_other_order_by_chance():
    random = np.random.default_rng(0)
    for _ in range(200):
        classes, count = random.integers(2, 20), random.integers(10, 400)
        labels = random.choice(classes, count, p=random.dirichlet(np.ones(classes)))
        guesses = random.choice(classes, count, p=random.dirichlet(np.ones(classes)))
        predicted = np.where(random.random(count) < random.uniform(0.3, 0.9), labels, guesses)
        assert better_order(np.arange(classes), predicted, labels) is None


def test_classes_are_matched_by_name_even_if_there_is_one(linear, tmp_path):
    (tmp_path / "names.txt").write_text("\n".join(NAMES) + "\n")
    images = linear.images[linear.labels == 7]
    found = adapt(linear, images, np.zeros(len(images), int), Feed(classes=tmp_path / "names.txt"), ["SUV"])
    np.testing.assert_allclose(found.predictor(images)[0, :, 0], linear(images)[:, 7], atol=1e-5)
    with pytest.raises(InputError, match="the class 'lorry', which the model does not"):
        adapted(linear, linear, ["bus", "lorry"], classes=NAMES)
    with pytest.raises(InputError, match=r"10 classes and the data has 2: .*--classes"):
        adapted(linear, linear, ["bus", "van"])


def test_a_wrong_order_and_a_wrong_range_are_named_together(linear):
    order = np.roll(np.arange(10), 1).tolist()
    with pytest.raises(InputError, match=rf"--input-range 0,255 .*{re.escape(f'classes={order}')}"):
        adapted(lambda inputs: in_order(linear, order)(inputs / 255), linear)


def test_imagenets_normalization_is_named(linear):
    mean, std = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]

    def model(inputs):
        return linear(tf.clip_by_value(inputs * std + mean, 0.2, [0.8, 0.5, 0.26]))

    with pytest.raises(InputError, match=r"--mean 0.485,0.456,0.406 --std 0.229,0.224,0.225 \("):
        adapted(model, linear)
    assert_is(adapted(model, linear, mean=mean, std=std), linear)


@pytest.mark.parametrize("given", [{}, {"input_range": (-1, 1)}])
def test_an_unusual_normalization_is_estimated_without_gradients(given):
    """Each of eight classes is a corner of the colour cube, so only the true means put the boundaries right."""
    corners, mean = np.float32([[r, g, b] for r in (-1, 1) for g in (-1, 1) for b in (-1, 1)]), [0.7, 0.3, 0.55]
    images = np.random.default_rng(0).random((400, 1, 1, 3), np.float32)
    labels = ((images[:, 0, 0] - mean) @ corners.T).argmax(axis=1)

    def model(inputs):
        return 3 * np.asarray(inputs)[:, 0, 0] @ corners.T

    with pytest.raises(InputError, match="These values are estimates") as stop:
        adapt(model, images, labels, Feed(**given))
    advised = {key.replace("-", "_"): text for key, text in re.findall(r"--([a-z-]+) ([-\d.,]+) ", str(stop.value))}
    predictor = adapt(model, images, labels, Feed(**given | advised)).predictor
    assert np.mean(predictor.predict(images)["label"] == labels) > 0.95


def test_a_feeding_that_fits_as_well_as_the_advised_one_is_named_too(digits):
    """Grey digits cannot tell RGB from BGR."""
    fitted = LogisticRegression(C=1e-5).fit(digits.train.images.reshape(-1, 192), digits.train.labels)

    def model(inputs):
        return fitted.decision_function(np.reshape(inputs, (-1, 192)))

    with pytest.raises(InputError, match=r"with --input-range 0,255 \(.*about as well with .*\(BGR from 0 to 255\)"):
        adapt(model, to_unit(digits.test.images), digits.test.labels, Feed())


def test_swapped_channels_are_seen_though_they_cost_two_points():
    """Red shows the class. Blue shows it too, in all but 20 of the images."""
    labels = np.arange(1000) % 2
    images = np.ones((1000, 1, 1, 3), np.float32) * np.float32(0.2 + 0.6 * labels)[:, None, None, None]
    images[:20, 0, 0, 2] = 0.52 - 0.04 * labels[:20]

    def model(inputs):
        return 20 * (np.asarray(inputs)[:, 0, 0, 2] - 0.5)

    with pytest.raises(InputError, match=r"98% right .* 100% .* with --channels bgr \("):
        adapt(model, images, labels, Feed())


@pytest.mark.parametrize(("std", "counts"), [((0.6, 0.8, 0.6), True), ((0.6, 8.8, 0.6), False)])
def test_a_fit_that_mutes_a_channel_must_do_more_than_lower_the_loss(std, counts):
    """Both trials err on the same 10 of 200 images. Only the fitted one is unsure of those."""
    labels, wrong = np.arange(200) % 2, np.arange(200) < 10

    def trial(feed, lead_when_wrong):
        logits = np.eye(2)[labels] * np.where(wrong, lead_when_wrong, 3.0)[:, None]
        return Trial(feed, np.arange(2), "known", log_softmax(logits, axis=1), labels)

    fitted = misfeeding.Suspect(trial(Feed(std=std), -0.01), misfeeding.ESTIMATED, None)
    assert misfeeding._fit_convinces(fitted, trial(Feed(), -6.0)) == counts


@pytest.fixture(scope="module")
def relu_network(digits):
    """Trained on [0, 1]. Its biases are small, so it keeps nearly all its predictions when its input is scaled."""
    images = to_unit(digits.train.images)
    fitted = MLPClassifier((32,), learning_rate_init=0.01, tol=0.01, random_state=0)
    fitted.fit(images.reshape(len(images), -1), digits.train.labels)
    (first, second), (bias, last) = fitted.coefs_, fitted.intercepts_
    return lambda inputs, biases: (
        np.maximum(np.reshape(inputs, (-1, 192)) @ first + biases * bias, 0) @ second + biases * last
    )


def test_a_wrong_scale_is_seen_though_accuracy_stays(relu_network, digits):
    images, labels = to_unit(digits.test.images), digits.test.labels
    with pytest.raises(InputError, match="--input-range 0,255"):
        adapt(lambda inputs: relu_network(inputs / 255, 0), images, labels, Feed())
    with pytest.raises(InputError, match="--input-range 0,1"):
        adapt(lambda inputs: relu_network(inputs, 0), images, labels, Feed(input_range=(0, 255)))


@pytest.mark.parametrize("confidence", [0.1, 0.3, 100])
def test_confidence_alone_is_no_wrong_feeding(relu_network, digits, confidence):
    images, labels = to_unit(digits.test.images), digits.test.labels
    found = adapt(lambda inputs: confidence * relu_network(inputs, 1), images, labels, Feed())
    assert found.audited["Feeding"] == "RGB from 0 to 1"


@pytest.mark.slow
def test_noise_that_a_larger_gain_would_drown_is_no_wrong_feeding(relu_network, digits):
    images, labels, random = to_unit(digits.test.images), digits.test.labels, np.random.default_rng(0)

    def model(inputs):
        return relu_network(inputs, 0) + random.normal(0, 15, (len(inputs), 10))

    assert adapt(model, images, labels, Feed()).predictor.varies(images)


def test_equalization_is_named_and_the_way_round_works():
    random = np.random.default_rng(0)
    labels = np.arange(200) % 2
    patterns = random.normal(0, 1, (200, 4, 4, 1)) + 1.5 * (2 * labels - 1)[:, None, None, None] * np.eye(4)[..., None]
    images = np.float32(random.uniform(0.2, 0.8, (200, 1, 1, 1)) + 0.02 * patterns)

    def equalized(batch):
        return np.stack([equalize_hist(image) for image in np.asarray(batch)])

    diagonal = np.eye(4, dtype=bool).ravel()
    fitted = LogisticRegression().fit(equalized(images).reshape(200, 16)[:, diagonal], labels)

    def model(inputs):
        return fitted.decision_function(np.reshape(inputs, (-1, 16))[:, diagonal])

    with pytest.raises(InputError, match=r"histogram .* equalized. Pass tfp_robust.audit a callable"):
        adapt(model, images, labels, Feed())
    predictor = adapt(lambda inputs: model(equalized(inputs)), images, labels, Feed()).predictor
    assert np.mean(predictor.predict(images)["label"] == labels) > 0.95


def centred_model(digits, background):
    """A model that was trained with the mean image subtracted, its test images, and that mean image."""
    pattern = np.random.default_rng(0).random((8, 8, 3), np.float32)
    train, images = (
        (1 - background) * to_unit(split.images) + background * pattern for split in (digits.train, digits.test)
    )
    mean = train.mean(axis=0)
    fitted = LogisticRegression(C=0.1).fit((train - mean).reshape(-1, 192), digits.train.labels)
    return lambda inputs: fitted.decision_function(np.reshape(inputs, (-1, 192))), images, mean


@pytest.mark.parametrize("given", [{}, {"input_range": (-1, 1)}])
def test_a_mean_image_is_named_and_the_way_round_works(digits, given):
    (model, images, mean), labels = centred_model(digits, background=0.6), digits.test.labels
    with pytest.raises(InputError, match=r"mean image is subtracted. Pass tfp_robust.audit a callable"):
        adapt(model, images, labels, Feed(**given))
    predictor = adapt(lambda inputs: model(inputs - mean), images, labels, Feed()).predictor
    np.testing.assert_array_equal(predictor.predict(images)["label"], model(images - mean).argmax(axis=1))


def test_a_mean_image_is_named_beside_a_range_that_fits_as_well(digits):
    model, images, _ = centred_model(digits, background=0)
    with pytest.raises(InputError, match=r"--input-range -1,1 .*about as well with .*a mean image subtracted"):
        adapt(model, images, digits.test.labels, Feed())


def test_the_user_may_vouch_for_the_feeding_and_the_record_says_so(linear):
    found = adapted(lambda inputs: linear(inputs / 255), linear, trust_feeding=True)
    assert "vouches" in found.audited["Feeding"]


@pytest.mark.parametrize(
    "feed",
    [
        {"mean": "1,2"},
        {"std": 0},
        {"image_size": "9x"},
        {"image_size": 5000},
        {"classes": "a,a"},
        {"classes": "no.txt"},
    ],
)
def test_bad_feeding_options_are_named(feed):
    with pytest.raises(InputError, match=f"setting '{next(iter(feed))}'"), explained():
        Feed(**feed)


@pytest.mark.slow
def test_an_export_takes_the_same_options_and_leaves_the_callers_random_numbers_alone(linear, tmp_path):
    order = [9, 8, 7, 6, 5, 4, 3, 2, 1, 0]

    def model(inputs):
        return tf.sigmoid(in_order(linear, order)(inputs * 0.25 + [0.1, 0.2, 0.3]))

    tf.random.set_seed(3)
    expected = [float(tf.random.uniform([])) for _ in range(2)]
    tf.random.set_seed(3)
    before = float(tf.random.uniform([]))
    feed = {"mean": (0.1, 0.2, 0.3), "std": 0.25, "classes": order}
    folder = tfp_robust.export(model, tmp_path, linear.images, linear.labels, **feed)
    assert [before, float(tf.random.uniform([]))] == expected
    tf.random.set_seed(None)
    assert_is(adapted(folder, linear), linear)
