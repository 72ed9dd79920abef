"""Figures from labels and images. Accuracies and rates are in per cent, distances in [0, 1] pixel units."""

import numpy as np


def accuracies(labels: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """The count, the accuracy, and the mean accuracy over the classes that occur in `labels`."""
    correct = labels == predicted
    return {
        "n": len(labels),
        "accuracy": 100 * float(correct.mean()),
        "balanced_accuracy": 100 * float(np.mean([correct[labels == label].mean() for label in np.unique(labels)])),
    }


def _changes(changed: np.ndarray, images: np.ndarray) -> np.ndarray:
    return np.abs(changed - images).reshape(len(images), -1)


def distances(changed: np.ndarray, images: np.ndarray) -> dict[str, float]:
    """The largest and the mean L-infinity distance, the mean L2 distance, and the mean absolute change of a value."""
    change = _changes(changed, images)
    return {
        "linf_max": float(change.max()),
        "linf_mean": float(change.max(axis=1).mean(dtype=float)),
        "l2_mean": float(np.linalg.norm(change, axis=1).mean(dtype=float)),
        "mean_change": float(change.mean(dtype=float)),
    }


def minimal_distances(
    found: np.ndarray, images: np.ndarray, *, correct: np.ndarray, fooled: np.ndarray
) -> dict[str, float | None]:
    """A minimal attack's success rate on the images that were `correct`, and median distances over its successes.

    Images that were wrong to begin with, and failures, would count as distance zero; both are left out.
    """
    change = _changes(found, images)[correct & fooled]
    return {
        "success_rate": 100 * len(change) / int(correct.sum()) if correct.any() else None,
        "minimal_l2": float(np.median(np.linalg.norm(change, axis=1))) if len(change) else None,
        "minimal_linf": float(np.median(change.max(axis=1))) if len(change) else None,
    }
