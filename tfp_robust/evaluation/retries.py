"""An attacker who may submit an image to a random model again (Lucas et al., https://arxiv.org/abs/2302.13464)."""

import numpy as np

from tfp_robust.core.threat import Threat
from tfp_robust.evaluation.outcomes import Outcomes

TRIES = (10, 100)

OUT_OF_REACH = 6.0
"""After the first of the `TRIES`, an image is left alone if its margin is this many standard deviations above zero."""


def tries_survived(outcomes: Outcomes, threat: Threat) -> np.ndarray:
    """For each image, how many times in a row the model gets its most harmful candidate right, up to the most `TRIES`.

    `outcomes` must have kept its candidates under `threat`.
    """
    first, (few, most) = outcomes.worst(threat), TRIES
    survived, margins = np.where(first.correct, most, 0), np.tile(first.margin.to_numpy(), (few, 1))
    left, candidates = np.flatnonzero(first.correct), outcomes.kept(threat)
    for done in range(1, most):
        if done == few:
            left = left[margins[:, left].mean(axis=0) < OUT_OF_REACH * margins[:, left].std(axis=0)]
        if not len(left):
            break
        again = outcomes.judge(candidates[left], None, left)
        margins[done % few, left], survived[left[~again.correct]] = again.margin, done
        left = left[again.correct]
    return survived
