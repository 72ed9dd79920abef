"""The audit of one model, from its predictor to its record."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from threading import Event
from typing import Any, cast

import numpy as np
import pandas as pd

from tfp_robust import catalog
from tfp_robust.attacks import Attack, Threat
from tfp_robust.attacks.suite import REPORTED, describe
from tfp_robust.core.arrays import Array
from tfp_robust.core.goals import Goal, UnderAlarm
from tfp_robust.core.plan import Plan
from tfp_robust.core.predictor import UNCERTAINTY, Predictor
from tfp_robust.evaluation import Candidates, Outcomes, evaluate
from tfp_robust.evaluation.calibration import calibration
from tfp_robust.evaluation.judging import Store
from tfp_robust.evaluation.metrics import alarm_rates
from tfp_robust.evaluation.retries import TRIES
from tfp_robust.evaluation.threads import in_background, thread_count
from tfp_robust.files import derive_seed, digest_arrays
from tfp_robust.perturbations import perturb
from tfp_robust.runner.rows import accuracy_row
from tfp_robust.studies.audit import by_image
from tfp_robust.studies.audit.targets import Scope
from tfp_robust.studies.audit.threat_examination import examine_threats
from tfp_robust.studies.audit.threat_record import Labelled, ThreatRecord
from tfp_robust.studies.audit.threat_settings import Threats

RECIPE = 3
"""Raise it by hand when a change to the code changes what an audit gives."""

STRENGTHS = (0.25, 0.5, 1.0, 2.0, 4.0)

PER_CLASS = 128
"""The most test images that are read for a class with a target or a sticker."""

Perturbed = dict[tuple[str, float], pd.DataFrame]
"""The judge's rows for each perturbation and strength."""


@dataclass(frozen=True)
class Evidence:
    """The images of an audit, as float32 in [0, 1] and as the model takes them, and what is done to them."""

    images: Array  # attacked and perturbed
    labels: np.ndarray
    ids: Sequence[str | int]  # each image's name in the data, or its place in the caller's array
    scored: tuple[Array, np.ndarray]  # clean images and labels, for calibration and false alarms
    validation: Array | None  # other clean images, to set the alarm's thresholds; or `scored` sets them
    source: str | None = None  # the model that transferred attacks are made on
    transfers: Mapping[str, Callable[[Threat], Array]] = field(default_factory=dict)  # each gives attacked images
    perturbations: Mapping[str, Any] = field(default_factory=dict)
    attacks: Mapping[str, Attack] = field(default_factory=dict)  # run on the model itself, beside the suite
    sheet: bool = False  # whether the record holds a few clean and adversarial pairs
    files: bool = False  # and a PNG file of every broken image
    scope: Scope | None = None  # the patches, targets, shadows and corruptions to try
    test: tuple[np.ndarray, Callable[[np.ndarray], Array]] | None = None  # all test labels, and a reader of their rows

    @property
    def known_labels(self) -> np.ndarray:
        """Those of all images that `of_classes` can choose from."""
        return self.test[0] if self.test else self.scored[1]

    def of_classes(self, classes: Sequence[int]) -> Labelled:
        """Images that include these classes. A sample of the test images would hold too few of any one."""
        if not self.test:
            return self.scored
        labels, read = self.test
        rows = np.concatenate([np.flatnonzero(labels == each)[:PER_CLASS] for each in dict.fromkeys(classes)])
        return read(rows), labels[rows]


