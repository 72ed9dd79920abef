"""The attacks that every direct evaluation runs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tfp_robust.attacks.apgd import APGD
from tfp_robust.attacks.direct_square import DirectSquare
from tfp_robust.attacks.halving import Round, Schedule
from tfp_robust.attacks.losses import CrossEntropy, EveryDraw, Loss, Margin
from tfp_robust.attacks.momentum import Momentum
from tfp_robust.attacks.noise import Noise
from tfp_robust.catalog import HEADLINE
from tfp_robust.core.arrays import Array
from tfp_robust.core.attack import ResumableAttack
from tfp_robust.core.goals import Targeted, UnderAlarm, WrongPixels
from tfp_robust.core.plan import Plan
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.threat import UNBOUNDED, Threat

WHITE_BOX = ("apgd-ce", "apgd-margin", "targeted")
"""The stages whose result the others put to the test. Whatever any stage finds counts towards the worst case."""

BLACK_BOX = ("square-direct",)
"""The same for a model that only answers queries."""

REPORTED = ("noise", "square-direct", "apgd-ce", "apgd-margin")
"""The stages that start afresh, so that each one's own accuracy can be told."""

FEWEST_STEPS, FEWEST_QUERIES = 3, 20
"""A shorter run says too little about an image to drop it."""

QUERY_SAFETY = 1.5
"""Queries are there to expose hidden gradients, and not to find the last image."""

QUERY_ROUNDS = (0.02, 0.2, 1.0)
"""The queries of each round against a model that only answers queries, as a share of the most."""

FEW_DRAWS = 3
"""Behind a gradient in the early rounds."""

RIVAL_ROUNDS = ((0.0, 20), (0.08, 8), (0.25, 4), (0.8, 3), (2.0, 1))
"""For each round of the targeted attack: its steps as a multiple of the plan's, and the rivals that an image keeps."""

LIKELIEST_ROUND = ((0.1, 1),)
"""Comes first, and finds about the smallest budget that breaks each image."""

SECOND_ROUNDS = ((0.06, 3), (0.2, 2), (0.8, 1))
"""For the second loss on several draws, and for the attack on an alarm."""

TARGET_ROUNDS = ((0.15, 0), (0.5, 0), (2.0, 0))
"""For a class that the attacker has chosen, where there are no rivals to choose among."""


@dataclass(frozen=True)
class Stage:
    """One attack of the suite, under `threats` of one region and goal, by rising budget.

    An image starts at the largest budget at which this attack and those that it comes `after` have failed on it, or
    `lower` budgets under that. It goes on to the next smaller one after a success, or with `every_budget` in any case.
    A stage that runs `afresh` gives its first round to every image, so that its own accuracy can be told.
    """

    name: str
    schedule: Schedule
    threats: Sequence[Threat]
    after: Sequence[str] = WHITE_BOX
    afresh: bool = False
    lower: int = 0
    every_budget: bool = False

    def needs(self, earlier: "Stage") -> bool:
        """Whether it starts from what that stage has found."""
        return earlier.name in (self.name, *self.after) and earlier.threats[0].norm == self.threats[0].norm


