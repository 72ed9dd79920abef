"""`evaluate`: the one judge of every study."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tfp_robust.attacks.suite import Stage, confident, suite
from tfp_robust.core.arrays import Array, batches
from tfp_robust.core.attack import Attack
from tfp_robust.core.goals import Goal, Targeted, UnderAlarm
from tfp_robust.core.plan import Plan
from tfp_robust.core.predictor import Predictor, check_images
from tfp_robust.core.threat import Threat
from tfp_robust.evaluation import checks
from tfp_robust.evaluation.outcomes import Arrays, Outcomes, PixelOutcomes, TargetOutcomes
from tfp_robust.evaluation.physical import physical_checks, run_physical
from tfp_robust.evaluation.retries import tries_survived
from tfp_robust.evaluation.stages import run_attack, run_stages
from tfp_robust.files import derive_seed

FEWEST_TOGETHER = 32
"""The fewest images in a part, however large they are, so that the suite has some to choose among."""

FIRST_PASS = 0.9
"""About the share of a part's time that the suite takes before the attacks on an alarm."""


@dataclass(frozen=True)
class Candidates:
    """Adversarial copies of all the images, made elsewhere under `threat`."""

    attack: str
    images: Array
    threat: Threat
    transferred: bool = True  # made on another model, so it should not beat the attacks on this one


Store = Callable[[int, Callable[[], Arrays]], Arrays | None]
"""Gives the result of a part, by its number: one that it has kept, or what the function makes, or None to skip it."""


def evaluate(
    model: Predictor,
    images: Array,
    labels: np.ndarray,
    threats: Iterable[Threat] = (),
    *,
    plan: Plan | None = None,
    attacks: Mapping[str, Attack] | None = None,
    candidates: Iterable[Candidates] = (),
    keep: Iterable[Threat] = (),
    keep_first: int | None = None,
    retry: Threat | None = None,
    seed: int = 0,
    store: Store = lambda number, make: make(),
    progress: Callable[[float], None] = lambda share: None,
) -> Outcomes:
    """Judge a model: hold each candidate to its threat, choose on some draws, and count on others.

    Args:
        model: what is judged.
        images: float32 `[n, height, width, channels]` in [0, 1].
        labels: the true classes `[n]`, or a segmenter's masks `[n, height, width]` with -1 for void. If the
            threats' goal is `Targeted`, they are the classes that the attacker wants.
        threats: under which the model is attacked.
        plan: the draws and the effort of the suite and its checks. Without one, neither runs, and the model is
            judged with the draws that it has.
        attacks: further attacks by name, each to run under every threat.
        candidates: adversarial images that exist already.
        keep: the threats under which each image's most harmful candidate is kept, for `Outcomes.kept`.
        keep_first: how many of the images that is done for, if not for all.
        retry: the threat under which each image's most harmful candidate is submitted again and again.
        seed: of the draws and of the attacks' noise.
        store: keeps the result of each of the images' `parts`, so that a classifier's evaluation can resume.
        progress: is told the share of the work that is done.
    """
    check_images(images)
    labels, deployed = labels.astype(np.int64), model.with_draws(plan.draws) if plan else model
    deployed.reseed(seed)
    keep = {*keep, retry} if retry else set(keep)
    threats = list(threats)
    outcomes = _kind_of_outcomes(threats, labels)(deployed.exact, images, labels, keep)
    transferred = set()
    for made in candidates:
        outcomes.add(made.attack, made.images, made.threat)
        if made.transferred:
            transferred.add(made.attack)
    errors, evasions = _families(threats, labels)
    if not errors or not (plan or attacks or retry):
        return outcomes
    attacker = _Attacker(model, plan, errors, evasions, attacks or {}, transferred, retry)
    given = outcomes.part(slice(0, len(labels)))
    for number, part in enumerate(every := parts(images)):

        def update(share: float, number: int = number) -> None:
            progress((number + share) / len(every))

        work = partial(attacker.run, given.part(part), derive_seed(seed, number), update)
        if (found := store(number, work)) is not None:
            outcomes.join(part, found)
        if keep_first is not None:
            outcomes.forget(keep_first)
    if plan:
        deployed.reseed(derive_seed(seed, "checks"))
        outcomes.checks = checks.of_model(outcomes)
        outcomes.checks += checks.of_attacks(outcomes, attacker.seen, attacker.balls, transferred)
        outcomes.checks += [verdict for family in attacker.physical for verdict in physical_checks(outcomes, family)]
    return outcomes


