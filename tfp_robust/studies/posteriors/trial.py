"""All that the study measures on one model in one repeat."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, cached_property, partial
from typing import Any, cast

import numpy as np
import pandas as pd

from tfp_robust import catalog
from tfp_robust.attacks import Threat
from tfp_robust.attacks.apgd import APGD
from tfp_robust.attacks.suite import describe
from tfp_robust.core.arrays import by_batch
from tfp_robust.core.goals import UnderAlarm
from tfp_robust.core.predictor import UNCERTAINTY
from tfp_robust.data import to_unit
from tfp_robust.evaluation import Candidates, Outcomes, craft, evaluate
from tfp_robust.evaluation.calibration import BINS, calibration
from tfp_robust.evaluation.metrics import alarm_rates
from tfp_robust.evaluation.retries import TRIES
from tfp_robust.files import derive_seed, digest
from tfp_robust.perturbations import perturb
from tfp_robust.posteriors.convergence import evidence
from tfp_robust.posteriors.sampled import Sampled
from tfp_robust.runner.repeat import Repeat
from tfp_robust.runner.rows import accuracy_row
from tfp_robust.studies.posteriors.compared import references
from tfp_robust.studies.posteriors.gradients import Gradients
from tfp_robust.studies.posteriors.settings import TRANSFERRED, PosteriorSettings

RECIPE = 1
"""Raise it by hand when a change to the code changes what a record holds."""

STEPS = {"fgsm": 1, "pgd": 10}
"""Of the attacks on the expected gradient."""

GRADIENT_IMAGES = 200
"""The most images on which the draws' gradients are compared."""

Row = dict[str, Any]


