"""The work of one repeat: train a model, and make adversarial images on it.

Each result is a file whose name holds a hash of all that decides it. If the file is there, the work is done.
"""

from dataclasses import dataclass
from typing import Any

from tfp_robust import catalog, evaluation
from tfp_robust.attacks import Attack, MinimalAttack, Threat
from tfp_robust.core.arrays import Array
from tfp_robust.core.predictor import Predictor
from tfp_robust.data import Split, to_unit
from tfp_robust.files import digest
from tfp_robust.runner.training import Trainer


def split_key(split: Split) -> str:
    """A hash of which images a `split` holds, in order."""
    return digest(split.ids.tolist())


@dataclass(frozen=True)
class Source:
    """What an attack is made on: a `predictor` of the model `kind`, and what tells it from that model's others."""

    predictor: Predictor
    kind: str
    key: object


@dataclass(frozen=True)
class Transferred:
    """The attacked images of a repeat, as an attack on the saved CNN has changed them."""

    key: str
    made: dict[str, Any]  # the fields of `evaluation.AdversarialSet`
    minimal: Array | None  # what a minimal attack found, before it was clipped to the budget


class Repeat(Trainer):
    """One repeat's models, and the adversarial sets that are made on them."""

    def adversarial(self, name: str, epsilon: float) -> Transferred:
        """The set that the attack `name` makes on the saved CNN, within `epsilon` in L-infinity."""
        attack, source, seed = self.settings.method(name), self.predictor(catalog.SOURCE), self.seed("attack", name)
        clean, labels, threat = to_unit(self.attacked.pixels), self.attacked.labels, Threat(epsilon=epsilon)
        # The key holds the CNN's weights, so a CNN that was trained again never meets sets made on another.
        method, stem = self.settings.method_key(name), catalog.file_name(name)
        key = self.key("attack", name, method, self.model(catalog.SOURCE).fingerprint, split_key(self.attacked))
        about, found = {"ids": self.attacked.ids, "labels": labels}, None

        def search() -> dict[str, Any]:
            return about | {"images": evaluation.search(attack, source, clean, labels, seed=seed, progress=update)}

        def craft() -> dict[str, Any]:
            made = evaluation.craft(attack, source, clean, labels, threat, seed=seed, found=found, progress=update)
            return about | vars(made)

        with self.progress.job(f"  {name} at {epsilon:.3g}") as update:
            if isinstance(attack, MinimalAttack):
                found = self.stored(f"adversarial/{stem}-minimal-r{self.index}-{key}.npz", search)["images"]
            key = digest(key, epsilon)
            made = self.stored(f"adversarial/{stem}-{epsilon:.4g}-r{self.index}-{key}.npz", craft)
        threat.check(made["images"], clean)
        return Transferred(key, made, found)

    def source(self, kind: str, draws: int, defense: str | None = None, **variant: Any) -> Source:
        """The model `kind` with that many draws, perhaps behind a defense, or with parts left out by `variant`."""
        predictor = self.model(kind).network.predictor(draws=1, **variant)
        if defense:
            method = self.settings.method(defense)
            method.check(to_unit(self.attacked.pixels[:16]))
            predictor = method(predictor)
        key = draws, variant, defense and self.settings.method_key(defense)
        return Source(predictor.with_draws(draws), kind, key)

    def crafted(self, name: str, threat: Threat, source: Source, attack: Attack | None = None) -> Array:
        """The set that the attack `name` makes on `source`, or that `attack` makes in its place."""
        clean, labels, seed = to_unit(self.attacked.pixels), self.attacked.labels, self.seed("attack", name)

        def make() -> dict[str, Any]:
            method = attack or self.settings.method(name)
            return {"images": evaluation.craft(method, source.predictor, clean, labels, threat, seed=seed).images}

        inputs = attack or self.settings.method_key(name), threat, self.model(source.kind).fingerprint, source.key
        key = self.key("attack", name, *inputs, split_key(self.attacked))
        stem = catalog.file_name(f"{name}-on-{source.kind}")
        return self.stored(f"adversarial/{stem}-r{self.index}-{key}.npz", make)["images"]