def attack(
    model: Predictor,
    evidence: Evidence,
    plan: Plan,
    progress: Callable[[float], None] = lambda share: None,
    store: Store = lambda number, make: make(),
) -> tuple[Outcomes, dict[str, np.ndarray], list[Threat]]:
    """The model's outcomes under attack, its clean predictions, and the threats of an attacker who knows each alarm.

    `progress` and `store` are those of `evaluate`.
    """
    deployed, headline = model.with_draws(plan.draws), Threat(epsilon=catalog.nearest(plan.epsilons, catalog.HEADLINE))
    deployed.reseed(derive_seed(plan.seed, "clean"))
    clean, (linf, l2) = deployed.predict(evidence.scored[0]), _threats(plan)
    evasions = [replace(headline, goal=goal) for goal in _alarms(deployed, evidence, clean)]
    outcomes = evaluate(
        model,
        evidence.images,
        evidence.labels,
        [*linf, *l2, *evasions],
        plan=plan,
        attacks=evidence.attacks,
        candidates=_transferred(evidence, linf, [] if model.facts.gradients else l2),
        retry=headline if deployed.varies(evidence.images) else None,
        keep=[*linf, *l2] if evidence.files else by_image.shown(linf) if evidence.sheet else [],
        keep_first=None if evidence.files else by_image.shown_among(evidence.images),
        seed=plan.seed,
        store=store,
        progress=progress,
    )
    return outcomes, clean, evasions


def _transferred(evidence: Evidence, linf: list[Threat], l2: list[Threat]) -> Iterator[Candidates]:
    """One set at a time. The default attacks also run under `l2`, where they may be a black-box model's strongest."""
    for name, make in evidence.transfers.items():
        for threat in [*linf, *l2] if name in catalog.TRANSFERRED else linf:
            yield Candidates(name, make(threat), threat)


def _threats(plan: Plan) -> tuple[list[Threat], list[Threat]]:
    return [Threat(epsilon=e) for e in plan.epsilons], [Threat(epsilon=e, norm="l2") for e in plan.l2_epsilons]


def examine(
    name: str,
    model: Predictor,
    evidence: Evidence,
    plan: Plan,
    progress: Callable[[float], None] = lambda share: None,
    store: Store = lambda number, make: make(),
) -> dict[str, Any]:
    """The tables of the record of the model called `name`. The other arguments are those of `attack`."""
    first = 0.5 if evidence.scope and evidence.scope.threats != Threats() else 1.0  # of the work, about
    deployed = model.with_draws(plan.draws).fork(derive_seed(plan.seed, "perturbations"))
    # Other attacks than the suite's may set a global seed, which is not safe beside a second thread.
    threads = 1 if evidence.transfers or evidence.attacks else thread_count(deployed, evidence.images)
    with in_background(partial(_perturbed, deployed, evidence, plan), threads) as result:
        outcomes, clean, evasions = attack(model, evidence, plan, lambda share: progress(first * share), store)
        perturbed = result()
    images, (linf, l2), headline = evidence.images, _threats(plan), replace(evasions[0], goal=Goal())
    rows = [accuracy_row("clean", outcomes.clean)]
    rows += [accuracy_row(kind, found, strength=strength) for (kind, strength), found in perturbed.items()]
    rows += _transferred_rows(outcomes, evidence, linf)
    families = [threats for threats in (linf, l2) if threats]
    rows += [row for threats in families for row in _direct_rows(name, outcomes, evidence, threats)]
    for tries in TRIES if outcomes.predictor.varies(images) else ():
        retried = outcomes.worst(headline).assign(correct=outcomes.tries >= tries)
        rows.append(accuracy_row(f"worst-case-{tries}-tries", retried, headline, name))
    record: dict[str, Any] = {
        "model": name,
        "fingerprints": {"model": model.facts.fingerprint, "images": digest_arrays(images, evidence.labels)},
        "black_box": outcomes.black_box,
        "method": describe(plan, black_box=outcomes.black_box),
        "shape": list(images.shape[1:]),
        "draws": outcomes.draws,
        "gradient_draws": model.with_draws(plan.gradient_draws).draws(images),
        "held_out": evidence.validation is not None,
        "rows": rows,
        "checks": outcomes.checks,
        "alarm": list(_alarm_rows(outcomes, evidence, perturbed, linf, evasions, clean)),
        **calibration(clean, evidence.scored[1]),
        "images": by_image.columns(outcomes, evidence.ids, families),
    }
    if evidence.sheet:
        record["pairs"] = list(by_image.pairs(outcomes, by_image.shown(linf)))
    if evidence.files:
        record["files"] = [file for threats in families for file in by_image.files(outcomes, threats, plan)]
    if evidence.scope and first < 1:
        goals = [cast(UnderAlarm, threat.goal) for threat in evasions]
        further = ThreatRecord(name, model, plan, store, [(goal, clean[goal.score]) for goal in goals], evidence.files)
        shown = (images, evidence.labels), evidence.scored, evidence.of_classes
        examine_threats(further, evidence.scope, *shown, lambda share: progress(first + (1 - first) * share))
        record |= {key: [*record.get(key, ()), *table] for key, table in further.tables.items()}
        record |= {"images": record["images"] | further.columns, "shown_classes": list(evidence.scope.names)}
    return record


