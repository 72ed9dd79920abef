"""Audit one network as Keras, SavedModel, PyTorch, ONNX, float TFLite and int8 TFLite, and compare figures and times.

    pip install ".[large]"
    python scripts/compare_forms.py GTSRB

The network is the example `gtsrb-cnn`. The ONNX file is PyTorch's export, with its channels first and a batch of one
image. Each time covers a whole call of `tfp_robust.audit` at one budget, from opening the file on.
"""

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from frameworks.forms import forms

import tfp_robust
from tfp_robust import data, models
from tfp_robust.runner.records import environment

ROOT = Path(__file__).parents[1]
SAMPLE_SEED, CALIBRATION_IMAGES = 16, 200


def compare(every: dict[str, Any], images: np.ndarray, labels: np.ndarray, **options: Any) -> Iterator[dict[str, Any]]:
    """A row for each form of the model. The `options` are the audit's, with one budget in L-infinity."""
    for form, model in every.items():
        start, cpu = time.perf_counter(), time.process_time()
        result = tfp_robust.audit(model, images, labels, l2_epsilons=[], **options)
        times = {"seconds": time.perf_counter() - start, "cpu_seconds": time.process_time() - cpu}
        clean, attacked = result.worst_case.sort_values("epsilon").itertuples()
        figures = {"epsilon": attacked.epsilon, "clean": clean.accuracy, "worst_case": attacked.accuracy}
        yield {"form": form, "n": len(labels), **figures, "trusted": result.trusted, **times}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("gtsrb", type=Path, help="the data set's folder or archive")
    parser.add_argument("--images", type=int, default=250, help="test images")
    parser.add_argument("--epsilon", default="2/255", help="the budget in L-infinity")
    parser.add_argument("--csv", type=Path, default=ROOT / "reports/published-frameworks/forms.csv")
    given = parser.parse_args()
    torch.set_num_threads(environment()["threads"])
    signs, trained = data.load("gtsrb", given.gtsrb, size=32), models.load(ROOT / "saved_models/examples/gtsrb-cnn")
    shown, network = signs.test.sample(given.images, SAMPLE_SEED), trained.network
    assert isinstance(network, models.VGG)
    with tempfile.TemporaryDirectory() as folder:
        every = forms(network, data.to_unit(signs.train.sample(CALIBRATION_IMAGES, 0).images), Path(folder))
        # The first audit of a process also pays for imports.
        list(compare({"": trained}, shown.images[:4], shown.labels[:4], epsilons=[given.epsilon], steps=1, queries=1))
        table = pd.DataFrame(compare(every, shown.images, shown.labels, epsilons=[given.epsilon]))
    given.csv.parent.mkdir(parents=True, exist_ok=True)
    table.assign(threads=environment()["threads"]).to_csv(given.csv, index=False, float_format="%.8g")
    print(table.to_string(index=False, float_format="{:.4g}".format))


if __name__ == "__main__":
    main()
