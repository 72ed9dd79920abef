"""What every pipeline does with its settings: read the data, run the jobs that are left, and write the report."""

from collections.abc import Callable
from typing import Any, TypeVar

from tfp_robust.data import Dataset
from tfp_robust.report.results import Report
from tfp_robust.report.writing import publish
from tfp_robust.runner.jobs import Job, exclusive, runner
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.records import manifest
from tfp_robust.runner.settings import Settings

S = TypeVar("S", bound=Report)

Study = Callable[[Any, Dataset, Progress], tuple[list[str], list[Job]]]
"""From the settings and the data to the names of all records, and the jobs that make those that are missing."""


def run_study(settings: Settings, jobs: Study, report: type[S]) -> S:
    """Read the data, run those of the study's `jobs` whose results are missing, and write and return its `report`."""
    with runner(settings) as run_jobs, Progress() as progress:
        data = settings.load_data(progress)
        records, missing = jobs(settings, data, progress)
        with exclusive(settings, progress):
            settings.report_folder.mkdir(parents=True, exist_ok=True)
            run_jobs(settings, data, missing, progress)
            return publish(report.read(settings.report_folder, manifest(settings, data, records)))