def _kind_of_outcomes(threats: list[Threat], labels: np.ndarray) -> type[Outcomes]:
    """What the labels mean. Threats that cannot go with them are refused."""
    targeted = {isinstance(threat.goal, Targeted) for threat in threats}
    if len(targeted) > 1:
        raise ValueError("the labels are either true classes or targets, so evaluate targeted threats on their own")
    for threat in threats:
        if threat.physical and isinstance(threat.goal, UnderAlarm):
            raise ValueError(f"no attack under a {threat.norm} knows an alarm")
        if labels.ndim > 1 and (threat.physical or True in targeted):
            raise ValueError("physical and targeted threats are for classifiers, and these labels are masks")
    return PixelOutcomes if labels.ndim > 1 else TargetOutcomes if True in targeted else Outcomes


def parts(images: Array) -> list[slice]:
    """The images that are attacked together. Each part is a piece of work of its own."""
    size = max(batches(images)[0].stop, FEWEST_TOGETHER)
    return [slice(first, min(first + size, len(images))) for first in range(0, len(images), size)]


@dataclass(frozen=True)
class _Attacker:
    """All that is done to each part of the images."""

    model: Predictor
    plan: Plan | None
    errors: list[list[Threat]]
    evasions: list[list[Threat]]
    attacks: Mapping[str, Attack]
    transferred: set[str]
    retry: Threat | None

    @property
    def seen(self) -> Predictor:
        return self.model.with_draws(self.plan.gradient_draws) if self.plan else self.model

    @property
    def balls(self) -> list[list[Threat]]:
        return [family for family in self.errors if not family[0].physical]

    @property
    def physical(self) -> list[list[Threat]]:
        return [family for family in self.errors if family[0].physical]

    def run(self, outcomes: Outcomes, seed: int, progress: Callable[[float], None]) -> Arrays:
        known = len(outcomes.rows)
        outcomes.predictor.reseed(seed)
        for name, attack in self.attacks.items():
            for family in self.errors:
                run_attack(outcomes, name, attack, self.seen, family, seed)
        if self.plan:
            if self.balls:
                self._suite(outcomes, self.plan, seed, progress)
            for family in self.physical:
                run_physical(outcomes, self.model, family, self.plan, seed)
            progress(1.0)
        if self.retry:
            outcomes.tries = tries_survived(outcomes, self.retry)
        return outcomes.since(known)

    def _suite(self, outcomes: Outcomes, plan: Plan, seed: int, progress: Callable[[float], None]) -> None:
        def stages(families: list[list[Threat]], plan: Plan, *, thorough: bool = False) -> list[Stage]:
            made = partial(suite, self.model, plan=plan, images=outcomes.images, thorough=thorough)
            return [stage for family in families for stage in made(family, tests_effort=family is families[0])]

        def run(name: str, stages: list[Stage], start: float, end: float) -> None:
            run_stages(outcomes, stages, derive_seed(seed, name), lambda share: progress(start + share * (end - start)))

        alarmed = dict.fromkeys(replace(family[-1], goal=Goal()) for family in self.evasions)
        run("first", [*stages(self.balls, plan), *(confident(self.model, t, plan) for t in alarmed)], 0, FIRST_PASS)
        if doubts := checks.doubts(outcomes, self.balls, self.transferred):
            run("thorough", stages(self.balls, _raised(plan, doubts), thorough=True), FIRST_PASS, FIRST_PASS)
        run("evasions", stages(self.evasions, plan), FIRST_PASS, 1)


def _raised(plan: Plan, doubts: set[str]) -> Plan:
    """Twice the steps and draws, and the most queries unless the doubts are about effort alone."""
    queries = plan.queries if doubts <= checks.ABOUT_EFFORT else plan.most_queries
    steps, draws = min(2 * plan.steps, 100_000), min(2 * plan.gradient_draws, 500)
    return replace(plan, steps=steps, gradient_draws=draws, queries=queries)


def _families(threats: Iterable[Threat], labels: np.ndarray) -> tuple[list[list[Threat]], list[list[Threat]]]:
    """The threats of each region and goal, by rising budget: those that want errors, and those that evade an alarm."""
    found: dict[object, set[Threat]] = {}
    for threat in (threat.on(labels) for threat in threats):
        found.setdefault((threat.norm, threat.goal), set()).add(threat)
    families = [sorted(family, key=lambda threat: threat.epsilon) for family in found.values()]
    evasions = [family for family in families if isinstance(family[0].goal, UnderAlarm)]
    return [family for family in families if family not in evasions], evasions
