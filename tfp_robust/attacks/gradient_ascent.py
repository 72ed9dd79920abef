"""The loop that attacks with a step rule of their own share."""

import abc
from dataclasses import dataclass

import numpy as np

from tfp_robust.attacks.losses import CrossEntropy, Loss
from tfp_robust.attacks.queries import ascent, query
from tfp_robust.attacks.stopping import Remaining
from tfp_robust.core.attack import Attempts, ResumableAttack, Rows
from tfp_robust.core.options import Count, options
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.threat import Threat


@dataclass
class Optimizer(Rows, abc.ABC):
    """The state of a step rule. Every field has one row for each attempt that is still running."""

    point: np.ndarray

    @abc.abstractmethod
    def move(self, loss: np.ndarray, gradient: np.ndarray, step: int, steps: int, of: Attempts, threat: Threat) -> None:
        """Take `point` one step further, given its loss and gradient."""


@options
class GradientAscent(ResumableAttack):
    """Climbs a `loss`, with fresh draws for every gradient, and gives the point that came nearest to the goal.

    On a random model the nearest point is mostly the luckiest, so there it gives the latest. On a
    deterministic one, a success in bfloat16 must hold in float32 before the image leaves.
    """

    steps: Count = 50
    loss: Loss = CrossEntropy()
    stop: bool = True  # leave an image once the goal is reached: enough for a verdict, too weak for transfer

    @property
    def effort(self) -> int:
        return self.steps

    @abc.abstractmethod
    def optimizer(self, points: np.ndarray, budgets: np.ndarray, *, noisy: bool) -> Optimizer:
        """The step rule's state at the start."""

    def improve(
        self, predictor: Predictor, attempts: Attempts, points: np.ndarray, threat: Threat, effort: int, seed: int
    ) -> tuple[np.ndarray, np.ndarray]:
        noisy, goal = predictor.varies(points), threat.goal
        optimizer = self.optimizer(points, attempts.budgets, noisy=noisy)
        remaining = Remaining(len(points), noisy=noisy)
        best, best_gaps = points.copy(), np.full(len(points), np.inf)

        def observe(gaps: np.ndarray) -> None:
            better = (gaps < best_gaps[remaining.rows]) | noisy
            best[remaining.rows[better]], best_gaps[remaining.rows[better]] = optimizer.point[better], gaps[better]

        def exact_gaps(rows: np.ndarray | slice) -> np.ndarray:
            return query(predictor.exact, optimizer.point[rows], attempts.labels[rows], attempts.rivals[rows], goal)

        for step in range(effort):
            loss, gradient, gaps = ascent(predictor, self.loss, optimizer.point, attempts.labels, attempts.rivals, goal)
            if predictor is not predictor.exact and not noisy and (sure := goal.reached(gaps) & self.stop).any():
                gaps[sure] = exact_gaps(sure)
            observe(gaps)
            stays = remaining.keep(goal.reached(gaps) & self.stop)
            if not stays.any():
                return best, best_gaps
            if not stays.all():
                optimizer, attempts = optimizer.take(stays), attempts.take(stays)
                loss, gradient = loss[stays], gradient[stays]
            optimizer.move(loss, gradient, step, effort, attempts, threat)
        if noisy:  # its noise drowns any rounding, and this graph is traced already
            observe(ascent(predictor, self.loss, optimizer.point, attempts.labels, attempts.rivals, goal)[2])
        else:
            observe(exact_gaps(slice(None)))
        return best, best_gaps
