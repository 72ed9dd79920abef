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
from tfp_robust.files import digest
from tfp_robust.perturbations import perturb
from tfp_robust.runner.training import Trainer

View = tuple[Any, ...]
"""A predictor, the kind of model that is in it, and whatever else tells it from other predictors of that model."""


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
        key = self.key("perturb", name, method, self.clean(self.scored).key)
        return Condition(name, key, self.scored, images, evaluation.distances(images, clean))

    def adversarial(self, name: str, epsilon: float) -> Condition:
        """The set that the attack `name` makes on the saved CNN."""
        attack, source, seed = self.settings.method(name), self.predictor(catalog.SOURCE), self.seed("attack", name)
        clean, labels, threat = to_unit(self.attacked.pixels), self.attacked.labels, Threat(epsilon=epsilon)
        # The key holds the CNN's weights, so a CNN that was trained again never meets sets made on another.
        key = self.key("attack", name, attack, self.model(catalog.SOURCE).fingerprint, self.clean(self.attacked).key)
        facts: dict[str, Any] = {"source": catalog.SOURCE, "epsilon": epsilon}
        about = {"ids": self.attacked.ids, "labels": labels}

        with self.progress.job(f"  {name} at {epsilon:.3g}") as update:
            found = None
            if isinstance(attack, MinimalAttack):
                found = self.stored(
                    f"adversarial/{name}-minimal-r{self.index}-{key}.npz",
                    lambda: (
                        about | {"images": evaluation.search(attack, source, clean, labels, seed=seed, progress=update)}
                    ),
                )["images"]
                before, after = (source.predict(images)["label"] == labels for images in (clean, found))
                facts |= evaluation.minimal_distances(found, clean, correct=before, fooled=~after)
            key = digest(key, epsilon)
            made = self.stored(
                f"adversarial/{name}-{epsilon:.4g}-r{self.index}-{key}.npz",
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

    def crafted(
        self, name: str, threat: Threat, predictor: Predictor, kind: str, *view: object, attack: Attack | None = None
    ) -> Array:
        """The set that the attack `name` makes on a `View`, or `attack` in its place. A minimal one has no ε."""
        attack, seed = attack or self.settings.method(name), self.seed("attack", name)
        clean, labels = to_unit(self.attacked.pixels), self.attacked.labels

        def make() -> dict[str, Any]:
            if isinstance(attack, MinimalAttack):
                return {"images": evaluation.search(attack, predictor, clean, labels, seed=seed)}
            return {"images": evaluation.craft(attack, predictor, clean, labels, threat, seed=seed).images}

        key = self.key(
            "attack", name, attack, threat, self.model(kind).fingerprint, view, self.clean(self.attacked).key
        )
        return self.stored(f"adversarial/{name}-on-{kind}-r{self.index}-{key}.npz", make)["images"]

    def condition(self, name: str, epsilon: float | None = None) -> Condition:
        if epsilon is not None:
            return self.adversarial(name, epsilon)
        return self.clean(self.scored) if name == "clean" else self.perturbed(name)

    def outcomes(self, kind: str, condition: Condition) -> dict[str, np.ndarray]:
        """What the model `kind` says of each image, on draws that nothing else has seen."""

        def predict() -> dict[str, np.ndarray]:
            predictor = self.predictor(kind)
            predictor.reseed(self.seed("score", kind, condition.name, condition.facts.get("epsilon")))
            outputs = predictor.predict(condition.images)
            kept = {name: outputs[name] for name in ("label", "entropy", "mutual_information")}
            kept["confidence"] = outputs["probabilities"].max(axis=-1)
            return kept | {"ids": condition.clean.ids, "true_label": condition.clean.labels}

        key = self.key("score", self.model(kind).fingerprint, self.settings.draws, condition.key)
        return self.stored(f"outcomes/{kind}-{condition.name}-r{self.index}-{key}.npz", predict)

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
