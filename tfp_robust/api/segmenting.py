"""`tfp_robust.score_segmenter`: a user's segmenter under the attacks of the study."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from tfp_robust import catalog
from tfp_robust.adapters.feed import Feed
from tfp_robust.adapters.target import as_predictor
from tfp_robust.api import auditing as api
from tfp_robust.core.options import Seed, names, options
from tfp_robust.core.plan import Draws, Epsilons, Plan, Steps
from tfp_robust.errors import InputError, explained
from tfp_robust.runner.progress import Progress
from tfp_robust.studies.segmentation.report import SegmentationReport
from tfp_robust.studies.segmentation.settings import EPSILONS
from tfp_robust.studies.segmentation.sweep import sweep


@options
class _Plan:
    epsilons: Epsilons
    attacks: Annotated[tuple[str, ...], names(catalog.PIXEL_ATTACKS), Field(min_length=1)]
    steps: Steps
    draws: Draws
    seed: Seed


def _masks(given: ArrayLike, shape: tuple[int, ...], void: int) -> np.ndarray:
    masks = np.asarray(given)
    masks = masks[..., 0] if masks.shape == (*shape, 1) else masks
    if masks.shape != shape or masks.dtype.kind not in "bui":
        raise InputError(f"masks must be integers of the shape {shape}, not {masks.dtype} {masks.shape}")
    masks = masks.astype(np.int64)
    if len(negative := masks[(masks < 0) & (masks != void)]):
        raise InputError(f"a mask has the value {negative[0]}, which is neither a class nor void ({void})")
    if np.all(masks == void):
        raise InputError(f"every pixel of the masks is void ({void})")
    return np.where(masks == void, -1, masks)


def score_segmenter(
    model: Any,
    images: ArrayLike,
    masks: ArrayLike,
    *,
    void: int = 255,
    input_range: tuple[float, float] | str = (0.0, 1.0),
    channels: str = "rgb",
    epsilons: Sequence[float | str] = EPSILONS,
    attacks: Sequence[str] = tuple(catalog.PIXEL_ATTACKS),
    steps: int = 50,
    draws: int = 4,
    seed: int = 0,
    name: str | None = None,
) -> SegmentationReport:
    """Mean IoU under each attack and budget, and under the worst of them for each frame.

    Args:
        model: whatever `tfp_robust.audit` takes, giving logits or probabilities `[batch, height, width, classes]`.
            A coarser grid is enlarged bilinearly.
        images: `[n, height, width, channels]` at the model's size, as uint8 or as floats in [0, 1].
        masks: `[n, height, width]`, with the number of each pixel's class among the model's outputs, or `void`.
        steps: of APGD.
        draws: calls of a random model behind each prediction and each gradient.
    """
    with explained():
        plan = _Plan(epsilons=epsilons, attacks=attacks, steps=steps, draws=draws, seed=seed)  # type: ignore[arg-type]
        feed = Feed(input_range=input_range, channels=channels)  # type: ignore[arg-type]
    frames, name = api.as_images(images), api.plain_name(name) if name else api.default_name(model)
    truth = _masks(masks, frames.shape[:3], void)
    predictor = as_predictor(model, frames, truth, feed)
    effort = Plan(epsilons=plan.epsilons, steps=plan.steps, draws=plan.draws, gradient_draws=plan.draws, seed=plan.seed)
    methods = {attack: catalog.build(attack) for attack in plan.attacks}
    with Progress() as progress, progress.job(f"Attacking {name}") as update:
        tables = sweep(name, predictor, frames, truth, methods, effort, update)
    settings = {"dataset": "frames", **asdict(plan), **asdict(feed), **api.defenses_of(model)}
    return SegmentationReport(Path(), *api.unwritten("segmentation", settings, tables))
