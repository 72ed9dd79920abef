"""The part of a model's record that is about chosen targets."""

from dataclasses import dataclass

import pandas as pd

from tfp_robust import catalog
from tfp_robust.core.arrays import Array, take
from tfp_robust.core.goals import Targeted
from tfp_robust.core.threat import Threat
from tfp_robust.core.units import TARGETED, Named
from tfp_robust.evaluation import Outcomes
from tfp_robust.studies.audit import threat_pictures
from tfp_robust.studies.audit.targets import Scope, map_attempts, named_attempts
from tfp_robust.studies.audit.threat_record import Labelled, ThreatRecord

MAP_RUNS = 10_000
"""Past this many attempts times budgets, the map is made at the customary budget and the largest patch alone."""


@dataclass(frozen=True)
class TargetExamination:
    """Adds the targets of a `scope` to a `record`, on up to the `most` images of each named source or of the map."""

    record: ThreatRecord
    scope: Scope
    most: int

    @property
    def _threats(self) -> list[Threat]:
        plan = self.record.plan
        sizes = {"linf": plan.epsilons, "l2": plan.l2_epsilons, "patch": self.scope.threats.patch_sizes}
        return [Threat(norm=norm, epsilon=size, goal=Targeted()) for norm in sizes for size in sizes[norm]]

    @property
    def _customary(self) -> list[Threat]:
        epsilon = catalog.nearest(self.record.plan.epsilons, catalog.HEADLINE)
        return [Threat(epsilon=epsilon, goal=Targeted()), *[each for each in self._threats if each.physical][-1:]]

    def named(self, pool: Labelled) -> None:
        """Each named pair, on the images of its source in the `pool`."""
        attempts = named_attempts(self.scope, pool[1], self.most)
        self._add_rows(attempts, self._counted(pool[0], attempts, self._threats, in_map=False), self._threats)

    def every(self, pool: Labelled) -> None:
        """The map. It also gives the rows of the results, unless named pairs do."""
        if len(attempts := map_attempts(self.scope, pool[1], self.most)):
            threats = self._threats if len(attempts) * len(self._threats) <= MAP_RUNS else self._customary
            outcomes = self._counted(pool[0], attempts, threats, in_map=True)
            if not self.scope.pairs:
                self._add_rows(attempts, outcomes, threats)

    def _counted(self, images: Array, attempts: pd.DataFrame, threats: list[Threat], *, in_map: bool) -> Outcomes:
        """Attack, and count for each source and target how many images reached it."""
        sources, targets, names = take(images, attempts.image.to_numpy()), attempts.target.to_numpy(), self.scope.names
        outcomes = self.record.evaluate(sources, targets, threats, "map-" if in_map else "targeted-")
        for threat in threats:
            reached = attempts.assign(reached=~outcomes.worst(threat).correct.to_numpy())
            counts = reached.groupby(["source", "target"], sort=in_map).reached.agg(["size", "sum"])
            case = {"map": in_map, "norm": threat.norm, "epsilon": threat.epsilon}
            for source, target, count, hits in counts.reset_index().to_numpy().tolist():
                pair = {
                    "source": source,
                    "source_class": names[source],
                    "target": target,
                    "target_class": names[target],
                }
                self.record.tables["targets"].append(pair | case | {"n": count, "reached": hits})
        return outcomes

    def _add_rows(self, attempts: pd.DataFrame, outcomes: Outcomes, threats: list[Threat]) -> None:
        for threat in threats:
            condition, rows = Named(TARGETED[threat.norm], threat.epsilon).condition, outcomes.worst(threat)
            self.record.add_row(condition, threat, rows, attempts.image)
            if threat.physical or threat in self._customary:  # elsewhere, an attack stops at the boundary
                self.record.add_alarm(condition, threat, rows[outcomes.clean.correct.to_numpy()])
        for threat in self._customary:
            self.record.tables["strips"] += threat_pictures.strip(outcomes, threat, TARGETED[threat.norm])
