"""Auto-PGD (Croce and Hein, 2020) on the posterior predictive, in L-infinity or L2."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tfp_robust.attacks.objectives import CrossEntropy, Objective, ascent, ranked_rivals
from tfp_robust.attacks.stopping import Remaining
from tfp_robust.core.options import Count, options
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.threat import Attack, Submit, Threat, per_image

CHECKPOINTS = (0.22, 0.41, 0.57, 0.70, 0.80, 0.87, 0.93, 0.99)
"""Shares of the steps after which an image's step may be halved."""


@dataclass
class _Climb:
    """The state of the images that are still under attack. Every field has one row for each."""

    point: np.ndarray
    previous: np.ndarray
    gradient: np.ndarray
    loss: np.ndarray
    best: np.ndarray
    best_gradient: np.ndarray
    best_loss: np.ndarray
    size: np.ndarray
    rises: np.ndarray  # steps since the last checkpoint that raised the loss
    stale: np.ndarray  # neither the size nor the best loss has changed since the last checkpoint

    @classmethod
    def start(cls, point: np.ndarray, size: np.ndarray) -> "_Climb":
        def each(value: float) -> np.ndarray:
            return np.full(len(point), value)

        return cls(
            point=point,
            previous=point,
            gradient=np.zeros_like(point),
            loss=each(np.inf),
            best=point.copy(),
            best_gradient=np.zeros_like(point),
            best_loss=each(-np.inf),
            size=size,
            rises=each(0),
            stale=each(False),
        )

    def observe(self, loss: np.ndarray, gradient: np.ndarray, *, trust: np.ndarray | bool) -> None:
        """Take in the current point's loss. Where `trust` holds, it becomes the best point whatever that loss is."""
        self.rises += loss > self.loss
        self.loss, self.gradient = loss, gradient
        better = (loss > self.best_loss) | trust
        self.best[better], self.best_gradient[better] = self.point[better], gradient[better]
        self.best_loss[better] = loss[better]
        self.stale &= ~better

    def review(self, window: int) -> None:
        """Where the last `window` steps did not get on, halve the step and go back to the best point."""
        halve = (self.rises <= 0.75 * window) | self.stale
        self.size[halve] /= 2
        self.point[halve], self.gradient[halve] = self.best[halve], self.best_gradient[halve]
        self.rises[:], self.stale = 0, ~halve

    def take(self, keep: np.ndarray) -> "_Climb":
        return self if keep.all() else _Climb(*(field[keep] for field in vars(self).values()))


@options
class APGD(Attack):
    """PGD with momentum and a step that each image halves for itself. Every gradient is over fresh draws.

    On a random model the highest loss seen is mostly the luckiest, so there the latest point counts as the best.
    """

    steps: Count = 50
    objective: Objective = CrossEntropy()
    rival: Count | None = None  # aim at the class of this rank among the clean image's wrong ones
    random_start: bool = True
    stop: bool = True  # leave an image once the objective is reached: enough for a verdict, too weak for transfer

    def __call__(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat, *, seed: int = 0
    ) -> np.ndarray:
        return self._run(predictor, images, labels, threat, np.full(len(images), threat.epsilon), seed)

    def descend(
        self,
        predictor: Predictor,
        images: np.ndarray,
        labels: np.ndarray,
        ladder: Sequence[Threat],
        rungs: np.ndarray,
        submit: Submit,
        *,
        seed: int = 0,
    ) -> None:
        """Images on different rungs share a batch, since a pass over a few images is mostly overhead."""
        rows, rungs, budgets = np.flatnonzero(rungs >= 0), rungs.copy(), np.array([rung.epsilon for rung in ladder])
        while len(rows):
            widest, seed = ladder[rungs[rows].max()], seed + 1
            made = self._run(predictor, images[rows], labels[rows], widest, budgets[rungs[rows]], seed)
            rows = rows[submit(rows, made, widest)]
            rungs[rows] -= 1
            rows = rows[rungs[rows] >= 0]

    def _run(
        self,
        predictor: Predictor,
        images: np.ndarray,
        labels: np.ndarray,
        threat: Threat,
        budgets: np.ndarray,
        seed: int,
    ) -> np.ndarray:
        noisy, targets, result = predictor.varies(images), self._targets(predictor, images, labels), images.copy()
        climb = _Climb.start(threat.random_start(images, seed, budgets * self.random_start), 2 * budgets)
        remaining = Remaining(len(images), noisy=noisy)
        checkpoints, reviewed = {math.ceil(share * self.steps) for share in CHECKPOINTS}, 0
        for step in range(self.steps + 1):
            rows = remaining.rows
            loss, gradient, reached = ascent(predictor, self.objective, climb.point, labels[rows], targets[rows])
            reached &= self.stop
            climb.observe(loss, gradient, trust=reached | noisy)
            done = ~remaining.keep(reached) | (step == self.steps)
            result[rows[done]] = climb.best[done]
            if done.all():
                break
            climb = climb.take(~done)
            if step in checkpoints:
                climb.review(step - reviewed)
                reviewed = step
            point, around = climb.point, (images[remaining.rows], budgets[remaining.rows])
            ahead = threat.project(point + per_image(climb.size) * threat.unit(climb.gradient), *around)
            if step:
                ahead = threat.project(point + 0.75 * (ahead - point) + 0.25 * (point - climb.previous), *around)
            climb.previous, climb.point = point, ahead
        return result

    def _targets(self, predictor: Predictor, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        if self.rival is None:
            return np.full_like(labels, -1)
        return ranked_rivals(predictor, images, labels)[:, : self.rival][:, -1]
