"""The comparison of posteriors as jobs: one for each model and repeat, whose result is that model's record."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from tfp_robust.data import Dataset
from tfp_robust.posteriors.hmc import SampledMLP
from tfp_robust.runner.jobs import Job, Wanted, by_record
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.records import store
from tfp_robust.runner.repeat import Repeat
from tfp_robust.studies.posteriors.compared import references
from tfp_robust.studies.posteriors.settings import PosteriorSettings
from tfp_robust.studies.posteriors.trial import RECIPE, Trial


def study(settings: PosteriorSettings, data: Dataset, progress: Progress) -> tuple[list[str], list[Job]]:
    """The names of the records, and the jobs that make those that are missing."""
    spelled = settings.spelled_out()
    common = [RECIPE, *map(spelled.get, ("attack", "perturbation", "attack_draws", "test_images", "clean_images"))]

    def wanted(repeat: Repeat) -> Iterator[Wanted]:
        for kind in settings.models:
            kinds = references(kind).point, kind
            folders = [repeat.model_folder(made).name for made in kinds]
            yield Wanted((kind,), kinds, (common, folders, settings.plan(repeat, kind)))

    if "mlp" in settings.models:  # refuse one that is too large, before the other models are trained
        small = Repeat(settings, data, 0, progress).build("mlp")
        if "hmc" in settings.models:
            SampledMLP("hmc", small, settings.hmc.chains * settings.hmc.samples)
    return by_record(settings, data, progress, wanted, judge)


def judge(repeat: Repeat, kind: str, record: str) -> None:
    """The job that writes the `record` of the model `kind`. Until then it keeps each part that it has finished."""
    parts = f"checkpoints/{Path(record).stem}"
    store(repeat, kind, record, lambda update: Trial(repeat, kind, parts).run(update))
    shutil.rmtree(repeat.folder / parts, ignore_errors=True)
