"""Hardening on data whose robust answer is known, and with planted faults."""

import json
import zipfile
from dataclasses import replace

import h5py
import keras
import numpy as np
import pytest
import tensorflow as tf
import tensorflow_probability as tfp
import tf_keras
from hypothesis import given
from hypothesis import strategies as st

import tfp_robust
from pipelines import harden
from tfp_robust import models
from tfp_robust.adapters import keras_file
from tfp_robust.adapters.keras_writing import write_like
from tfp_robust.core.threat import Threat
from tfp_robust.errors import InputError
from tfp_robust.models.adversarial import l2_pgd
from tfp_robust.models.tuning import tunable
from tfp_robust.runner.own_model import Reader
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.settings import resolve
from tfp_robust.studies.harden import attempts
from tfp_robust.studies.harden.examples import Examples
from tfp_robust.studies.harden.settings import HardenSettings
from tfp_robust.studies.harden.step import class_weights
from tfp_robust.studies.harden.subjects import subject_of
from tfp_robust.studies.harden.validation import Scores, Validation
from tfp_robust.studies.reports import rebuild

SMALL = {"image_size": 8, "architecture": {"width": 1 / 32}, "train_images": 320}
STILL = {"augmentation": {"shift": 0.0, "rotate": 0.0, "zoom": 0.0}, "contrast": 10.0}
SHORT_AUDIT = {"steps": 5, "queries": 10, "test_images": 24}


def two_cues(count=400):
    """The top row tells the class by 0.3, and every other pixel by 0.02. Only the first survives a budget of 0.05."""
    rng = np.random.default_rng(0)
    labels = np.arange(count) % 2
    cue = np.where(np.arange(6) == 0, 0.3, 0.02)[:, None, None]
    images = 0.5 + (2 * labels - 1)[:, None, None, None] * cue + rng.normal(0, 0.01, (count, 6, 6, 3))
    return images.astype(np.float32), labels


def fragile(library):
    """A frozen linear model on the faint cue, for pixels from 0 to 255."""
    layers = library.layers
    model = library.Sequential(
        [library.Input((6, 6, 3)), layers.Rescaling(1 / 255, -0.5), layers.Flatten(), layers.Dense(1, "sigmoid")]
    )
    model.set_weights([(np.arange(108) >= 18)[:, None] * 2.0, np.zeros(1)])
    model.trainable = False
    return model


@pytest.mark.slow
@pytest.mark.parametrize("as_file", [True, False])
def test_a_keras_model_moves_to_the_robust_cue(as_file, tmp_path):
    (images, labels), model = two_cues(), fragile(tf_keras if as_file else keras)
    weights = model.get_weights()
    if as_file:
        model.save(tmp_path / "mine.h5")
    options = {"input_range": (0, 255), "against": "linf:0.05", "epochs": 1, "learning_rate": 0.3, "hardening": STILL}
    given = tmp_path / "mine.h5" if as_file else model
    report = tfp_robust.harden(given, images, labels, out=tmp_path, **options, **SHORT_AUDIT)
    assert report.summary.to_numpy().tolist() == [[100, 0], [100, 100]]
    assert report.passed
    assert "no clear gain" not in str(report)
    before, after = report.records
    assert "no clear gain" in " ".join(str(replace(report, records=[before | {"rows": after["rows"]}, after])).split())
    assert [row["balanced"] for row in before["rows"] if row.get("epsilon") == 0.05 and "balanced" in row] == [0]
    assert all(map(np.array_equal, weights, model.get_weights()))

    hardened = (tf_keras if as_file else keras).models.load_model(report.model, compile=False)
    (kernel, bias), signs = hardened.get_weights(), 2 * labels - 1
    margins = signs * ((images.reshape(-1, 108) - 0.5) @ kernel[:, 0] + bias) - 0.05 * np.abs(kernel).sum()
    assert margins.min() > 0  # the closed form of a linear model's worst case
    served = tf.saved_model.load(str(report.export)).signatures["serving_default"]
    assert np.array_equal(served(images=tf.constant(images))["label"], labels)


@pytest.mark.slow
def test_the_command_trains_one_network_and_does_not_repeat_itself(tmp_path, capsys, monkeypatch, compile_report):
    config, to = tmp_path / "small.toml", tmp_path / "mine"
    config.write_text("image_size = 8\narchitecture = {width = 0.0625}\nqueries = 10\ndraws = 2")
    arguments = f"--config {config} --out {tmp_path} --to {to} --head bayesian --against noise:0.5 --epochs 3"
    harden.main(command := [*arguments.split(), "--steps", "3", "--test-images", "16"])
    monkeypatch.setattr(attempts, "run_stages", None)
    harden.main(command)
    assert "Model: " in capsys.readouterr().out
    report, model = rebuild(tmp_path / "reports/digits-cpu/harden"), models.load(to)
    assert report.summary["noise:0.5"]["after"] > 50
    assert np.median(np.concatenate(list(model.network.posterior_scales().values()))) > 1.3 * 0.0025
    assert model.facts["sigma"] == 0.5
    assert resolve(report.folder / "settings.toml", HardenSettings).against == ("noise:0.5",)
    assert "Hardening: Digits" in compile_report(report.folder)
    with pytest.raises(SystemExit, match="exists already"):
        harden.main([*command, "--seed", "1"])
    with pytest.raises(SystemExit, match="keeps its own files"):
        harden.main([*(part.replace(str(to), f"{tmp_path}/saved_models/new") for part in command), "--name", "new"])
    with pytest.raises(SystemExit, match="a folder in our own format"):
        harden.main([part.replace(str(to), f"{to}.Keras") for part in command])


