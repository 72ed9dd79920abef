"""A new attack, threat or model format takes one file and one line.

tests/models/test_posteriors.py and tests/data/test_splits.py show the same for a posterior and for a data set.
"""

import numpy as np
import pytest
import tensorflow as tf

import tfp_robust
from tfp_robust import attacks
from tfp_robust.adapters import foreign
from tfp_robust.core.plan import Plan
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.regions import REGIONS, Linf
from tfp_robust.evaluation import evaluate

pytestmark = pytest.mark.slow

GREYS = np.linspace(0.305, 0.695, 40, dtype=np.float32)
IMAGES, LABELS = np.ones((40, 4, 4, 3), np.float32) * GREYS[:, None, None, None], (GREYS > 0.5).astype(int)
SHORT = {"epsilons": [0.1], "l2_epsilons": [], "steps": 2, "queries": 2, "perturbations": []}

DARKEN = """
from tfp_robust.core.attack import Attack
from tfp_robust.core.options import Share, options


@options
class Darken(Attack):
    share: Share = 1.0

    def __call__(self, predictor, images, labels, threat, *, seed=0):
        return threat.project(images - self.share * threat.epsilon, images)
"""


def brightness(images, boundary=0.5):
    """Right on all 40 images, which lie 0.01 apart."""
    return 40 * (tf.reduce_mean(images, axis=[1, 2, 3])[:, None] - boundary) * [0.0, 1.0]


def test_a_new_attack_is_one_file_and_one_line(tmp_path, start):
    """The line is added to the catalog's source, since other modules read its tables when they are imported."""
    (tmp_path / "darken.py").write_text(DARKEN)
    line = '    "darken": Method("Other attacks", "Darken", "attacks.darken:Darken"),\n'
    script = f"""
import tfp_robust.catalog as catalog
source = open(catalog.__file__, encoding="utf-8").read()
exec(source.replace('    "jsma": Method(', {line!r} + '    "jsma": Method('), vars(catalog))
import numpy as np, tensorflow as tf, tfp_robust.attacks
from tfp_robust.runner.settings import resolve
tfp_robust.attacks.__path__.append({str(tmp_path)!r})
print(resolve(attacks="darken", attack={{"darken": {{"share": 0.5}}}}).method("darken").share)
greys = np.linspace(0.305, 0.695, 40)
images, model = np.ones((40, 4, 4, 3)) * greys[:, None, None, None], lambda x: 40 * tf.reduce_mean(x, [1, 2, 3]) - 20
result = tfp_robust.audit(model, images, greys > 0.5, attacks="darken", **{SHORT!r})
print(result.where(condition="darken").accuracy.item(), result.label("darken").label)
"""
    printed, errors = start("-c", script).communicate()
    assert printed.split() == ["0.5", "75.0", "Darken"], errors


class TopHalf(Linf):
    """Any change within the budget to the upper two rows, and none to the others."""

    MASK = np.float32([1, 1, 0, 0])[:, None, None]

    def size(self, changes):
        return np.where((changes * (1 - self.MASK)).any(axis=(1, 2, 3)), np.inf, super().size(changes))

    def unit(self, directions):
        return super().unit(directions) * self.MASK

    def project(self, candidates, images, radius):
        return super().project(candidates, images, radius * self.MASK)


def test_a_new_threat_is_one_class_and_one_line(monkeypatch):
    monkeypatch.setitem(REGIONS, "top-half", TopHalf())
    threats = [attacks.Threat(epsilon=epsilon, norm="top-half") for epsilon in (0.1, 0.2)]
    model = Predictor(lambda images, seed: brightness(images)[tf.newaxis])
    outcomes = evaluate(model, IMAGES, LABELS, threats, plan=Plan(steps=10, queries=10))
    for threat in threats:
        assert outcomes.worst(threat).correct.tolist() == (np.abs(GREYS - 0.5) > threat.epsilon / 2).tolist()
    assert outcomes.checks
    assert [check for check in outcomes.checks if check["status"] == "fail"] == []


def test_a_new_model_format_is_two_functions_and_one_line(tmp_path, monkeypatch):
    def read(path):
        boundary = float(path.read_text())
        return foreign.Foreign(lambda images: brightness(images, boundary), fingerprint=path.read_text())

    monkeypatch.setattr(foreign, "READERS", [*foreign.READERS, (lambda path: path.suffix == ".boundary", read)])
    (tmp_path / "model.boundary").write_text("0.5")
    result = tfp_robust.audit(tmp_path / "model.boundary", IMAGES, LABELS, **SHORT)
    assert result.worst_case.accuracy.tolist() == [
        100,
        50,
    ]
