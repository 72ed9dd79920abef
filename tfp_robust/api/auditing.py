"""`tfp_robust.audit`: one model, some images, one call."""

import re
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tfp_robust import catalog
from tfp_robust.adapters import feeding
from tfp_robust.adapters.feed import Feed
from tfp_robust.adapters.target import Model, as_predictor, input_shape, is_ours, open_model
from tfp_robust.attacks import Threat
from tfp_robust.core.arrays import Array, batches, collect
from tfp_robust.core.plan import MAX_IMAGES, Plan
from tfp_robust.core.predictor import Predictor
from tfp_robust.data import to_unit
from tfp_robust.defenses import Defended
from tfp_robust.errors import InputError, explained
from tfp_robust.evaluation import craft
from tfp_robust.files import derive_seed, digest
from tfp_robust.report.stored import FORMAT
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.records import environment
from tfp_robust.studies.audit.examination import Evidence, examine
from tfp_robust.studies.audit.report import AuditReport


def audit(
    model: Any,
    images: ArrayLike,
    labels: ArrayLike,
    *,
    input_range: tuple[float, float] | str = (0.0, 1.0),
    channels: str = "rgb",
    random: bool | None = None,
    surrogate: Any = None,
    validation: ArrayLike | None = None,
    name: str | None = None,
    **plan: Any,
) -> AuditReport:
    """Attack `model` on `images`, check the attacks, and measure its uncertainty as an alarm.

    Args:
        model: a path, a Keras model, one of ours, or any callable from a batch of images to logits, to
            probabilities or to one sigmoid output.
        images: `[n, height, width, channels]`, RGB or grey, as uint8 or as floats in [0, 1].
        labels: the true classes, as integers or one-hot.
        input_range: what the model takes for black and for white. Budgets stay in [0, 1] units.
        channels: what the model takes: `rgb`, `bgr` or `grey`.
        random: whether the model is meant to be random. If it is and its noise is frozen, a check fails.
        surrogate: another model that is fed the same way. Attacks made on it are transferred. For a model
            behind a defense it is by default the bare model, which makes them the attacker who does not know.
        validation: other clean images, to set the alarm's thresholds. By default `images` set them.
        name: the model's name in tables and figures.
        **plan: fields of `Plan`, such as `epsilons`, `l2_epsilons`, `steps` and `draws`.
    """
    with explained():
        chosen, feed = Plan(**plan), Feed(input_range=input_range, channels=channels)  # type: ignore[arg-type]
    name, (model, pictures, truth) = plain_name(name) if name else default_name(model), opened(model, images, labels)
    held_out = None if validation is None else as_images(validation)
    evidence = Evidence(
        pictures,
        truth,
        (pictures, truth),
        held_out,
        perturbations={kind: catalog.build(kind) for kind in chosen.perturbations},
    )
    transfers = {attack: catalog.build(attack) for attack in catalog.TRANSFERRED}
    subject, evidence = prepare(model, evidence, chosen, feed, random, surrogate, transfers)
    with Progress() as progress, progress.job(f"Auditing {name}") as update:
        tables = examine(name, subject, evidence, chosen, update)
    settings = {"dataset": "images", **asdict(chosen), **asdict(feed), **defenses_of(model)}
    return AuditReport(Path(), *unwritten("audit", settings, tables))


def unwritten(pipeline: str, settings: dict[str, Any], tables: dict[str, Any]) -> tuple[dict[str, Any], list[Any]]:
    """The manifest and the records of a result that is only in memory so far."""
    record = own_record(tables)
    names = [f"records/{record['model']}-{digest(record)}.json"]
    return {"format": FORMAT, "pipeline": pipeline, "settings": settings, "records": names}, [record]


def opened(model: Any, images: ArrayLike, labels: ArrayLike) -> tuple[Model, np.ndarray, np.ndarray]:
    pictures, truth = as_images(images), _labels(labels)
    if len(pictures) != len(truth):
        raise InputError(f"there are {len(pictures)} images and {len(truth)} labels")
    # A callable gets its images without a channel axis if they came so.
    return open_model(model, (None, None) if np.ndim(images) == 3 else None), pictures, truth