@pytest.mark.slow
def test_one_of_our_models_is_tuned_into_another_of_its_kind(trained, tmp_path):
    model, _ = trained("bnn-flipout")
    model.save(tmp_path / "old")
    settings = resolve(None, HardenSettings, model=tmp_path / "old", against="none", epochs=1, train_images=200)
    data = settings.load_data(Progress())
    subject = subject_of(settings.model, settings, data)
    train = replace(data.train, pixels=data.images_at(data.train, 8)).sample(200, 0)
    validation = Validation(data.validation, subject.read, settings, 0)
    attempts.Hardening(subject, train, validation, settings, 0, tmp_path / "checkpoints", Progress()).run()
    subject.save(tmp_path / "new", {})
    old, new = model.weights(), models.load(tmp_path / "new").weights()
    kept = {name for name in old if np.array_equal(old[name], new[name])}
    assert kept == {name for name in old if "moving" in name or "untransformed_scale" in name}


def hardening(digits, folder, **options):
    settings = resolve(None, HardenSettings, **SMALL | options)
    subject = subject_of(None, settings, digits)
    validation = Validation(digits.validation, subject.read, settings, 0)
    return attempts.Hardening(subject, digits.train.sample(320, 0), validation, settings, 0, folder, Progress())


def scripted(monkeypatch, *script):
    """Validation gives these scores in turn, or raises. Returns the weights that it saw."""
    left, seen = list(script), []

    def scores(self, model, examples=None):
        seen.append(model(self.images[:2]).numpy())
        if isinstance(found := left.pop(0), BaseException):
            raise found
        clean, worst, own = found
        return Scores(clean, {"linf:8/255": worst}, {"linf:8/255": own})

    monkeypatch.setattr(Validation, "scores", scores)
    return seen


GOOD, WORSE, COLLAPSED, OVERFITTED = (90, 60, 65), (80, 40, 45), (11, 10, 10), (90, 2, 95)


@pytest.mark.slow
def test_a_stopped_run_resumes_exactly_and_ends_on_its_best_epoch(digits, tmp_path, monkeypatch):
    seen = scripted(monkeypatch, GOOD, KeyboardInterrupt(), WORSE)
    with pytest.raises(KeyboardInterrupt):
        hardening(digits, tmp_path, epochs=2).run()
    resumed = hardening(digits, tmp_path, epochs=2)
    assert resumed.run()["epoch"] == 1
    assert np.array_equal(seen[1], seen[2])
    assert not np.array_equal(seen[0], seen[1])
    assert np.array_equal(resumed.subject.predictor(resumed.validation.images[:2]), seen[0])


@pytest.mark.slow
def test_overfitting_starts_again_with_a_stronger_attack(digits, tmp_path, monkeypatch):
    scripted(monkeypatch, OVERFITTED, GOOD)
    log = hardening(digits, tmp_path, epochs=1, attack_steps=1).run()
    assert log["effort"]["attack_steps"] == 3
    assert "overfitted" in log["faults"][0]


@pytest.mark.slow
def test_a_model_that_cannot_learn_is_not_handed_over(tmp_path):
    """The labels are noise, and four in five are alike, so plain accuracy would look fine."""
    images, labels = two_cues()[0], np.random.default_rng(1).random(400) < 0.2
    with pytest.raises(attempts.NotHardened, match="collapsed"):
        tfp_robust.harden(None, images, labels, against="none", epochs=1, architecture={"width": 1 / 32}, out=tmp_path)
    assert not list(tmp_path.rglob("model.json"))


@pytest.mark.parametrize(
    ("found", "before", "kind"),
    [
        (GOOD, None, None),
        (COLLAPSED, None, "collapsed"),
        ((40, 30, 32), (98, 0), "collapsed"),
        (OVERFITTED, None, "overfitted"),
        ((90, 30, 70), None, None),
        ((90, 3, 8), None, "weak"),
        (GOOD, (90, 61), "no better"),
    ],
)
def test_each_fault_is_named(found, before, kind, digits):
    validation = Validation(digits.validation, Reader(digits, (8, 8, 3)), HardenSettings(), 0)
    start = before and Scores(before[0], {"t": before[1]}, {})
    fault = validation.fault(Scores(found[0], {"t": found[1]}, {"t": found[2]}), start)
    assert (fault and fault.kind) == kind


