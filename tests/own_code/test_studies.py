"""A researcher's `mine.py` in each study, from the command line to the report."""

import json
import shutil
import sys

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf

from pipelines import audit, defenses, detectors, export, paper, report
from tfp_robust import models
from tfp_robust.core import registry
from tfp_robust.data import to_unit
from tfp_robust.errors import InputError

pytestmark = pytest.mark.slow

MINE = """
import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
import tf_keras

from tfp_robust import attacks, defenses, detectors


def tiny(size, classes):
    return tf_keras.Sequential([tf_keras.layers.Flatten(), tfp.layers.DenseFlipout(classes)])


def plain(size, classes):
    return tf_keras.Sequential([tf_keras.layers.Flatten(), tf_keras.layers.Dense(classes)])


class Darken(attacks.Attack):
    def __call__(self, predictor, images, labels, threat, *, seed=0):
        return np.clip(images - threat.epsilon, 0, 1)


def negative(images, rng):
    return 1 - images


class Blind(defenses.Defense):
    random = False

    def transform(self, images, seed):
        return 0 * images


class Bright(detectors.Detector):
    learns = False

    def fit(self, network, examples, *, draws=30, seed=0):
        sample = network.predictor(draws=draws).sample
        return detectors.Guard(lambda images, seed: (sample(images, seed), tf.reduce_mean(images, [1, 2, 3])))


class Mute(Bright):
    def fit(self, network, examples, *, draws=30, seed=0):
        return network
"""
SMALL = """
name = "small"
image_size = 8
train_images = 480
clean_images = 60
test_images = 12
draws = 3
epsilons = [0.1]
architecture = {width = 0.0625, hidden = 32}
training = {epochs = 4}
"""
EXAMPLE = ["--config", "small.toml", "--models", "cnn", "mine:tiny", "--attacks", "fgsm", "mine:Darken"]
EXAMPLE += ["--perturbations", "mine:negative"]
SHORT = {"steps": 2, "queries": 2, "gradient_draws": 2}


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hers")
    (folder / "mine.py").write_text(MINE)
    (folder / "small.toml").write_text(SMALL)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        patch.setattr(sys, "path", list(sys.path))
        paper.main(EXAMPLE)
        registry.refresh(everything=True)
    return folder


@pytest.fixture
def folder(finished, write, tmp_path):
    """The working folder, with a copy of her finished study in it."""
    return shutil.copytree(finished, tmp_path, dirs_exist_ok=True)


def results(folder):
    return pd.read_csv(folder / "reports/small/paper/results.csv")


def stored(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("saved_models/small/**/*.npz")}


def test_her_model_and_attack_are_in_the_tables_and_figures(folder, digits):
    rows, page = results(folder), (folder / "reports/small/paper/README.md").read_text()
    assert len(rows) == 3 * 4
    assert set(rows.model) == {"cnn", "cnn-control", "mine:tiny"}
    tables = [block for block in page.split("\n\n") if block.startswith("|") and "Control" in block]
    assert tables and all("tiny" in table for table in tables)
    assert all("Darken" in table for table in tables if "FGSM" in table)
    made = np.load(next(folder.glob("saved_models/small/adversarial/mine.Darken*")))
    clean = to_unit(digits.test.images[[digits.test.ids.tolist().index(name) for name in made["ids"]]])
    np.testing.assert_allclose(made["images"], np.clip(clean - 0.1, 0, 1), atol=1e-6)


def test_the_study_resumes_and_an_edit_redoes_her_jobs_alone(folder, write):
    before, rows = stored(folder), results(folder)
    shutil.rmtree(folder / "reports")
    paper.main(EXAMPLE)
    assert stored(folder) == before
    pd.testing.assert_frame_equal(results(folder), rows)

    write(MINE.replace("images - threat.epsilon", "images - threat.epsilon / 2"))
    paper.main(EXAMPLE)
    assert before.items() < stored(folder).items()
    assert all("mine." in str(path.relative_to(folder)) for path in stored(folder).keys() - before.keys())
    assert results(folder).query("condition == 'mine:Darken'").linf_max.tolist() == pytest.approx([0.05] * 3)


def test_the_report_rebuilds_without_her_file(folder):
    page = folder / "reports/small/paper/README.md"
    text = page.read_text()
    page.unlink()
    (folder / "mine.py").unlink()
    report.main([])
    assert page.read_text() == text
    assert "mine" not in sys.modules


