"""The audit of a user's model file, as a job."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np

from tfp_robust import catalog
from tfp_robust.adapters.feed import MAX_SIDE
from tfp_robust.adapters.misfeeding import MOST_IMAGES
from tfp_robust.adapters.opening import Model, class_names, open_model, plain_name, trained_here
from tfp_robust.adapters.resizing import choose_resizing
from tfp_robust.adapters.sizing import input_shape, size_text
from tfp_robust.adapters.target import Adapted
from tfp_robust.core.arrays import Array
from tfp_robust.core.plan import MAX_IMAGES, Plan
from tfp_robust.data import Dataset, Split, to_unit
from tfp_robust.errors import InputError
from tfp_robust.evaluation.judging import parts
from tfp_robust.files import digest, digest_arrays
from tfp_robust.runner.jobs import Job, record_key
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.records import store
from tfp_robust.runner.repeat import Repeat
from tfp_robust.studies.audit.examination import Evidence, attack, examine
from tfp_robust.studies.audit.experiment import common_inputs, evidence_of, forget_parts, stored_part, stored_parts
from tfp_robust.studies.audit.own_model_evidence import own_record, prepare
from tfp_robust.studies.audit.own_model_settings import OwnModelSettings

FEWEST_HELD_OUT = 100
MAX_PIXELS = 2**26
"""Of the clean images that are scored or set thresholds for a user's model: 1,337 at 224x224."""


@dataclass(frozen=True)
class _Audit:
    """A user's model, ready to be attacked."""

    name: str
    record: str
    subject: Adapted
    evidence: Evidence
    plan: Plan


_opened: WeakKeyDictionary[Repeat, _Audit] = WeakKeyDictionary()
"""A worker opens the model once for all its jobs."""


def own(settings: OwnModelSettings, data: Dataset, progress: Progress) -> tuple[list[str], list[Job]]:
    """The record of a user's model, and the jobs that make it. On a cluster, each part of the images is a job.

    The model is opened and probed here, so that a mistake shows before anything is written.
    """
    audit = _open(settings, data, progress)
    if not settings.workers and not settings.scheduler:
        return [audit.record], [Job("Auditing", audit.name, 0, _write, (audit,))]
    if (settings.report_folder / audit.record).exists():
        return [audit.record], []
    jobs = [
        Job("Attacking", f"images {part.start + 1} to {part.stop}", 0, on_worker, (audit.record, number))
        for number, part in enumerate(parts(audit.evidence.images))
    ]
    return [audit.record], [*jobs, Job("Auditing", audit.name, 0, on_worker, (audit.record, None), jobs)]


def on_worker(repeat: Repeat, record: str, part: int | None) -> None:
    """The job that attacks one `part` of the images for `record`, or with None writes the record."""
    if repeat not in _opened:
        _opened[repeat] = _open(cast(OwnModelSettings, repeat.settings), repeat.data, repeat.progress)
    audit = _opened[repeat]
    if audit.record != record:
        raise InputError("a worker finds another model or other images than this process: give both the same files")
    if part is None:
        _write(repeat, audit)
    else:
        attack(audit.subject.predictor, _evidence(repeat, audit), audit.plan, store=stored_parts(repeat, record, part))


def _evidence(repeat: Repeat, audit: _Audit) -> Evidence:
    """With each transferred set made once, whichever job needs it first."""

    def transferred(name: str, epsilon: float) -> Array:
        make = partial(audit.evidence.transfers[name], epsilon)
        return stored_part(repeat, audit.record, f"{name}-{digest(epsilon)}", lambda: {"images": make()})["images"]

    return replace(audit.evidence, transfers={name: partial(transferred, name) for name in audit.evidence.transfers})


def _write(repeat: Repeat, audit: _Audit) -> None:
    def tables(update: Callable[[float], None]) -> dict[str, Any]:
        evidence, kept = _evidence(repeat, audit), stored_parts(repeat, audit.record)
        found = examine(audit.name, audit.subject.predictor, evidence, audit.plan, update, kept)
        return own_record(found | {"audited": audit.subject.audited})

    store(repeat, audit.name, audit.record, tables)
    forget_parts(repeat, audit.record)


def _open(settings: OwnModelSettings, data: Dataset, progress: Progress) -> _Audit:
    path = Path(settings.model or "")
    model, name, feed = open_model(path, architecture=settings.architecture), plain_name(path.resolve()), settings.feed
    data = _as_in_training(model, data, renamed=feed.classes is not None)
    repeat = Repeat(settings, data, 0, progress)
    plan, pool = settings.plan(repeat), data.test.sample(None, repeat.seed("attacked images"))

    size = _size(input_shape(model, feed), data, pool)
    resizing = choose_resizing(
        model, lambda rows, way: to_unit(data.images_at(pool.take(rows), size, way)), pool.labels, feed, data.classes
    )
    most, read = max(MAX_PIXELS // (size[0] * size[1]), 1), partial(data.images_at, size=size, resize=resizing.way)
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
        model, evidence, plan, feed, settings.surrogate, attacks, resizing=resizing, names=data.classes, at_hand=at_hand
    )
    images = data.fingerprint, digest_arrays(evidence.images)
    code = catalog.code_key(settings.architecture or "")
    key = record_key(common_inputs(settings), code, subject.audited, class_names(model), images, plan, feed)
    return _Audit(name, f"records/{name}-{key}.json", subject, evidence, plan)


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
