"""The speed benchmark as jobs: one for each task, whose result is that task's timings."""

import platform
import random
import warnings
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_robust import models
from tfp_robust.data import Dataset, to_unit
from tfp_robust.errors import InputError
from tfp_robust.files import digest, digest_source, write_json
from tfp_robust.report.stored import FORMAT
from tfp_robust.runner.jobs import Job
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.records import environment
from tfp_robust.runner.repeat import Repeat
from tfp_robust.studies.benchmark.settings import BenchmarkSettings
from tfp_robust.studies.benchmark.task_list import TASKS

try:
    with warnings.catch_warnings(action="ignore"):  # ART misses PyTorch
        from tfp_robust.studies.benchmark.tasks import Tasks
    from tfp_robust.studies.benchmark.race import hold
except ImportError:
    raise InputError('the benchmark needs Foolbox and ART: in a clone, pip install ".[benchmark]"') from None

PEERS = ("foolbox", "adversarial-robustness-toolbox")


def _environment() -> dict[str, Any]:
    found = environment()
    return found | {"versions": found["versions"] | {peer: version(peer) for peer in PEERS}}


def study(settings: BenchmarkSettings, data: Dataset, progress: Progress) -> tuple[list[str], list[Job]]:
    """The records, and the jobs that make those that are missing. Times hold for one machine and one code only."""
    repeat = Repeat(settings, data, 0, progress)

    @cache
    def model(kind: str) -> models.TrainedModel:
        """The example model for this data set, or else the study's own."""
        if not (folder := settings.examples / f"{settings.dataset}-{kind}").exists():
            return repeat.model(kind)
        found = models.load(folder)
        if (found.network.size, found.classes) != (settings.image_size, data.classes):
            raise InputError(f"{folder} is for other classes or another image_size: change either, or --examples")
        return found

    spelled = {key: value for key, value in settings.spelled_out().items() if key != "tasks"}
    examples = [model(kind).fingerprint for kind in ("cnn", "bnn-flipout")]
    key = digest(spelled, data.fingerprint, examples, digest_source(), _environment(), platform.node())
    records, tasks = {task: f"records/{task}-{key}.json" for task in settings.tasks}, Tasks(settings, model)
    jobs = [
        Job("Timing", task, 0, Repeat.once, (path, partial(_time, repeat, tasks, task)))
        for task, name in records.items()
        if not (path := settings.report_folder / name).exists()
    ]
    if len(jobs) < len(records):
        progress.say(f"{len(records) - len(jobs)} tasks are stored already: another --name times them again")
    return list(records.values()), jobs


def _time(repeat: Repeat, tasks: Tasks, task: str, path: Path) -> None:
    settings: Any = repeat.settings
    count = max(round(settings.test_images * TASKS[task].share), 2)
    shown = repeat.data.test.sample(count, repeat.seed("attacked images"))
    for seed in (random.seed, np.random.seed, tf.random.set_seed):  # the peers draw from these
        seed(repeat.seed(task))
    with repeat.progress.job(f"  {task}") as update:
        timings = hold(tasks.race(task), to_unit(shown.images), shown.labels, settings.runs, update)
    about = {"format": FORMAT, "task": task, "architecture": tasks.model("cnn").network.architecture}
    write_json(path, about | {"environment": _environment(), "timings": timings})
