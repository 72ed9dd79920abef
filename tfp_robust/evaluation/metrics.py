"""Figures from labels and images. Accuracies and rates are in per cent, distances in [0, 1] pixel units."""

from typing import Any

import numpy as np
from sklearn.metrics import roc_auc_score

from tfp_robust.core.accuracy import balanced_accuracy
from tfp_robust.core.arrays import Array, by_batch


def accuracies(labels: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """The count, the accuracy, and the mean accuracy over the classes that occur in `labels`."""
    correct = labels == predicted
    return {
        "n": len(labels),
        "accuracy": 100 * float(correct.mean()),
        "balanced_accuracy": balanced_accuracy(correct, labels),
    }


def _sizes(changed: np.ndarray, images: np.ndarray) -> np.ndarray:
    """Each image's L-infinity distance, L2 distance and mean absolute change, `[n, 3]`."""
    change = np.abs(changed - images).reshape(len(images), -1)
    return np.stack([change.max(axis=1), np.linalg.norm(change, axis=1), change.mean(axis=1, dtype=float)], axis=1)


def distances(changed: Array, images: Array) -> dict[str, float]:
    """The largest and the mean L-infinity distance, the mean L2 distance, and the mean absolute change of a value."""
    linf, l2, mean = by_batch(_sizes, changed, images).T
    return {
        "linf_max": float(linf.max()),
        "linf_mean": float(linf.mean()),
        "l2_mean": float(l2.mean()),
        "mean_change": float(mean.mean()),
    }


def minimal_distances(
    found: Array, images: Array, *, correct: np.ndarray, fooled: np.ndarray
) -> dict[str, float | None]:
    """A minimal attack's success rate on the images that were `correct`, and median distances over its successes.

    Images that were wrong to begin with, and failures, would count as distance zero; both are left out.
    """
    linf, l2, _ = by_batch(_sizes, found, images)[correct & fooled].T
    return {
        "success_rate": 100 * len(l2) / int(correct.sum()) if correct.any() else None,
        "minimal_l2": float(np.median(l2)) if len(l2) else None,
        "minimal_linf": float(np.median(linf)) if len(l2) else None,
    }


def auroc(positives: np.ndarray, negatives: np.ndarray) -> float:
    """The chance that a positive scores higher than a negative, with half for a tie."""
    truth = np.repeat([True, False], [len(positives), len(negatives)])
    return float(roc_auc_score(truth, np.concatenate([positives, negatives])))


def alarm_rates(positives: np.ndarray, negatives: np.ndarray, threshold: float, attempts: int) -> dict[str, Any]:
    """How an alarm fares, from the scores of the errors that some `attempts` caused and those of harmless images."""
    return {
        "attempts": attempts,
        "positives": len(positives),
        "auroc": auroc(positives, negatives) if len(positives) else None,
        "detection": 100 * float(np.mean(positives > threshold)) if len(positives) else None,
        "silent": 100 * int(np.sum(positives <= threshold)) / attempts if attempts else None,
        "false_alarms": 100 * float(np.mean(negatives > threshold)),
        "threshold": threshold,
    }
