"""The audit of a user's models, as jobs."""

import os
import uuid
from contextlib import chdir, nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np

from tfp_robust import catalog
from tfp_robust.adapters.misfeeding import MOST_IMAGES
from tfp_robust.adapters.opening import Model, class_names, open_model, trained_here
from tfp_robust.adapters.resizing import choose_resizing
from tfp_robust.adapters.sizing import input_shape
from tfp_robust.core.arrays import Array
from tfp_robust.core.plan import MAX_IMAGES
from tfp_robust.core.threat import Threat
from tfp_robust.data import Dataset, Split, to_unit
from tfp_robust.errors import InputError
from tfp_robust.evaluation.judging import parts
from tfp_robust.files import digest, digest_arrays
from tfp_robust.runner.jobs import Job, record_key
from tfp_robust.runner.own_model import as_in_training, check_classes, size_for
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.records import store
from tfp_robust.runner.repeat import Repeat
from tfp_robust.studies.audit.entries import Entry, entries
from tfp_robust.studies.audit.examination import Evidence, attack
from tfp_robust.studies.audit.experiment import common_inputs, evidence_of, forget_parts, stored_part, stored_parts
from tfp_robust.studies.audit.own_model_evidence import Prepared, own_record, prepare
from tfp_robust.studies.audit.own_model_settings import OwnModelSettings

FINGERPRINTS = ("Fingerprint", "Surrogate")
FEWEST_HELD_OUT = 100
MAX_PIXELS = 2**26
"""Of the clean images that are scored or set thresholds for a user's model: 1,337 at 224x224."""


_opened: WeakKeyDictionary[Repeat, dict[str, Prepared]] = WeakKeyDictionary()
"""A worker opens the models once for all its jobs."""


def own(settings: OwnModelSettings, data: Dataset, progress: Progress) -> tuple[list[str], list[Job]]:
    """The records of a user's models, and the jobs that make them. On a cluster, each part of the images is a job.

    Every model is opened and probed here, so that a mistake shows before any attack and before anything is written.
    """
    audits = _open(settings, data, progress)
    jobs: list[Job] = []
    for record, audit in audits.items():
        if not settings.workers and not settings.scheduler:
            jobs.append(Job("Auditing", audit.name, 0, _write, (record, audit)))
        elif not (settings.report_folder / record).exists():
            jobs += _jobs_for_workers(record, audit)
    return list(audits), jobs


def _jobs_for_workers(record: str, audit: Prepared) -> list[Job]:
    about = os.getcwd(), record
    attacks = [
        Job("Attacking", f"images {part.start + 1} to {part.stop} of {audit.name}", 0, on_worker, (*about, number))
        for number, part in enumerate(parts(audit.evidence.images))
    ]
    return [*attacks, Job("Auditing", audit.name, 0, on_worker, (*about, None), attacks)]


def on_worker(repeat: Repeat, folder: str, record: str, part: int | None) -> None:
    """The job that attacks one `part` of the images for `record`, or with None writes the record.

    Relative paths and the modules of `module:name` are looked for in the client's working `folder`.
    """
    if repeat not in _opened:
        with chdir(folder) if os.path.isdir(folder) else nullcontext():
            _opened[repeat] = _open(cast(OwnModelSettings, repeat.settings), repeat.data, repeat.progress)
    if (audit := _opened[repeat].get(record)) is None:
        raise InputError("a worker finds another model or other images than this process: give both the same files")
    if part is None:
        _write(repeat, record, audit)
    else:
        evidence = _stored(repeat, record, audit.evidence)
        attack(audit.subject.predictor, evidence, audit.plan, store=stored_parts(repeat, record, part))


def _stored(repeat: Repeat, record: str, evidence: Evidence) -> Evidence:
    """With each transferred set made once, whichever job needs it first."""

    def transferred(name: str, threat: Threat) -> Array:
        make = partial(evidence.transfers[name], threat)
        return stored_part(repeat, record, f"{name}-{digest(threat)}", lambda: {"images": make()})["images"]

    return replace(evidence, transfers={name: partial(transferred, name) for name in evidence.transfers})


def _write(repeat: Repeat, record: str, audit: Prepared) -> None:
    resumable = replace(audit, evidence=_stored(repeat, record, audit.evidence))
    store(repeat, audit.name, record, lambda update: own_record(resumable.record(update, stored_parts(repeat, record))))
    forget_parts(repeat, record)


def _open(settings: OwnModelSettings, data: Dataset, progress: Progress) -> dict[str, Prepared]:
    """Each model by the name of its record. If one may have trained on the data, all get the images that it has not."""
    common: dict[str, Any] = {key: getattr(settings, key) for key in ("ensemble", "surrogate", "architecture")}
    opened = []
    for entry in entries(settings.model, settings.feed, settings.feeding, **common):
        with entry.blamed():
            model = open_model(entry.model, architecture=entry.architecture)
            check_classes(model, entry.feed, data)
        opened.append((entry, model))
    data, audits = as_in_training([model for _, model in opened], data), {}
    for entry, model in opened:
        with entry.blamed():
            audit = _prepare(entry, model, Repeat(settings, data, 0, progress))
            if (settings.workers or settings.scheduler) and not _has_fingerprints(audit):
                raise InputError(
                    "the model has no fingerprint for workers to compare, so it must be audited without them"
                )
        images = data.fingerprint, digest_arrays(audit.evidence.images), settings.save_images
        subject = catalog.code_key(entry.architecture or ""), audit.subject.audited, class_names(model), entry.feed
        key = record_key(common_inputs(settings), subject, images, audit.plan) if _has_fingerprints(audit) else None
        audits[f"records/{entry.name}-{key or uuid.uuid4().hex[:16]}.json"] = audit
    return audits


def _has_fingerprints(audit: Prepared) -> bool:
    """Without them, nothing shows that a stored record is of this model and its surrogate, so none is reused."""
    return not any(audit.subject.audited.get(key, "").startswith("none") for key in FINGERPRINTS)


def _prepare(entry: Entry, model: Model, repeat: Repeat) -> Prepared:
    settings, data, feed = cast(OwnModelSettings, repeat.settings), repeat.data, entry.feed
    plan, pool = settings.plan(repeat), data.test.sample(None, repeat.seed("attacked images"))

    size = size_for(input_shape(model, feed), data, pool)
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
    evidence = replace(evidence_of(settings, attacked, scored, validation, pool, read), files=settings.save_images)
    return prepare(
        entry,
        model,
        evidence,
        plan,
        attacks,
        settings.threats,
        resizing=resizing,
        names=data.classes,
        at_hand=at_hand,
        gtsrb=settings.dataset == "gtsrb",
    )


def _unseen(settings: OwnModelSettings, pool: Split, most: int) -> tuple[Split, Split, Split | None]:
    """Images to attack, to score and to set thresholds, for a model that may have trained on our validation split."""
    rows, count = np.arange(len(pool.labels)), min(settings.test_images or MAX_IMAGES, len(pool.labels))
    spare = min((len(rows) - count) // 2, most)
    held = rows[-spare:] if spare >= FEWEST_HELD_OUT else rows[:0]
    scored = rows[: len(rows) - len(held)][: max(min(settings.clean_images or most, most), count)]
    return pool.take(rows[:count]), pool.take(scored), pool.take(held) if len(held) else None
