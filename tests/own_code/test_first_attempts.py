"""What a first attempt at an attack or a defense may do, or leave unsaid."""

import numpy as np
import pytest
import tensorflow as tf
import tf_keras

import tfp_robust
from tfp_robust import attacks, defenses, evaluation, models
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.recipe import Architecture
from tfp_robust.errors import InputError
from tfp_robust.models.own import OwnNetwork
from tfp_robust.models.saving import Alarm

GREYS = np.linspace(0.305, 0.695, 40, dtype=np.float32)
IMAGES, LABELS = np.ones((40, 4, 4, 3), np.float32) * GREYS[:, None, None, None], (GREYS > 0.5).astype(int)
THREAT = attacks.Threat(epsilon=0.1)


def brightness(images):
    return 40 * (tf.reduce_mean(images, axis=[1, 2, 3])[:, None] - 0.5) * [0.0, 1.0]


@pytest.fixture
def model():
    return Predictor(lambda images, seed: brightness(images)[tf.newaxis])


class InPlace(attacks.Attack):
    def __init__(self, change):
        self.change = change

    def __call__(self, predictor, images, labels, threat, *, seed=0):
        images -= self.change
        return images


def test_a_change_in_place_is_held_to_the_budget_and_spares_the_callers_images(model):
    images = IMAGES.copy()
    with pytest.raises(ValueError, match="past the budget"):
        evaluation.craft(InPlace(0.2), model, images, LABELS, THREAT)
    with pytest.raises(InputError, match="the attack InPlace failed"):
        evaluation.survivors(InPlace(0.2), model, images, LABELS, [THREAT])
    np.testing.assert_array_equal(images, IMAGES)


def test_labels_may_be_a_list_and_one_hot_rows_are_refused(model):
    assert evaluation.survivors(InPlace(0.1), model, IMAGES, list(LABELS), [THREAT]).mean() == 0.75
    with pytest.raises(InputError, match="one class number"):
        evaluation.craft(InPlace(0.1), model, IMAGES, np.eye(2)[LABELS], THREAT)


def linear(size, classes):
    return tf_keras.Sequential([tf_keras.layers.Flatten(), tf_keras.layers.Dense(classes)])


def test_a_saved_model_of_ones_own_is_attacked_once_its_architecture_is_named(tmp_path):
    network = OwnNetwork(f"{__name__}:linear", size=4, classes=2, architecture=Architecture())
    network.model.set_weights([np.tile([0, 1 / 48], (48, 1)), np.array([0, -0.5])])
    models.TrainedModel(network, ("dark", "bright"), Alarm(draws=1, threshold=1), {}).save(tmp_path / "saved")
    right = evaluation.survivors(attacks.FGSM(), tmp_path / "saved", IMAGES, LABELS, [THREAT], architecture=linear)
    assert right[0].tolist() == (np.abs(GREYS - 0.5) > 0.1).tolist()


class Smooth(defenses.Defense):
    def transform(self, images, seed):
        return tf.nn.avg_pool2d(images, 2, 1, "SAME")


class SometimesMirrored(defenses.Defense):
    def transform(self, images, seed):
        return tf.where(tf.random.stateless_uniform([], seed) < 0.3, images[:, :, ::-1], images)


def test_a_defense_need_not_say_whether_it_is_random():
    assert SometimesMirrored().random
    assert not Smooth().random


@pytest.mark.slow
def test_a_deterministic_defense_that_does_not_say_so_is_trusted():
    short = {"epsilons": [0.1], "l2_epsilons": [], "steps": 5, "queries": 5, "attacks": [], "perturbations": []}
    result = tfp_robust.audit(Smooth().wrap(brightness), IMAGES, LABELS, **short)
    assert result.trusted
    assert result.worst_case.accuracy.tolist() == [100, 50]
