"""Users' own attacks, perturbations, defenses and detectors, held to their rules so that a fault names its method."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from tfp_robust.core.attack import Attack, MinimalAttack
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.threat import UNBOUNDED, Threat
from tfp_robust.defenses import Defense
from tfp_robust.detectors import Detector
from tfp_robust.errors import InputError, blamed_on


def checked(kind: str, name: str, method: Any) -> Any:
    """The own `method` called `name`, ready to run. It is refused unless it is of this `kind`."""
    if kind == "perturbation":
        return OwnPerturbation(name, method)
    base = {"attack": Attack, "defense": Defense, "detector": Detector}[kind]
    if not isinstance(method, base):
        raise InputError(f"{name} is no {kind}: give a subclass of tfp_robust.{kind}s.{base.__name__}")
    if isinstance(method, MinimalAttack):
        return OwnMinimalAttack(name, method)
    return OwnAttack(name, method) if isinstance(method, Attack) else method


class OwnAttack(Attack):
    """A user's attack. It gets copies of the images, so that a change in place cannot pass for the clean image.

    It must keep to a budget in L-infinity. An audit also has budgets in other norms, which a simple attack knows
    nothing of, so there its images are projected onto the threat's region.
    """

    def __init__(self, name: str, attack: Any) -> None:
        self.name, self.attack = name, attack
        self.uses_gradients = attack.uses_gradients  # type: ignore[misc]

    def __call__(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat, *, seed: int = 0
    ) -> np.ndarray:
        return self._run(lambda x, y: self.attack(predictor, x, y, threat, seed=seed), images, labels, threat)

    def verdict(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat, *, seed: int = 0
    ) -> np.ndarray:
        return self._run(lambda x, y: self.attack.verdict(predictor, x, y, threat, seed=seed), images, labels, threat)

    def _run(self, call: Callable[..., Any], images: np.ndarray, labels: np.ndarray, threat: Threat) -> np.ndarray:
        with blamed_on(f"the attack {self.name} failed"):
            made = np.asarray(call(images.copy(), labels.copy()), np.float32)
        try:
            (threat if threat.norm == "linf" else UNBOUNDED).check(made, images)
        except ValueError as error:
            raise InputError(f"the attack {self.name} breaks its threat: {error}") from None
        return made if threat.norm == "linf" else threat.project(made, images)


class OwnMinimalAttack(OwnAttack, MinimalAttack):
    """The same for an attack that looks for the nearest error."""

    def search(self, predictor: Predictor, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return self._run(lambda x, y: self.attack.search(predictor, x, y), images, labels, UNBOUNDED)


@dataclass(frozen=True)
class OwnPerturbation:
    """A user's perturbation, held to the shape of the images and to [0, 1].

    Unless it has a `scaled` method of its own, a strength multiplies the change that it makes.
    """

    name: str
    perturb: Callable[[np.ndarray, np.random.Generator], np.ndarray]
    strength: float = 1.0

    def scaled(self, factor: float) -> Self:
        """The perturbation at `factor` times its strength."""
        if hasattr(self.perturb, "scaled"):
            return replace(self, perturb=self.perturb.scaled(factor))
        return replace(self, strength=self.strength * factor)

    def __call__(self, images: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Changed copies of the `images`, float32 `[n, height, width, channels]` in [0, 1]."""
        with blamed_on(f"the perturbation {self.name} failed on (images, rng)"):
            changed = np.asarray(self.perturb(images.copy(), rng), np.float32)
        if changed.shape != images.shape or not np.isfinite(changed).all():
            raise InputError(f"the perturbation {self.name} must return finite images of the shape that it is given")
        if self.strength != 1:
            changed = images + np.float32(self.strength) * (changed - images)
        return np.clip(changed, 0, 1)
