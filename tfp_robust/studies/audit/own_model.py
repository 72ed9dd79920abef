"""The audit of a user's model file, as a job."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from tfp_robust import catalog
from tfp_robust.adapters.feed import MAX_SIDE
from tfp_robust.adapters.misfeeding import MOST_IMAGES
from tfp_robust.adapters.opening import Model, class_names, open_model, plain_name, trained_here
from tfp_robust.adapters.sizing import input_shape, size_text
from tfp_robust.core.plan import MAX_IMAGES
from tfp_robust.data import Dataset, Split, to_unit
from tfp_robust.errors import InputError
from tfp_robust.files import digest_arrays
from tfp_robust.runner.jobs import Job, record_key
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.records import store
from tfp_robust.runner.repeat import Repeat
from tfp_robust.studies.audit.examination import examine
from tfp_robust.studies.audit.experiment import common_inputs, evidence_of
from tfp_robust.studies.audit.own_model_evidence import own_record, prepare
from tfp_robust.studies.audit.own_model_settings import OwnModelSettings

FEWEST_HELD_OUT = 100
MAX_PIXELS = 2**26
"""Of the clean images that are scored or set thresholds for a user's model: 1,337 at 224x224."""


def own(settings: OwnModelSettings, data: Dataset, progress: Progress) -> tuple[list[str], list[Job]]:
    """The record of a user's model, and the job that makes it.

    The model is opened and probed here, so that a mistake shows before anything is written.
    """
    path = Path(settings.model or "")
    model, name, feed = open_model(path, architecture=settings.architecture), plain_name(path.resolve()), settings.feed
    data = _as_in_training(model, data, renamed=feed.classes is not None)
    repeat = Repeat(settings, data, 0, progress)
    plan, pool = settings.plan(repeat), data.test.sample(None, repeat.seed("attacked images"))

    size = _size(input_shape(model, feed), data, pool)
    most, read = max(MAX_PIXELS // (size[0] * size[1]), 1), partial(data.images_at, size=size)
    validation: Split | None
    if trained_here(model) and len(data.validation.labels):
        attacked, scored, validation = repeat.attacked, repeat.scored.sample(most, 0), repeat.validation.sample(most, 0)
    else:
        attacked, scored, validation = _unseen(settings, pool, most)
    probed = pool.take(np.arange(len(pool.labels))[: min(most, MOST_IMAGES)])
    at_hand = (to_unit(read(probed)), probed.labels) if len(probed.labels) > len(scored.labels) else None

    attacks = {attack: settings.method(attack) for attack in settings.attacks}
    evidence = evidence_of(settings, attacked, scored, validation, read)
    subject, evidence = prepare(
        model, evidence, plan, feed, settings.surrogate, attacks, names=data.classes, at_hand=at_hand
    )

    def tables(update: Callable[[float], None]) -> dict[str, Any]:
        return own_record(examine(name, subject.predictor, evidence, plan, update) | {"audited": subject.audited})

    images = data.fingerprint, digest_arrays(evidence.images)
    code = catalog.code_key(settings.architecture or "")
    key = record_key(common_inputs(settings), code, subject.audited, class_names(model), images, plan, feed)
    record = f"records/{name}-{key}.json"
    return [record], [Job("Auditing", name, 0, store, (name, record, tables))]


def _as_in_training(model: Model, data: Dataset, *, renamed: bool) -> Dataset:
    """The data, split as a study would if one of our models may have trained on this very folder."""
    classes = class_names(model)
    if classes and data.name != "folder" and not renamed and len(classes) != len(data.classes):
        raise InputError(f"the model has {len(classes)} classes and the data has {len(data.classes)}")
    if not trained_here(model) or classes != data.classes or data.own_test or len(data.train.labels):
        return data
    rest, test = data.test.hold_out("test")
    train, validation = rest.hold_out("validation")
    return replace(data, train=train, validation=validation, test=test) if len(validation.labels) else data


def _size(shape: tuple[int | None, ...], data: Dataset, pool: Split) -> tuple[int, int]:
    """The height and width that the model asks for, or else the images' own."""
    height, width = shape[:2]
    if height and width:
        return height, width
    native = data.native_size(pool)
    if max(native) > MAX_SIDE:
        raise InputError(
            f"the model takes any size, and the images' own, {size_text(native)}, is past the limit of {MAX_SIDE}: "
            "give the size that it is deployed at with --image-size"
        )
    return height or native[0], width or native[1]


def _unseen(settings: OwnModelSettings, pool: Split, most: int) -> tuple[Split, Split, Split | None]:
    """Images to attack, to score and to set thresholds, for a model that may have trained on our validation split."""
    rows, count = np.arange(len(pool.labels)), min(settings.test_images or MAX_IMAGES, len(pool.labels))
    spare = min((len(rows) - count) // 2, most)
    held = rows[-spare:] if spare >= FEWEST_HELD_OUT else rows[:0]
    scored = rows[: len(rows) - len(held)][: max(min(settings.clean_images or most, most), count)]
    return pool.take(rows[:count]), pool.take(scored), pool.take(held) if len(held) else None
