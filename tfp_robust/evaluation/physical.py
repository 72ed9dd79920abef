"""Judge a model under patches, shadows and corruptions, and check the attacks that searched for them."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tfp_robust.attacks.physical_suite import MAIN, QUERIES, RESTART, PhysicalStage, physical_suite
from tfp_robust.core.arrays import batches, take
from tfp_robust.core.corruptions import corrupt
from tfp_robust.core.physical import PHYSICAL, Corruption
from tfp_robust.core.plan import Plan
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.threat import Threat
from tfp_robust.evaluation.checks import Verdict, counted
from tfp_robust.evaluation.outcomes import Outcomes
from tfp_robust.files import derive_seed

NEAREST_SHARE, FEWEST_NEAREST = 0.1, 8
"""The second search goes to this share of the images, and at least so many: five times what the check tolerates."""

CHALLENGES = {
    QUERIES: ("queries", "the search without gradients", "look for hidden gradients"),
    RESTART: ("restart", "a second search", "raise steps and queries"),
}
"""For each attack that puts the main one to the test: its check's name, what it is called, and what a failure means."""


def run_physical(outcomes: Outcomes, model: Predictor, threats: Sequence[Threat], plan: Plan, seed: int) -> None:
    """Hand the judge all candidates for `threats` of one physical region, by rising budget."""
    region, norm = PHYSICAL[threats[0].norm], threats[0].norm
    if isinstance(region, Corruption):
        _add_corrupted(outcomes, region.kinds, threats[-1])
        return

    def run(plan: Plan, *, thorough: bool) -> None:
        seen = model.with_draws(plan.gradient_draws)
        for threat in threats:
            for stage in physical_suite(threat, plan, gradients=model.facts.gradients, thorough=thorough):
                own_seed = derive_seed(seed, norm, threat.epsilon, stage.name, thorough)
                _run_stage(outcomes, stage, seen, threat, own_seed)

    run(plan, thorough=False)
    if failed := {each["check"] for each in physical_checks(outcomes, threats) if each["status"] == "fail"}:
        queries = plan.most_queries if f"{norm}-queries" in failed else plan.queries
        run(replace(plan, steps=min(2 * plan.steps, 100_000), queries=queries), thorough=True)


def _add_corrupted(outcomes: Outcomes, kinds: Sequence[str], largest: Threat) -> None:
    """A corruption's region is so small that every member is tried."""
    numbers = np.arange(len(outcomes.labels))
    for kind in kinds:
        for severity in range(1, int(largest.epsilon) + 1):
            for rows in batches(outcomes.images):
                changed = np.stack([corrupt(image, kind, severity) for image in outcomes.images[rows]])
                outcomes.add(kind, changed, replace(largest, norm=kind, epsilon=severity), numbers[rows])


def _run_stage(outcomes: Outcomes, stage: PhysicalStage, seen: Predictor, threat: Threat, seed: int) -> None:
    worst = outcomes.worst(threat, [MAIN])
    broken = outcomes.succeeded(worst, threat, surely=True)
    numbers = np.flatnonzero(broken if stage.images == "broken" else ~broken)
    if stage.images == "nearest":
        most = max(round(NEAREST_SHARE * len(worst)), FEWEST_NEAREST)
        numbers = np.sort(numbers[np.argsort(worst.seen_margin.to_numpy()[numbers], kind="stable")[:most]])
    for rows in batches(take(outcomes.images, numbers)) if len(numbers) else ():
        images, labels = outcomes.images[numbers[rows]], outcomes.labels[numbers[rows]]
        made = stage.attack(seen, images, labels, threat, seed=derive_seed(seed, rows.start))
        outcomes.add(stage.name, made, threat, numbers[rows])


def physical_checks(outcomes: Outcomes, threats: Sequence[Threat]) -> Iterator[Verdict]:
    """How many images each further attack breaks that the main one left, at the budget where that is most.

    A corruption has no check, since nothing is searched.
    """
    norm = threats[0].norm
    if isinstance(PHYSICAL[norm], Corruption):
        return
    for attack, (check, called, advice) in CHALLENGES.items():
        if attack == QUERIES and (norm != "patch" or outcomes.black_box):
            continue
        gained = {}
        for threat in threats:
            before, after = outcomes.worst(threat, [MAIN]), outcomes.worst(threat, [MAIN, attack])
            left = before.seen_correct.to_numpy()  # elsewhere, another candidate is only another roll of the dice
            gained[threat.epsilon] = max(before.accuracy[left].sum() - after.accuracy[left].sum(), 0)
        most = max(gained, key=gained.__getitem__)
        where = f" at a side of {most:g}" if norm == "patch" and gained[most] else ""
        evidence = f"{called} breaks {{}} that the main search for a {norm} left{where}"
        yield {"check": f"{norm}-{check}", **counted(gained[most], outcomes, evidence, advice)}
