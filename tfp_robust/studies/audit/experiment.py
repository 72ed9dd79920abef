"""An audit as jobs: one for each model and repeat, whose result is that model's record."""

import shutil
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

from tfp_robust import catalog
from tfp_robust.core.arrays import Array
from tfp_robust.core.threat import Threat
from tfp_robust.data import Dataset, Split, to_unit
from tfp_robust.evaluation.judging import Store
from tfp_robust.files import digest
from tfp_robust.runner.jobs import Job, Wanted, adversarial_sets, by_record
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.records import store
from tfp_robust.runner.repeat import Repeat
from tfp_robust.studies.audit.examination import RECIPE, Evidence, examine
from tfp_robust.studies.audit.settings import AuditSettings
from tfp_robust.studies.audit.targets import Scope, scope_of


def common_inputs(settings: AuditSettings) -> list[Any]:
    """What goes into every record's name, which hashes all that decides it."""
    spelled = settings.spelled_out()
    return [
        RECIPE,
        *(spelled[key] for key in ("attack", "perturbation", "test_images", "clean_images")),
        settings.threats,
    ]


def study(settings: AuditSettings, data: Dataset, progress: Progress) -> tuple[list[str], list[Job]]:
    """The records of a study's models, and the jobs that make those that are missing."""

    def wanted(repeat: Repeat) -> Iterator[Wanted]:
        _scope(repeat)  # a mistake in it shows before any training
        for kind in settings.models:
            folders = [repeat.model_folder(made).name for made in (kind, catalog.SOURCE)]
            kinds = [catalog.SOURCE, kind] if settings.transferred else [kind]
            yield Wanted((kind,), kinds, (common_inputs(settings), folders, settings.plan(repeat, kind)))

    def transferred(repeat: Repeat, kinds: list[str], trained: dict[str, Job]) -> Iterable[Job]:
        return adversarial_sets(repeat, settings.transferred, trained).values()

    return by_record(settings, data, progress, wanted, audit, stage="Auditing", prepare=transferred)


def _scope(repeat: Repeat) -> Scope:
    settings, data = cast(AuditSettings, repeat.settings), repeat.data
    shape = repeat.attacked.pixels.shape[1:]
    return scope_of(settings.threats, data.classes, shape, data.test.labels, gtsrb=settings.dataset == "gtsrb")


def evidence_of(
    settings: AuditSettings,
    attacked: Split,
    scored: Split,
    validation: Split | None,
    test: Split,
    read: Callable[[Split], Array],
) -> Evidence:
    """The images of these splits as `read` gives them, with the study's perturbations. `test` is in random order."""
    return Evidence(
        to_unit(read(attacked)),
        attacked.labels,
        attacked.ids.tolist(),
        (to_unit(read(scored)), scored.labels),
        None if validation is None else to_unit(read(validation)),
        perturbations={name: settings.method(name) for name in settings.perturbations},
        test=(test.labels, lambda rows: to_unit(read(test.take(rows)))),
    )


def audit(repeat: Repeat, kind: str, name: str) -> None:
    """The job that writes the record called `name` of the model `kind`."""
    store(repeat, kind, name, partial(_examined, repeat, kind, name))
    forget_parts(repeat, name)


def _parts_folder(record: str) -> str:
    return f"checkpoints/{Path(record).stem}"


def stored_parts(repeat: Repeat, record: str, only: int | None = None) -> Store:
    """Keeps each part of the images of this `record` once it is attacked. With `only`, the others are skipped."""

    def part(number: int, make: Callable[[], dict[str, Any]]) -> dict[str, Any] | None:
        return stored_part(repeat, record, f"part-{number}", make) if only in (None, number) else None

    return part


def stored_part(repeat: Repeat, record: str, name: str, make: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    """Arrays that are kept until `record` is written."""
    return repeat.stored(f"{_parts_folder(record)}/{name}-{digest(record)}.npz", make)


def forget_parts(repeat: Repeat, record: str) -> None:
    """Remove what was kept on the way to `record`."""
    shutil.rmtree(repeat.folder / _parts_folder(record), ignore_errors=True)


def _examined(repeat: Repeat, kind: str, record: str, update: Callable[[float], None]) -> dict[str, Any]:
    settings = cast(AuditSettings, repeat.settings)

    def transferred(attack: str, threat: Threat) -> Array:
        return repeat.adversarial(attack, threat.epsilon).made["images"]

    test = repeat.data.test.sample(None, repeat.seed("attacked images"))
    evidence = evidence_of(
        settings, repeat.attacked, repeat.scored, repeat.validation, test, lambda split: split.pixels
    )
    evidence = replace(
        evidence,
        source=catalog.SOURCE,
        scope=_scope(repeat),
        transfers={name: partial(transferred, name) for name in settings.transferred},
        attacks={name: settings.method(name) for name in settings.attacks if catalog.is_own(name)},
    )
    plan = settings.plan(repeat, kind)
    subject = repeat.model(kind).predictor()
    about = {"catalogued": True, "folder": repeat.model_folder(kind).name}
    return about | examine(kind, subject, evidence, plan, update, stored_parts(repeat, record))
