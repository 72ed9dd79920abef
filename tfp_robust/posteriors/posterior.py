"""What the runner and the saver ask of every posterior."""

import abc
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, is_dataclass
from pathlib import Path
from typing import Any, ClassVar

from tfp_robust import catalog
from tfp_robust.core.recipe import Training
from tfp_robust.data import Split
from tfp_robust.models.network import Network, Trainable
from tfp_robust.models.saving import TrainedModel

Fitted = tuple[Network, dict[str, Any]]
"""A network that predicts with the posterior, and facts for `model.json`.

The network's `sampler` gives the predictor, and its `named_weights` are the arrays to save. The facts hold at least
`train_images`, `seed` and `history`, as those of every training that it may start from do. Markov chains add their
`convergence`, and work that has no epochs adds its `cpu_seconds`.
"""


@dataclass(frozen=True)
class Problem:
    """All that a posterior is fitted from."""

    build: Callable[[int], Trainable]  # from a seed to the model's architecture, untrained
    starts: Sequence[TrainedModel]  # those that `Posterior.starts` named; each is a copy, and may be changed
    data: Split
    validation: Split  # for diagnostics alone
    training: Training
    settings: Mapping[str, Any]  # those of the study that the model's line in the catalog names
    seed: int
    checkpoint: Path  # a file to resume from, which is removed once the model is saved
    progress: Callable[[float], None]  # takes the share that is done


class Posterior(abc.ABC):
    """Infers the weights of the model called `kind`."""

    needs_float32: ClassVar[bool] = False  # even in a study that trains in bfloat16

    def __init__(self, kind: str) -> None:
        self.kind, self.model = kind, catalog.model(kind)

    def starts(self, settings: Mapping[str, Any], member: int) -> list[tuple[str, int]]:
        """The trainings that it starts from, each a model's name and a member.

        Member 0 is the model that the study reports. Other members are trainings of it from other seeds.
        """
        return [(self.model.starts_from, member)] if self.model.starts_from else []

    def decided_by(self, settings: Mapping[str, Any]) -> list[Any]:
        """What goes into the key of the trained model. A posterior adds its own constants or a version here."""
        return [asdict(value) if is_dataclass(value) else value for value in settings.values()]  # type: ignore[arg-type]

    @abc.abstractmethod
    def fit(self, problem: Problem) -> Fitted:
        """Infer the weights. The same problem must give the same weights."""

    def empty(self, build: Callable[[], Trainable], description: Mapping[str, Any]) -> Network:
        """A network like the one that `fit` gave, for the saved arrays to fill.

        `build` gives the architecture, and `description` is `model.json`, with what the network's `described` gave.
        """
        return build()
