"""Intersection over union, in per cent, from counts that are kept by the frame."""

import numpy as np

RESAMPLES = 1000


def counts(masks: np.ndarray, predicted: np.ndarray, classes: int) -> np.ndarray:
    """`[frames, 3, classes]`: the pixels that are rightly of a class, truly of it, and said to be. Void is left out."""
    return np.array(
        [
            [
                np.bincount(labels, minlength=classes)
                for labels in (said[said == true], true[true >= 0], said[true >= 0])
            ]
            for true, said in zip(masks, predicted, strict=True)
        ]
    )


def class_iou(total: np.ndarray) -> np.ndarray:
    """From summed counts, `[..., 3, classes]`. A class that no mask holds is NaN, so an attack cannot add one."""
    right, true, said = np.moveaxis(total, -2, 0)
    return np.where(true > 0, 100 * right / np.maximum(true + said - right, 1), np.nan)


def mean_iou(total: np.ndarray) -> np.ndarray:
    """From summed counts, `[..., 3, classes]`, the mean over the classes that the masks hold, `[...]`."""
    ious = class_iou(total)
    return np.nansum(ious, axis=-1) / np.maximum(np.isfinite(ious).sum(axis=-1), 1)


def scores(found: np.ndarray, clean: np.ndarray) -> dict[str, float | None]:
    """Pixel accuracy, mean IoU and its ratio to the clean one, with a 95 % bootstrap interval over the frames."""
    total, frames = found.sum(axis=0), len(found)
    weights = np.random.default_rng(0).multinomial(frames, np.full(frames, 1 / frames), RESAMPLES)
    now, before = (mean_iou(np.tensordot(weights, part, 1)) for part in (found, clean))
    ratios: dict[str, float | None] = {}
    if base := mean_iou(clean.sum(axis=0)):
        low, high = np.quantile(now[before > 0] / before[before > 0], [0.025, 0.975])
        ratios = {"miou_ratio": float(mean_iou(total) / base), "ratio_low": low, "ratio_high": high}
    return {"n": frames, "accuracy": 100 * total[0].sum() / total[1].sum(), "miou": float(mean_iou(total)), **ratios}


def most_harmful(candidates: np.ndarray) -> np.ndarray:
    """For each frame, one of the `[candidates, frames, 3, classes]`, so that the mean IoU of all is low.

    It starts from the most harmful candidate as a whole, and swaps frames while that helps (Croce et al., 2024).
    """
    frames = np.arange(candidates.shape[1])
    chosen = np.full(len(frames), mean_iou(candidates.sum(axis=1)).argmin())
    total, swapped = candidates[chosen, frames].sum(axis=0), True
    while swapped:
        swapped = False
        for frame in frames:
            totals = total - candidates[chosen[frame], frame] + candidates[:, frame]
            values = mean_iou(totals)
            if values.min() < values[chosen[frame]]:
                chosen[frame], total, swapped = values.argmin(), totals[values.argmin()], True
    return chosen
