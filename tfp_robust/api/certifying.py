"""`tfp_robust.certify`: a guarantee for one model on some images, by randomized smoothing."""

from dataclasses import asdict, fields
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from tfp_robust.adapters.feed import Feed
from tfp_robust.adapters.opening import default_name, plain_name
from tfp_robust.adapters.resizing import choose_resizing
from tfp_robust.adapters.sizing import fit, input_shape
from tfp_robust.adapters.target import adapt
from tfp_robust.api.auditing import in_order, opened, unwritten
from tfp_robust.core.plan import Plan
from tfp_robust.errors import InputError, explained
from tfp_robust.runner.progress import Progress
from tfp_robust.studies.certify.bounds import Bounds
from tfp_robust.studies.certify.experiment import training_noise
from tfp_robust.studies.certify.report import CertifyReport
from tfp_robust.studies.certify.settings import Certification


def certify(
    model: Any,
    images: ArrayLike,
    labels: ArrayLike,
    *,
    export: Path | str | None = None,
    architecture: Any = None,
    name: str | None = None,
    seed: int = 0,
    **options: Any,
) -> CertifyReport:
    """Smooth `model` with Gaussian noise, certify an L2 radius for each of the `images`, and attack the result.

    Args:
        model: whatever `tfp_robust.audit` takes.
        images: `[n, height, width, channels]`, RGB or grey, as uint8 or as floats in [0, 1].
        labels: the true classes, as integers `[n]` or one-hot.
        export: a folder for the smoothed classifier's SavedModel. It is written only if the checks pass.
        architecture: the function, or its `module:name`, that made a saved model of your own.
        name: the model's name in the report.
        seed: of all noise.
        **options: fields of `Feed`, which describe the model, and of `Certification`: `sigma`, `samples`, `alpha`,
            `radii`, `stop_early`, `draws`, `steps` and `gradient_draws`.
    """
    with explained():
        feed = Feed(**{field.name: options.pop(field.name) for field in fields(Feed) if field.name in options})
        chosen, seed = Certification(**options), Plan(seed=seed).seed
    name, places = plain_name(name) if name else default_name(model), in_order(images, labels)[2]
    model, given, truth = opened(model, images, labels, architecture)
    smoothing = chosen.smoothing(training_noise(model))
    resizing = choose_resizing(model, lambda rows, way: given[rows], truth, feed)
    pictures = fit(given, input_shape(model, feed), resizing.way)
    subject = adapt(model, pictures, truth, feed)
    bounds = Bounds(subject.predictor, pictures, truth, smoothing, chosen, seed)
    if export is not None and not bounds.exportable:
        raise InputError("the model runs in Python, which a SavedModel cannot: give a Keras model, or leave out export")
    with Progress() as progress, progress.job(f"Certifying {name}") as update:
        record: dict[str, Any] = bounds.record(name, places.tolist(), update) | {
            "audited": subject.audited | resizing.audited
        }
    if export is not None and all(check["status"] != "fail" for check in record["checks"]):
        record["export"] = str(bounds.export(name, None, export))
    settings = {"dataset": "images", "attacks": (), "seed": seed, **asdict(chosen), **asdict(feed)}
    return CertifyReport(Path(), *unwritten("certify", settings, record))