def suite(
    model: Predictor, threats: Sequence[Threat], plan: Plan, images: Array, *, thorough: bool, tests_effort: bool
) -> Iterator[Stage]:
    """The stages for `threats` of one region and goal, by rising budget.

    The clean `images` show whether the model is random. A `thorough` suite follows one whose checks raised a doubt. It
    goes on from there, in float32, and gives every image that is left the long runs of the gradient attacks. With
    `tests_effort` it ends with the stages that ask whether more steps or another budget would find more.
    """
    if isinstance(threats[0].goal, Targeted) and threats[0].norm == "linf" and not thorough:
        customary = min(threats, key=lambda threat: abs(threat.epsilon - HEADLINE))
        yield replace(confident(model, customary, plan), name="targeted" if model.facts.gradients else "square-direct")
    if not model.facts.gradients:
        yield from _black_box(model, threats, plan, thorough=thorough, tests_effort=tests_effort)
        return
    model.varies(images)  # its copies with other draws inherit the answer
    goal, steps = threats[0].goal, plan.steps
    pixels = isinstance(goal, WrongPixels)  # a frame always has more to lose, so none is dropped
    afresh = not thorough and not pixels
    after = ("targeted",) if afresh else WHITE_BOX
    safety = math.inf if thorough else Schedule.safety

    def searched(draws: int) -> Predictor:
        return model.with_draws(draws) if thorough else model.with_draws(draws).for_search()

    seen, few = searched(plan.gradient_draws), searched(min(plan.gradient_draws, FEW_DRAWS))

    def schedule(attack: ResumableAttack, short: float = 0, early: Predictor = few, late: Predictor = seen) -> Schedule:
        """A round of the share `short` of its effort, if that saves anything, and then a whole run."""
        first = max(math.ceil(short * attack.effort), FEWEST_STEPS if attack.uses_gradients else FEWEST_QUERIES)
        rounds = [Round(early, first)] if short and 2 * first <= attack.effort and not pixels else []
        return Schedule(
            attack, [*rounds, Round(late, attack.effort)], safety if attack.uses_gradients else QUERY_SAFETY
        )

    def targeted(loss: Loss, shares: Sequence[tuple[float, int]], early: Predictor, late: Predictor) -> Schedule:
        """The last of several rounds is in float32, where rounding cannot hide the last bit of a gap."""
        rounds = [Round(early if share < 0.5 else late, max(round(share * steps), 1), kept) for share, kept in shares]
        if len(rounds) > 1:
            rounds[-1] = replace(rounds[-1], predictor=late.exact)
        return Schedule(Momentum(loss=loss), rounds, safety)

    if isinstance(goal, UnderAlarm):
        deployed = searched(plan.draws)  # the scores depend on the number of draws
        for rounds in (LIKELIEST_ROUND, SECOND_ROUNDS):
            yield Stage(f"evade-{goal.score}", targeted(Margin(), rounds, deployed, deployed), threats)
        return
    if isinstance(goal, Targeted):  # many pairs are far out of reach, so each stage opens with a very short round
        yield Stage("targeted", targeted(CrossEntropy(), TARGET_ROUNDS, few, seen), threats)
        yield Stage("targeted", targeted(Margin(), TARGET_ROUNDS[::2], few, seen), threats)
        yield Stage("square-direct", schedule(DirectSquare(queries=plan.queries), 0.1, few.exact, seen.exact), threats)
        yield Stage("doubled", schedule(APGD(steps=2 * steps), 0.03), threats)
        return
    if not pixels:
        yield Stage("targeted", targeted(Margin(), LIKELIEST_ROUND, few, few), threats)
        several = seen.draws(images) > 1
        yield Stage("targeted", targeted(EveryDraw() if several else Margin(), RIVAL_ROUNDS, few, seen), threats)
        if several:  # an error needs only most of the draws, so the deployed margin can win where that loss did not
            yield Stage("targeted", targeted(Margin(), SECOND_ROUNDS, few, seen), threats)
    for name, loss in {"apgd-ce": CrossEntropy(), "apgd-margin": Margin()}.items():
        yield Stage(name, schedule(APGD(steps=steps, loss=loss), 0.2), threats, after, afresh, every_budget=pixels)
    square = schedule(DirectSquare(queries=plan.queries), 0.1, early=few.exact, late=seen.exact)
    yield Stage("square-direct", square, threats, after, afresh)
    yield Stage("noise", schedule(Noise()), threats, () if afresh else after)
    yield Stage("one-step", schedule(APGD(steps=1)), threats)
    if tests_effort:
        doubled = model.with_draws(2 * plan.gradient_draws)
        if doubled is seen.exact and seen.varies(images):
            doubled = doubled.repeated(2)
        # APGD follows each gradient as it comes, so it would gain little from more draws of a wide posterior.
        longer = Momentum(steps=2 * steps, loss=Margin()) if seen.varies(images) else APGD(steps=2 * steps)
        yield Stage("smaller", schedule(APGD(steps=steps), 0.06), threats, lower=1)
        yield Stage("doubled", schedule(longer, 0.06, late=doubled), threats, after)
        yield Stage("unbounded", schedule(APGD(steps=steps, random_start=False)), [replace(UNBOUNDED, goal=goal)])


def _black_box(
    model: Predictor, threats: Sequence[Threat], plan: Plan, *, thorough: bool, tests_effort: bool
) -> Iterator[Stage]:
    """The stages for a model that only answers queries. A `thorough` suite gives every image all of them."""
    goal, seen = threats[0].goal, model.with_draws(plan.gradient_draws)
    if isinstance(goal, UnderAlarm):
        rounds = [Round(model.with_draws(plan.draws), plan.queries)]
        yield Stage(f"evade-{goal.score}", Schedule(DirectSquare(), rounds), threats)
        return
    efforts = {max(round(share * plan.most_queries), FEWEST_QUERIES) for share in QUERY_ROUNDS}
    safety = math.inf if thorough or isinstance(goal, WrongPixels) else Schedule.safety
    square = Schedule(DirectSquare(), [Round(seen, effort) for effort in sorted(efforts)], safety)
    yield Stage("square-direct", square, threats, BLACK_BOX)
    yield Stage("noise", Schedule(Noise(), [Round(seen, Noise().effort)]), threats, after=())
    if tests_effort and not isinstance(goal, Targeted):
        yield Stage("unbounded", square, [replace(UNBOUNDED, goal=goal)], BLACK_BOX)


def confident(model: Predictor, threat: Threat, plan: Plan) -> Stage:
    """An attack that goes on past the boundary. One that stops there leaves the model unsure, and flatters an alarm."""
    attack: ResumableAttack = DirectSquare(queries=plan.queries, stop=False)
    if model.facts.gradients:
        attack = APGD(steps=max(plan.steps // 5, min(plan.steps, 10)), stop=False)
    rounds = [Round(model.with_draws(plan.gradient_draws).for_search(), attack.effort)]
    return Stage("confident", Schedule(attack, rounds), [threat], after=(), every_budget=True)


def describe(plan: Plan, *, black_box: bool = False) -> str:
    """The suite in words, for a report."""
    if black_box:
        return (
            f"A model that only answers queries meets the Square Attack (up to {plan.most_queries:,} queries in a "
            "run) and random noise. An attacker who has its gradients may break more images."
        )
    return (
        f"Each model meets APGD with two losses (up to {plan.steps} steps), a targeted attack on its "
        f"{RIVAL_ROUNDS[0][1]} likeliest wrong classes, the Square Attack (up to {plan.queries:,} queries) and random "
        "noise. An image is attacked at the largest budget first, and then at each smaller one until the attack fails. "
        "Every attack has a short run on every image. Long runs go to the images that are still unbroken and near an "
        "error. If a check raises a doubt, the attacks run again with more effort."
    )
