"""The search that patches and shadows share: many short trials on an image, and longer ones for the best of them.

Where a patch or a shadow lies decides more than one gradient can tell, so a single run from one start is not enough.
Each generation mixes new trials, variations of an image's best ones, and those that did best on other images. It then
thins them out by successive halving (Jamieson and Talwalkar, 2016, https://arxiv.org/abs/1502.07943).
"""

import abc
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar

import numpy as np
import pandas as pd

from tfp_robust.attacks.losses import Margin
from tfp_robust.attacks.queries import ascent, query, ranked_rivals
from tfp_robust.core.arrays import batches
from tfp_robust.core.attack import Rows
from tfp_robust.core.goals import Targeted
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.threat import Threat

PARENTS = 4
"""An image's best trials so far, which the next generation varies."""

VARIED, BORROWED = 0.25, 0.35
"""The shares of a generation that vary an image's own best trials, and that come from other images."""

SAME_LABEL = 0.7
"""How strongly an image prefers to borrow from those with its label: 0 is not at all, and 1 is always."""

Rounds = Sequence[tuple[int, int]]
"""For each round of a generation: the trials that an image keeps, and their steps."""


@dataclass
class Trials(Rows):
    """A row for each trial. A subclass adds what describes its candidate."""

    image: np.ndarray  # the number of its image
    gaps: np.ndarray  # to the goal, when it was last measured

    def joined(self, *others: Self) -> Self:
        """These trials and then the `others`."""
        return type(self)(*map(np.concatenate, zip(*(vars(each).values() for each in (self, *others)), strict=True)))

    def best(self, count: int) -> Self:
        """Up to `count` for each image: every image's nearest to the goal, then every image's second, and so on."""
        ranks = pd.Series(self.gaps).fillna(np.inf).groupby(self.image).rank(method="first").to_numpy()
        order = np.argsort(ranks, kind="stable")
        return self.take(order[ranks[order] <= count])

    def assign(self, rows: np.ndarray, other: Self) -> None:
        """Put the `other` trials in place of these `rows`."""
        for own, new in zip(vars(self).values(), vars(other).values(), strict=True):
            own[rows] = new


T = TypeVar("T", bound=Trials)


