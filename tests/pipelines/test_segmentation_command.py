import shutil

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
from sklearn.metrics import jaccard_score

import tfp_robust
from pipelines import segmentation
from tfp_robust import models
from tfp_robust.data import frames, to_unit

SMALL = {
    "name": "tiny",
    "image_size": 16,
    "training": {"epochs": 2, "learning_rate": 0.02},
    "architecture": {"width": 1 / 16},
    "models": "residual-flipout,deeplab",
    "attacks": "fgsm,apgd",
    "defenses": "grayscale",
    "epsilons": "8/255",
    "attack": {"apgd": {"steps": 4}},
}


@pytest.fixture(scope="module")
def studied(tmp_path_factory):
    out = tmp_path_factory.mktemp("studied")
    return out, segmentation.run(out=out, **SMALL)


def test_the_stored_model_and_its_export_have_the_reported_mean_iou(studied, tmp_path):
    (out, results), test = studied, frames.synthetic(16).test
    model = models.load(next(out.glob("saved_models/tiny/deeplab-r0-*")))
    served = tf.saved_model.load(str(folder := models.export(model, tmp_path)))
    said = served.signatures["serving_default"](images=to_unit(test.images))
    assert said["alarm"].shape == test.labels.shape
    known = test.labels >= 0
    theirs = 100 * jaccard_score(test.labels[known], said["label"].numpy()[known], average="macro")
    assert 40 < theirs == pytest.approx(results.direct("deeplab", "clean-test").miou.item(), abs=0.05)
    again = tfp_robust.score_segmenter(folder, test.images, test.labels, void=-1, attacks=["fgsm"], epsilons=[0.1])
    assert again.rows.miou[1] < again.rows.miou[0] == pytest.approx(theirs, abs=0.05)


def test_the_experiments_agree_where_they_overlap(studied):
    rows = pd.read_csv(studied[1].folder / "results.csv")
    own = rows.query("model == source == 'deeplab' and condition == 'fgsm'")
    assert own.experiment.tolist() == ["direct", "architectures", "scales", "transformations"]
    assert own.miou.nunique() == 1
    direct = rows.query("experiment == 'direct' and model == 'deeplab'").set_index("condition").miou
    assert direct["worst-case"] <= direct[["fgsm", "apgd"]].min() < direct["clean"]
    assert np.nanmax(rows.linf_max) == pytest.approx(8 / 255)


def test_a_lost_record_is_redone_alike_and_the_report_says_synthetic(studied, tmp_path, compile_report):
    out = shutil.copytree(studied[0], tmp_path / "out")
    next(out.glob("reports/tiny/segmentation/records/residual-flipout-*.json")).unlink()
    again = segmentation.run(out / "reports/tiny/segmentation/settings.toml", out=out, name="tiny")
    pd.testing.assert_frame_equal(again.rows, studied[1].rows)
    text = " ".join(compile_report(again.folder).split())
    assert text.count("synthetic scenes") > text.count("Table ") + text.count("Figure ")
