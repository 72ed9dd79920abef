import json
import sys

import numpy as np
import pytest
import tomli_w

from tfp_robust import attacks
from tfp_robust.core import registry
from tfp_robust.core.options import options
from tfp_robust.errors import InputError
from tfp_robust.files import digest
from tfp_robust.runner.settings import Settings, resolve
from tfp_robust.studies.audit.settings import AuditSettings
from tfp_robust.studies.defenses.settings import DefenseSettings
from tfp_robust.studies.detectors.settings import DetectorSettings
from tfp_robust.studies.segmentation.settings import SegmentationSettings

MINE = """
from tfp_robust import attacks, defenses, detectors
from tfp_robust.core.options import Share, options

def tiny(size, classes):
    return "a model"

class Darken(attacks.Attack):
    def __call__(self, predictor, images, labels, threat, *, seed=0):
        return (images - threat.epsilon).clip(0, 1)

@options
class Dim(Darken):
    share: Share = 0.5

class Flip(defenses.Defense):
    def transform(self, images, seed):
        return images[:, ::-1]

class Crop(defenses.Defense):
    def transform(self, images, seed):
        return images[:, 1:]


class Doubt(detectors.SoftmaxEntropy):
    pass

def fog(images, rng):
    images += 0.25
    return images

def crop(images, rng):
    return images[:, 1:]
"""


@pytest.fixture(autouse=True)
def mine(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "mine.py").write_text(MINE)
    yield tmp_path / "mine.py"
    registry.refresh(everything=True)


def test_own_names_keep_their_case_and_follow_the_built_in_ones():
    settings = resolve(models="mine:tiny-adv mine:tiny BNN-VI", attacks=["mine:Dim,mine:Darken", "FGSM"])
    assert settings.models == ("cnn", "cnn-control", "bnn-vi", "mine:tiny", "mine:tiny-adv")
    assert settings.attacks == ("fgsm", "mine:Darken", "mine:Dim")
    assert "adversarial" in settings.spelled_out()
    defended = resolve(None, DefenseSettings, models="none", defenses="mine:tiny+JPEG BNN-VI+mine:Flip mine:Flip")
    assert defended.subjects == ["cnn", "bnn-vi", "mine:tiny", "cnn+mine:Flip", "bnn-vi+mine:Flip", "mine:tiny+jpeg"]
    assert resolve(None, DetectorSettings, detectors="mine:Doubt").subjects == [("mine:Doubt", "cnn")]


def test_written_settings_read_back_and_an_edit_changes_every_key(mine, tmp_path):
    def keys(settings):
        spelled = settings.spelled_out()
        return digest(settings.method_key("mine:Darken")), digest(spelled["attack"]), digest(spelled["code_key"])

    first = resolve(models="mine:tiny", attacks="mine:Darken mine:Dim", attack={"mine:Dim": {"share": 0.25}})
    spelled, before = json.loads(json.dumps(first.spelled_out())), keys(first)
    (tmp_path / "settings.toml").write_text(tomli_w.dumps(spelled))
    again = resolve(tmp_path / "settings.toml")
    assert (json.loads(json.dumps(again.spelled_out())), again.method("mine:Dim").attack.share) == (spelled, 0.25)
    mine.write_text(MINE.replace("images - threat", "images + threat"))
    assert not set(before) & set(keys(resolve(tmp_path / "settings.toml")))


def test_python_takes_classes_and_instances():
    class Plain(attacks.Attack):
        def __init__(self, share=1.0):
            self.share = share

        def __call__(self, predictor, images, labels, threat, *, seed=0):
            return images

    @options
    class Declared(attacks.Attack):
        share: float = 0.125

        def __call__(self, predictor, images, labels, threat, *, seed=0):
            return images

    chosen = [Plain, Plain(0.5), Plain(0.25), Declared, Declared(share=0.75)]
    settings = resolve(attacks=chosen, attack={Plain: {"share": 0.0}})
    assert sorted(settings.method(name).attack.share for name in settings.attacks) == [0.0, 0.125, 0.25, 0.5, 0.75]
    assert len({digest(entry) for entry in settings.spelled_out()["attack"].values()}) == 5
    assert len(resolve(attacks=Plain).attacks) == 1


def test_a_function_is_a_perturbation_of_any_strength():
    fog, images = resolve(None, AuditSettings, perturbations="mine:fog").method("mine:fog"), np.float32([[0, 0.625]])
    assert fog(images, None).tolist() == [[0.25, 0.875]]
    assert fog.scaled(2)(images, None).tolist() == [[0.5, 1.0]]
    assert images.tolist() == [[0, 0.625]]


@pytest.mark.parametrize(
    ("cls", "chosen", "message"),
    [
        (Settings, {"attacks": "yours:Darken"}, "no module yours"),
        (Settings, {"attacks": "mine:darken"}, "has no darken"),
        (Settings, {"attacks": "mine:tiny"}, "mine:tiny is no attack"),
        (Settings, {"attacks": "mine:Flip"}, "mine:Flip is no attack"),
        (Settings, {"attacks": [3]}, "'3' is none of"),
        (Settings, {"models": "mine:Darken"}, "mine:Darken is not a model"),
        (Settings, {"perturbations": "mine:tiny"}, "perturbation mine:tiny failed"),
        (Settings, {"perturbations": "mine:crop"}, "of the shape"),
        (Settings, {"attack": {"mine:Dim": {"share": 2.0}}}, "'mine:Dim.share' = 2.0"),
        (Settings, {"attack": {"mine:Darken": {"share": 0.5}}}, "cannot make mine:Darken"),
        (DefenseSettings, {"defenses": "mine:Darken"}, "is no defense"),
        (DefenseSettings, {"defenses": "mine:Crop"}, "mine:Crop: .* of the same shape"),
        (DefenseSettings, {"defenses": "cnn+"}, "'' is none of"),
        (DetectorSettings, {"detectors": "mine:Flip"}, "is no detector"),
        (SegmentationSettings, {"models": "mine:tiny"}, "'mine:tiny' is none of"),
    ],
)
def test_code_that_is_missing_or_of_another_kind_gets_one_line(cls, chosen, message):
    with pytest.raises(InputError, match=message) as raised:
        resolve(None, cls, **chosen)
    assert "\n" not in str(raised.value)
