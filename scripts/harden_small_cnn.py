"""Train a small Keras CNN on GTSRB as a user would, and harden it against L-infinity and against a patch.

It takes about ten CPU minutes.
"""

import argparse
import tempfile
import time
from pathlib import Path
from typing import Any

import keras
import pandas as pd

import tfp_robust
from tfp_robust import data

TABLE = Path(__file__).parents[1] / "reports/published-examples/small-cnn.csv"
RUNS: dict[str, dict[str, Any]] = {"linf:8/255": {"test_images": 500}, "patch:5": {"test_images": 100, "epochs": 4}}


def trained(train: data.Split) -> keras.Model:
    keras.utils.set_random_seed(0)
    layers = keras.layers
    features = [
        layer for width in (32, 64) for layer in (layers.Conv2D(width, 3, activation="relu"), layers.MaxPool2D())
    ]
    head = [layers.Flatten(), layers.Dense(128, "relu"), layers.Dropout(0.5), layers.Dense(43, "softmax")]
    model = keras.Sequential([keras.Input((32, 32, 3)), *features, *head])
    model.compile("adam", "sparse_categorical_crossentropy")
    model.fit(data.to_unit(train.images), train.labels, batch_size=64, epochs=4, verbose=0)
    return model


def hardened(model: keras.Model, gtsrb: Path, against: str) -> dict[str, Any]:
    """A row of the table. The time covers the training, both audits and the export."""
    with tempfile.TemporaryDirectory() as out:
        began = time.process_time()
        report = tfp_robust.harden(model, dataset="gtsrb", data=gtsrb, against=against, out=out, **RUNS[against])
        row = {"against": against, "images": report.attacked, "cpu_minutes": (time.process_time() - began) / 60}
        for name, column in (("clean", "clean"), ("worst_case", against)):
            row |= {f"{name}_{when}": value for when, value in report.summary[column].items()}
        return row | {"trusted": report.trusted}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gtsrb", type=Path, help="the data set's folder or archive")
    parser.add_argument("--csv", type=Path, default=TABLE, help="the table")
    given = parser.parse_args()
    model = trained(data.load("gtsrb", given.gtsrb, size=32).train)
    table = pd.DataFrame([hardened(model, given.gtsrb, against) for against in RUNS])
    table.to_csv(given.csv, index=False, float_format="%.6g")
    print(table.to_string(index=False))


if __name__ == "__main__":
    main()
