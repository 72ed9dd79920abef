"""`tfp_robust.audit`: models, some images, one call."""

from dataclasses import asdict, fields
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike

from tfp_robust import catalog
from tfp_robust.adapters.feed import Feed
from tfp_robust.adapters.opening import Model, defenses_of, open_model
from tfp_robust.adapters.resizing import choose_resizing
from tfp_robust.adapters.sizing import canonical_order
from tfp_robust.core.options import names
from tfp_robust.core.options import options as declared
from tfp_robust.core.plan import MAX_IMAGES, Plan
from tfp_robust.data import to_unit
from tfp_robust.errors import InputError, explained
from tfp_robust.files import digest
from tfp_robust.report.stored import FORMAT
from tfp_robust.runner import own_code
from tfp_robust.runner.progress import Progress
from tfp_robust.studies.audit.entries import entries
from tfp_robust.studies.audit.examination import Evidence
from tfp_robust.studies.audit.own_model_evidence import own_record, prepare
from tfp_robust.studies.audit.own_model_settings import spelled_feeding
from tfp_robust.studies.audit.report import AuditReport
from tfp_robust.studies.audit.requirements import Gate
from tfp_robust.studies.audit.threat_settings import Threats


@declared
class _Methods:
    attacks: Annotated[tuple[str, ...], names(catalog.ATTACKS, *catalog.TRANSFERRED, every=catalog.PAPER_ATTACKS)]
    perturbations: Annotated[tuple[str, ...], names(catalog.PERTURBATIONS)]
    ensemble: bool = False
    save_images: bool = False


def audit(
    model: Any,
    images: ArrayLike,
    labels: ArrayLike,
    *,
    attacks: Any = (),
    perturbations: Any = "all",
    surrogate: Any = None,
    architecture: Any = None,
    validation: ArrayLike | None = None,
    name: str | None = None,
    feeding: Any = None,
    require: Any = (),
    patch_sizes: Any = (),
    targets: Any = (),
    **options: Any,
) -> AuditReport:
    """Attack `model` on `images`, check the attacks, and measure its uncertainty as an alarm.

    Args:
        model: a path, `module:name`, a Keras model, a PyTorch module, one of ours, or any callable from a batch of
            images to logits, to probabilities or to sigmoids. The models in a list, or in a dictionary by name, are
            compared on the same images. A list inside either is one ensemble.
        images: `[n, height, width, channels]`, RGB or grey, as uint8 or as floats in [0, 1]. Their order has no effect.
        labels: the true classes, as integers `[n]` or one-hot.
        attacks: beside the suite, each a name, `module:name`, or an `Attack` or its class. A built-in one is
            transferred if there is a surrogate or a defense. Any other attacks the model itself.
        perturbations: names, `module:name`, or callables from images and a NumPy generator to images.
        surrogate: another model that is fed the same way. Attacks made on it are transferred. For a model
            behind a defense it is by default the bare model, which makes them the attacker who does not know.
        architecture: the function, or its `module:name`, that made a saved model of your own.
        validation: other clean images, to set the alarm's thresholds. By default `images` set them.
        name: the name of a single model in tables and figures.
        feeding: by a model's name, the options that hold for it alone: fields of `Feed`, `surrogate` and
            `architecture`.
        require: the accuracies that every model must have, such as `["clean=95", "linf:2/255=50"]`. The result's
            `passed` says whether they hold and the checks passed. A required budget is added to the budgets.
        patch_sizes: the sides, in the model's pixels, of square patches and class stickers to try.
        targets: sources and the classes to turn them into, such as `["stop:speed_50", (14, 2)]`, or "all" for a map.
        **options: fields of `Feed`, which describe the model: `input_range`, `mean`, `std`, `channels`, `image_size`,
            `resize`, `outputs`, `classes`, `random` and `trust_feeding`. Also fields of `Plan`, such as `epsilons`,
            `l2_epsilons`, `steps` and `draws`. Budgets are in [0, 1] units, whatever the model takes. Also five
            switches: `shadows` and `corruptions` add those threats, `ensemble` audits the models as one, `lower_bound`
            holds the lower end of each 95 % interval to `require`, and `save_images` makes the result's `write` give
            the adversarial images as 8-bit PNG files.
    """
    with explained():
        feed = Feed(**{field.name: options.pop(field.name) for field in fields(Feed) if field.name in options})
        named = own_code.named({"attacks": attacks, "perturbations": perturbations})
        chosen = _Methods(**named, **{key: options.pop(key) for key in ("ensemble", "save_images") if key in options})
        gate = Gate(require=require, lower_bound=options.pop("lower_bound", False))
        switches = {key: options.pop(key) for key in ("shadows", "corruptions") if key in options}
        threats = gate.with_budgets(Threats(patch_sizes=patch_sizes, targets=targets, **switches))
        plan = gate.with_budgets(Plan(**options))
    feeding, ensemble = feeding or {}, chosen.ensemble
    given = entries(model, feed, feeding, ensemble=ensemble, surrogate=surrogate, architecture=architecture, name=name)
    pictures, truth, places = in_order(images, labels)
    held_out = None if validation is None else as_images(validation)
    evidence = Evidence(
        pictures,
        truth,
        places.tolist(),
        (pictures, truth),
        None if held_out is None else held_out[canonical_order(held_out)],
        perturbations={kind: own_code.make("perturbation", kind) for kind in chosen.perturbations},
        files=chosen.save_images,
    )
    methods = {attack: own_code.make("attack", attack) for attack in chosen.attacks}
    audits, records = [], []
    for entry in given:
        with entry.blamed():
            model = _open(entry.model, images, entry.architecture)
            resizing = choose_resizing(model, lambda rows, way: pictures[rows], truth, entry.feed)
            audits.append(prepare(entry, model, evidence, plan, methods, threats, resizing=resizing))
    with Progress() as progress:
        for each in audits:
            with progress.job(f"Auditing {each.name}") as update:
                records.append(each.record(update))
    settings = {"dataset": "images", **asdict(plan), **asdict(chosen), **asdict(gate), **asdict(feed)}
    settings |= asdict(threats) | {
        "feeding": spelled_feeding(feeding),
        **(defenses_of(model) if len(given) == 1 else {}),
    }
    return AuditReport(Path(), *unwritten("audit", settings, *records))


