"""The study of Carlini and Wagner (2017) as jobs: one for each detector, which meets up to three attackers."""

from collections.abc import Iterator

from tfp_robust.data import Dataset
from tfp_robust.errors import InputError
from tfp_robust.runner.jobs import Job, Wanted, by_record
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.repeat import Repeat
from tfp_robust.studies.detectors.settings import DetectorSettings
from tfp_robust.studies.detectors.trial import RECIPE, judge, substitute


def study(settings: DetectorSettings, data: Dataset, progress: Progress) -> tuple[list[str], list[Job]]:
    if settings.confidence <= settings.method("cw").confidence:
        raise InputError("the setting 'confidence' is for the confident attack, and must exceed 'attack.cw.confidence'")
    spelled = settings.spelled_out()
    common = {k: v for k, v in spelled.items() if k not in ("repeats", "preset", "models", "detectors", "detector")}

    def wanted(repeat: Repeat) -> Iterator[Wanted]:
        for name, kind in settings.subjects:
            inputs = RECIPE, common, spelled["detector"][name], repeat.model_folder(kind).name
            yield Wanted((name, kind), (kind,), inputs)

    def substitutes(repeat: Repeat, kinds: list[str], trained: dict[str, Job]) -> list[Job]:
        return [Job("Training", f"a substitute {kind}", repeat.index, substitute, (kind,)) for kind in kinds]

    return by_record(settings, data, progress, wanted, judge, prepare=substitutes)
