"""Many budgets and rival classes for the price of a few: short runs for all, and long ones for those that come close.

This is successive halving (Jamieson and Talwalkar, 2016, https://arxiv.org/abs/1502.07943), with a cut that follows
what the longer runs are seen to gain on the model at hand.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import count

import numpy as np
import pandas as pd

from tfp_robust.attacks.queries import query, ranked
from tfp_robust.core.arrays import batches, by_batch
from tfp_robust.core.attack import Attempts, ResumableAttack
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.threat import Threat

FEWEST, FIRST_SHARE = 8, 0.05
"""The nearest attempts, at least so many and this share, always get a round. They show what it can gain."""

MOST_IMPROVED = 0.9
"""The quantile of a round's gains that stands for its most improved attempts."""

SPARE = 1.3
"""Those a little further off come along, since another run for a few attempts would be mostly overhead."""

TYPICAL = 0.5
"""Gains and gaps are measured by an attempt's own progress plus this share of the median, since its own may be none."""

Submit = Callable[[np.ndarray, np.ndarray, Threat, bool], np.ndarray]
"""Hands the judge candidates for some images, by their numbers, within a threat. Says which of them succeed.

If the last argument is true, a success that may be luck does not count, since a later round can make sure of it.
"""


@dataclass(frozen=True)
class Round:
    """One run of an attack on the attempts that are left."""

    predictor: Predictor
    effort: int  # steps or queries
    rivals: int = 0  # the most that an image keeps; 0 for an attack that aims at none


@dataclass(frozen=True)
class Schedule:
    """An attack in `rounds` of rising effort.

    An attempt gets a round if `safety` times the gain of that round's most improved would take it to the goal.
    """

    attack: ResumableAttack
    rounds: Sequence[Round]
    safety: float = 2.0


