"""`evaluate`: the one judge of every study."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from tfp_robust.attacks.halving import Halving
from tfp_robust.attacks.suite import Stage, confident, suite
from tfp_robust.core.arrays import Array, batches
from tfp_robust.core.attack import Attack
from tfp_robust.core.goals import Goal, UnderAlarm
from tfp_robust.core.plan import Plan
from tfp_robust.core.predictor import Predictor, check_images
from tfp_robust.core.threat import Threat
from tfp_robust.evaluation import checks
from tfp_robust.evaluation.outcomes import Outcomes, PixelOutcomes
from tfp_robust.files import derive_seed

TOGETHER = 32
"""The fewest images that the suite takes on at once, so that it has some to choose among."""

MAX_QUERIES = 5000
"""The most to which doubt raises the queries of the gradient-free attack."""


@dataclass(frozen=True)
class Candidates:
    """Adversarial copies of all the images, made elsewhere under `threat`."""

    attack: str
    images: Array
    threat: Threat
    transferred: bool = True  # made on another model, so it should not beat the attacks on this one


def evaluate(
    model: Predictor,
    images: Array,
    labels: np.ndarray,
    threats: Iterable[Threat] = (),
    *,
    plan: Plan | None = None,
    attacks: Mapping[str, Attack] | None = None,
    candidates: Iterable[Candidates] = (),
    keep: Threat | None = None,
    seed: int = 0,
    progress: Callable[[float], None] = lambda share: None,
) -> Outcomes:
    """Judge a model: hold each candidate to its threat, choose on some draws, and count on others.

    Args:
        model: what is judged.
        images: float32 `[n, height, width, channels]` in [0, 1].
        labels: the true classes `[n]`, or a segmenter's masks `[n, height, width]` with -1 for void.
        threats: under which the model is attacked.
        plan: the draws and the effort of the suite and its checks. Without one, neither runs, and the model is
            judged with the draws that it has.
        attacks: further attacks by name, each to run under every threat.
        candidates: adversarial images that exist already.
        keep: the threat under which each image's most harmful candidate is kept, in memory.
        seed: of the draws and of the attacks' noise.
        progress: is told the share of the work that is done.
    """
    check_images(images)
    labels = labels.astype(np.int64)
    deployed, attacked = (
        (model.with_draws(plan.draws), model.with_draws(plan.gradient_draws)) if plan else (model, model)
    )
    deployed.reseed(seed)
    outcomes = (PixelOutcomes if labels.ndim > 1 else Outcomes)(deployed.exact, images, labels, keep)
    transferred = set()
    for given in candidates:
        outcomes.add(given.attack, given.images, given.threat)
        if given.transferred:
            transferred.add(given.attack)
    errors, evasions = _families(threats, labels)
    for name, attack in (attacks or {}).items():
        for family in errors:
            _run_attack(outcomes, name, attack, attacked, family, seed)
    if plan is None:
        return outcomes

    def run_suite(families: list[list[Threat]], plan: Plan, *, again: bool = False) -> None:
        stages = [stage for family in families for stage in suite(model, family, plan, images, thorough=again)]
        for done, stage in enumerate(stages, 1):
            _run_stage(outcomes, stage, derive_seed(seed, again, done))
            progress(done / len(stages))

    run_suite(errors, plan)
    outcomes.checks = checks.check(outcomes, attacked, errors, transferred)
    if doubts := checks.doubts(outcomes, errors):
        more = plan.queries if doubts <= checks.ABOUT_EFFORT else max(min(10 * plan.queries, MAX_QUERIES), plan.queries)
        run_suite(errors, _raised(plan, more), again=True)
        outcomes.checks = checks.check(outcomes, attacked, errors, transferred)
    for threat in {replace(family[-1], goal=Goal()) for family in evasions}:
        _run_stage(outcomes, confident(model, threat, plan), derive_seed(seed, "confident"))
    run_suite(evasions, plan)
    return outcomes


def _raised(plan: Plan, queries: int) -> Plan:
    return replace(
        plan, steps=min(2 * plan.steps, 100_000), gradient_draws=min(2 * plan.gradient_draws, 500), queries=queries
    )


def _families(threats: Iterable[Threat], labels: np.ndarray) -> tuple[list[list[Threat]], list[list[Threat]]]:
    """The threats of each region and goal, by rising budget: those that want errors, and those that evade an alarm."""
    found: dict[object, set[Threat]] = {}
    for threat in (threat.on(labels) for threat in threats):
        found.setdefault((threat.norm, threat.goal), set()).add(threat)
    families = [sorted(family, key=lambda threat: threat.epsilon) for family in found.values()]
    evasions = [family for family in families if isinstance(family[0].goal, UnderAlarm)]
    return [family for family in families if family not in evasions], evasions


def _run_attack(
    outcomes: Outcomes, name: str, attack: Attack, predictor: Predictor, threats: Sequence[Threat], seed: int
) -> None:
    """From the smallest budget up. A deterministic classifier's image leaves once it is broken."""
    images, labels = outcomes.images, outcomes.labels
    final = labels.ndim == 1 and not outcomes.predictor.varies(images)
    for batch in batches(images):
        numbers = np.arange(len(labels))[batch]
        left = numbers[outcomes.clean.correct[batch]] if final else numbers
        for threat in threats:
            if len(left):
                own_seed = derive_seed(seed, name, batch.start, threat.epsilon)
                predictor.reseed(own_seed)
                made = attack.verdict(predictor, images[left], labels[left], threat, seed=own_seed)
                rows = outcomes.add(name, np.asarray(made, np.float32), threat, left)
                left = left[rows.correct] if final else left


def _levels(outcomes: Outcomes, stage: Stage) -> np.ndarray:
    """The place among the stage's threats at which each image starts, or -1."""
    threats = stage.threats
    if stage.every_budget:
        return np.full(len(outcomes.labels), len(threats) - 1)
    if isinstance(threats[0].goal, UnderAlarm):  # where no error is known, a quiet one is out of reach
        fooled = ~outcomes.worst(threats[-1]).seen_correct.to_numpy() & outcomes.clean.correct.to_numpy()
        return np.where(fooled, outcomes.standing(threats), -1)
    return outcomes.standing(threats, [stage.name, *stage.after]) - stage.lower


def _run_stage(outcomes: Outcomes, stage: Stage, seed: int) -> None:
    images, labels, levels = outcomes.images, outcomes.labels, _levels(outcomes, stage)
    waiting, size = np.flatnonzero(levels >= 0), max(batches(images)[0].stop, TOGETHER)
    for numbers in (waiting[first : first + size] for first in range(0, len(waiting), size)):

        def submit(rows: np.ndarray, made: np.ndarray, threat: Threat, numbers: np.ndarray = numbers) -> np.ndarray:
            return (
                outcomes.succeeded(outcomes.add(stage.name, made, threat, numbers[rows]), threat) | stage.every_budget
            )

        own_seed = derive_seed(seed, int(numbers[0]))
        for place, each in enumerate(stage.schedule.rounds):
            each.predictor.reseed(own_seed + place)
        Halving(
            stage.schedule, images[numbers], labels[numbers], stage.threats, levels[numbers], submit, own_seed
        ).run()
