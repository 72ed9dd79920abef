"""A study as a list of jobs, and the way to run them in this process. `cluster.py` runs the same list elsewhere."""

import gc
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from tfp_robust import catalog
from tfp_robust.attacks import MinimalAttack
from tfp_robust.data import Dataset
from tfp_robust.files import digest
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.repeat import Repeat
from tfp_robust.runner.settings import Settings
from tfp_robust.runner.training import RECIPES

EVALUATION = 5
"""Raise it by hand when a change to `evaluate`, its suite or its checks changes what the studies give."""


@dataclass(frozen=True, eq=False)
class Job:
    """`work` leaves its result in the study's folders, and does nothing if that is there already.

    It makes whatever it lacks, so `needs` only keeps a worker from waiting on another's lock.
    """

    stage: str
    label: str
    repeat: int
    work: Callable[..., object]  # takes the `Repeat` and the arguments; a worker imports it by its name
    arguments: tuple  # plain data, if the job may go to a worker
    needs: Sequence["Job"] = ()


def trainings(repeat: Repeat, kinds: Iterable[str]) -> dict[str, Job]:
    """A job for each of these models that is not trained yet."""
    jobs: dict[str, Job] = {}
    for kind in dict.fromkeys(kinds):
        if not repeat.model_folder(kind).exists():
            if catalog.is_own(kind):
                repeat.check(kind)
            needs = among(jobs, catalog.model(kind).starts_from)
            jobs[kind] = Job("Training", kind, repeat.index, Repeat.model, (kind,), needs)
    return jobs


def adversarial_sets(repeat: Repeat, attacks: Sequence[str], trained: dict[str, Job]) -> dict[tuple[str, float], Job]:
    """A job for each attack and budget. The budgets of a minimal attack share one search."""
    settings = repeat.settings
    jobs: dict[tuple[str, float], Job] = {}
    for epsilon in settings.epsilons:
        for attack in attacks:
            needs = among(trained, catalog.SOURCE)
            if isinstance(settings.method(attack), MinimalAttack):
                needs += among(jobs, (attack, settings.epsilons[0]))
            label = f"{attack} at {epsilon:.3g}"
            jobs[attack, epsilon] = Job("Attacking", label, repeat.index, Repeat.adversarial, (attack, epsilon), needs)
    return jobs


def among(jobs: dict, *keys: object) -> list[Job]:
    """The jobs under those of the `keys` that have one."""
    return [jobs[key] for key in keys if key in jobs]


class Wanted(NamedTuple):
    """A record that a study needs in each repeat."""

    subject: tuple[str, ...]
    kinds: Sequence[str]  # the models that it is made from
    inputs: Sequence[object]  # all that decides it


def record_key(*inputs: object) -> str:
    """A hash of a record's `inputs`, and of the versions of the jobs and of the judge that make it."""
    return digest(RECIPES, EVALUATION, *inputs)


def by_record(
    settings: Settings,
    data: Dataset,
    progress: Progress,
    wanted: Callable[[Repeat], Iterable[Wanted]],
    work: Callable[..., object],
    *,
    stage: str = "Attacking",
    prepare: Callable[[Repeat, list[str], dict[str, Job]], Iterable[Job]] = lambda repeat, kinds, trained: (),
) -> tuple[list[str], list[Job]]:
    """The names of a study's records, and the jobs for those that are missing: `work(repeat, *subject, name)`.

    `prepare` gives further jobs that a repeat's records wait for, from the models needed and their trainings.
    """
    names: list[str] = []
    jobs: list[Job] = []
    for index in range(settings.repeats):
        repeat = Repeat(settings, data, index, progress)
        records = {
            f"records/{catalog.file_name('-'.join(record.subject))}-r{index}-{record_key(*record.inputs)}.json": record
            for record in wanted(repeat)
        }
        names += records
        if missing := {
            name: record for name, record in records.items() if not (settings.report_folder / name).exists()
        }:
            kinds = list(dict.fromkeys(kind for record in missing.values() for kind in record.kinds))
            trained = trainings(repeat, kinds)
            prepared = list(prepare(repeat, kinds, trained))
            jobs += [*trained.values(), *prepared]
            for name, (subject, own, _) in missing.items():
                needs = [*among(trained, *own), *prepared]
                jobs.append(Job(stage, " on ".join(subject), index, work, (*subject, name), needs))
    return names, jobs


def run_here(settings: Settings, data: Dataset, jobs: Sequence[Job], progress: Progress) -> None:
    """Run the jobs in this process, in their order."""
    for index, of_repeat in groupby(jobs, attrgetter("repeat")):
        if settings.repeats > 1:
            progress.say(f"Repeat {index + 1} of {settings.repeats}")
        repeat = Repeat(settings, data, index, progress)
        gc.collect()  # the last repeat's models and graphs refer to each other
        for stage, of_stage in groupby(of_repeat, attrgetter("stage")):
            for job in progress.each(stage, list(of_stage), attrgetter("label")):
                job.work(repeat, *job.arguments)


Run = Callable[[Settings, Dataset, Sequence[Job], Progress], None]
