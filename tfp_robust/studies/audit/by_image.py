"""The parts of an audit's record that are about single images: a row for each, some pictures, and the 8-bit files."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tfp_robust import catalog
from tfp_robust.core.arrays import Array, batches, take
from tfp_robust.core.plan import Plan
from tfp_robust.core.threat import Threat
from tfp_robust.evaluation import Outcomes
from tfp_robust.evaluation.eight_bit import eight_bit, to_bytes
from tfp_robust.report.pictures import encoded

PAIRS, FEWEST_KEPT = 6, 64
PAIR_SIDE = 224
"""A larger image is thinned out for the sheet, which could not show more."""


def columns(outcomes: Outcomes, ids: Sequence[Any], families: Sequence[Sequence[Threat]]) -> dict[str, list[Any]]:
    """Each image's id, label and clean prediction, and for each family its smallest breaking budget and wrong label.

    A family holds the threats of one region, by rising budget. The rows are those that the worst case counts.
    """
    clean = outcomes.clean
    found = {"image": list(ids), "label": outcomes.labels.tolist(), "prediction": clean.label.tolist()}
    for threats in families:
        found |= breaking(outcomes, threats)
    return found


def shown_among(images: Array) -> int:
    """The sheet chooses among so many of the first images, so that the candidates of the others need no memory."""
    return max(batches(images)[0].stop, FEWEST_KEPT)


def breaking(outcomes: Outcomes, threats: Sequence[Threat]) -> dict[str, list[Any]]:
    """The two columns of one family."""
    smallest, wrong = np.full((2, len(outcomes.labels)), None)
    worst = [(0.0, outcomes.clean), *((threat.epsilon, outcomes.worst(threat)) for threat in threats)]
    for epsilon, rows in reversed(worst):
        broken = ~rows.correct.to_numpy()
        smallest[broken], wrong[broken] = epsilon, rows.label[broken].tolist()
    return {f"{threats[0].norm}_epsilon": smallest.tolist(), f"{threats[0].norm}_wrong_label": wrong.tolist()}


def shown(threats: Sequence[Threat]) -> list[Threat]:
    """The sheet shows the customary one of the rising `threats`, or the largest if that one breaks no image."""
    customary = catalog.nearest([threat.epsilon for threat in threats], catalog.HEADLINE)
    return [threat for threat in threats if threat.epsilon in (customary, threats[-1].epsilon)]


def _broken(outcomes: Outcomes, threat: Threat) -> np.ndarray:
    """The numbers of the images that are right when clean and wrong under `threat`."""
    return np.flatnonzero(outcomes.clean.correct.to_numpy() & ~outcomes.worst(threat).correct.to_numpy())


def pairs(outcomes: Outcomes, threats: Sequence[Threat]) -> Iterator[dict[str, Any]]:
    """A few broken images under the first of `threats` that breaks any, of different classes where there are enough."""
    for threat in threats:
        broken = _broken(outcomes, threat)
        if len(broken := broken[broken < shown_among(outcomes.images)]):
            break
    else:
        return
    rows = outcomes.worst(threat).iloc[broken]
    turn = rows.groupby(outcomes.labels[rows.image]).cumcount().to_numpy()
    rows = rows.iloc[np.argsort(turn, kind="stable")[:PAIRS]]
    numbers, step = rows.image.to_numpy(), math.ceil(max(outcomes.images.shape[1:3]) / PAIR_SIDE)
    clean, changed = outcomes.images[numbers], outcomes.kept(threat, numbers)
    change = 0.5 + (changed - clean) / (2 * threat.epsilon)
    pictures = {"clean": clean, "adversarial": changed, "change": change}
    colours = 3 if clean.shape[3] >= 3 else 1
    for place, (number, wrong) in enumerate(zip(numbers.tolist(), rows.label.tolist(), strict=True)):
        about = {"row": number, "norm": threat.norm, "epsilon": threat.epsilon, "wrong_label": wrong}
        yield about | {key: encoded(to_bytes(of[place, ::step, ::step, :colours])) for key, of in pictures.items()}


def files(outcomes: Outcomes, threats: Sequence[Threat], plan: Plan) -> Iterator[dict[str, Any]]:
    """For each broken image, a PNG file that fools the model, under the first of `threats` that gives one."""
    done = np.zeros(len(outcomes.labels), bool)
    for threat in threats:
        broken = _broken(outcomes, threat)
        if not len(left := broken[~done[broken]]):
            continue
        for numbers in (left[rows] for rows in batches(take(outcomes.images, left))):
            pixels, wrong = eight_bit(outcomes, threat, numbers, plan)
            clean, done[numbers] = to_bytes(outcomes.images[numbers]), wrong >= 0
            for place in np.flatnonzero(wrong >= 0):
                yield {
                    "row": int(numbers[place]),
                    "norm": threat.norm,
                    "epsilon": threat.epsilon,
                    "wrong_label": int(wrong[place]),
                    "clean": encoded(clean[place]),
                    "adversarial": encoded(pixels[place]),
                }
