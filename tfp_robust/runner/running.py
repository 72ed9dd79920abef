"""What every pipeline does with its settings: read the data, run the jobs that are left, and write the report."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from filelock import Timeout

from tfp_robust.core import registry
from tfp_robust.data import Dataset
from tfp_robust.files import locked
from tfp_robust.report.results import Report
from tfp_robust.report.writing import publish
from tfp_robust.runner.jobs import Job, Run, run_here
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.records import manifest, own_code
from tfp_robust.runner.settings import Settings

S = TypeVar("S", bound=Report)

Study = Callable[[Any, Dataset, Progress], tuple[list[str], list[Job]]]
"""From the settings and the data to the names of all records, and the jobs that make those that are missing."""


def run_study(settings: Settings, jobs: Study, report: type[S], data: Dataset | None = None) -> S:
    """Run those of the study's `jobs` whose results are missing, and write and return its `report`.

    The `data` is by default the one that the settings name.
    """
    with runner(settings) as run_jobs, Progress() as progress:
        data = data or settings.load_data(progress)
        records, missing = jobs(settings, data, progress)
        with exclusive(settings, progress):
            settings.report_folder.mkdir(parents=True, exist_ok=True)
            run_jobs(settings, data, missing, progress)
            return publish(report.read(settings.report_folder, manifest(settings, data, records)))


@contextmanager
def runner(settings: Settings) -> Iterator[Run]:
    """What runs this study's jobs. A cluster is reached here, so that a wrong address shows before any work."""
    registry.refresh()
    own_code(settings)  # takes the keys before the user's code has run, and changed its own state
    if settings.workers or settings.scheduler:
        from tfp_robust.runner.cluster import connected  # Dask is an extra

        with connected(settings) as run:
            yield run
    else:
        yield run_here


@contextmanager
def exclusive(settings: Settings, progress: Progress) -> Iterator[None]:
    """Hold a study's folders. A second run waits here, and then finds the first one's results."""
    lock = locked(settings.models_folder)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        progress.say(f"Waiting for another run that is using {settings.models_folder}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()
