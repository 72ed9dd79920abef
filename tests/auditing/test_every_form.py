"""One trained network gets the same worst case in every form: scripts/compare_forms.py on a few digits."""

from importlib import import_module

import numpy as np
import pandas as pd
import pytest

from tfp_robust.data import to_unit


def test_every_form_of_a_network_gets_the_same_worst_case(trained, digits, root, tmp_path, monkeypatch):
    for library in ("torch", "onnxscript", "onnxruntime", "ai_edge_litert"):
        pytest.importorskip(library)
    monkeypatch.syspath_prepend(root / "scripts")
    script, (model, _) = import_module("compare_forms"), trained("cnn")
    every = script.forms(model.network, to_unit(digits.train.images[:50]), tmp_path)
    images, labels = digits.test.images[:20], digits.test.labels[:20]
    effort = {"epsilons": [0.03], "steps": 10, "queries": 5, "perturbations": [], "trust_feeding": True}
    table = pd.DataFrame(script.compare(every, images, labels, **effort)).set_index("form")
    floats = table.drop("TFLite int8")
    assert table.trusted.all()
    np.testing.assert_allclose(
        floats.clean, 100 * np.mean(model.predictor().predict(to_unit(images))["label"] == labels)
    )
    assert np.ptp(floats.worst_case) <= 100 / len(labels) + 1e-6
    assert 0 < floats.worst_case.min() <= floats.worst_case.max() < floats.clean.min()
