"""What every pipeline does with its settings: read the data, run the jobs that are left, and write the report."""

from collections.abc import Callable
from typing import Any, TypeVar

from tfp_robust import report
from tfp_robust.data import Dataset
from tfp_robust.report.stored import Stored
from tfp_robust.study.jobs import Job, exclusive, runner
from tfp_robust.study.progress import Progress
from tfp_robust.study.records import manifest
from tfp_robust.study.settings import Settings

S = TypeVar("S", bound=Stored)

Study = Callable[[Any, Dataset, Progress], tuple[list[str], list[Job]]]
"""From the settings and the data to the names of all records, and the jobs that make those that are missing."""


def run_study(settings: Settings, study: Study, results: type[S]) -> S:
    with runner(settings) as run_jobs, Progress() as progress:
        data = settings.load_data(progress)
        names, jobs = study(settings, data, progress)
        with exclusive(settings, progress):
            settings.report_folder.mkdir(parents=True, exist_ok=True)
            run_jobs(settings, data, jobs, progress)
            return report.publish(results.read(settings.report_folder, manifest(settings, data, names)))
