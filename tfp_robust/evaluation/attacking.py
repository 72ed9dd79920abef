"""Which direct attacks run, in what order, and from which budget."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from tfp_robust.attacks import APGD, Attack, DirectSquare, Noise, Threat
from tfp_robust.attacks.objectives import Objective
from tfp_robust.catalog import WHITE_BOX, in_norm
from tfp_robust.core.arrays import Array, batches
from tfp_robust.core.plan import Plan
from tfp_robust.core.predictor import Predictor
from tfp_robust.evaluation.ledger import Ledger
from tfp_robust.files import derive_seed

UNBOUNDED = Threat(epsilon=1.0)
RIVALS = 3


@dataclass(frozen=True)
class Target:
    deployed: Predictor  # what is judged
    attacked: Predictor  # what attacks see
    doubled: Predictor  # the same with twice the draws
    bare: Predictor  # what an attacker sees who knows of no defense
    random: bool | None  # whether it is meant to be random, if anyone has said

    @classmethod
    def of(cls, model: Predictor, plan: Plan, images: Array) -> "Target":
        attacked, doubled = (model.with_draws(times * plan.gradient_draws) for times in (1, 2))
        if doubled is attacked and attacked.varies(images):
            doubled = attacked.repeated(2)
        bare = (model.facts.undefended or model).with_draws(plan.gradient_draws)
        return cls(model.with_draws(plan.draws), attacked, doubled, bare, model.facts.random)


def ladders(plan: Plan) -> dict[str, list[Threat]]:
    """The threats of each norm, rising."""
    linf = [Threat(epsilon=epsilon) for epsilon in plan.epsilons]
    l2 = [Threat(epsilon=epsilon, norm="l2") for epsilon in plan.l2_epsilons]
    return {"linf": linf} | ({"l2": l2} if l2 else {})


@dataclass(frozen=True)
class Descent:
    name: str
    attack: Attack
    predictor: Predictor
    ladder: list[Threat]
    below: int | None = None  # start this many rungs under the one where the white-box attacks failed, or at the top

    def run(self, ledger: Ledger, seed: int, rungs: np.ndarray | None = None) -> None:
        """Enter what the attack finds. Images whose rung is negative sit out."""
        norm = self.ladder[0].norm
        if rungs is None and self.below is None:
            rungs = np.full(len(ledger.labels), len(self.ladder) - 1)
        elif rungs is None:
            rungs = ledger.standing(self.ladder, [in_norm(name, norm) for name in WHITE_BOX]) - (self.below or 0)
        name = in_norm(self.name, norm)
        for batch in batches(ledger.images):

            def submit(rows: np.ndarray, made: np.ndarray, threat: Threat, first: int = batch.start) -> np.ndarray:
                return ~ledger.enter(name, first + rows, made, threat).seen_correct.to_numpy()

            images, labels, batch_seed = (
                ledger.images[batch],
                ledger.labels[batch],
                derive_seed(seed, name, batch.start),
            )
            self.predictor.reseed(batch_seed)
            self.attack.descend(self.predictor, images, labels, self.ladder, rungs[batch], submit, seed=batch_seed)


def descents(target: Target, plan: Plan, classes: int) -> Iterator[Descent]:
    seen, steps = target.attacked, plan.steps
    for norm, ladder in ladders(plan).items():
        yield Descent("apgd-ce", APGD(steps=steps), seen, ladder)
        yield Descent("apgd-margin", APGD(steps=steps, objective=Objective()), seen, ladder)
        for rival in range(2, min(RIVALS + 1, classes)):  # the margin has mostly tried the first
            aimed = APGD(steps=-(-steps // 2), objective=Objective(), rival=rival)
            yield Descent("apgd-targeted", aimed, seen, ladder, below=0)
        yield Descent("square-direct", DirectSquare(queries=plan.queries), seen, ladder)
        yield Descent("noise", Noise(), seen, ladder)
        # The rest put the white-box attacks to the test. Whatever they find counts towards the worst case.
        yield Descent("one-step", APGD(steps=1), seen, ladder, below=0)
        if norm == "linf":
            yield Descent("smaller", APGD(steps=steps), seen, ladder, below=1)
            yield Descent("doubled", APGD(steps=2 * steps), target.doubled, ladder, below=0)
            yield Descent("unbounded", APGD(steps=steps, random_start=False), seen, [UNBOUNDED], below=0)
