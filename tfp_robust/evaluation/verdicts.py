"""Robust accuracy under one direct attack, for the price of the images that it cannot break."""

from collections.abc import Iterable

import numpy as np

from tfp_robust.attacks import Attack, Threat
from tfp_robust.core.arrays import Array, batches
from tfp_robust.core.predictor import Predictor, check_images
from tfp_robust.files import derive_seed


def survivors(
    attack: Attack,
    predictor: Predictor,
    images: Array,
    labels: np.ndarray,
    threats: Iterable[Threat],
    *,
    seed: int = 0,
) -> np.ndarray:
    """Whether each image is still right under each of the `threats`, `[threats, images]`.

    An image leaves the attack once it is broken, and what breaks it under one budget counts under all larger ones.
    On a random model an error may be luck, so there every budget attacks every image, and fresh draws judge it.
    This runs none of an audit's checks, so hidden gradients pass for robustness.
    """
    threats = list(threats)
    ladder = sorted(set(threats), key=lambda threat: threat.epsilon)
    if len({threat.norm for threat in ladder}) != 1:
        raise ValueError("give one or more threats, all in the same norm")
    check_images(images)
    predictor.reseed(seed)
    parts = [
        _climb(attack, predictor, images[rows], labels[rows].astype(np.int64), ladder, derive_seed(seed, rows.start))
        for rows in batches(images)
    ]
    return np.concatenate(parts, axis=1)[[ladder.index(threat) for threat in threats]]


def _climb(
    attack: Attack, predictor: Predictor, images: np.ndarray, labels: np.ndarray, ladder: list[Threat], seed: int
) -> np.ndarray:
    right, verdicts = predictor.predict(images)["label"] == labels, []
    for threat in ladder:
        if len(rows := np.flatnonzero(right | predictor.varies(images))):
            made = attack.verdict(predictor, images[rows], labels[rows], threat, seed=seed)
            threat.check(made, images[rows])
            right[rows] = predictor.predict(made)["label"] == labels[rows]
        verdicts.append(right.copy())
    return np.stack(verdicts)