class Halving:
    """Attacks each image at its own budget, and again at the next smaller one for as long as that succeeds.

    A failure costs every step and a success only a few, so an image pays for one failure among all budgets.

    Args:
        schedule: the attack and its rounds.
        model: as it is judged. It ranks the rivals, and says how far the clean images are from the goal.
        images, labels: `[n, height, width, channels]`, and `[n]` or masks.
        threats: those of one region and goal, by rising budget.
        levels: `[n]`, the place in `threats` at which each image starts.
        submit: the judge.
        seed: of the attack's noise.
    """

    def __init__(
        self,
        schedule: Schedule,
        model: Predictor,
        images: np.ndarray,
        labels: np.ndarray,
        threats: Sequence[Threat],
        levels: np.ndarray,
        submit: Submit,
        seed: int,
    ) -> None:
        self.schedule, self.images, self.labels, self.threats, self.submit = schedule, images, labels, threats, submit
        self.levels, self.seeds, self.budgets = levels.copy(), count(seed), np.array([t.epsilon for t in threats])
        first = schedule.rounds[0]
        rivals, behind = np.full((len(images), 1), -1), np.zeros((len(images), 1))
        if first.rivals:
            scores = model.predict(images)["log_probabilities"]
            rivals = ranked(scores, labels)[:, : first.rivals]
            scores = np.take_along_axis(scores, rivals, axis=1)
            behind = scores[:, :1] - scores
        # From here on, arrays have a row for each attempt: an image with one of its rivals.
        self.image, self.rivals = np.repeat(np.arange(len(images)), rivals.shape[1]), rivals.ravel()
        self.likeliest = (rivals == rivals[:, :1]).ravel()
        clean = np.zeros(len(images))
        if len(schedule.rounds) > 1:  # only the choice for a later round needs it
            clean = by_batch(partial(query, model, goal=threats[0].goal), images, labels)
        self.clean_gaps = (clean[:, None] + behind).ravel()
        self.gaps = self.clean_gaps.copy()
        self.points = schedule.attack.start(self._attempts(np.arange(len(self.image))), threats[0], next(self.seeds))

    def run(self, worth: np.ndarray | None = None) -> None:
        """Submit all that the rounds find.

        `worth` is the highest level, for each image, at which a success would be news. Later rounds stay below it.
        """
        every, (first, *later) = np.arange(len(self.image)), self.schedule.rounds
        self._descend(every, first)
        if later and worth is not None:
            lowered, self.levels = (worth < self.levels)[self.image], np.minimum(self.levels, worth)
            self._descend(every[lowered], first)
        for this in later:
            if len(rows := self._open(every)):
                self._round(rows, this)

    def _round(self, rows: np.ndarray, this: Round) -> None:
        """Run the nearest of these attempts, and then all that their gains show to be within reach."""
        progress = np.maximum(self.clean_gaps[rows] - self.gaps[rows], 0)
        scales = progress + TYPICAL * np.median(progress) + 1e-12
        kept = self._nearest(rows, np.maximum(self.gaps[rows], 0) / scales, this.rivals)
        rows, scales, before = rows[kept], scales[kept], self.gaps[rows[kept]]
        needed, after = np.maximum(before, 0) / scales, before.copy()
        done, admitted = 0, len(rows) if np.isinf(self.schedule.safety) else max(FEWEST, int(FIRST_SHARE * len(rows)))
        while done < min(admitted, len(rows)):
            after[done:admitted], done = self._descend(rows[done:admitted], this), admitted
            reach = min(self.schedule.safety, 1e9) * np.quantile(((before - after) / scales)[:done], MOST_IMPROVED)
            if np.any(needed[done:] <= reach):
                admitted = max(int(np.sum(needed <= SPARE * reach)), done + FEWEST)
            # A success stops early and a random model's narrow error has a gap of zero, so both hide what they gained.
            if np.any(after[done * 2 // 3 : done] <= 0):
                admitted = max(admitted, 2 * done)

    def _descend(self, rows: np.ndarray, this: Round) -> np.ndarray:
        """Run these attempts, and again under the next budget those whose images fall. Gives the first run's gaps."""
        left, gaps = rows, None
        while len(left := self._open(left)):
            left = self._attack(left, this, last=this is self.schedule.rounds[-1])
            gaps = self.gaps[rows] if gaps is None else gaps
        return self.gaps[rows] if gaps is None else gaps

    def _attack(self, rows: np.ndarray, this: Round, *, last: bool) -> np.ndarray:
        """One run at each image's budget. Gives the attempts of the images that fell to it."""
        threat = self.threats[self.levels[self.image[rows]].max()]
        shaped = np.broadcast_to(self.images[0], (len(rows), *self.images.shape[1:]))
        for batch in (rows[part] for part in batches(shaped)):
            attempts = self._attempts(batch)
            start = threat.project(self.points[batch], attempts.images, attempts.budgets)
            self.points[batch], self.gaps[batch] = self.schedule.attack.improve(
                this.predictor, attempts, start, threat, this.effort, next(self.seeds)
            )
        best = rows[pd.Series(self.gaps[rows]).fillna(np.inf).groupby(self.image[rows]).idxmin()]
        falls = self.submit(self.image[best], self.points[best], threat, not last)
        self.levels[self.image[best[falls]]] -= 1
        return rows[np.isin(self.image[rows], self.image[best[falls]])]

    def _attempts(self, rows: np.ndarray) -> Attempts:
        image = self.image[rows]
        return Attempts(self.images[image], self.labels[image], self.rivals[rows], self.budgets[self.levels[image]])

    def _open(self, rows: np.ndarray) -> np.ndarray:
        """Those whose images have not yet fallen at the smallest budget."""
        return rows[self.levels[self.image[rows]] >= 0]

    def _nearest(self, rows: np.ndarray, needed: np.ndarray, rivals: int) -> np.ndarray:
        """Places in `rows` by rising need, with at most `rivals` for an image besides its likeliest."""
        order = np.argsort(needed, kind="stable")
        ranks = pd.Series(order).groupby(self.image[rows[order]]).cumcount().to_numpy()
        return order[(ranks < rivals) | self.likeliest[rows[order]]]