class Trial:
    """The model `kind` as it is deployed: with all its saved samples, or with the study's number of fresh draws.

    Finished pieces of work are kept in the folder `parts`.
    """

    def __init__(self, repeat: Repeat, kind: str, parts: str) -> None:
        self.repeat, self.kind, self.parts, self.settings = (
            repeat,
            kind,
            parts,
            cast(PosteriorSettings, repeat.settings),
        )
        self.model, self.plan = repeat.model(kind), self.settings.plan(repeat, kind)
        self.subject = self.model.predictor(draws=1)
        self.deployed = self.subject.with_draws(self.plan.draws)
        self.images, self.labels = to_unit(repeat.attacked.images), repeat.attacked.labels.astype(np.int64)
        self.threats = [Threat(epsilon=epsilon) for epsilon in self.plan.epsilons]
        budgets = (catalog.nearest(self.plan.epsilons, wanted) for wanted in (catalog.SMALL, catalog.HEADLINE))
        self.small, self.headline = (Threat(epsilon=epsilon) for epsilon in budgets)
        self.gradients = Gradients(self.model.network)

    def run(self, progress: Callable[[float], None]) -> dict[str, Any]:
        """The tables of the record."""
        clean, evasions = self._predict(to_unit(self.repeat.scored.pixels), "clean"), self._evasions()
        outcomes = evaluate(
            self.subject,
            self.images,
            self.labels,
            [*self.threats, *evasions],
            plan=self.plan,
            candidates=[*self._transferred(), *self._on_gradient.values(), *self._on_samples],
            retry=self.small if self.model.network.random else None,
            seed=self.plan.seed,
            store=lambda number, make: self._stored(f"part-{number}", make),
            progress=progress,
        )
        alarms = [self._alarm(outcomes, threat, clean) for threat in evasions]
        right = pd.DataFrame({"correct": clean["label"] == self.repeat.scored.labels, "linf": 0.0, "l2": 0.0})
        rows = [*self._rows(outcomes), accuracy_row("clean-test", right), *(row for row, _ in alarms)]
        return {
            "model": self.kind,
            "folder": self.repeat.model_folder(self.kind).name,
            "method": describe(self.plan),
            "draws": outcomes.draws,
            "gradient_draws": self.subject.with_draws(self.plan.gradient_draws).draws(self.images),
            "rows": rows,
            "checks": outcomes.checks + self._converged(),
            "alarm": [rates for _, rates in alarms],
            "diagnostics": [self._diagnostics(clean)],
            "agreement": list(self._agreement()),
            **self._perturbed(),
        }

    def _stored(self, name: str, make: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        return self.repeat.stored(f"{self.parts}/{name}-{digest(self.parts)}.npz", make)  # locks go by the file's name

    def _predict(self, images: Any, purpose: str) -> dict[str, np.ndarray]:
        self.deployed.reseed(derive_seed(self.plan.seed, purpose))
        return self.deployed.predict(images)

    def _evasions(self) -> list[Threat]:
        """The threat of an attacker who knows the alarm, for each score. Validation images set the thresholds."""
        harmless = to_unit(self.repeat.validation.pixels)
        first = self._predict(harmless, "thresholds")
        second = self._predict(harmless, "noise") if self.model.network.random else first
        scores = UNCERTAINTY if self.deployed.draws(self.images) > 1 else ("entropy",)
        goals = (UnderAlarm.calibrated(score, first[score], second[score]) for score in scores)
        return [replace(self.headline, goal=replace(goal, push_on=True)) for goal in goals]

    def _transferred(self) -> Iterator[Candidates]:
        if (point := references(self.kind).point) != self.kind:
            source = self.repeat.source(point, 1)
            yield from (Candidates("transfer", self.repeat.crafted(TRANSFERRED, t, source), t) for t in self.threats)

    @cached_property
    def _on_gradient(self) -> dict[tuple[str, int], Candidates]:
        """FGSM and PGD on the expected gradient, by their numbers of draws. They count towards the worst case."""

        @cache
        def made(name: str, draws: int) -> Candidates:
            attack = partial(self.gradients.attack, threat=self.headline, steps=STEPS[name], draws=draws)

            def make() -> dict[str, Any]:
                seeds = np.arange(len(self.labels)) + self.plan.seed
                return {"images": by_batch(lambda x, y, s: attack(x, y, seed=s[0]), self.images, self.labels, seeds)}

            label = f"{name}-{draws}"
            return Candidates(label, self._stored(label, make)["images"], self.headline, transferred=False)

        most = self.gradients.available
        counts = self.settings.attack_draws[: None if most > 1 else 1]
        return {(name, draws): made(name, min(draws, most)) for name in STEPS for draws in counts}

    @cached_property
    def _on_samples(self) -> list[Candidates]:
        """For HMC: images that go on past the boundary of its samples, so that other samples may fall to them too."""
        if not isinstance(self.model.network, Sampled):
            return []
        attack = partial(craft, APGD(steps=self.plan.steps, stop=False), self.deployed, self.images, self.labels)
        threats = dict.fromkeys([self.small, self.headline])
        return [Candidates("past", attack(t, seed=self.plan.seed).images, t, transferred=False) for t in threats]

    def _rows(self, outcomes: Outcomes) -> Iterator[Row]:
        yield accuracy_row("clean", outcomes.clean)
        yield from (accuracy_row("worst-case", outcomes.worst(threat), threat, self.kind) for threat in self.threats)
        if self.model.network.random:
            retried = outcomes.worst(self.small).assign(correct=outcomes.tries >= TRIES[-1])
            yield accuracy_row("retried", retried, self.small, self.kind)
        for (name, draws), made in self._on_gradient.items():
            yield accuracy_row(name, outcomes.made(made.attack, made.threat), made.threat, self.kind, draws=draws)
        if self._on_samples:
            others = self.model.network.predictor(draws=1, held_out=True)
            judged = evaluate(others, self.images, self.labels, candidates=self._on_samples)
            for made in self._on_samples:
                yield accuracy_row("held-out", judged.worst(made.threat), made.threat, self.kind)

    def _alarm(self, outcomes: Outcomes, threat: Threat, clean: dict[str, np.ndarray]) -> tuple[Row, Row]:
        """The row of the images that are right when clean and never wrong without an alarm, and the alarm's rates."""
        goal, rows, right = cast(UnderAlarm, threat.goal), outcomes.worst(threat), outcomes.clean.correct.to_numpy()
        scores, wrong = rows[goal.score].to_numpy(), ~rows.correct.to_numpy()
        safe = rows.assign(correct=right & (~wrong | (scores > goal.threshold)))
        rates = alarm_rates(scores[right & wrong], clean[goal.score], goal.threshold, int(right.sum()))
        return accuracy_row("guarded", safe, threat, self.kind, score=goal.score), {"score": goal.score, **rates}

    def _converged(self) -> list[Row]:
        if not (found := self.model.facts.get("convergence")):
            return []
        status = "pass" if found["converged"] else "fail"
        return [{"check": "Convergence", "status": status, "images": None, "evidence": evidence(found)}]

    def _diagnostics(self, clean: dict[str, np.ndarray]) -> Row:
        facts, scales = self.model.facts, list(self.model.network.posterior_scales().values())
        self.deployed.reseed(derive_seed(self.plan.seed, "disagreement"))
        said = by_batch(lambda x: np.argmax(self.deployed(x), axis=-1).T, to_unit(self.repeat.scored.pixels))
        pairs = said.shape[1] * (said.shape[1] - 1)
        unlike = np.mean([np.sum(draws[:, None] != draws) for draws in said])
        return {
            **calibration(clean, self.repeat.scored.labels)["calibration"][0],
            "draws": said.shape[1],
            "disagreement": 100 * float(unlike) / pairs if pairs else None,
            "mutual_information": float(clean["mutual_information"].mean()) if pairs else None,
            "scale": float(np.median(np.concatenate(scales))) if scales else None,
            "cpu_seconds": sum(epoch["cpu_seconds"] for epoch in facts["history"]) + facts.get("cpu_seconds", 0),
            **{key: facts.get(key) for key in ("train_images", "prior_precision", "acceptance")},
            **facts.get("convergence", {}),
        }

    def _agreement(self) -> Iterator[Row]:
        if self.gradients.available > 1:
            images, labels = self.images[:GRADIENT_IMAGES], self.labels[:GRADIENT_IMAGES]
            for name, values in self.gradients.agreement(images, labels, self.plan.seed).items():
                yield {"gradient": name, "draws": self.gradients.available, "values": values.round(5).tolist()}

    def _perturbed(self) -> dict[str, list[Row]]:
        """Calibration under each perturbation, and each image's part in its mean over them."""
        figures, parts = [], []
        for name in self.settings.perturbations:
            changed = perturb(self.settings.method(name), self.images, derive_seed(self.plan.seed, name))
            outputs = self._predict(changed, name)
            figures.append({"condition": name, **calibration(outputs, self.labels)["calibration"][0]})
            parts.append(_per_image(outputs, self.labels))
        means = {key: np.mean([part[key] for part in parts], axis=0) for key in ("nll", "ece") if parts}
        by_image = [{"measure": key, "values": values.round(4).tolist()} for key, values in means.items()]
        return {"perturbed": figures, "perturbed_images": by_image}


def _per_image(outputs: dict[str, np.ndarray], labels: np.ndarray) -> dict[str, np.ndarray]:
    """Numbers `[n]` whose means are the NLL and the calibration error, so that two models can be paired."""
    confidence = outputs["probabilities"].astype(float).max(axis=1)
    gaps, bins = confidence - (outputs["label"] == labels), np.minimum((confidence * BINS).astype(int), BINS - 1)
    nll = -outputs["log_probabilities"][np.arange(len(labels)), labels].astype(float)
    return {"nll": nll, "ece": 100 * gaps * np.sign(np.bincount(bins, gaps))[bins]}
