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
from tfp_robust.adapters.opening import default_name, defenses_of, plain_name
from tfp_robust.adapters.sizing import fit
from tfp_robust.adapters.target import adapt
from tfp_robust.api import auditing as api
from tfp_robust.core.options import Seed, names, options
from tfp_robust.core.plan import Draws, Epsilons, Plan, Steps
from tfp_robust.errors import InputError, explained
from tfp_robust.runner import own_code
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


def _resized(masks: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Each new pixel takes the label under its centre."""
    rows, columns = (
        (2 * np.arange(new) + 1) * old // (2 * new) for new, old in zip(size, masks.shape[1:], strict=True)
    )
    return masks[:, rows][:, :, columns]


def score_segmenter(
    model: Any,
    images: ArrayLike,
    masks: ArrayLike,
    *,
    void: int = 255,
    epsilons: Sequence[float | str] = EPSILONS,
    attacks: Any = tuple(catalog.PIXEL_ATTACKS),
    steps: int = 50,
    draws: int = 4,
    seed: int = 0,
    name: str | None = None,
    **feeding: Any,
) -> SegmentationReport:
    """Mean IoU under each attack and budget, and under the worst of them for each frame.

    Args:
        model: whatever `tfp_robust.audit` takes, giving logits or probabilities `[batch, height, width, classes]`.
            A coarser grid is enlarged bilinearly.
        images: `[n, height, width, channels]` at the model's size, as uint8 or as floats in [0, 1].
        masks: `[n, height, width]`, with the number of each pixel's class among the model's outputs, or `void`.
        void: the value of pixels that have no label.
        epsilons: budgets in L-infinity, in [0, 1] units.
        attacks: each a name, `module:name`, or an `Attack` or its class. Its labels are masks, with -1 for void.
        steps: of APGD.
        draws: calls of a random model behind each prediction and each gradient.
        seed: of the draws and of the attacks' noise.
        name: the model's name in tables and figures.
        **feeding: fields of `Feed`, as for `tfp_robust.audit`. An `image_size` resizes the frames and the masks.
    """
    chosen = own_code.named({"attacks": attacks})["attacks"]
    with explained():
        plan = _Plan(epsilons=epsilons, attacks=chosen, steps=steps, draws=draws, seed=seed)  # type: ignore[arg-type]
        feed = Feed(**feeding)
    frames, name = api.as_images(images), plain_name(name) if name else default_name(model)
    truth = _masks(masks, frames.shape[:3], void)
    if feed.image_size:
        truth = _resized(truth, feed.image_size)
    frames = np.asarray(
        fit(frames, (*truth.shape[1:], 1 if feed.channels == "grey" else None), feed.resize or "antialiased")
    )
    subject = adapt(model, frames, truth, feed)
    effort = Plan(epsilons=plan.epsilons, steps=plan.steps, draws=plan.draws, gradient_draws=plan.draws, seed=plan.seed)
    methods = {attack: own_code.make("attack", attack) for attack in plan.attacks}
    with Progress() as progress, progress.job(f"Attacking {name}") as update:
        tables = sweep(name, subject.predictor, frames, truth, methods, effort, update)
    settings = {"dataset": "frames", **asdict(plan), **asdict(feed), **defenses_of(model)}
    return SegmentationReport(Path(), *api.unwritten("segmentation", settings, tables | {"audited": subject.audited}))
