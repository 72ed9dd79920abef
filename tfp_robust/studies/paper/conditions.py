"""The paper's conditions: test images that are clean, perturbed or attacked, and each model's accuracy on them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfp_robust import catalog, evaluation
from tfp_robust.core.arrays import Array
from tfp_robust.data import Split, to_unit
from tfp_robust.perturbations import perturb
from tfp_robust.runner.repeat import Repeat, split_key


@dataclass(frozen=True)
class Condition:
    """Test images as every model is shown them."""

    name: str
    key: str
    clean: Split
    images: Array
    facts: dict[str, Any] = field(default_factory=dict)  # columns of results.csv that are the same for all models


def unchanged(split: Split) -> Condition:
    """The images of `split` as they are."""
    return Condition("clean", split_key(split), split, to_unit(split.pixels))


def condition_of(repeat: Repeat, name: str, epsilon: float | None) -> Condition:
    """The condition "clean", that of a perturbation, or with an `epsilon` that of an attack."""
    if epsilon is not None:
        return _attacked(repeat, name, epsilon)
    clean = unchanged(repeat.scored)
    if name == "clean":
        return clean
    images = perturb(repeat.settings.method(name), clean.images, repeat.seed("perturb", name))
    key = repeat.key("perturb", name, repeat.settings.method_key(name), clean.key)
    return Condition(name, key, repeat.scored, images, evaluation.distances(images, clean.images))


def _attacked(repeat: Repeat, name: str, epsilon: float) -> Condition:
    found, split, clean = repeat.adversarial(name, epsilon), repeat.attacked, to_unit(repeat.attacked.pixels)
    facts: dict[str, Any] = {"source": catalog.SOURCE, "epsilon": epsilon}
    if found.minimal is not None:
        source = repeat.predictor(catalog.SOURCE)
        before, after = (source.predict(images)["label"] == split.labels for images in (clean, found.minimal))
        facts |= evaluation.minimal_distances(found.minimal, clean, correct=before, fooled=~after)
    if repeat.settings.method(name).uses_gradients:
        facts |= {count: int(found.made[count].sum()) for count in ("zero_gradient", "no_gradient")}
    images = found.made["images"]
    return Condition(name, found.key, split, images, facts | evaluation.distances(images, clean))


def outcomes(repeat: Repeat, kind: str, condition: Condition) -> dict[str, np.ndarray]:
    """What the model `kind` says of each image, `[n]`, on draws that nothing else has seen. It is stored."""

    def predict() -> dict[str, np.ndarray]:
        seed, clean = repeat.seed("score", kind, condition.name, condition.facts.get("epsilon")), condition.clean
        judge = evaluation.evaluate(repeat.predictor(kind), to_unit(clean.pixels), clean.labels, seed=seed)
        rows = judge.judge(condition.images)
        kept = {name: rows[name].to_numpy() for name in ("label", "entropy", "mutual_information", "confidence")}
        return kept | {"ids": clean.ids, "true_label": clean.labels}

    key = repeat.key("score", repeat.model(kind).fingerprint, repeat.settings.draws, condition.key)
    stem = catalog.file_name(f"{kind}-{condition.name}")
    return repeat.stored(f"outcomes/{stem}-r{repeat.index}-{key}.npz", predict)


def result_rows(repeat: Repeat, condition: Condition) -> list[dict[str, Any]]:
    """Each model's row of results.csv under the `condition`."""
    clean, rows = unchanged(condition.clean), []
    for kind in repeat.settings.models:
        now, before = (
            evaluation.accuracies(condition.clean.labels, outcomes(repeat, kind, shown)["label"])
            for shown in (condition, clean)
        )
        about = {"dataset": repeat.data.name, "model": kind, "repeat": repeat.index, "condition": condition.name}
        when_clean = {f"clean_{name}": before[name] for name in ("accuracy", "balanced_accuracy")}
        rows.append(about | now | when_clean | condition.facts)
    return rows
