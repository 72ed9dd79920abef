"""The study of Carlini and Wagner (2017) as jobs: one for each detector, which meets up to three attackers."""

from collections.abc import Iterator

from tfp_robust import catalog
from tfp_robust.data import Dataset
from tfp_robust.errors import InputError
from tfp_robust.runner.jobs import Job, Wanted, by_record
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.repeat import Repeat
from tfp_robust.studies.detectors.settings import DetectorSettings
from tfp_robust.studies.detectors.trial import RECIPE, judge, substitute


def study(settings: DetectorSettings, data: Dataset, progress: Progress) -> tuple[list[str], list[Job]]:
    """The names of the records, one for each detector, model and repeat, and the jobs for those that are missing."""
    if settings.confidence <= settings.method("cw").confidence:
        raise InputError("the setting 'confidence' is for the confident attack, and must exceed 'attack.cw.confidence'")
    for kind in filter(catalog.is_own, settings.models):
        if "posterior" not in settings.detectors:
            raise InputError(f"only the detector 'posterior' runs on {kind}: add it to --detectors")
        if not Repeat(settings, data, 0, progress).build(kind).random:
            raise InputError(f"{kind} is not random, so it has no posterior to raise an alarm: give it TFP layers")
    spelled = settings.spelled_out()
    common = {k: v for k, v in spelled.items() if k not in ("repeats", "preset", "models", "detectors", "detector")}

    def wanted(repeat: Repeat) -> Iterator[Wanted]:
        for name, kind in settings.subjects:
            inputs = RECIPE, common, spelled["detector"][name], repeat.model_folder(kind).name
            yield Wanted((name, kind), (kind,), inputs)

    def substitutes(repeat: Repeat, kinds: list[str], trained: dict[str, Job]) -> list[Job]:
        return [Job("Training", f"a substitute {kind}", repeat.index, substitute, (kind,)) for kind in kinds]

    return by_record(settings, data, progress, wanted, judge, prepare=substitutes)
