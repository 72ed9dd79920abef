"""An attacker who may submit the same image to a random model again (Lucas et al., 2023).

The method is that of https://arxiv.org/abs/2302.13464.
"""

import numpy as np
import pandas as pd

from tfp_robust.evaluation.outcomes import Outcomes

TRIES = (10, 100)

OUT_OF_REACH = 6.0
"""An image is not submitted again once its margin is this many of its standard deviations above zero."""


def retried(outcomes: Outcomes) -> dict[int, pd.DataFrame]:
    """For each number of `TRIES`, the worst case under the threat that `outcomes` kept its candidates for.

    An image counts as `correct` only if the model gets its most harmful candidate right on every try.
    """
    rows = outcomes.worst(outcomes.kept_for) if outcomes.kept_for else outcomes.clean
    right, margins = rows.correct.to_numpy().copy(), np.full((max(TRIES), len(rows)), np.nan)
    margins[0], found, tried = rows.margin, {}, right.copy()
    for done in range(1, max(TRIES)):
        if len(numbers := np.flatnonzero(tried)):
            again = outcomes.judge(outcomes.kept(numbers), None, numbers)
            margins[done, numbers], right[numbers] = again.margin, again.correct
        tried &= right
        if done + 1 in TRIES:
            found[done + 1] = rows.assign(correct=right.copy())
            tried &= np.nanmean(margins, axis=0) < OUT_OF_REACH * np.nanstd(margins, axis=0)
    return found
