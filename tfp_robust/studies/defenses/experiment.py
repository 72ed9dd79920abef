"""The comparison of defenses as jobs: one for each defended model, which meets three attackers."""

from collections.abc import Iterator

from tfp_robust import catalog
from tfp_robust.data import Dataset
from tfp_robust.errors import InputError
from tfp_robust.runner.jobs import Job, Wanted, by_record
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.records import store
from tfp_robust.runner.repeat import Repeat
from tfp_robust.studies.defenses.settings import DefenseSettings
from tfp_robust.studies.defenses.subjects import subject_of
from tfp_robust.studies.defenses.trial import RECIPE, Trial


def study(settings: DefenseSettings, data: Dataset, progress: Progress) -> tuple[list[str], list[Job]]:
    """The names of the records, one for each subject and repeat, and the jobs that make those that are missing."""
    if catalog.CONTROL in settings.kinds:
        raise InputError(f"{catalog.CONTROL} is the black-box attacker's own model, so it cannot be judged here")
    spelled = settings.spelled_out()
    decisive = map(spelled.get, ("attack", "attacks", "test_images", "clean_images"))
    common = [RECIPE, *decisive]

    def wanted(repeat: Repeat) -> Iterator[Wanted]:
        for name in settings.subjects:
            subject = subject_of(name)
            folders = [repeat.model_folder(kind).name for kind in (subject.kind, catalog.CONTROL)]
            inputs = common, folders, settings.plan(repeat, subject.kind), spelled["defense"].get(subject.defense)
            yield Wanted((name,), (catalog.CONTROL, subject.kind), inputs)

    return by_record(settings, data, progress, wanted, judge)


def judge(repeat: Repeat, name: str, record: str) -> None:
    """The job that writes the `record` of the subject called `name`."""
    store(repeat, name, record, lambda update: Trial(repeat, name).run(update))
