"""`tfp_robust.harden`: train a model against a threat, audit it before and after, and export it."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tfp_robust import catalog, models
from tfp_robust.api.auditing import as_images, as_labels, audit
from tfp_robust.api.deploying import export
from tfp_robust.core.arrays import Array
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.recipe import MAX_IMAGE_SIZE
from tfp_robust.data import Dataset, Split
from tfp_robust.errors import InputError
from tfp_robust.files import digest_arrays
from tfp_robust.report.results import Report
from tfp_robust.runner import running
from tfp_robust.runner.settings import resolve
from tfp_robust.studies.harden import experiment
from tfp_robust.studies.harden.report import HardenReport
from tfp_robust.studies.harden.settings import HardenSettings

MAX_CLASSES = 10_000


def harden(
    model: Any = None,
    images: ArrayLike | None = None,
    labels: ArrayLike | None = None,
    *,
    test: tuple[ArrayLike, ArrayLike] | None = None,
    config: Path | str | None = None,
    **options: Any,
) -> HardenReport:
    """Train `model` against the threats in `against`, and save, audit and export the result under `out`.

    It raises an `InputError` and saves no model if training collapses, overfits to its attack, or gains nothing.

    Args:
        model: a Keras model, a Keras file or one of our saved models, which stays as it is. None trains a new network.
        images: `[n, height, width, channels]`, RGB or grey, as uint8 or as floats in [0, 1], which are rounded to
            8 bits. A tenth of each class is set aside for validation. Without them, `dataset` and `data` name the data.
        labels: their true classes, as integers `[n]` or one-hot.
        test: other images and their labels, for the audit. Without them, a further tenth is set aside.
        config: a TOML file, which the `options` override.
        **options: those of the command, which are the fields of `HardenSettings`: `against`, `head`, `epochs`, `to`,
            `out`, how the model is fed, and so on.
    """
    if isinstance(model, str | Path):
        options["model"] = model
    if images is None and labels is None and test is None:
        settings, data = resolve(config, HardenSettings, **options), None
    elif images is None or labels is None or "dataset" in options or "data" in options:
        raise InputError("give either images with their labels, or a dataset")
    else:
        settings = resolve(config, HardenSettings, **{"name": "images", **options, "dataset": "folder"})
        data = _dataset({"train": (images, labels), **({} if test is None else {"test": test})})
        data = _square(data, settings) if model is None and not settings.model else data
    model = settings.model if model is None or isinstance(model, str | Path) else model
    jobs = partial(experiment.study, model=model, audit=partial(_audit, settings), export=_export)
    return running.run_study(settings, jobs=jobs, report=HardenReport, data=data)


def _audit(settings: HardenSettings, predictors: dict[str, Predictor], images: Array, labels: np.ndarray) -> Report:
    """To require a threat at 0 % adds its budget to the customary ones."""
    effort = {name: getattr(settings, name) for name in ("steps", "queries", "draws", "seed")}
    budgets: dict[str, Any] = {"epsilons": (catalog.SMALL, catalog.HEADLINE), "l2_epsilons": ()}
    required = [f"{named}=0" for named in settings.threats]
    return audit(predictors, np.asarray(images), labels, perturbations=(), require=required, **budgets, **effort)


def _export(saved: Any, predictor: Predictor, folder: Path, images: Array, labels: np.ndarray) -> Path:
    if isinstance(saved, Path) and (saved / "model.json").exists():
        return models.export(models.load(saved), folder)
    return export(predictor, folder, np.asarray(images), labels)


def _dataset(given: dict[str, tuple[ArrayLike, ArrayLike]]) -> Dataset:
    """Classes are named by their numbers. Copies of one image stay in one split."""
    splits = {}
    for name, (images, labels) in given.items():
        pictures, truth = as_images(images), as_labels(labels)
        if len(pictures) != len(truth):
            raise InputError(f"there are {len(pictures)} images and {len(truth)} labels")
        if pictures.shape[3] not in (1, 3) or truth.max() >= MAX_CLASSES:
            raise InputError(f"images must be RGB or grey, and labels below {MAX_CLASSES:,}")
        pixels = np.rint(255 * pictures).astype(np.uint8).repeat(3 // pictures.shape[3], axis=3)
        groups = np.array(list(map(digest_arrays, pixels)))
        splits[name] = Split(pixels, truth, np.array([f"{name}/{row}" for row in range(len(truth))]), groups)
    if len({split.pixels.shape[1:] for split in splits.values()}) > 1:
        raise InputError("the test images have another size than the training images")
    count = max(int(split.labels.max()) for split in splits.values()) + 1
    return Dataset.from_splits("images", tuple(map(str, range(count))), splits)


def _square(data: Dataset, settings: HardenSettings) -> Dataset:
    """At the size of a new network: `image_size`, or else the images' longer side."""
    side = settings.size if settings.image_size else min(max(*data.train.pixels.shape[1:3], 4), MAX_IMAGE_SIZE)
    splits = {name: getattr(data, name) for name in ("train", "validation", "test")}
    return replace(data, **{name: replace(split, pixels=data.images_at(split, side)) for name, split in splits.items()})
