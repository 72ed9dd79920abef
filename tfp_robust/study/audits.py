"""An audit as jobs: one for each model and repeat, whose result is that model's record."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, cast

import numpy as np

from tfp_robust import catalog
from tfp_robust.arrays import Array
from tfp_robust.auditing import api
from tfp_robust.auditing.examination import RECIPE, Evidence, examine
from tfp_robust.auditing.plan import (
    EPSILONS,
    L2_EPSILONS,
    MAX_IMAGES,
    Channels,
    Draws,
    Epsilons,
    Feed,
    InputRange,
    L2Epsilons,
    Plan,
    Steps,
)
from tfp_robust.auditing.target import input_shape, open_model, target, trained_here
from tfp_robust.data import Dataset, Split, to_unit
from tfp_robust.errors import InputError
from tfp_robust.files import digest, digest_files
from tfp_robust.options import Count, names, options
from tfp_robust.study.jobs import Job, Wanted, adversarial_sets, by_record
from tfp_robust.study.presets import Table, audit_defaults
from tfp_robust.study.progress import Progress
from tfp_robust.study.records import store
from tfp_robust.study.repeat import RECIPES, Repeat
from tfp_robust.study.settings import Settings, UserPath

AUDITED = (*catalog.PAPER_MODELS, *catalog.BASELINES)
OWN = ("model", "surrogate", "input_range", "channels", "random")
TRAINING = ("repeats", "models", "train_images", "architecture", "training", "adversarial", "members", "fbnn_draws")
FEWEST_HELD_OUT = 100
MAX_PIXELS = 2**26
"""Of the clean images that are scored or set thresholds for a user's model: 1,337 at 224x224."""


@options
class DirectSettings(Settings):
    """Those of a study that runs the audit's attacks."""

    epsilons: Epsilons = EPSILONS
    l2_epsilons: L2Epsilons = L2_EPSILONS
    steps: Steps = Plan.steps
    queries: Count = Plan.queries
    gradient_draws: Draws = Plan.gradient_draws
    fbnn_draws: Draws = Plan.gradient_draws  # the same for an F-BNN, where each draw costs a whole pass

    def plan(self, repeat: Repeat, kind: str = catalog.SOURCE) -> Plan:
        if len(repeat.attacked.labels) > MAX_IMAGES:
            raise InputError(f"an audit attacks at most {MAX_IMAGES:,} images: lower --test-images")
        plan = Plan(**{field.name: getattr(self, field.name) for field in fields(Plan)})
        draws = self.gradient_draws if catalog.MODELS[kind].convolutions == "point" else self.fbnn_draws
        return replace(plan, gradient_draws=draws, seed=repeat.seed("audit"))


@options
class AuditSettings(DirectSettings):
    models: Annotated[tuple[str, ...], names(catalog.MODELS, catalog.SOURCE, catalog.CONTROL, every=AUDITED)] = AUDITED
    attacks: Annotated[tuple[str, ...], names(catalog.ATTACKS, every=catalog.PAPER_ATTACKS)] = catalog.TRANSFERRED

    model: UserPath | None = None  # a user's own, instead of the study's
    surrogate: UserPath | None = None
    input_range: InputRange = Feed.input_range
    channels: Channels = Feed.channels
    random: bool | None = None

    pipeline: ClassVar[str] = "audit"

    @classmethod
    def defaults(cls, dataset: str, preset: str, given: Table) -> Table:
        own = "model" in given
        if misplaced := [key for key in ((*TRAINING, "workers", "scheduler") if own else OWN) if key in given]:
            raise InputError(f"the setting '{misplaced[0]}' {'does not go with' if own else 'needs'} --model")
        return audit_defaults(dataset, preset, own_model=own)

    def spelled_out(self) -> Table:
        unused = ("model", "surrogate", *TRAINING, *["random"] * (self.random is None)) if self.model else OWN
        return {key: value for key, value in super().spelled_out().items() if key not in unused}


def _common(settings: AuditSettings) -> list[Any]:
    """What goes into every record's name, which hashes all that decides it."""
    spelled = settings.spelled_out()
    return [RECIPE, RECIPES, *(spelled[key] for key in ("attack", "perturbation", "test_images", "clean_images"))]


def study(settings: AuditSettings, data: Dataset, progress: Progress) -> tuple[list[str], list[Job]]:
    """The records of a study's models, and the jobs that make those that are missing."""

    def wanted(repeat: Repeat) -> Iterator[Wanted]:
        for kind in settings.models:
            folders = [repeat.model_folder(made).name for made in (kind, catalog.SOURCE)]
            kinds = [*[catalog.SOURCE] * bool(settings.attacks), kind]
            yield Wanted((kind,), kinds, digest(_common(settings), folders, settings.plan(repeat, kind)))

    def transferred(repeat: Repeat, kinds: list[str], trained: dict[str, Job]) -> Iterable[Job]:
        return adversarial_sets(repeat, trained).values()

    return by_record(settings, data, progress, wanted, audit, stage="Auditing", prepare=transferred)


def _evidence(
    settings: AuditSettings,
    attacked: Split,
    scored: Split,
    validation: Split | None,
    read: Callable[[Split], Array],
) -> Evidence:
    return Evidence(
        to_unit(read(attacked)),
        attacked.labels,
        (to_unit(read(scored)), scored.labels),
        None if validation is None else to_unit(read(validation)),
        perturbations={name: settings.method(name) for name in settings.perturbations},
    )


def _unseen(settings: AuditSettings, data: Dataset, seed: int, most: int) -> tuple[Split, Split, Split | None]:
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


def audit(repeat: Repeat, kind: str, name: str) -> None:
    store(repeat, kind, name, partial(_examined, repeat, kind))


def _examined(repeat: Repeat, kind: str, update: Callable[[float], None]) -> dict[str, Any]:
    settings = cast(AuditSettings, repeat.settings)

    def transferred(attack: str, epsilon: float) -> Array:
        return repeat.adversarial(attack, epsilon).images

    evidence = _evidence(settings, repeat.attacked, repeat.scored, repeat.validation, lambda split: split.pixels)
    evidence = replace(
        evidence, source=catalog.SOURCE, transfers={a: partial(transferred, a) for a in settings.attacks}
    )
    plan = settings.plan(repeat, kind)
    subject = target(repeat.model(kind).network, evidence.images, evidence.labels, plan, Feed())
    about = {"catalogued": True, "folder": repeat.model_folder(kind).name}
    return about | examine(kind, subject, evidence, plan, update)


def own(settings: AuditSettings, data: Dataset, progress: Progress) -> tuple[list[str], list[Job]]:
    """The same for a user's model. It is opened and tried here, so that a mistake shows before anything is written."""
    path, repeat, common = Path(settings.model or ""), Repeat(settings, data, 0, progress), _common(settings)
    feed, plan = Feed(input_range=settings.input_range, channels=settings.channels), settings.plan(repeat)
    model, name = open_model(path), api.plain_name(path.resolve())
    side = max(filter(None, input_shape(model, feed)[:2]), default=settings.image_size)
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
