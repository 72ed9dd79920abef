import json
import shutil

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from pipelines import defenses, export
from tfp_robust import models
from tfp_robust.data import to_unit
from tfp_robust.runner.settings import resolve
from tfp_robust.studies.defenses.settings import DefenseSettings

SMALL = {
    "name": "tiny",
    "image_size": 8,
    "train_images": 480,
    "architecture": {"width": 0.0625, "hidden": 32},
    "training": {"epochs": 4, "learning_rate": 2e-3},
    "test_images": 12,
    "steps": 4,
    "queries": 4,
    "draws": 2,
    "epsilons": "2/255,0.1",
    "attacks": "fgsm",
    "models": "none",
    "defenses": "resize-pad,bnn-flipout+grayscale",
}


@pytest.fixture(scope="module")
def compared(study, tmp_path_factory):
    out = shutil.copytree(study, tmp_path_factory.mktemp("compared") / "out")
    return out, defenses.run(out=out, **SMALL)


def test_each_defense_meets_three_attackers_and_the_knowing_one_has_all_their_finds(study, compared):
    out, results = compared
    assert len(list(out.glob("saved_models/tiny/*-r0-*"))) == len(list(study.glob("saved_models/tiny/*-r0-*")))
    rows = pd.read_csv(results.folder / "results.csv")
    assert list(results.models) == ["cnn", "bnn-flipout", "cnn+resize-pad", "bnn-flipout+grayscale"]
    assert (rows.linf_max <= rows.epsilon + 1e-6)[rows.epsilon.notna()].all()
    sources = rows.query("model == 'bnn-flipout+grayscale'").groupby("knowledge").source.unique().map(list).to_dict()
    assert sources == {
        "black-box": ["cnn-control"],
        "grey-box": ["bnn-flipout"],
        "white-box": ["bnn-flipout+grayscale"],
    }
    plain = rows.query("model == 'cnn'")
    assert (
        plain.query("condition == 'worst-case'").accuracy.tolist() == plain.groupby("epsilon").accuracy.min().tolist()
    )
    assert len(results.checks) == 4 * 12


def test_the_vanilla_scenario_is_the_attack_on_the_bare_cnn(compared):
    rows = compared[1].rows.query("condition == 'fgsm'")
    vanilla, bare = rows.query("knowledge == 'vanilla'"), rows.query("model == 'cnn' and knowledge == 'white-box'")
    assert vanilla.source_accuracy.tolist() == bare.accuracy.tolist()
    assert rows.query("model == 'cnn+resize-pad'").knowledge.nunique() == 5


def test_a_lost_record_is_redone_alike_from_the_written_settings(compared, tmp_path, compile_report):
    out = shutil.copytree(compared[0], tmp_path / "out")
    next(out.glob("reports/tiny/defenses/records/bnn-flipout+grayscale-*")).unlink()
    again = defenses.run(out / "reports/tiny/defenses/settings.toml", out=out, name="tiny")
    pd.testing.assert_frame_equal(again.rows, compared[1].rows)
    assert "Ensemble of patterns" in compile_report(again.folder)


def test_the_colour_ensemble_learns_and_exports(tmp_path, digits):
    network = models.build("color-ensemble", size=8, classes=10, architecture=models.Architecture(width=1 / 8))
    models.train(network, digits.train, models.Training(epochs=2, learning_rate=0.02), seed=0)
    model = models.TrainedModel.calibrated(network, digits.classes, digits.validation)
    assert model.facts["validation_accuracy"] > 80
    model.save(tmp_path / "model")
    export.main(["--model", str(tmp_path / "model"), "--to", str(tmp_path / "served")])
    images, served = to_unit(digits.test.images[:8]), tf.saved_model.load(str(tmp_path / "served/1"))
    theirs = served.signatures["serving_default"](images=images)["probabilities"]
    np.testing.assert_allclose(theirs, tf.reduce_mean(tf.nn.softmax(network(images, [0, 0])), 0), atol=1e-4)


def test_the_default_covers_every_defense_and_ablation():
    settings = resolve(None, DefenseSettings)
    assert len(resolve(None, DefenseSettings, preset="cpu").subjects) == len(settings.subjects) + 3 == 19
    assert json.dumps(settings.spelled_out()["defense"]["jpeg"]) == '{"lowest": 50, "highest": 100}'
