"""The audit of a user's model file, as a job."""

from functools import partial
from pathlib import Path

import numpy as np

from tfp_robust.adapters.feed import Feed
from tfp_robust.adapters.target import input_shape, open_model, trained_here
from tfp_robust.api import auditing as api
from tfp_robust.core.plan import MAX_IMAGES
from tfp_robust.data import Dataset, Split
from tfp_robust.files import digest, digest_files
from tfp_robust.runner.jobs import Job
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.records import store
from tfp_robust.runner.repeat import Repeat
from tfp_robust.studies.audit.examination import examine
from tfp_robust.studies.audit.experiment import _common, _evidence
from tfp_robust.studies.audit.own_model_settings import OwnModelSettings

FEWEST_HELD_OUT = 100
MAX_PIXELS = 2**26
"""Of the clean images that are scored or set thresholds for a user's model: 1,337 at 224x224."""


def _unseen(settings: OwnModelSettings, data: Dataset, seed: int, most: int) -> tuple[Split, Split, Split | None]:
    """Images to attack, to score and to set thresholds, for a model that may have trained on our validation split."""
    pool = data.test
    if data.name == "folder" and not data.own_test:  # we did not train on these, so none need be left out
        pool = pool.joined(data.validation).joined(data.train)
    pool = pool.sample(None, seed)
    rows, count = np.arange(len(pool.labels)), min(settings.test_images or MAX_IMAGES, len(pool.labels))
    spare = min((len(rows) - count) // 2, most)
    held = rows[-spare:] if spare >= FEWEST_HELD_OUT else rows[:0]
    scored = rows[: len(rows) - len(held)][: max(min(settings.clean_images or most, most), count)]
    return pool.take(rows[:count]), pool.take(scored), pool.take(held) if len(held) else None


def own(settings: OwnModelSettings, data: Dataset, progress: Progress) -> tuple[list[str], list[Job]]:
    """The same for a user's model. It is opened and tried here, so that a mistake shows before anything is written."""
    path, repeat, common = Path(settings.model or ""), Repeat(settings, data, 0, progress), _common(settings)
    feed, plan = Feed(input_range=settings.input_range, channels=settings.channels), settings.plan(repeat)
    model, name = open_model(path), api.plain_name(path.resolve())
    side = max(filter(None, input_shape(model, feed)[:2]), default=data.test.pixels.shape[1])
    most = max(MAX_PIXELS // side**2, 1)
    validation: Split | None
    if trained_here(model):
        attacked, scored, validation = repeat.attacked, repeat.scored.sample(most, 0), repeat.validation.sample(most, 0)
    else:
        attacked, scored, validation = _unseen(settings, data, repeat.seed("attacked images"), most)
    evidence = _evidence(settings, attacked, scored, validation, partial(data.images_at, size=side))
    transfers = {attack: settings.method(attack) for attack in settings.attacks}
    subject, evidence = api.prepare(
        model, evidence, plan, feed, settings.random, settings.surrogate, transfers, data.classes
    )
    files = [digest_files(found) for found in (path, settings.surrogate) if found]
    record = f"records/{name}-{digest(common, files, data.fingerprint, plan, feed, settings.random)}.json"
    arguments = name, record, lambda update: api.own_record(examine(name, subject, evidence, plan, update))
    return [record], [Job("Auditing", name, 0, store, arguments)]
