"""`pipelines.audit --model` on a user's folder: the size, the classes, and what makes a stored audit stale."""

import shutil
from dataclasses import replace

import keras
import numpy as np
import pandas as pd
import pytest
from PIL import Image

from pipelines import audit
from tfp_robust.data import to_unit
from tfp_robust.errors import InputError
from tfp_robust.evaluation import judging

pytestmark = pytest.mark.slow

PLAN = {"epsilons": [0.01], "l2_epsilons": [], "steps": 1, "queries": 1, "perturbations": [], "attacks": []}


def write(folder, images):
    folder.mkdir(parents=True)
    for index, pixels in enumerate(images):
        Image.fromarray(np.uint8(pixels)).save(folder / f"{index}.png")


def run(tmp_path, model, **options):
    return audit.run(model=model, dataset="folder", data=tmp_path / "images", out=tmp_path / "out", **PLAN | options)


def clean(result):
    return result.worst_case.accuracy.iloc[0]


def stripe_finder(shape, threshold=4):
    layers = keras.layers
    edges = layers.Conv2D(1, (1, 2), activation="relu")
    model = keras.Sequential([keras.Input(shape), edges, layers.GlobalAveragePooling2D(), layers.Dense(2)])
    kernel = np.float32([[1] * 3, [-1] * 3]).reshape(1, 2, 3, 1) / 3
    model.set_weights([kernel, np.zeros(1), np.float32([[0, 100]]), np.float32([0, -threshold])])
    return model


@pytest.fixture
def stripes(tmp_path):
    """Stripes of one pixel, which are gone once the images are made smaller."""
    plain = np.ones((4, 40, 64, 3)) * np.arange(100, 104)[:, None, None, None]
    write(tmp_path / "images/plain", plain)
    write(tmp_path / "images/striped", plain + 40 * (np.arange(64) % 2)[:, None])


def test_a_model_of_any_size_gets_the_images_own_unless_one_is_given(stripes, tmp_path):
    stripe_finder((None, None, 3)).save(tmp_path / "any.keras")
    native, shrunk = run(tmp_path, tmp_path / "any.keras"), run(tmp_path, tmp_path / "any.keras", image_size="8x16")
    assert (clean(native), clean(shrunk)) == (100, 50)
    assert native.records[0]["audited"]["Image size"].startswith("40x64, the images' own")
    assert shrunk.records[0]["audited"]["Image size"] == "8x16, as given"
    stripe_finder((40, 64, 3)).save(tmp_path / "fixed.keras")
    with pytest.raises(InputError, match="takes images of 40x64, not 32x32"):
        run(tmp_path, tmp_path / "fixed.keras", image_size=32)


def test_images_that_are_too_large_need_a_size(tmp_path):
    for name in ("a", "b"):
        write(tmp_path / "images" / name, np.full((1, 4, 1100, 3), ord(name)))
    stripe_finder((None, None, 3)).save(tmp_path / "any.keras")
    with pytest.raises(InputError, match=r"4x1100, is past the limit of 1024.*--image-size"):
        run(tmp_path, tmp_path / "any.keras")


def test_a_rolled_back_version_is_audited_again(stripes, tmp_path):
    for version, threshold in ((1, 50), (2, 4)):
        stripe_finder((40, 64, 3), threshold).export(tmp_path / f"serving/{version}", verbose=False)
    assert clean(run(tmp_path, tmp_path / "serving", trust_feeding=True)) == 100
    shutil.move(tmp_path / "serving/2", tmp_path / "serving/2.bak")
    assert clean(run(tmp_path, tmp_path / "serving", trust_feeding=True)) == 50


def test_our_model_is_matched_by_name_to_a_folder_of_one_class(trained, digits, tmp_path):
    model, images = trained("cnn")[0], digits.test.images[digits.test.labels == 7]
    names = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
    replace(model, classes=names).save(tmp_path / "ours")
    write(tmp_path / "images/seven", images)
    result = run(tmp_path, tmp_path / "ours")
    assert clean(result) == pytest.approx(100 * np.mean(model.predictor().predict(to_unit(images))["label"] == 7))
    assert result.records[0]["audited"]["Class order"] == "matched by name"


@pytest.fixture
def many(tmp_path):
    """Three parts of images at 96x96, and a model that some of them fool at a budget of 0.1."""
    for name, levels in {"dark": range(80, 120), "light": range(135, 175)}.items():
        write(tmp_path / "images" / name, [np.full((8, 8, 3), level) for level in levels])
    model = keras.Sequential([keras.Input((96, 96, 3)), keras.layers.GlobalAveragePooling2D(), keras.layers.Dense(2)])
    model.set_weights([np.float32([[0, 20]] * 3), np.float32([0, -30])])
    model.save(tmp_path / "grey.keras")
    return lambda **options: run(tmp_path, tmp_path / "grey.keras", epsilons=[0.1], steps=2, **options)


def test_a_stopped_audit_resumes_at_the_images_that_it_was_on(many, monkeypatch, tmp_path):
    whole, attacked, original = many(name="whole"), [], judging._Attacker.run

    def stopping(self, outcomes, *rest):
        attacked.append(len(outcomes.labels))
        if len(attacked) == 2:
            raise KeyboardInterrupt
        return original(self, outcomes, *rest)

    monkeypatch.setattr(judging._Attacker, "run", stopping)
    with pytest.raises(KeyboardInterrupt):
        many()
    pd.testing.assert_frame_equal(many().rows, whole.rows)
    assert attacked == [32, 32, 32, 16]
    assert whole.worst_case.accuracy.tolist() == pytest.approx([100, 55])  # 18 of each class lie within 0.1 of grey
    assert not list(tmp_path.rglob("part-*"))


def test_workers_share_one_models_images_and_change_no_result(many, capfd):
    pd.testing.assert_frame_equal(many(name="spread", workers=2).rows, many().rows)
    assert "attacking images 65 to 80" in capfd.readouterr().err