class Search(abc.ABC, Generic[T]):
    """Searches one region for one batch of images. A subclass says what a trial is, and how to vary it.

    Args:
        predictor: the model, on which a candidate is measured before it counts.
        cheap: the copy of it on which trials run.
        images, labels: `[n, height, width, channels]` and `[n]`.
        threat: the region and the goal.
        seed: of all noise.
    """

    def __init__(
        self, predictor: Predictor, cheap: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat, seed: int
    ) -> None:
        self.predictor, self.cheap, self.images, self.labels, self.threat = predictor, cheap, images, labels, threat
        self.rng, self.noisy = np.random.default_rng(seed), predictor.varies(images)
        self._clean_gaps = query(predictor, images, labels, goal=threat.goal)
        self._found, self._gaps = images.copy(), self._clean_gaps.copy()

    @abc.abstractmethod
    def fresh(self, numbers: np.ndarray, count: int) -> T:
        """`count` new trials for each of the images with these `numbers`: every image's first, then its second."""

    @abc.abstractmethod
    def varied(self, trials: T, spent: float) -> T:
        """A random neighbour of each trial. It is the nearer, the larger the share of a run that is `spent`."""

    @abc.abstractmethod
    def render(self, trials: T) -> np.ndarray:
        """Each trial's candidate."""

    def improved(self, trials: T, steps: int, *, last: bool) -> T:
        """One batch of trials after `steps` queries each, with their gaps. `last` is true in a generation's last round.

        A trial moves to any neighbour that is no worse. All its queries see the same draws, where the predictor's
        noise follows its seed, so that luck does not decide.
        """
        draws = int(self.rng.integers(2**31))

        def measured(these: T) -> T:
            if self.noisy:
                self.cheap.reseed(draws)
            gaps = query(self.cheap, self.render(these), self.labels[these.image], goal=self.threat.goal)
            return replace(these, gaps=gaps)

        trials = measured(trials)
        for step in range(1, steps):
            other = measured(self.varied(trials, step / steps))
            trials.assign(better := other.gaps <= trials.gaps, other.take(better))
        return trials

    def linearized(self, numbers: np.ndarray, most: int) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each of some clean images' `most` likeliest wrong classes: the gap to it, and minus that gap's gradient.

        Under a target, that is the only class.
        """
        images, labels, goal = self.images[numbers], self.labels[numbers], self.threat.goal
        for rivals in [None] if isinstance(goal, Targeted) else ranked_rivals(self.cheap, images, labels).T[:most]:
            _, descent, gaps = ascent(self.cheap, Margin(), images, labels, rivals, goal)
            yield np.maximum(gaps, goal.confidence), descent

    def run(self, generations: Sequence[Rounds], reach: float) -> np.ndarray:
        """The best candidate for each image, or the image itself if none did any harm.

        An image leaves once it has reached the goal. Every other one gets the first two `generations`. It gets the
        g-th after those only if it has at most `reach` / g times as far to go as it has come.
        """
        left, parents = np.flatnonzero(~self._done), None
        for number, rounds in enumerate(generations):
            if number > 1 and np.isfinite(reach):
                left = left[(number - 1) * self._gaps[left] <= reach * (self._clean_gaps - self._gaps)[left]]
            if not len(left := left[~self._done[left]]):
                break
            trials = self._generation(left, rounds[0][0], parents)
            for place, (kept, steps) in enumerate(rounds):
                trials = self._round(trials.best(kept) if place else trials, steps, last=place == len(rounds) - 1)
            self._offer((best := trials.best(1)).take(~self._done[best.image]))
            parents = (trials if parents is None else trials.joined(parents)).best(PARENTS)
        if parents is not None and len(generations) > 1:
            self._deepen(parents.best(1), generations[-1][-1][1])
        return self._found

    @property
    def _done(self) -> np.ndarray:
        return self.threat.goal.reached(self._gaps)

    def _generation(self, numbers: np.ndarray, count: int, parents: T | None) -> T:
        if parents is None:
            return self.fresh(numbers, count)
        copies = np.tile(np.flatnonzero(np.isin(parents.image, numbers)), max(int(VARIED * count / PARENTS), 1))
        known = parents.best(2)
        alike = (self.labels[numbers, None] == self.labels[known.image]) & (numbers[:, None] != known.image)
        chosen = np.argsort(self.rng.random(alike.shape) - SAME_LABEL * alike)[:, : int(BORROWED * count)]
        borrowed = replace(known.take(chosen.T.ravel()), image=np.tile(numbers, chosen.shape[1]))
        fresh = self.fresh(numbers, max(count - int(VARIED * count) - chosen.shape[1], 1))
        trials = borrowed.joined(fresh, self.varied(parents.take(copies), 0.0))
        return replace(trials, gaps=np.full(len(trials.image), np.inf))

    def _round(self, trials: T, steps: int, *, last: bool) -> T:
        """Improve the trials a batch at a time. Those of an image that is done by then are skipped."""
        left = np.arange(len(trials.image))
        size = batches(np.broadcast_to(self.images[0], (len(left), *self.images.shape[1:])))[0].stop
        while len(left := left[~self._done[trials.image[left]]]):
            trials.assign(left[:size], better := self.improved(trials.take(left[:size]), steps, last=last))
            if (reached := self.threat.goal.reached(better.gaps)).any():
                self._offer(better.take(reached).best(1))
            left = left[size:]
        return trials

    def _deepen(self, trials: T, steps: int) -> None:
        """Take the successes further. One that stops at the boundary leaves the model unsure, and flatters an alarm."""
        if len((won := trials.take(self._done[trials.image])).image):
            self._offer(self.improved(won, steps, last=True))

    def _offer(self, trials: T) -> None:
        """Measure at most one trial for each image on the model itself, and keep those that beat the best so far."""
        if len(trials.image):
            candidates = self.render(trials)
            gaps = query(self.predictor, candidates, self.labels[trials.image], goal=self.threat.goal)
            better = gaps < self._gaps[trials.image]
            self._found[trials.image[better]], self._gaps[trials.image[better]] = candidates[better], gaps[better]