def _perturbed(deployed: Predictor, evidence: Evidence, plan: Plan, stopped: Event) -> Perturbed:
    images, outcomes = evidence.images, Outcomes(deployed, evidence.images, evidence.labels)
    return {
        (kind, strength): outcomes.judge(perturb(method.scaled(strength), images, derive_seed(plan.seed, kind)))
        for kind, method in evidence.perturbations.items()
        for strength in STRENGTHS
        if not stopped.is_set()
    }


def _alarms(deployed: Predictor, evidence: Evidence, clean: dict[str, np.ndarray]) -> list[UnderAlarm]:
    """One for each score of uncertainty. A single draw has only an entropy."""
    harmless = evidence.scored[0] if evidence.validation is None else evidence.validation
    first = clean if evidence.validation is None else deployed.predict(harmless)
    second = deployed.predict(harmless) if deployed.varies(evidence.images) else first
    scores = UNCERTAINTY if deployed.draws(harmless) > 1 else ("entropy",)
    return [replace(UnderAlarm.calibrated(score, first[score], second[score]), push_on=True) for score in scores]


def _transferred_rows(outcomes: Outcomes, evidence: Evidence, threats: list[Threat]) -> Iterator[dict[str, Any]]:
    for method in evidence.transfers:
        yield from (accuracy_row(method, outcomes.made(method, t), t, evidence.source) for t in threats)
    if evidence.transfers:
        yield from (
            accuracy_row("transfer", outcomes.worst(t, evidence.transfers), t, evidence.source) for t in threats
        )


def _direct_rows(name: str, outcomes: Outcomes, evidence: Evidence, threats: list[Threat]) -> Iterator[dict[str, Any]]:
    norm = threats[0].norm
    ran = set(outcomes.rows.attack) if outcomes.black_box else REPORTED
    for method in (*(method for method in REPORTED if method in ran), *evidence.attacks):
        yield from (accuracy_row(catalog.in_norm(method, norm), outcomes.worst(t, [method]), t, name) for t in threats)
    worst = catalog.in_norm("worst-case", norm)
    yield accuracy_row(worst, outcomes.clean, Threat(epsilon=0.0, norm=norm), name)
    yield from (accuracy_row(worst, outcomes.worst(threat), threat, name) for threat in threats)


def _alarm_rows(
    outcomes: Outcomes,
    evidence: Evidence,
    perturbed: Perturbed,
    threats: list[Threat],
    evasions: list[Threat],
    clean: dict[str, np.ndarray],
) -> Iterator[dict[str, Any]]:
    """Positives are changed images that are wrong where the clean one was right. Negatives are the `clean` images."""
    cases: dict[tuple[str, float | None], pd.DataFrame] = {}
    if perturbed:
        cases["perturbations", None] = pd.concat(perturbed.values())
    for kind in evidence.perturbations:
        cases[kind, None] = pd.concat([perturbed[kind, strength] for strength in STRENGTHS])
    for threat in threats if evidence.transfers else ():
        cases["transfer", threat.epsilon] = outcomes.worst(threat, evidence.transfers)
    for threat in evasions:
        goal: Any = threat.goal
        cases["direct", threat.epsilon] = outcomes.made("confident", threat)
        cases["adaptive", threat.epsilon] = outcomes.worst(threat)
        for (condition, epsilon), rows in cases.items():
            tried = rows[outcomes.clean.correct.to_numpy()[rows.image]]
            rates = alarm_rates(
                tried[goal.score][~tried.correct].to_numpy(), clean[goal.score], goal.threshold, len(tried)
            )
            yield {"condition": condition, "epsilon": epsilon, "score": goal.score, **rates}