def unwritten(pipeline: str, settings: dict[str, Any], *tables: dict[str, Any]) -> tuple[dict[str, Any], list[Any]]:
    """The manifest and the records of a result that is only in memory so far, from each model's `tables`."""
    records = list(map(own_record, tables))
    files = [f"records/{record['model']}-{digest(record)}.json" for record in records]
    labels = catalog.labels([*settings["attacks"], *settings.get("perturbations", ())])
    return {"format": FORMAT, "pipeline": pipeline, "settings": settings, "labels": labels, "records": files}, records


def opened(
    model: Any, images: ArrayLike, labels: ArrayLike, architecture: Any = None
) -> tuple[Model, np.ndarray, np.ndarray]:
    """The model opened, and the images and labels checked and in an order that depends only on their contents."""
    pictures, truth, _ = in_order(images, labels)
    return _open(model, images, architecture), pictures, truth


def in_order(images: ArrayLike, labels: ArrayLike) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The images and the labels in their canonical order, and the place that each had in the caller's arrays."""
    pictures, truth = as_images(images), as_labels(labels)
    if len(pictures) != len(truth):
        raise InputError(f"there are {len(pictures)} images and {len(truth)} labels")
    rows = canonical_order(pictures, truth)
    return pictures[rows], truth[rows], rows


def _open(model: Any, images: ArrayLike, architecture: Any) -> Model:
    """A callable gets its images without a channel axis if they came so."""
    return open_model(model, (None, None) if np.ndim(images) == 3 else None, architecture=architecture)


def as_images(given: ArrayLike) -> np.ndarray:
    """A user's images as float32 `[n, height, width, channels]` in [0, 1]."""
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


def as_labels(given: ArrayLike) -> np.ndarray:
    """A user's labels, which are class numbers or one-hot rows, as int64 `[n]`."""
    labels = np.asarray(given)
    if labels.ndim == 2:
        labels = labels.argmax(axis=1) if labels.shape[1] > 1 else labels[:, 0]
    if labels.ndim != 1 or labels.dtype.kind not in "buif" or np.any(labels % 1 != 0) or np.any(labels < 0):
        raise InputError("labels must be class numbers from 0, or one-hot rows")
    return labels.astype(np.int64)
