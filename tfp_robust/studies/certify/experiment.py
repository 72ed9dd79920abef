"""Certifying a user's model on a data set, as one job that can resume."""

import shutil
from collections.abc import Callable
from dataclasses import fields
from typing import Any

from tfp_robust import catalog, models
from tfp_robust.adapters.opening import Model, default_name, open_model, undefended
from tfp_robust.core.plan import MAX_IMAGES
from tfp_robust.data import Dataset
from tfp_robust.errors import InputError
from tfp_robust.files import digest_arrays
from tfp_robust.runner.jobs import Job, record_key
from tfp_robust.runner.own_model import Reader, as_in_training, check_classes
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.records import store
from tfp_robust.runner.repeat import Repeat
from tfp_robust.studies.certify.bounds import RECIPE, Bounds
from tfp_robust.studies.certify.settings import Certification, CertifySettings


def training_noise(model: Model) -> float | None:
    """The standard deviation of the noise that one of our models was hardened under, if any."""
    bare = undefended(model)
    return bare.facts.get("sigma") if isinstance(bare, models.TrainedModel) else None


def study(settings: CertifySettings, data: Dataset, progress: Progress) -> tuple[list[str], list[Job]]:
    """The model's record, and the job that makes it. The model is probed here, so that a mistake shows at once."""
    model, name = open_model(settings.model, architecture=settings.architecture), default_name(settings.model)
    smoothing, feed = settings.smoothing(training_noise(model)), settings.feed
    check_classes(model, feed, data)
    data = as_in_training([model], data)
    seeds = Repeat(settings, data, 0, progress)
    if len((chosen := seeds.attacked).labels) > MAX_IMAGES:
        raise InputError(f"at most {MAX_IMAGES:,} images are certified at once: lower --test-images")
    pool = data.test.sample(None, seeds.seed("attacked images"))
    read = Reader.of(model, feed, data, pool)
    subject = read.adapt(model, feed, pool)
    bounds = Bounds(subject.predictor, read(chosen), chosen.labels, smoothing, settings, seeds.seed("certify"))

    effort = [getattr(settings, field.name) for field in fields(Certification)]
    images, code = digest_arrays(bounds.images, bounds.labels), catalog.code_key(settings.architecture or "")
    stem = f"{name}-{record_key(RECIPE, subject.audited, code, feed, images, smoothing, effort, settings.seed)}"

    def work(repeat: Repeat) -> None:
        def tables(update: Callable[[float], None]) -> dict[str, Any]:
            def kept(number: int, make: Callable[[], dict[str, Any]]) -> dict[str, Any]:
                return repeat.stored(f"checkpoints/{stem}/part-{number}.npz", make)

            record = bounds.record(name, chosen.ids.tolist(), update, kept)
            if bounds.exportable and all(check["status"] != "fail" for check in record["checks"]):
                served = bounds.export(name, data.classes, settings.models_folder / "export" / f"smoothed-{stem}")
                record["export"] = served.relative_to(settings.out)
            return record | {"catalogued": False, "audited": subject.audited}

        store(repeat, name, f"records/{stem}.json", tables)
        shutil.rmtree(settings.models_folder / "checkpoints" / stem, ignore_errors=True)

    return [f"records/{stem}.json"], [Job("Certifying", name, 0, work, ())]
