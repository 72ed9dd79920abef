from pathlib import Path

import numpy as np
import pytest

from pipelines import export
from tfp_robust.core.predictor import summarize
from tfp_robust.data import to_unit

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


def test_an_export_is_never_overwritten(exports):
    before = (exports / "cnn/1/saved_model.pb").read_bytes()
    with pytest.raises(SystemExit, match="exists already"):
        export.main(["--model", str(exports / "bnn-vi/model"), "--to", str(exports / "cnn")])
    assert (exports / "cnn/1/saved_model.pb").read_bytes() == before
