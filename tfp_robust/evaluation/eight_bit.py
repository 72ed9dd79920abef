"""Adversarial images that survive an 8-bit file.

An attack stops just past the boundary, so plain rounding undoes many of its errors.
"""

from dataclasses import replace

import numpy as np

from tfp_robust.attacks.direct_square import DirectSquare
from tfp_robust.attacks.losses import Margin
from tfp_robust.attacks.momentum import Momentum
from tfp_robust.core.attack import Attempts, ResumableAttack
from tfp_robust.core.goals import CLEARANCE, Goal
from tfp_robust.core.plan import Plan
from tfp_robust.core.regions import per_image
from tfp_robust.core.threat import Threat, distance
from tfp_robust.data import to_unit
from tfp_robust.evaluation.outcomes import Outcomes
from tfp_robust.files import derive_seed

SEARCHES = (0.2, 0.4, 1.0)
"""The effort of each further search, as a share of the plan's steps or queries."""

IN_A_ROW = 10
"""A random model must get a file wrong this many times in a row."""

LONGEST, BISECTIONS = 4.0, 16
"""Before it is rounded, a change in L2 is scaled by a factor up to the first, which is found in that many halvings."""

NEVER_REACHED = Goal(confidence=1e9)


def to_bytes(images: np.ndarray) -> np.ndarray:
    """The uint8 images that are nearest to `images` in [0, 1]."""
    return np.rint(255 * images.clip(0, 1)).astype(np.uint8)


def _within(pixels: np.ndarray, images: np.ndarray, threat: Threat) -> np.ndarray:
    """The budget holds from the clean image and from its own 8-bit file, which differ once an image was resized."""
    sizes = [distance(to_unit(pixels), clean, threat.norm) for clean in (images, to_unit(to_bytes(images)))]
    return np.max(sizes, axis=0) <= threat.epsilon + min(threat.region.rounding, 1e-6)


def on_grid(candidates: np.ndarray, images: np.ndarray, threat: Threat) -> np.ndarray:
    """uint8 images that follow `candidates` as far from the clean `images` as `threat` allows.

    All are `[n, height, width, channels]`. Where the budget holds no 8-bit image at all, the result lies outside it.
    """
    if threat.norm == "linf":
        levels, reach = np.rint(255 * candidates), 255 * (threat.epsilon + threat.region.rounding / 2)
        for centre in (np.rint(255 * images), 255 * images.astype(float)):
            levels = np.clip(levels, np.ceil(centre - reach), np.floor(centre + reach))
        return levels.clip(0, 255).astype(np.uint8)
    # Equal values would all round up at once, and leave most of the budget unused.
    uneven = np.random.default_rng(0).uniform(0.99, 1.01, images.shape[1:]).astype(np.float32)
    change, scale = (candidates - images) * uneven, np.zeros(len(images))
    for step in LONGEST / 2.0 ** np.arange(1, BISECTIONS + 1):
        scale += step * _within(to_bytes(images + per_image(scale + step) * change), images, threat)
    return to_bytes(images + per_image(scale) * change)


def _radius(images: np.ndarray, threat: Threat) -> float:
    """From an 8-bit image, only whole levels of an L-infinity budget can be used."""
    if threat.norm == "linf" and np.allclose(images, to_unit(to_bytes(images)), rtol=0, atol=1e-6):
        return min(np.floor(255 * (threat.epsilon + threat.region.rounding / 2)) / 255, threat.epsilon)
    return threat.epsilon


def _wrong_labels(outcomes: Outcomes, pixels: np.ndarray, numbers: np.ndarray, threat: Threat) -> np.ndarray:
    """What the judged model takes each file for, or -1 unless it is within budget and clearly wrong."""
    holds = np.full(len(numbers), True) if threat.physical else _within(pixels, outcomes.images[numbers], threat)
    for _ in range(IN_A_ROW if outcomes.predictor.varies(outcomes.images) else 1):
        rows = outcomes.judge(to_unit(pixels), None, numbers)
        holds &= (rows.margin < -CLEARANCE / 2).to_numpy()
    return np.where(holds, rows.label, -1)


def eight_bit(outcomes: Outcomes, threat: Threat, numbers: np.ndarray, plan: Plan) -> tuple[np.ndarray, np.ndarray]:
    """8-bit adversarial copies of a batch of images that `outcomes` found broken under `threat`, and kept.

    Each candidate is rounded and judged. Where the error is lost, the attack goes on past the boundary, within the
    part of the budget that 8 bits can use, and its result is rounded and judged again. A patch, a shadow or a
    corruption is only rounded and judged.

    Returns:
        The uint8 images `[n, height, width, channels]`, and their wrong labels `[n]`, with -1 where none was found.
    """
    images, points, seed = outcomes.images[numbers], outcomes.kept(threat, numbers), derive_seed(plan.seed, "8 bits")
    outcomes.predictor.reseed(seed)
    if threat.physical:
        return to_bytes(points), _wrong_labels(outcomes, to_bytes(points), numbers, threat)
    pixels = on_grid(points, images, threat)
    wrong, radius = _wrong_labels(outcomes, pixels, numbers, threat), _radius(images, threat)
    rivals = outcomes.worst(threat).label.to_numpy()[numbers]
    attempts = Attempts(images, outcomes.labels[numbers], rivals, np.full(len(numbers), radius))
    attack: ResumableAttack = Momentum(loss=Margin(), steps=plan.steps)
    if outcomes.black_box:
        attack = DirectSquare(queries=plan.queries)
    for done, share in enumerate(SEARCHES if radius else ()):
        if not len(lost := np.flatnonzero(wrong < 0)):
            break
        start = threat.project(points[lost], images[lost], attempts.budgets[lost])
        further, effort = replace(threat, goal=NEVER_REACHED), max(round(share * attack.effort), 2)
        points[lost] = attack.improve(outcomes.predictor, attempts.take(lost), start, further, effort, seed + done)[0]
        pixels[lost] = on_grid(points[lost], images[lost], threat)
        wrong[lost] = _wrong_labels(outcomes, pixels[lost], numbers[lost], threat)
    return pixels, wrong
