"""One model, with or without a defense, against attackers who know nothing, its weights, or everything."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, cast

import numpy as np
import pandas as pd

from tfp_robust import catalog
from tfp_robust.attacks import MinimalAttack, Threat
from tfp_robust.attacks.suite import describe
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.threat import UNBOUNDED, distance
from tfp_robust.data import to_unit
from tfp_robust.defenses.resize_pad import under_patterns
from tfp_robust.evaluation import Candidates, Outcomes, evaluate
from tfp_robust.runner.repeat import Repeat, Source
from tfp_robust.runner.rows import accuracy_row
from tfp_robust.runner.settings import DirectSettings
from tfp_robust.studies.defenses.subjects import PATTERNED, subject_of

RECIPE = 2
"""Raise it by hand when a change to the code changes what this study gives."""

AGAINST_PATTERNS = ("fgsm", "cw", "deepfool")
KNOWING = "white-box"


@dataclass(frozen=True)
class Attacker:
    """Someone with that `knowledge`, who makes `attacks` on a `source` which the tables call `name`."""

    knowledge: str
    name: str
    source: Source
    attacks: tuple[str, ...]


class Trial:
    """All attacks on the subject `name` meet one judge, so whatever is within a budget counts for the worst case."""

    def __init__(self, repeat: Repeat, name: str) -> None:
        self.repeat, self.name, self.subject = repeat, name, subject_of(name)
        self.settings = cast(DirectSettings, repeat.settings)
        self.plan = self.settings.plan(repeat, self.subject.kind)
        self.threats = [Threat(epsilon=epsilon) for epsilon in self.plan.epsilons]
        self.images, self.labels = to_unit(repeat.attacked.pixels), repeat.attacked.labels
        self.sizes = distance(self.images, np.zeros((len(self.labels), 1, 1, 1), np.float32), "l2")

    def run(self, update: Callable[[float], None]) -> dict[str, Any]:
        """The tables of the subject's record."""
        subject, scored, attackers = self.subject, self.repeat.scored, self._attackers()
        model = self.repeat.source(subject.kind, 1, subject.defense, **subject.variant).predictor
        candidates = (
            Candidates(
                f"{who.knowledge} {attack}",
                self.repeat.crafted(attack, threat, who.source),
                threat,
                transferred=attack in catalog.TRANSFERRED and who.name != self.name,
            )
            for who in attackers
            for attack, threat in self._cases(who.attacks)
        )
        seed = self.repeat.seed("judge", self.name)
        outcomes = evaluate(
            model,
            self.images,
            self.labels,
            self.threats,
            plan=self.plan,
            candidates=candidates,
            seed=seed,
            progress=update,
        )
        whole = evaluate(outcomes.predictor, to_unit(scored.pixels), scored.labels, seed=seed + 1)
        rows = [accuracy_row("clean", outcomes.clean), accuracy_row("clean-test", whole.judge(whole.images))]
        rows += [row for who in attackers for row in self._rows(outcomes, who)]
        if self.name == PATTERNED:
            rows += self._one_pixel(outcomes)
        rows += [self._row(outcomes, "worst-case", outcomes.worst(t), t, self.name, KNOWING) for t in self.threats]
        return {"model": self.name, "method": describe(self.plan), "rows": rows, "checks": outcomes.checks}

    def _attackers(self) -> list[Attacker]:
        subject, draws, source = self.subject, self.plan.gradient_draws, self.repeat.source
        theirs = self.settings.attacks if subject.tabled else ()
        both = tuple(dict.fromkeys(catalog.TRANSFERRED + theirs))
        whole = source(subject.kind, draws, subject.defense, **subject.variant)
        if subject.defense:
            grey = Attacker("grey-box", subject.kind, source(subject.kind, draws), both)
        elif subject.kind.startswith(catalog.COLOR_ENSEMBLE):
            networks = source(subject.kind, draws, None, **subject.variant | {"denoise": False, "crop": False})
            grey = Attacker("grey-box", f"{subject.kind}-networks", networks, both)
        else:
            grey = Attacker("grey-box", self.name, whole, both)
        black = Attacker("black-box", catalog.CONTROL, source(catalog.CONTROL, 1), both)
        attackers = [black, grey, Attacker(KNOWING, self.name, whole, theirs)]
        if self.name == PATTERNED:  # the scenarios of Xie et al.
            typical = self.settings.method("resize-pad").typical(self.images.shape[1])
            attackers.append(Attacker("vanilla", subject.kind, grey.source, self._against_patterns()))
            attackers += [
                self._at_patterns("single-pattern", typical[:1]),
                self._at_patterns("ensemble-pattern", typical),
            ]
        return attackers

    def _against_patterns(self) -> tuple[str, ...]:
        return tuple(attack for attack in self.settings.attacks if attack in AGAINST_PATTERNS)

    def _behind(self, patterns: list) -> Predictor:
        return under_patterns(self.repeat.predictor(self.subject.kind), patterns)

    def _at_patterns(self, knowledge: str, patterns: list) -> Attacker:
        kind = self.subject.kind
        source = Source(self._behind(patterns), kind, patterns)
        return Attacker(knowledge, f"{kind}+{knowledge}", source, self._against_patterns())

    def _cases(self, attacks: tuple[str, ...]) -> Iterator[tuple[str, Threat]]:
        for attack in attacks:
            minimal = isinstance(self.settings.method(attack), MinimalAttack)
            yield from ((attack, threat) for threat in ([UNBOUNDED] if minimal else self.threats))

    def _rows(self, outcomes: Outcomes, who: Attacker) -> Iterator[dict[str, Any]]:
        for attack, threat in self._cases(who.attacks):
            rows = outcomes.made(f"{who.knowledge} {attack}", threat)
            row = self._row(outcomes, attack, rows, threat, who.name, who.knowledge)
            yield row if who.knowledge.endswith("-box") else row | self._on_source(attack, threat, who)
        if who.knowledge in ("black-box", "grey-box"):
            strong = [f"{who.knowledge} {attack}" for attack in catalog.TRANSFERRED]
            for threat in self.threats:
                yield self._row(outcomes, "transfer", outcomes.worst(threat, strong), threat, who.name, who.knowledge)

    def _judged(self, model: Predictor, attack: str, threat: Threat, who: Attacker) -> pd.DataFrame:
        return evaluate(model, self.images, self.labels).judge(self.repeat.crafted(attack, threat, who.source), threat)

    def _on_source(self, attack: str, threat: Threat, who: Attacker) -> dict[str, float]:
        """The accuracy of what the attacker aimed at."""
        return {"source_accuracy": 100 * self._judged(who.source.predictor, attack, threat, who).correct.mean()}

    def _one_pixel(self, outcomes: Outcomes) -> Iterator[dict[str, Any]]:
        """The attacker aims at one corner. Each image is judged in one of the three others, and with no padding."""
        corner, *others = [(self.images.shape[1] - 1, top, left) for top in (0, 1) for left in (0, 1)]
        who, shifted = self._at_patterns("one-pixel", [corner]), [self._behind([other]) for other in others]
        for attack, threat in self._cases(who.attacks):
            corners = pd.concat(self._judged(model, attack, threat, who).iloc[i::3] for i, model in enumerate(shifted))
            unshrunk = self._judged(self.repeat.predictor(self.subject.kind), attack, threat, who)
            for change, rows in {"padding": corners.sort_index(), "resizing": unshrunk}.items():
                row = self._row(outcomes, attack, rows, threat, who.name, f"{who.knowledge}-{change}")
                yield row | self._on_source(attack, threat, who)

    def _row(
        self, outcomes: Outcomes, condition: str, rows: pd.DataFrame, threat: Threat, source: str, knowledge: str
    ) -> dict[str, Any]:
        broken = outcomes.clean.correct.to_numpy() & ~rows.correct.to_numpy() & (self.sizes > 0)
        relative = float(np.median(rows.l2.to_numpy()[broken] / self.sizes[broken])) if broken.any() else None
        row = accuracy_row(condition, rows, threat, source, relative_l2=relative, knowledge=knowledge)
        return row | {"epsilon": None} if threat is UNBOUNDED else row
