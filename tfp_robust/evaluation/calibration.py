"""How far a model's probabilities can be taken at their word."""

from collections.abc import Mapping
from typing import Any

import numpy as np

BINS = 15
COVERAGES = np.arange(1, 51) / 50


def calibration(outputs: Mapping[str, np.ndarray], labels: np.ndarray) -> dict[str, Any]:
    """Figures and curves from `Predictor.predict`'s outputs. All but the NLL and the Brier score are in per cent.

    The calibration error is over `BINS` equal bins of the top probability. The risk at a coverage is the error rate
    on that share of the images, taken from the lowest entropy up; `aurc` is its mean over all coverages.
    """
    probabilities, count = outputs["probabilities"].astype(float), len(labels)
    confidence, correct = probabilities.max(axis=1), outputs["label"] == labels
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    reliability = [
        {
            "bin": index,
            "n": int(inside.sum()),
            "confidence": 100 * confidence[inside].mean(),
            "accuracy": 100 * correct[inside].mean(),
        }
        for index, inside in ((index, bins == index) for index in np.unique(bins).tolist())
    ]
    risks = 100 * np.cumsum(~correct[np.argsort(outputs["entropy"], kind="stable")]) / np.arange(1, count + 1)
    kept = np.ceil(np.round(COVERAGES * count, 6)).astype(int)
    figures = {
        "n": count,
        "accuracy": 100 * correct.mean(),
        "nll": -outputs["log_probabilities"][np.arange(count), labels].mean(dtype=float),
        "brier": np.mean(np.square(probabilities).sum(axis=1) - 2 * probabilities[np.arange(count), labels] + 1),
        "ece": sum(row["n"] * abs(row["confidence"] - row["accuracy"]) for row in reliability) / count,
        "aurc": risks.mean(),
    }
    curve = [{"coverage": round(100 * share), "risk": risks[n - 1]} for share, n in zip(COVERAGES, kept, strict=True)]
    return {"calibration": [figures], "reliability": reliability, "risk_coverage": curve}