@pytest.mark.slow
def test_each_image_of_a_batch_meets_one_of_the_threats(digits):
    settings = resolve(None, HardenSettings, against="linf:0.1,l2:0.5,patch:2,fog:2", hardening={"overshoot": 1.0})
    network = models.build("compact", size=8, classes=10, architecture=models.Architecture(width=1 / 32))
    images, labels = digits.train.images[:16].astype(np.float32) / 255, digits.train.labels[:16]
    made = Examples(network, settings, 2)(images, labels, np.array([1, 2], np.int32), 1.0)
    for place, named in enumerate(settings.threats):
        assert (made[place] != images[place]).any()
        if named.kind != "fog":
            Threat.parse(str(named)).check(made[place::4], images[place::4])


def test_the_l2_attack_reaches_a_linear_optimum():
    images, direction = tf.fill([1, 2, 2, 3], 0.5), tf.reshape(tf.range(12.0), [2, 2, 3])
    made = l2_pgd(lambda x, *_: tf.reduce_sum(1e-9 * x * direction, [1, 2, 3]), images, None, [0, 0], 0.3, 2)
    np.testing.assert_allclose(made[0] - 0.5, 0.3 * direction / tf.norm(direction), atol=1e-6)


@given(st.lists(st.integers(0, 5), min_size=1, max_size=50))
def test_full_balance_gives_every_class_the_same_weight(labels):
    totals = np.bincount(labels, class_weights(np.array(labels), 1.0)[labels])
    np.testing.assert_allclose(totals[np.unique(labels)], len(labels) / len(set(labels)), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".keras", ".h5"])
@pytest.mark.parametrize("library", [keras, tf_keras], ids=["keras3", "keras2"])
def test_a_new_file_differs_from_the_original_in_its_weights_alone(library, suffix, tmp_path):
    layers, old, new = library.layers, tmp_path / f"old{suffix}", tmp_path / f"new{suffix}"
    inner = library.Sequential([library.Input((4, 4, 3)), layers.Conv2D(2, 1), layers.BatchNormalization()])
    inner.layers[0].trainable = False
    head = layers.Dense(2, kernel_regularizer="l2")
    model = library.Sequential([library.Input((4, 4, 3)), inner, layers.Flatten(), head])
    model.compile("adam", "mse")
    model.optimizer.build(model.trainable_variables)
    model.save(old)
    opened = keras_file.load(old)
    variables = tunable(opened)
    assert len(variables) == 6
    for variable in variables:
        variable.assign_add(tf.random.stateless_normal(variable.shape, [0, 0]))
    write_like(old, opened, new)
    images = np.ones((1, 4, 4, 3), np.float32)
    np.testing.assert_array_equal(library.models.load_model(new, compile=suffix == ".keras")(images), opened(images))
    assert configuration(new) == configuration(old)


def configuration(path):
    if path.suffix == ".h5":
        with h5py.File(path) as file:
            return json.loads(file.attrs["model_config"])
    return json.loads(zipfile.Path(path, "config.json").read_text())


def test_the_widths_of_a_posterior_are_not_tuned(tmp_path):
    layers = [tf_keras.Input((2, 2, 3)), tf_keras.layers.Flatten(), tfp.layers.DenseFlipout(2)]
    tf_keras.Sequential(layers).save(tmp_path / "old.h5")
    opened = keras_file.load(tmp_path / "old.h5")
    assert [tuple(variable.shape) for variable in tunable(opened)] == [(12, 2), (2,)]
    tunable(opened)[0].assign(tf.ones([12, 2]))
    write_like(tmp_path / "old.h5", opened, tmp_path / "new.h5")
    assert all(map(np.array_equal, keras_file.load(tmp_path / "new.h5").get_weights(), opened.get_weights()))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"against": "linf:8"}, "below 1"),
        ({"against": "noise"}, "noise:0.25"),
        ({"against": "linf:0"}, "give none"),
        ({"against": "patch:7"}, "patch"),
        ({"input_range": "0,255"}, "need --model"),
        ({"model": "absent.keras"}, "No such file"),
        ({"model": "mine:build"}, "cannot be trained further"),
        ({"to": f"{__file__}/model"}, "is a file"),
        ({"against": "smog"}, "noise, none"),
        ({"model": np.sum}, "cannot be trained further"),
    ],
)
def test_mistakes_get_one_line_before_any_training(options, message, tmp_path):
    images, labels = two_cues(40)
    with pytest.raises(InputError, match=message):
        tfp_robust.harden(images=images, labels=labels, out=tmp_path, architecture={"width": 0.25}, **options)
    assert not list(tmp_path.iterdir())
