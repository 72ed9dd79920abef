"""One model, with or without a defense, against attackers who know nothing, its weights, or everything."""

from collections.abc import Callable
from typing import Any, cast

import numpy as np
import pandas as pd

from tfp_robust import catalog
from tfp_robust.adapters.target import as_predictor
from tfp_robust.attacks import APGD, MinimalAttack, Threat
from tfp_robust.attacks.objectives import MeanLogits
from tfp_robust.core.arrays import Array
from tfp_robust.core.threat import distance
from tfp_robust.data import to_unit
from tfp_robust.defenses.resize_pad import under_patterns
from tfp_robust.evaluation import attacking, checks
from tfp_robust.evaluation.attacking import Target
from tfp_robust.evaluation.ledger import Ledger
from tfp_robust.report.examined import pack
from tfp_robust.runner.repeat import Repeat, View
from tfp_robust.runner.settings import DirectSettings
from tfp_robust.studies.audit.examination import row

RECIPE = 1
"""Raise it by hand when a change to the code changes what this study gives."""

AGAINST_PATTERNS = ("fgsm", "cw", "deepfool")


class Trial:
    """Every attack on one subject goes into one ledger, so whatever lies within a budget counts for the worst case."""

    def __init__(self, repeat: Repeat, name: str) -> None:
        self.repeat, self.name, self.subject = repeat, name, catalog.subject(name)
        self.settings = cast(DirectSettings, repeat.settings)
        self.plan = self.settings.plan(repeat, self.subject.kind)
        self.ladder = attacking.ladders(self.plan)["linf"]
        self.images, self.labels = to_unit(repeat.attacked.pixels), repeat.attacked.labels
        self.target = self._target()
        self.target.deployed.reseed(repeat.seed("judge", name))
        self.ledger = Ledger(self.target.deployed, self.images, self.labels)
        self.sizes = distance(self.images, np.zeros((len(self.labels), 1, 1, 1), np.float32), "l2")
        self.rows: list[dict[str, Any]] = []

    def _target(self) -> Target:
        subject, network = self.subject, self.repeat.model(self.subject.kind).network
        if subject.variant:
            return Target.of(network.predictor(draws=1, **subject.variant), self.plan, self.images)
        model = self.settings.method(subject.defense).wrap(network) if subject.defense else network
        return Target.of(as_predictor(model, self.images, self.labels), self.plan, self.images)

    def _enter(self, name: str, images: Array, threat: Threat) -> pd.DataFrame:
        self.target.deployed.reseed(self.repeat.seed("judge", self.name, name, threat))
        return self.ledger.enter(name, None, images, threat)

    def _cases(self, attacks: tuple[str, ...]) -> list[tuple[str, Threat]]:
        minimal = {attack: isinstance(self.settings.method(attack), MinimalAttack) for attack in attacks}
        return [(a, threat) for a in attacks for threat in ([attacking.UNBOUNDED] if minimal[a] else self.ladder)]

    def _add(self, condition: str, entries: pd.DataFrame, threat: Threat, source: str, **more: Any) -> None:
        broken = self.ledger.clean.correct.to_numpy() & ~entries.correct.to_numpy() & (self.sizes > 0)
        relative = float(np.median(entries.l2.to_numpy()[broken] / self.sizes[broken])) if broken.any() else None
        budget = {"epsilon": None} if threat is attacking.UNBOUNDED else {}
        self.rows.append(row(condition, entries, threat, source) | budget | {"relative_l2": relative, **more})

    def _attackers(self) -> dict[str, tuple[str, View]]:
        """For each level of knowledge, the name of what is attacked, and its view."""
        subject, draws = self.subject, self.plan.gradient_draws
        defense = subject.defense and self.settings.method(subject.defense)
        whole: View = self.target.attacked, subject.kind, subject.defense, defense, subject.variant, draws
        grey: tuple[str, View]
        if subject.defense:
            grey = subject.kind, (self.target.bare, subject.kind, None, None, {}, draws)
        elif subject.kind.startswith(catalog.COLOR_ENSEMBLE):
            variant = subject.variant | {"denoise": False, "crop": False}
            networks = self.repeat.model(subject.kind).network.predictor(draws=1, **variant)
            grey = f"{subject.kind}-networks", (networks, subject.kind, variant)
        else:
            grey = self.name, whole
        black = catalog.CONTROL, (self.repeat.predictor(catalog.CONTROL), catalog.CONTROL)
        return {"black-box": black, "grey-box": grey, "white-box": (self.name, whole)}

    def run(self, update: Callable[[float], None]) -> dict[str, Any]:
        ledger, scored, attackers = self.ledger, self.repeat.scored, self._attackers()
        right = self.target.deployed.predict(to_unit(scored.pixels), "label")["label"] == scored.labels
        whole = {"condition": "clean-test", "n": len(right), "accuracy": 100 * right.mean(), "correct": pack(right)}
        self.rows += [row("clean", ledger.clean), whole]
        transferred = []
        for knowledge, (source, view) in attackers.items():
            strong = catalog.TRANSFERRED * (knowledge != "white-box")
            for attack, threat in self._cases(
                tuple(dict.fromkeys(strong + self.settings.attacks * self.subject.tabled))
            ):
                entries = self._enter(f"{knowledge} {attack}", self.repeat.crafted(attack, threat, *view), threat)
                self._add(attack, entries, threat, source, knowledge=knowledge)
            entered = [f"{knowledge} {attack}" for attack in strong]
            transferred += entered * (source != self.name)
            for threat in self.ladder if strong else ():
                self._add("transfer", ledger.worst(threat, entered), threat, source, knowledge=knowledge)
        if self.name == catalog.PATTERNED:
            self._patterns(attackers["grey-box"][1])
        self.target.deployed.reseed(self.repeat.seed("judge", self.name, "direct"))
        descents = list(attacking.descents(self.target, self.plan, len(self.repeat.data.classes)))
        if len(self.target.attacked(self.images[:1])) > 1:
            on_mean = APGD(steps=self.plan.steps, objective=MeanLogits())
            descents.insert(0, attacking.Descent("apgd-mean", on_mean, self.target.attacked, self.ladder))
        for done, descent in enumerate(descents, 1):
            descent.run(ledger, self.plan.seed)
            update(done / len(descents))
        for threat in self.ladder:
            self._add("worst-case", ledger.worst(threat), threat, self.name, knowledge="white-box")
        verdicts = checks.check(self.target, ledger, {"linf": self.ladder}, transferred)
        return {"model": self.name, "rows": self.rows, "checks": verdicts}

    def _patterns(self, vanilla: View) -> None:
        """The experiments of Xie et al. `source_accuracy` is that of what the attacker aimed at."""
        side, bare, kind = self.images.shape[1], self.target.bare, self.subject.kind
        typical = self.settings.method("resize-pad").typical(side)
        corner, *others = [(side - 1, top, left) for top in (0, 1) for left in (0, 1)]
        aims = {"single-pattern": typical[:1], "ensemble-pattern": typical, "one-pixel": [corner]}
        views = {"vanilla": vanilla} | {k: (under_patterns(bare, aim), kind, aim) for k, aim in aims.items()}
        shifted = [Ledger(under_patterns(bare, [other]), self.images, self.labels) for other in others]
        unshrunk, everyone = Ledger(bare, self.images, self.labels), np.arange(len(self.labels))
        for knowledge, view in views.items():
            for attack, threat in self._cases(tuple(a for a in self.settings.attacks if a in AGAINST_PATTERNS)):
                made = self.repeat.crafted(attack, threat, *view)
                more = {"source_accuracy": 100 * np.mean(view[0].predict(made, "label")["label"] == self.labels)}
                if knowledge == "one-pixel":  # each image is judged in one of the three other corners
                    corners = pd.concat(ledger.judge(everyone, made).iloc[i::3] for i, ledger in enumerate(shifted))
                    found = {"padding": corners.sort_index(), "resizing": unshrunk.judge(everyone, made)}
                    for change, entries in found.items():
                        self._add(
                            attack, entries, threat, f"{kind}+{knowledge}", knowledge=f"{knowledge}-{change}", **more
                        )
                else:
                    entries = self._enter(f"{knowledge} {attack}", made, threat)
                    source = kind if knowledge == "vanilla" else f"{kind}+{knowledge}"
                    self._add(attack, entries, threat, source, knowledge=knowledge, **more)
