"""The worst place and content of a square patch for each image, by queries alone or with gradients."""

import math
from dataclasses import dataclass, replace

import numpy as np

from tfp_robust.attacks.losses import CrossEntropy, Margin
from tfp_robust.attacks.queries import ascent, query
from tfp_robust.attacks.trials import Search, Trials
from tfp_robust.core import patches
from tfp_robust.core.regions import REGIONS

MOVES = 0.2
"""The share of the queries that try another place. The others try another colour for a part of the patch."""

MOST_RIVALS = 50
"""The wrong classes whose gradients suggest places and contents."""

GREED = 3.0
"""A new trial is drawn with a chance that grows as this power of the share of the gap that it promises to close."""

FIRST_STEP, DECAY = 0.5, 0.7
"""The length of a run's first step, and the weight of the earlier gradients in each step."""


@dataclass
class Patches(Trials):
    """Trials that are a patch each."""

    places: np.ndarray  # [n, 2]
    contents: np.ndarray  # [n, side, side, channels]


class PatchByQueries(Search[Patches]):
    """Random search over places and blocks of pure colour, after Patch-RS (https://arxiv.org/abs/2006.12834)."""

    @property
    def side(self) -> int:
        """Of the patch, in pixels."""
        return int(self.threat.epsilon)

    def render(self, trials: Patches) -> np.ndarray:
        return patches.pasted(self.images[trials.image], trials.contents, trials.places)

    def fresh(self, numbers: np.ndarray, count: int) -> Patches:
        image = np.tile(numbers, count)
        places = patches.random_places(self.rng, len(image), self.images.shape[1:], self.side)
        black = np.zeros((len(image), self.side, self.side, self.images.shape[3]), np.float32)
        return Patches(image, np.full(len(image), np.inf), places, painted(painted(black, 1, self.rng), 0.5, self.rng))

    def varied(self, trials: Patches, spent: float) -> Patches:
        moves = self.rng.random(len(trials.image)) < MOVES
        places, contents = trials.places.copy(), painted(trials.contents, (1 - spent) * self.rng.random() / 2, self.rng)
        places[moves], contents[moves] = self._near(places[moves]), trials.contents[moves]
        return replace(trials, places=places, contents=contents)

    def _near(self, places: np.ndarray) -> np.ndarray:
        reach = max(self.side // 3, 1)
        moved = places + self.rng.integers(-reach, reach + 1, places.shape)
        return np.clip(moved, 0, patches.last_place(self.images.shape[1:], self.side))


def painted(contents: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Patches `[n, side, side, channels]`, each with a new square of pure colour that spans this `share` of it."""
    count, side = len(contents), max(math.ceil(share * contents.shape[1]), 1)
    colours = rng.integers(2, size=(count, 1, 1, contents.shape[3]))
    square = np.broadcast_to(colours, (count, side, side, contents.shape[3]))
    return patches.pasted(contents, square, patches.random_places(rng, count, contents.shape[1:], side))


class PatchByGradients(PatchByQueries):
    """Unbounded steps within a rectangle (Wu et al., 2020, https://arxiv.org/abs/1909.09552), from many places.

    One gradient for each wrong class tells what the best content at every place would gain if the model were linear.
    New trials are drawn by that promise, and the most promising one is always tried. On a linear model, it is the
    optimum.
    """

    _linear: tuple[np.ndarray, np.ndarray, np.ndarray] | None = None

    def _promises(self, numbers: np.ndarray, rivals: int) -> tuple[np.ndarray, np.ndarray]:
        """The log of the share of the gap that each place promises, and where to go up: both `[n, rivals, ...]`."""
        images, promises, ups = self.images[numbers], [], []
        for gaps, descent in self.linearized(numbers, rivals):
            shares = patches.linear_gains(images, descent, self.side) / gaps[:, None, None]
            promises.append(np.log(np.maximum(shares, 1e-12), dtype=np.float32))
            ups.append(descent > 0)
        return np.stack(promises, axis=1), np.stack(ups, axis=1)

    def fresh(self, numbers: np.ndarray, count: int) -> Patches:
        if self._linear is None or count == 1:  # images only ever leave, so the first maps serve all later ones
            known, promises, ups = numbers, *self._promises(numbers, MOST_RIVALS if count > 1 else 1)
            self._linear = (known, promises, ups) if count > 1 else self._linear
        else:
            known, promises, ups = self._linear
        rows = np.searchsorted(known, numbers)
        rival, *place = np.unravel_index(_drawn(promises[rows], count, self.rng), promises.shape[1:])
        places, repeats = np.stack(place, axis=1), len(rival) // len(numbers)
        _, down, across = patches.window(places, self.side)
        contents = ups[np.tile(rows, repeats)[:, None, None], rival[:, None, None], down, across]
        return Patches(np.tile(numbers, repeats), np.full(len(places), np.inf), places, contents.astype(np.float32))

    def varied(self, trials: Patches, spent: float) -> Patches:
        """Shifts the window, and keeps the pixels that stay in it."""
        places = self._near(trials.places)
        return replace(trials, places=places, contents=self.render(trials)[patches.window(places, self.side)])

    def improved(self, trials: Patches, steps: int, *, last: bool) -> Patches:
        """Signed steps with momentum. On a random model the best point is mostly the luckiest, so the latest counts."""
        window, labels, goal = patches.window(trials.places, self.side), self.labels[trials.image], self.threat.goal
        points, velocity = self.render(trials), np.zeros_like(trials.contents)
        trials.gaps[:] = np.inf

        def observe(gaps: np.ndarray) -> None:
            better = (gaps < trials.gaps) | self.noisy
            trials.contents[better], trials.gaps[better] = points[window][better], gaps[better]

        for step in range(steps - 1):
            _, gradient, gaps = ascent(self.cheap, Margin() if last else CrossEntropy(), points, labels, goal=goal)
            observe(gaps)
            velocity = DECAY * velocity + REGIONS["l2"].unit(gradient[window])
            size = FIRST_STEP * (1 + math.cos(math.pi * step / steps)) / 2
            points[window] = np.clip(points[window] + size * np.sign(velocity), 0, 1)
        observe(query(self.cheap, points, labels, goal=goal))
        return trials


def _drawn(promises: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Up to `count` flat places in each image's `promises`, `[n, rivals, ...]`: every image's best, then random ones.

    A promise is a logarithm. The likelier rivals come first, and are drawn more often.
    """
    flat = promises.reshape(*promises.shape[:2], -1)
    keys = GREED * flat - np.log1p(np.arange(flat.shape[1], dtype=np.float32))[:, None]
    keys = (keys - np.log(rng.standard_exponential(keys.shape, np.float32) + 1e-30)).reshape(len(flat), -1)
    best = flat.reshape(len(flat), -1).argmax(axis=1)
    others = min(count, keys.shape[1]) - 1
    return np.concatenate([best, np.argpartition(-keys, others, axis=1)[:, :others].T.ravel()])
