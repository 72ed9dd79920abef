"""Robust accuracy under one direct attack, for the price of the images that it cannot break."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tfp_robust.core.arrays import Array
from tfp_robust.core.attack import Attack
from tfp_robust.core.threat import Threat
from tfp_robust.evaluation.crafting import predictor_of
from tfp_robust.evaluation.judging import evaluate


def survivors(
    attack: Attack,
    predictor: Any,
    images: Array,
    labels: np.ndarray,
    threats: Iterable[Threat],
    *,
    seed: int = 0,
    **feed: Any,
) -> np.ndarray:
    """Whether each image is still right under each of the `threats`, `[threats, images]`.

    An image leaves the attack once it is broken, and what breaks it under one budget counts under all larger ones.
    On a random model an error may be luck, so there every budget attacks every image, and fresh draws judge it.
    This runs none of an audit's checks, so hidden gradients pass for robustness. The arguments are those of `craft`.
    """
    threats, labels = list(threats), np.asarray(labels)
    if len({threat.norm for threat in threats}) != 1:
        raise ValueError("give one or more threats, all in the same norm")
    model = predictor_of(predictor, images, labels, feed)
    outcomes = evaluate(model, images, labels, threats, attacks={type(attack).__name__: attack}, seed=seed)
    return np.stack([outcomes.worst(threat).correct for threat in threats])