def prepare(
    model: Model,
    evidence: Evidence,
    plan: Plan,
    feed: Feed,
    random: bool | None,
    surrogate: Any,
    transfers: Mapping[str, Any],
    classes: tuple[str, ...] | None = None,
) -> tuple[Predictor, Evidence]:
    """Fit the images to a user's model, and see that it and the surrogate are fed rightly."""

    def fit(images: Array) -> Array:
        return collect((feeding.fit(images[rows], input_shape(model, feed)) for rows in batches(images)), like=images)

    images, labels = fit(evidence.images), evidence.labels
    subject = as_predictor(model, images, labels, feed, random)
    if classes and (found := subject(images[:1]).shape[2]) != len(classes):
        raise InputError(f"the model has {found} classes and the data has {len(classes)}")
    scored = fit(evidence.scored[0]), evidence.scored[1]
    validation = None if evidence.validation is None else fit(evidence.validation)
    source, called = subject.facts.undefended, "undefended"
    if surrogate is not None:
        other = open_model(surrogate)
        if feeding.fit(images[:1], input_shape(other, feed)).shape != images[:1].shape:
            raise InputError(f"the surrogate does not take the model's images, of shape {images.shape[1:]}")
        source, called = as_predictor(other, images, labels, Feed() if is_ours(other) else feed), "surrogate"

    def make(source: Predictor, attack: str, epsilon: float) -> Array:
        seed = derive_seed(plan.seed, attack)
        return craft(transfers[attack], source, images, labels, Threat(epsilon=epsilon), seed=seed).images

    makers = (
        {attack: partial(make, source.with_draws(plan.gradient_draws), attack) for attack in transfers}
        if source
        else {}
    )
    return subject, Evidence(images, labels, scored, validation, called, makers, evidence.perturbations)


def own_record(tables: dict[str, Any]) -> dict[str, Any]:
    return {"format": FORMAT, "repeat": 0, "catalogued": False, "environment": environment(), **tables}


def defenses_of(model: Any) -> dict[str, list[str]]:
    return {"defenses": model.described} if isinstance(model, Defended) else {}


def default_name(model: Any) -> str:
    if isinstance(model, Defended):
        return plain_name(f"{default_name(model.model)[: 31 - len(model.defense.name)]}+{model.defense.name}")
    return plain_name(model)


def plain_name(model: Any) -> str:
    """A name that is safe as a file's, and as text in a CSV file, in LaTeX and in a legend."""
    text = model if isinstance(model, str) else model.name if isinstance(model, Path) else ""
    text = re.sub(r"(?i)\.(h5|hdf5|keras)$", "", text.rstrip("/").rpartition("/")[2])
    return re.sub(r"[^A-Za-z0-9_.+-]+", "-", text)[:32].strip("+-_.") or "model"


def as_images(given: ArrayLike) -> np.ndarray:
    images = np.asarray(given)
    if images.ndim not in (3, 4) or not images.size or images.dtype.kind not in "uif":
        raise InputError(f"images must be numbers of shape [n, height, width, channels], not {images.shape}")
    if len(images) > MAX_IMAGES:
        raise InputError(f"there are {len(images):,} images, past the limit of {MAX_IMAGES:,}")
    if images.ndim == 4 and images.shape[3] > 4 >= images.shape[1]:
        raise InputError(f"images of shape {images.shape} have their channels first: move them last")
    images = to_unit(images) if images.dtype == np.uint8 else images.astype(np.float32)
    if not 0 <= images.min() <= images.max() <= 1:
        raise InputError("images must be uint8, or floats in [0, 1]; say what the model takes with input_range")
    return images if images.ndim == 4 else images[..., None]


def _labels(given: ArrayLike) -> np.ndarray:
    labels = np.asarray(given)
    if labels.ndim == 2:
        labels = labels.argmax(axis=1) if labels.shape[1] > 1 else labels[:, 0]
    if labels.ndim != 1 or labels.dtype.kind not in "buif" or np.any(labels % 1 != 0) or np.any(labels < 0):
        raise InputError("labels must be class numbers from 0, or one-hot rows")
    return labels.astype(np.int64)
