"""The commands that take a saved model never score it on images that its study trained it on."""

import numpy as np
import pytest
from PIL import Image

from pipelines import audit, certify, harden
from tfp_robust import data, models
from tfp_robust.errors import InputError
from tfp_robust.runner.own_model import as_in_training

PLAN = {"epsilons": [0.01], "l2_epsilons": [], "steps": 1, "queries": 1, "perturbations": [], "attacks": []}


def untrained(found, size):
    network = models.VGG("cnn", size=size, classes=len(found.classes), architecture=models.Architecture(width=1 / 16))
    return models.TrainedModel.calibrated(network, found.classes, found.at_size(size).validation)


@pytest.fixture(scope="module")
def folder(digits, tmp_path_factory):
    """The classes 0 and 1, without splits."""
    root = tmp_path_factory.mktemp("images")
    for name, label, image in zip(digits.train.ids, digits.train.labels, digits.train.images, strict=True):
        if label < 2:
            (root / str(label)).mkdir(exist_ok=True)
            Image.fromarray(image).save(root / str(label) / f"{name}.png")
    return root


@pytest.mark.parametrize("name", ["digits", "folder"])
def test_the_data_is_split_at_the_size_of_the_models_study(name, folder):
    path = folder if name == "folder" else None
    study, usual = data.load(name, path, size=8), data.load(name, path, size=16)
    assert set(usual.test.ids) & set(study.train.ids)
    found = as_in_training([untrained(study, 8)], data.load(name, path, size=16, for_training=False))
    np.testing.assert_array_equal(found.test.ids, study.test.ids)
    np.testing.assert_array_equal(found.validation.ids, study.validation.ids)


def test_models_with_no_test_images_in_common_are_not_compared(digits):
    with pytest.raises(InputError, match="sizes 8 and 12, which set different test images aside"):
        as_in_training([untrained(digits, 8), untrained(digits, 12)], digits)


@pytest.mark.parametrize(
    ("command", "options"),
    [
        (audit, PLAN),
        (certify, {"sigma": 0.1, "samples": 100, "steps": 1}),
        (harden, {"against": ["none"], "epochs": 1, "preset": "quick"}),
    ],
)
def test_each_command_draws_its_test_images_from_that_split(command, options, trained, digits, tmp_path, monkeypatch):
    class DrawnError(Exception):
        pass

    def sample(self, count, seed):
        raise DrawnError(set(self.ids))

    trained("cnn")[0].save(tmp_path / "ours")
    monkeypatch.setattr(data.Split, "sample", sample)
    with pytest.raises(DrawnError) as drawn:
        command.run(model=tmp_path / "ours", out=tmp_path / "out", **options)
    assert drawn.value.args[0] in (set(digits.test.ids), set(digits.validation.ids))
