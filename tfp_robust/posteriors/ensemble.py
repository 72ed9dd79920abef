"""A deep ensemble (Lakshminarayanan et al., 2017, https://arxiv.org/abs/1612.01474)."""

from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from tfp_robust.core.recipe import MAX_MEMBERS
from tfp_robust.models.ensemble import Ensemble
from tfp_robust.models.network import Network, Trainable
from tfp_robust.posteriors.posterior import Fitted, Posterior, Problem

_ACROSS_MEMBERS = {"nll": "mean", "kl": "mean", "wall_seconds": "sum", "cpu_seconds": "sum"}


class OfNetworks(Posterior):
    """A posterior that gives an `Ensemble`: a fixed set of whole networks, all of which predict."""

    def empty(self, build: Callable[[], Trainable], description: Mapping[str, Any]) -> Network:
        return Ensemble(self.kind, [build() for _ in range(min(description["members"], MAX_MEMBERS))])


class DeepEnsemble(OfNetworks):
    """Trainings of one model from different seeds, each of which is one draw.

    The catalog's starts from the control CNN. The baseline CNN stays out, since transferred attacks are made on it.
    """

    def starts(self, settings: Mapping[str, Any], member: int) -> list[tuple[str, int]]:
        ((kind, _),), count = super().starts(settings, member), settings[self.model.posterior.settings[0]]
        return [(kind, member * count + index) for index in range(count)]

    def fit(self, problem: Problem) -> Fitted:
        epochs = zip(*(member.facts["history"] for member in problem.starts), strict=True)
        history = [pd.DataFrame(epoch).agg(_ACROSS_MEMBERS).to_dict() for epoch in epochs]
        network = Ensemble(self.kind, [member.network for member in problem.starts])
        facts = problem.starts[0].facts | {"history": history}
        if "cpu_seconds" in facts:
            facts["cpu_seconds"] = sum(member.facts["cpu_seconds"] for member in problem.starts)
        return network, facts
