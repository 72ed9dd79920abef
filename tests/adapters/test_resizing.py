"""Images reach an outside model resized as its owner's library resized them."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from PIL import Image

import tfp_robust
from pipelines import audit
from tfp_robust.adapters.feed import Feed
from tfp_robust.adapters.opening import open_model
from tfp_robust.adapters.resizing import choose_resizing
from tfp_robust.adapters.sizing import fit
from tfp_robust.data.images import Originals, in_memory

LIBRARIES = {
    "bilinear": lambda pixels, shape: tf.image.resize(pixels, shape).numpy(),
    "antialiased": lambda pixels, shape: np.asarray(Image.fromarray(pixels).resize(shape[::-1], Image.BILINEAR)),
    "nearest": lambda pixels, shape: np.asarray(Image.fromarray(pixels).resize(shape[::-1], Image.NEAREST)),
}
NOISE = np.random.default_rng(0).integers(0, 256, (100, 16, 16, 3), np.uint8)


@pytest.mark.parametrize("way", LIBRARIES)
@pytest.mark.parametrize("shape", [(5, 7), (16, 16), (23, 19)])
def test_files_and_arrays_are_resized_as_the_libraries_do(way, shape):
    expected = np.float32(LIBRARIES[way](NOISE[0], shape))
    np.testing.assert_allclose(Originals(list).decode(in_memory(NOISE[0], "noise"), shape, way), expected, atol=0.51)
    np.testing.assert_allclose(255 * fit(np.float32(NOISE[:1] / 255), (*shape, 3), way)[0], expected, atol=1.1)


def owner(way):
    """A model of 4x4 images, and labels that it gets all right on the pixels of that way alone."""
    weights = np.random.default_rng(1).normal(size=(48, 1))
    weights -= weights.mean()
    model = keras.Sequential([keras.Input((4, 4, 3)), keras.layers.Flatten(), keras.layers.Dense(2, use_bias=False)])
    model.set_weights([5 * np.hstack([-weights, weights])])
    small = np.stack([LIBRARIES[way](pixels, (4, 4)) for pixels in NOISE])
    return model, np.int64(small.reshape(100, -1) @ weights[:, 0] > 0)


def chosen(model, labels, images=NOISE, **feed):
    return choose_resizing(open_model(model), lambda rows, way: np.float32(images[rows] / 255), labels, Feed(**feed))


@pytest.mark.parametrize("way", LIBRARIES)
def test_the_way_that_fits_the_model_is_chosen(way):
    assert chosen(*owner(way)).way == way


def test_keras_way_is_the_default_and_the_user_overrules_the_fit():
    model, labels = owner("nearest")
    assert chosen(model, labels[:4]).way == "bilinear"
    assert chosen(model, labels, resize="antialiased").audited == {"Resizing": "antialiased, as given"}
    assert chosen(model, labels, NOISE[:, :4, :4]).audited == {}


@pytest.mark.slow
def test_the_command_and_the_call_audit_the_owners_pixels(tmp_path):
    model, labels = owner("nearest")
    model.save(tmp_path / "model.keras")
    for index, (pixels, label) in enumerate(zip(NOISE, labels, strict=True)):
        (tmp_path / f"images/{label}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / f"images/{label}/{index}.png")
    plan = {"epsilons": [0.01], "l2_epsilons": [], "steps": 1, "queries": 1, "perturbations": [], "attacks": []}
    files = {"model": tmp_path / "model.keras", "data": tmp_path / "images", "out": tmp_path / "out"}
    for result in (audit.run(dataset="folder", **files, **plan), tfp_robust.audit(model, NOISE, labels, **plan)):
        assert result.worst_case.accuracy.iloc[0] == 100
        assert result.records[0]["audited"]["Resizing"] == "nearest, which fits the model best"
