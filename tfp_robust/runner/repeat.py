"""The work of one repeat: train a model, make a set of images, score a model on a set.

Each result is a file whose name holds a hash of all that decides it. If the file is there, the work is done.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfp_robust import catalog, evaluation
from tfp_robust.attacks import Attack, MinimalAttack, Threat
from tfp_robust.core.arrays import Array
from tfp_robust.core.predictor import Predictor
from tfp_robust.data import Split, to_unit
from tfp_robust.evaluation import evaluate
from tfp_robust.files import digest
from tfp_robust.perturbations import perturb
from tfp_robust.runner.training import Trainer


@dataclass(frozen=True)
class Source:
    """What an attack is made on: a `predictor` of the model `kind`, and what tells it from that model's others."""

    predictor: Predictor
    kind: str
    key: object


@dataclass(frozen=True)
class Condition:
    """Test images as a model is shown them."""

    name: str
    key: str
    clean: Split
    images: Array
    facts: dict[str, Any] = field(default_factory=dict)  # columns of results.csv that are the same for all models


class Repeat(Trainer):
    def clean(self, split: Split) -> Condition:
        return Condition("clean", digest(split.ids.tolist()), split, to_unit(split.pixels))

    def perturbed(self, name: str) -> Condition:
        method, clean = self.settings.method(name), to_unit(self.scored.pixels)
        images = perturb(method, clean, self.seed("perturb", name))
        key = self.key("perturb", name, self.settings.method_key(name), self.clean(self.scored).key)
        return Condition(name, key, self.scored, images, evaluation.distances(images, clean))

    def adversarial(self, name: str, epsilon: float) -> Condition:
        """The set that the attack `name` makes on the saved CNN."""
        attack, source, seed = self.settings.method(name), self.predictor(catalog.SOURCE), self.seed("attack", name)
        clean, labels, threat = to_unit(self.attacked.pixels), self.attacked.labels, Threat(epsilon=epsilon)
        # The key holds the CNN's weights, so a CNN that was trained again never meets sets made on another.
        method, stem = self.settings.method_key(name), catalog.file_name(name)
        key = self.key("attack", name, method, self.model(catalog.SOURCE).fingerprint, self.clean(self.attacked).key)
        facts: dict[str, Any] = {"source": catalog.SOURCE, "epsilon": epsilon}
        about = {"ids": self.attacked.ids, "labels": labels}

        with self.progress.job(f"  {name} at {epsilon:.3g}") as update:
            found = None
            if isinstance(attack, MinimalAttack):
                found = self.stored(
                    f"adversarial/{stem}-minimal-r{self.index}-{key}.npz",
                    lambda: (
                        about | {"images": evaluation.search(attack, source, clean, labels, seed=seed, progress=update)}
                    ),
                )["images"]
                before, after = (source.predict(images)["label"] == labels for images in (clean, found))
                facts |= evaluation.minimal_distances(found, clean, correct=before, fooled=~after)
            key = digest(key, epsilon)
            made = self.stored(
                f"adversarial/{stem}-{epsilon:.4g}-r{self.index}-{key}.npz",
                lambda: (
                    about
                    | vars(
                        evaluation.craft(attack, source, clean, labels, threat, seed=seed, found=found, progress=update)
                    )
                ),
            )
        threat.check(made["images"], clean)
        if attack.uses_gradients:
            facts |= {count: int(made[count].sum()) for count in ("zero_gradient", "no_gradient")}
        return Condition(name, key, self.attacked, made["images"], facts | evaluation.distances(made["images"], clean))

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
        key = self.key("attack", name, *inputs, self.clean(self.attacked).key)
        stem = catalog.file_name(f"{name}-on-{source.kind}")
        return self.stored(f"adversarial/{stem}-r{self.index}-{key}.npz", make)["images"]

    def condition(self, name: str, epsilon: float | None = None) -> Condition:
        if epsilon is not None:
            return self.adversarial(name, epsilon)
        return self.clean(self.scored) if name == "clean" else self.perturbed(name)

    def outcomes(self, kind: str, condition: Condition) -> dict[str, np.ndarray]:
        """What the model `kind` says of each image, on draws that nothing else has seen."""

        def predict() -> dict[str, np.ndarray]:
            seed = self.seed("score", kind, condition.name, condition.facts.get("epsilon"))
            clean = condition.clean
            rows = evaluate(self.predictor(kind), to_unit(clean.pixels), clean.labels, seed=seed).judge(
                condition.images
            )
            kept = {name: rows[name].to_numpy() for name in ("label", "entropy", "mutual_information", "confidence")}
            return kept | {"ids": condition.clean.ids, "true_label": condition.clean.labels}

        key = self.key("score", self.model(kind).fingerprint, self.settings.draws, condition.key)
        stem = catalog.file_name(f"{kind}-{condition.name}")
        return self.stored(f"outcomes/{stem}-r{self.index}-{key}.npz", predict)

    def score(self, condition: Condition) -> list[dict[str, Any]]:
        """Each model's row of results.csv."""
        clean, rows = self.clean(condition.clean), []
        for kind in self.settings.models:
            now, before = (
                evaluation.accuracies(condition.clean.labels, self.outcomes(kind, shown)["label"])
                for shown in (condition, clean)
            )
            rows.append(
                {
                    "dataset": self.data.name,
                    "model": kind,
                    "repeat": self.index,
                    "condition": condition.name,
                    **now,
                    "clean_accuracy": before["accuracy"],
                    "clean_balanced_accuracy": before["balanced_accuracy"],
                    **condition.facts,
                }
            )
        return rows
