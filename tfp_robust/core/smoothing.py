"""The statistics of randomized smoothing (Cohen et al., 2019, https://arxiv.org/abs/1902.02918), without TensorFlow.

If a base classifier gives one class with probability p > 1/2 under N(0, sigma²) noise, that class stays the likeliest
within the L2 radius sigma Φ⁻¹(p). A class is chosen on some noisy copies of an image, and counted on others. The
Clopper-Pearson lower bound on p then gives a radius that is too large with probability at most alpha.

Why stopping early is valid: the count is only looked at after a few numbers of copies, which are fixed beforehand, and
each look's bound is at the level alpha / looks. By the union bound all of these hold together with probability
1 - alpha. So does the best of them, whichever rule ends the sampling. A rule can cost radius, but not validity.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field
from scipy.special import betaincinv, ndtr, ndtri

from tfp_robust.core.options import Count, Option, Positive, options
from tfp_robust.core.plan import L2Epsilons

CHOOSING = 100
"""Noisy copies that choose the class. They are not counted."""

GROWTH = 4
"""Each look has this many times the copies of the one before."""

NEAR = 0.75
"""Sampling goes on until the certified radius is this share of the estimated one, or of the largest that is wanted."""

USUAL_RADII = (0.5, 1.0, 1.5, 2.0, 2.5)
"""In units of sigma."""

USUAL_SIGMA, MAX_SIGMA = 0.25, 4
ABSTAIN = -1

Sigma = Annotated[Positive, Field(le=MAX_SIGMA)]


@dataclass(frozen=True)
class Look:
    """What follows from each count of the chosen class, from 0 to `copies`."""

    copies: int
    radius: np.ndarray  # float32; zero where the class is not shown to have more than half of the probability
    settled: np.ndarray  # bool; whether the radius is `NEAR`, and unlikely to pass a further one of those wanted


@options
class Smoothing:
    """The noise of a smoothed classifier, and how it samples. Each field is an option of the command line."""

    sigma: Sigma = USUAL_SIGMA
    samples: Annotated[Count, Field(ge=CHOOSING), Option("N", "the most noisy copies of an image that are counted")] = (
        10_000
    )
    alpha: Annotated[Positive, Field(ge=1e-12, le=0.1), Option("P", "the chance that a certificate is wrong")] = 0.001
    radii: Annotated[L2Epsilons, Option("R", "L2 radii to report; without them, 0.5 to 2.5 times sigma")] = ()
    stop_early: Annotated[bool, Option("", "leave an image once it is settled which of the radii it reaches")] = True

    @property
    def schedule(self) -> list[int]:
        """The numbers of copies after which the count is looked at."""
        copies = [self.samples]
        while self.stop_early and copies[0] // GROWTH >= CHOOSING:
            copies.insert(0, copies[0] // GROWTH)
        return copies

    @property
    def _level(self) -> float:
        return self.alpha / len(self.schedule)

    @property
    def largest_radius(self) -> float:
        """That of an image whose every copy gives the same class."""
        return self.sigma * float(ndtri(self._level ** (1 / self.samples)))

    @property
    def reported(self) -> tuple[float, ...]:
        """The `radii`, or else those of the usual ones that so many samples can reach."""
        usual = (round(share * self.sigma, 12) for share in USUAL_RADII)
        return self.radii or tuple(radius for radius in usual if radius < self.largest_radius)

    def looks(self, radii: tuple[float, ...]) -> list[Look]:
        """Those of a classifier that samples until it is settled whether it abstains, and which `radii` it reaches."""
        needed, found = ndtr(np.array([0, *radii]) / self.sigma), []
        for copies in self.schedule:
            counts = np.arange(copies + 1)
            low = np.append(0, betaincinv(counts[1:], copies + 1 - counts[1:], self._level))
            high = np.minimum(1 - low[::-1], self._level ** (1 / self.samples))
            radius = np.nextafter((self.sigma * ndtri(np.maximum(low, 0.5))).astype(np.float32), np.float32(0))
            estimate = np.clip(self.sigma * ndtri(counts / copies), 0, max(radii, default=0))
            decided = np.searchsorted(needed, low) == np.searchsorted(needed, high)
            found.append(Look(copies, radius, decided & (radius >= NEAR * estimate)))
        return found
