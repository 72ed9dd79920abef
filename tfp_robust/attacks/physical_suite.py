"""The attacks that a direct evaluation runs under a patch or a shadow."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from tfp_robust.attacks.patch import PatchByGradients, PatchByQueries
from tfp_robust.attacks.shadow import ShadowByQueries
from tfp_robust.attacks.suite import FEW_DRAWS
from tfp_robust.attacks.trials import Rounds, Search
from tfp_robust.core.attack import Attack
from tfp_robust.core.goals import Targeted
from tfp_robust.core.plan import Plan
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.threat import Threat

MAIN, RESTART, QUERIES, CONFIDENT = "trials", "trials-again", "trials-by-queries", "confident"
"""The names of the attacks. The second and the third put the first to the test."""

GRADIENT_OPENING: Sequence[Rounds] = ([(1, 10)], [(32, 1), (8, 3), (2, 8)])
GRADIENT_ROUNDS: Rounds = [(96, 1), (24, 3), (6, 6), (2, 12)]
QUERY_OPENING: Sequence[Rounds] = ([(12, 1), (1, 12)], [(16, 1), (4, 5), (1, 30)])
QUERY_ROUNDS: Rounds = [(48, 1), (6, 8), (2, 24)]
"""The first two generations, and each later one. They were chosen on GTSRB's validation images."""

TARGET_OPENING: Sequence[Rounds] = ([(1, 20)], [(8, 3), (2, 8), (1, 30)])
LONG_ROUNDS: Rounds = [(16, 3), (4, 10), (1, 50)]
SMALL_SIDE = 3
"""Under a target, or in a patch past this side, the content needs more steps. Every other generation then has them."""

FEWEST_GENERATIONS, STEPS_FOR_A_GENERATION = 6, 8

REACH = 3.0
"""For `Search.run`. On the validation images, none fell in a later generation that had more than 1.4 times its
progress still to go."""


@dataclass(frozen=True)
class TrialAttack(Attack):
    """A `Search` as an attack. The other fields are the arguments of its `run`."""

    search: type[Search[Any]]
    generations: Sequence[Rounds]
    reach: float = REACH
    exact: bool = False  # run the trials on the model itself, with all of its draws

    def __call__(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat, *, seed: int = 0
    ) -> np.ndarray:
        threat.check_fits(images.shape[1:])
        cheap = predictor if self.exact else predictor.with_draws(min(predictor.draws(images), FEW_DRAWS)).for_search()
        search = self.search(predictor.fork(seed), cheap.fork(seed + 2), images, labels, threat, seed)
        return search.run(self.generations, self.reach)


@dataclass(frozen=True)
class PhysicalStage:
    """One attack, and the images that it meets at each budget.

    Those are the ones that the main attack has left `unbroken`, the `nearest` of these to an error, or the ones that
    it has `broken` at a smaller budget.
    """

    name: str
    attack: Attack
    images: Literal["unbroken", "nearest", "broken"]


def physical_suite(threat: Threat, plan: Plan, *, gradients: bool, thorough: bool) -> Iterator[PhysicalStage]:
    """The stages for one budget of a patch or a shadow.

    A `thorough` suite follows one whose checks raised a doubt. It searches in float32, and drops no image early.
    """
    count = min(plan.steps, max(plan.steps // STEPS_FOR_A_GENERATION, FEWEST_GENERATIONS))
    reach = math.inf if thorough else REACH

    def by_queries(search: type[Search[Any]], queries: int) -> TrialAttack:
        later = queries // sum(kept * steps for kept, steps in QUERY_ROUNDS)
        return TrialAttack(search, [*QUERY_OPENING, *[QUERY_ROUNDS] * later], 2 * reach, thorough)

    if threat.norm == "shadow":
        main = TrialAttack(ShadowByQueries, [*QUERY_OPENING, *[QUERY_ROUNDS] * 2 * count], 2 * reach, thorough)
    elif gradients:
        targeted = isinstance(threat.goal, Targeted)
        later = [GRADIENT_ROUNDS] * count
        if targeted or threat.epsilon > SMALL_SIDE:
            later = [LONG_ROUNDS, GRADIENT_ROUNDS] * (count // 2 + 1)
        opening = TARGET_OPENING if targeted else GRADIENT_OPENING
        main = TrialAttack(PatchByGradients, [*opening, *later], reach, thorough)
    else:
        main = by_queries(PatchByQueries, plan.most_queries)
    if not thorough:  # an error left over from a smaller budget is an unsure one, and would flatter an alarm
        yield PhysicalStage(CONFIDENT, TrialAttack(main.search, main.generations[:1]), "broken")
    yield PhysicalStage(MAIN, main, "unbroken")
    if main.search is PatchByGradients:
        yield PhysicalStage(QUERIES, by_queries(PatchByQueries, plan.queries), "unbroken")
    yield PhysicalStage(RESTART, main, "nearest")
