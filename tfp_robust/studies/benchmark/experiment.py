"""The speed benchmark as jobs: one for each race, whose results are the timings of its tasks."""

import platform
import random
import warnings
from collections.abc import Callable
from functools import cache, partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_robust import models
from tfp_robust.core import precision
from tfp_robust.data import Dataset, to_unit
from tfp_robust.errors import InputError
from tfp_robust.files import digest, digest_source, write_json
from tfp_robust.report.stored import FORMAT
from tfp_robust.runner.jobs import Job
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.records import environment
from tfp_robust.runner.repeat import Repeat
from tfp_robust.studies.benchmark.settings import AUTOATTACK, BenchmarkSettings
from tfp_robust.studies.benchmark.task_list import TASKS, race_of

try:
    with warnings.catch_warnings(action="ignore"):  # ART misses PyTorch
        from tfp_robust.studies.benchmark.tasks import Tasks
except ImportError:
    raise InputError('the benchmark needs Foolbox and ART: in a clone, pip install ".[benchmark]"') from None

PEERS = ("foolbox", "adversarial-robustness-toolbox")


def study(
    settings: BenchmarkSettings, data: Dataset, progress: Progress, *, audit: Callable[..., Any]
) -> tuple[list[str], list[Job]]:
    """The records, and the jobs that make those that are missing. Times hold for one machine and one code only.

    `audit` is `tfp_robust.audit`, which lies in a layer above the studies.
    """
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
    shared = spelled, data.fingerprint, digest_source(), platform.node()
    records = {
        task: f"records/{task}-{digest(*shared, model(TASKS[task].model).fingerprint, _environment(task))}.json"
        for task in _possible(settings.tasks, progress)
    }
    missing: dict[str, dict[str, Path]] = {}
    for task, name in records.items():
        if not (path := settings.report_folder / name).exists():
            missing.setdefault(race_of(task), {})[task] = path
    if stored := len(records) - sum(map(len, missing.values())):
        progress.say(f"{stored} tasks are stored already: another --name times them again")
    work = partial(_time, tasks=Tasks(settings, model, audit))
    return list(records.values()), [Job("Timing", race, 0, work, (race, paths)) for race, paths in missing.items()]


def _possible(tasks: tuple[str, ...], progress: Progress) -> list[str]:
    """Those of the `tasks` that this machine can run."""
    possible = [task for task in tasks if precision.has_bfloat16() or not TASKS[task].bfloat16]
    if left_out := [task for task in tasks if task not in possible]:
        reason = f"the device that runs the models is no CPU with bfloat16, which rules out {', '.join(left_out)}"
        if not possible:
            raise InputError(reason)
        progress.say(f"Left out: {reason}")
    return possible


def _environment(task: str) -> dict[str, Any]:
    found, peers = environment(), AUTOATTACK if TASKS[task].autoattack else PEERS
    return found | {"versions": found["versions"] | {peer: version(peer) for peer in peers}}


def _time(repeat: Repeat, race: str, paths: dict[str, Path], *, tasks: Tasks) -> None:
    """Hold the `race`, and write the record of each of its tasks in `paths`."""
    settings: Any = repeat.settings
    count = max(round(settings.test_images * TASKS[race].share), 2)
    shown = repeat.data.test.sample(count, repeat.seed("attacked images"))
    for seed in (random.seed, np.random.seed, tf.random.set_seed):  # the peers draw from these
        seed(repeat.seed(race))
    with repeat.progress.job(f"  {race}") as update:
        timings = tasks.race(race).hold(paths, to_unit(shown.images), shown.labels, settings.runs, update)
    architecture = tasks.model(TASKS[race].model).network.architecture
    for task, path in paths.items():
        about = {"format": FORMAT, "task": task, "architecture": architecture, "environment": _environment(task)}
        write_json(path, about | {"timings": timings[task]})
