from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfp_robust
from pipelines import export
from tfp_robust import models
from tfp_robust.core.predictor import summarize
from tfp_robust.data import to_unit
from tfp_robust.errors import InputError
from tfp_robust.models import exporting

KINDS = ["cnn", "bnn-vi", "fbnn-flipout"]


@pytest.fixture(scope="module")
def exports(trained, digits, start, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exports")
    np.save(folder / "images.npy", to_unit(digits.validation.images))
    for kind in KINDS:
        trained(kind)[0].save(folder / kind / "model")
        export.main(["--model", str(folder / kind / "model"), "--to", str(folder / kind)])
    process = start(Path(__file__).with_name("serve.py"), folder / "images.npy", *(folder / kind for kind in KINDS))
    errors = process.communicate()[1]
    assert process.returncode == 0, errors
    return folder


@pytest.mark.parametrize("kind", KINDS)
def test_the_export_serves_the_trained_model_with_tensorflow_alone(exports, trained, digits, kind):
    served, model = np.load(exports / kind / "served.npz"), trained(kind)[0]
    images, random = to_unit(digits.validation.images), kind != "cnn"
    expected = summarize(model.network.sample(images, [1, 0], draws=model.alarm.draws))
    one, two, one_again = served["seeded"]
    np.testing.assert_allclose(one, expected["probabilities"], atol=1e-4)
    np.testing.assert_allclose(served["single"], one[:1], atol=1e-4)
    np.testing.assert_array_equal(one, one_again)
    assert np.array_equal(one, two) != random
    assert np.array_equal(*served["unrolled"]) != random
    assert (served["mutual_information"].max() > 1e-5) == random
    np.testing.assert_array_equal(served["label"], expected["label"])
    assert served["names"].tolist() == ["alarm", "entropy", "label", "mutual_information", "probabilities"]
    assert np.isfinite(served["gradient"]).all()
    assert served["gradient"].any(axis=(1, 2, 3)).all()
    assert served["alarm"].mean() == pytest.approx(0.05, abs=0.02)
    assert served["refused"]


def test_exporting_again_adds_the_next_version_and_leaves_the_others(trained, tmp_path):
    for name in ("9", "10", "notes", ".11.partial"):
        (tmp_path / name).mkdir()
    (tmp_path / "10/saved_model.pb").write_text("old")
    assert models.export(trained("cnn")[0], tmp_path) == tmp_path / "11"
    assert sorted(path.name for path in tmp_path.iterdir() if path.is_dir()) == ["10", "11", "9", "notes"]
    assert (tmp_path / "10/saved_model.pb").read_text() == "old"
    with pytest.raises(InputError, match="is a SavedModel itself"):
        models.export(trained("cnn")[0], tmp_path / "11")


def test_a_version_that_fails_half_way_never_appears(tmp_path):
    with pytest.raises(ValueError, match="serialize"):
        exporting.write_answers(lambda images, seed: {"mean": images[:, 0]}, (2, 2, 3), {"bad": object()}, tmp_path)
    assert not [path for path in tmp_path.iterdir() if path.is_dir()]


def noisy_rows(images, seed):
    """Its noise depends on an image's place in the batch, as dropout's and a random defense's does."""
    score = tf.reduce_mean(images, [1, 2]) + tf.random.stateless_normal([tf.shape(images)[0], 3], seed)
    return {"score": score, "label": tf.argmax(score, 1), "alarm": score[:, 0] > 9}


def test_with_a_seed_for_each_image_a_request_does_not_depend_on_its_batch(tmp_path):
    loaded = tf.saved_model.load(exporting.write_answers(noisy_rows, (2, 2, 3), {}, tmp_path))
    seeded, images = loaded.signatures["seeded"], np.random.default_rng(0).random((4, 2, 2, 3), np.float32)
    images[1] *= 255
    batched = seeded(images=images, seed=tf.constant([5, 6, 5, 7]))
    for row, seed in {0: 5, 2: 5, 3: 7}.items():
        alone = noisy_rows(images[row : row + 1], [seed, 0])
        np.testing.assert_allclose(batched["score"][row], alone["score"][0], atol=1e-6)
    assert np.isnan(batched["score"][1]).all()
    assert batched["label"][1] == -1
    assert batched["alarm"].numpy().tolist() == [False, True, False, False]
    with pytest.raises(tf.errors.InvalidArgumentError, match="must be in"):
        seeded(images=images, seed=tf.constant(5))


def test_a_bayesian_export_takes_a_seed_for_each_image_and_has_gradients(exports, digits):
    loaded, images = tf.saved_model.load(exports / "bnn-vi/1"), tf.constant(to_unit(digits.validation.images[:3]))
    entropies = []
    for seed in (2, [1, 2, 2]):
        with tf.GradientTape() as tape:
            tape.watch(images)
            entropies.append(loaded.signatures["seeded"](images=images, seed=tf.constant(seed))["entropy"])
        assert tape.gradient(entropies[-1], images).numpy().any(axis=(1, 2, 3)).all()
    assert np.isclose(*entropies, atol=1e-6, rtol=1e-4).tolist() == [False, True, True]


def test_a_deterministic_export_converts_to_tflite_with_builtin_operations(exports, digits):
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    content = tf.lite.TFLiteConverter.from_saved_model(str(exports / "cnn/1")).convert()
    interpreter = litert.Interpreter(model_content=content)
    answer = interpreter.get_signature_runner("serving_default")(images=to_unit(digits.validation.images))
    np.testing.assert_allclose(answer["probabilities"], np.load(exports / "cnn/served.npz")["probabilities"], atol=1e-4)
    assert len(interpreter.get_input_details()) == 1


def test_a_users_model_converts_to_tflite_too_and_is_not_blamed_for_a_bad_folder(tmp_path):
    import keras

    model = keras.Sequential([keras.Input((4, 4, 3)), keras.layers.Flatten(), keras.layers.Dense(3, "softmax")])
    images = np.random.default_rng(0).random((20, 4, 4, 3), np.float32)
    expected = model(images).numpy()
    write = partial(tfp_robust.export, model, images=images, labels=expected.argmax(axis=1), trust_feeding=True)
    content = tf.lite.TFLiteConverter.from_saved_model(str(write(folder=tmp_path))).convert()
    with pytest.raises(InputError, match=r"^cannot export to"):
        write(folder=tmp_path / "1/saved_model.pb")
    interpreter = pytest.importorskip("ai_edge_litert.interpreter").Interpreter(model_content=content)
    answer = interpreter.get_signature_runner("serving_default")(images=images)
    np.testing.assert_allclose(answer["probabilities"], expected, atol=1e-5)
