"""One segmenter under every attack and budget."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tfp_robust.attacks import Threat
from tfp_robust.core.arrays import Array, batches
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.threat import distance
from tfp_robust.evaluation import iou as metrics
from tfp_robust.evaluation.metrics import auroc

EPSILONS = tuple(2**power / 255 for power in range(-2, 6))
"""Those of Arnab et al."""

SCORES = ("entropy", "mutual_information")
THINNING = 4
"""Uncertainty is ranked at every fourth pixel of every fourth row."""


@dataclass(frozen=True)
class Look:
    """What a segmenter made of some frames."""

    counts: np.ndarray
    linf: np.ndarray
    uncertainty: dict[str, float] = field(default_factory=dict)  # each score's mean, and its AUROC for wrong pixels


class Judge:
    def __init__(self, predictor: Predictor, images: Array, masks: np.ndarray) -> None:
        self.predictor, self.images, self.masks = predictor, images, masks
        draws, *_, self.classes = predictor(images[:1]).shape
        self.several = draws > 1
        self.clean = self.look(images)

    def look(self, changed: Array) -> Look:
        counts, wrong, scores = [], [], []
        for rows in batches(changed):
            said, masks = self.predictor.predict(changed[rows], "label", *SCORES), self.masks[rows]
            counts.append(metrics.counts(masks, said["label"], self.classes))
            sampled = np.zeros_like(masks, bool)
            sampled[:, ::THINNING, ::THINNING] = masks[:, ::THINNING, ::THINNING] >= 0
            wrong.append((said["label"] != masks)[sampled])
            scores.append([said[score][sampled] for score in SCORES])
        errors = np.concatenate(wrong)
        found: dict[str, float] = {}
        for score, values in zip(SCORES[: 1 + self.several], np.concatenate(scores, axis=1), strict=False):
            if len(values):
                found[score] = float(values.mean())
            if 0 < errors.sum() < len(errors):
                found[f"auroc_{score}"] = auroc(values[errors], values[~errors])
        return Look(np.concatenate(counts), distance(changed, self.images, "linf"), found)

    def row(
        self, condition: str, look: Look, epsilon: float | None = None, source: str | None = None
    ) -> dict[str, Any]:
        about = {"condition": condition, "source": source, "epsilon": epsilon, "linf_max": float(look.linf.max())}
        return about | metrics.scores(look.counts, self.clean.counts) | look.uncertainty


def sweep(
    judge: Judge,
    attacks: Mapping[tuple[str, str], Callable[[Threat], Array]],
    epsilons: Sequence[float],
    progress: Callable[[float], None],
) -> list[dict[str, Any]]:
    """A row for each budget and each attack, which is named with its source, and the worst case over all so far.

    On a random model, one set of draws picks each frame's candidate and another judges it.
    """
    rows, own = [judge.row("clean", judge.clean)], next(iter(attacks))[1]
    judged, seen = [judge.clean], [judge.look(judge.images).counts]
    frames = np.arange(len(judge.masks))
    for done, epsilon in enumerate(epsilons, 1):
        for (attack, source), make in attacks.items():
            made = make(Threat(epsilon=epsilon))
            judged.append(judge.look(made))
            seen.append((judge.look(made) if judge.predictor.varies(made) else judged[-1]).counts)
            rows.append(judge.row(attack, judged[-1], epsilon, source))
        chosen = metrics.most_harmful(np.stack(seen)), frames
        worst = Look(
            np.stack([look.counts for look in judged])[chosen], np.stack([look.linf for look in judged])[chosen]
        )
        rows.append(judge.row("worst-case", worst, epsilon, own))
        progress(done / len(epsilons))
    return [row | {"experiment": "direct"} for row in rows]
