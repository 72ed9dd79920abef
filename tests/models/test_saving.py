import json
import shutil
import zlib

import numpy as np
import pytest

from tfp_robust import catalog, models
from tfp_robust.errors import InputError


def test_released_models_open_and_answer_as_they_did(root):
    """One model of format 1 for each layout of weights. Never regenerate these: migrate the format instead."""
    answers = json.loads((root / "tests/models/format-1/answers.json").read_text())
    assert len(answers) == 4
    for folder, expected in answers.items():
        model = models.load(root / folder)
        size = model.network.size
        ramp = np.linspace(0, 1, size * size * 3, dtype=np.float32).reshape(1, size, size, 3)
        logits = model.network.sample(ramp, [0, 0], draws=1)
        np.testing.assert_allclose(logits[0, 0, :10], expected, atol=2e-3, err_msg=folder)


@pytest.fixture
def folder(root, tmp_path):
    return shutil.copytree(root / "tests/models/format-1/bnn-vi", tmp_path / "model")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 2}, "upgrade"),
        ({"model": "alexnet"}, "alexnet"),
        ({"classes": ["a", "b"]}, "does not fit"),
        ({"alarm": 1}, "model.json"),
    ],
)
def test_a_wrong_description_is_named(folder, change, message):
    path = folder / "model.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(InputError, match=message):
        models.load(folder)


def test_pickled_or_cut_weights_are_refused(folder):
    path = folder / "weights.npz"
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(InputError, match=r"weights\.npz is damaged"):
        models.load(folder)
    np.savez(path, kernel=np.array([{}], object))
    with pytest.raises(InputError, match=r"weights\.npz is damaged"):
        models.load(folder)


def test_a_study_folder_is_answered_with_one_of_its_models(folder):
    with pytest.raises(InputError, match=r"such as .*model"):
        models.load(folder.parent)


def answer_under_named_weights(kind):
    """Each weight is filled from its name, so a layer that is renamed, reshaped or moved changes the answer."""
    size = (16, 24) if kind in catalog.SEGMENTERS else 16
    network = models.build(kind, size=size, classes=3, architecture=models.Architecture(width=1 / 16))
    for name, weight in network.named_weights().items():
        waves = np.sin(zlib.crc32(name.encode()) % 1000 + np.arange(np.prod(weight.shape)) ** 2.0).reshape(weight.shape)
        scaled = 2 * waves / np.prod(weight.shape[:-1]) ** 0.5 if len(weight.shape) > 1 else 0.2 * waves
        weight.assign(scaled + name.endswith(("gamma", "variance")) - 30 * name.endswith("scale"))
    image = np.sin(np.arange(np.prod(network.image_shape)) / 7, dtype=np.float32).reshape(1, *network.image_shape)
    return np.reshape(network.sample(0.5 + 0.4 * image, [0, 0], draws=1), (-1, 3)).mean(axis=0).tolist()


@pytest.mark.parametrize("kind", ["resnet", "color-ensemble", *catalog.SEGMENTERS])
def test_released_layouts_of_the_other_networks_hold(root, kind):
    expected = json.loads((root / "tests/models/format-1/layouts.json").read_text())[kind]
    np.testing.assert_allclose(answer_under_named_weights(kind), expected, rtol=2e-3, atol=2e-3)