def test_her_saved_model_exports_and_is_audited_once_she_names_it_again(folder, digits):
    saved = str(next(folder.glob("saved_models/small/mine.tiny*")))
    chosen = {"model": saved, "test_images": 8, "epsilons": 0.1, "l2_epsilons": [], "perturbations": [], **SHORT}
    with pytest.raises(InputError, match="name it again"):
        audit.run(**chosen)
    assert "mine" not in sys.modules

    export.main(["--model", saved, "--to", "served", "--architecture", "mine:tiny"])
    images = to_unit(digits.test.pixels[:50])
    served = tf.saved_model.load("served/1").signatures["serving_default"](images=tf.constant(images))
    ours = models.load(saved, architecture="mine:tiny").predictor(draws=300).predict(images)
    np.testing.assert_allclose(served["probabilities"], ours["probabilities"], atol=0.1)
    rows = audit.run(**chosen, architecture="mine:tiny", attacks="mine:Darken fgsm").rows
    assert {"mine:Darken", "fgsm"} <= set(rows.query("source == model").condition)


def test_local_workers_give_the_same_results(folder):
    rows = results(folder)
    shutil.rmtree(folder / "reports")
    for hers in folder.glob("saved_models/small/**/*mine.*"):
        shutil.rmtree(hers) if hers.is_dir() else hers.unlink()
    paper.main([*EXAMPLE, "--workers", "1"])
    pd.testing.assert_frame_equal(results(folder), rows)


def test_the_python_call_takes_the_objects_themselves(folder):
    tiny, darken, negative = (registry.resolve(f"mine:{name}") for name in ("tiny", "Darken", "negative"))
    rows = results(folder)
    found = paper.run("small.toml", models=["cnn", tiny], attacks=["fgsm", darken()], perturbations=[negative])
    (instance,) = set(found.rows.condition) - set(rows.condition)
    assert found.label(instance).label == "Darken"
    ours, theirs = (frame.query("model == 'cnn'").accuracy.tolist() for frame in (found.rows, rows))
    assert ours == pytest.approx(theirs)


def test_an_audit_transfers_a_built_in_attack_and_runs_hers_on_each_model(folder):
    chosen = {"models": "mine:tiny", "attacks": "fgsm mine:Darken", "perturbations": "mine:negative"}
    found = audit.run("small.toml", l2_epsilons=0.5, **chosen, **SHORT)
    sources = found.where(model="mine:tiny").groupby("condition").source.first()
    assert sources[["fgsm", "mine:Darken", "mine:Darken-l2"]].tolist() == ["cnn", "mine:tiny", "mine:tiny"]
    assert len(found.where(model="mine:tiny", condition="mine:negative")) == 5
    assert "Darken" in (found.folder / "README.md").read_text()


def test_her_defense_and_model_meet_every_attacker(folder):
    found = defenses.run("small.toml", models="mine:tiny", defenses="mine:Blind", attacks="mine:Darken", **SHORT)
    assert list(found.models) == ["cnn", "mine:tiny", "cnn+mine:Blind"]
    assert found.where(model="cnn+mine:Blind").query("condition != 'clean-test'").accuracy.nunique() == 1
    assert found.where(condition="mine:Darken").groupby("model").knowledge.nunique().tolist() == [3, 3, 3]
    assert "CNN + Blind" in (found.folder / "README.md").read_text()


def test_her_detector_and_posterior_are_tried(folder):
    brief = {"cw": {"rounds": 1, "steps": 3}, "jsma": {"gamma": 0.02}}
    found = detectors.run("small.toml", detectors="posterior mine:Bright", models="mine:tiny", attack=brief)
    assert found.subjects == [("posterior", "mine:tiny"), ("mine:Bright", "cnn")]
    record = json.loads(next(found.folder.glob("records/mine.Bright*.json")).read_text())
    assert 0.3 < record["threshold"] < 0.5  # a digit covers about 0.3 of its image


@pytest.mark.parametrize(
    ("chosen", "message"),
    [
        ({"models": "mine:plain"}, "mine:plain is not random"),
        ({"models": "mine:tiny", "detectors": "mmd"}, "only the detector 'posterior'"),
        ({"detectors": "mine:Mute"}, "mine:Mute must return a detectors.Guard"),
    ],
)
def test_what_the_study_of_detectors_cannot_use_gets_one_line(folder, chosen, message):
    with pytest.raises(InputError, match=message):
        detectors.run("small.toml", **chosen)
