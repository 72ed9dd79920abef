"""The paper's study as jobs, and what is kept of a finished repeat."""

from pathlib import Path
from typing import Any

import numpy as np

from tfp_robust import catalog
from tfp_robust.data import Dataset
from tfp_robust.files import digest, write_json, write_sheet
from tfp_robust.report.stored import FORMAT, SAMPLES
from tfp_robust.runner.jobs import Job, adversarial_sets, among, trainings
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.records import environment
from tfp_robust.runner.repeat import Repeat
from tfp_robust.runner.settings import Settings
from tfp_robust.runner.training import RECIPES
from tfp_robust.studies.paper.conditions import Condition, condition_of, outcomes, result_rows, unchanged


def record_name(settings: Settings, data: Dataset, repeat: int) -> str:
    """Names a repeat by all that decides its results. More repeats leave the earlier names as they are."""
    decisive = {key: value for key, value in settings.spelled_out().items() if key not in ("repeats", "preset")}
    return f"records/repeat-{repeat}-{digest(RECIPES, decisive, data.fingerprint)}.json"


def study(settings: Settings, data: Dataset, progress: Progress) -> tuple[list[str], list[Job]]:
    """The paper's study: a record for each repeat, and the jobs that make those that are missing."""
    names, jobs = [record_name(settings, data, index) for index in range(settings.repeats)], []
    for index, name in enumerate(names):
        if (settings.report_folder / name).exists():
            progress.say(f"Repeat {index + 1} of {settings.repeats} is stored already")
        else:
            jobs += _jobs(Repeat(settings, data, index, progress), name)
    return names, jobs


def _jobs(repeat: Repeat, name: str) -> list[Job]:
    trained = trainings(repeat, repeat.settings.models)
    made, scored = adversarial_sets(repeat, repeat.settings.attacks, trained), []
    for condition in _conditions(repeat.settings):
        label = made[condition].label if condition in made else condition[0]
        needs = [*trained.values(), *among(made, condition)]
        scored.append(Job("Scoring", label, repeat.index, score, condition, needs))
    return [
        *trained.values(),
        *made.values(),
        *scored,
        Job("Recording", "results", repeat.index, record, (name,), scored),
    ]


def _conditions(settings: Settings) -> list[tuple[str, Any]]:
    plain = [(name, None) for name in ("clean", *settings.perturbations)]
    return [*plain, *((attack, epsilon) for epsilon in settings.epsilons for attack in settings.attacks)]


def score(repeat: Repeat, name: str, epsilon: float | None) -> None:
    """The job that stores what every model says of the images of one condition."""
    result_rows(repeat, condition_of(repeat, name, epsilon))


def record(repeat: Repeat, name: str) -> None:
    """The job that writes the repeat's record, called `name`, from the stored scores."""

    def write(path: Path) -> None:
        made = Record(repeat)
        for condition in _conditions(repeat.settings):
            made.score(condition_of(repeat, *condition))
            if condition[0] == ("clean", *repeat.settings.perturbations)[-1]:
                made.illustrate(unchanged(repeat.attacked), "attacks")
        made.write(path)

    repeat.once(repeat.settings.report_folder / name, write)


class Record:
    """Collects one repeat's scores, and a few images of each condition for the sample grids."""

    def __init__(self, repeat: Repeat) -> None:
        self._repeat = repeat
        self._rows: list[dict[str, Any]] = []
        self._samples: list[dict[str, Any]] = []
        self._strips: list[np.ndarray] = []

    def score(self, condition: Condition) -> None:
        """Add each model's row under the `condition`, and its sample images."""
        self._rows += result_rows(self._repeat, condition)
        self.illustrate(condition, "attacks" if condition.name in self._repeat.settings.attacks else "perturbations")

    def illustrate(self, condition: Condition, grid: str) -> None:
        """Add the first images of the `condition` to the sample `grid`, with what the CNN says of them."""
        images = condition.images[:SAMPLES]
        self._strips.append(np.pad(images, [(0, SAMPLES - len(images)), (0, 0), (0, 0), (0, 0)]))
        self._samples.append(
            {
                "grid": grid,
                "condition": condition.name,
                "epsilon": condition.facts.get("epsilon"),
                "labels": condition.clean.labels[:SAMPLES].tolist(),
                "predicted": outcomes(self._repeat, catalog.SOURCE, condition)["label"][:SAMPLES].tolist(),
            }
        )

    def write(self, path: Path) -> None:
        """Write the record as JSON to `path`, and the sample images beside it."""
        repeat = self._repeat
        write_sheet(path, self._strips)
        record = {
            "format": FORMAT,
            "repeat": repeat.index,
            "environment": environment() | {"on_workers": bool(repeat.settings.workers or repeat.settings.scheduler)},
            "models": [_describe(repeat, kind) for kind in repeat.settings.models],
            "samples": self._samples,
            "rows": self._rows,
        }
        write_json(path, record)


def _describe(repeat: Repeat, kind: str) -> dict[str, Any]:
    model = repeat.model(kind)
    scales = model.network.posterior_scales()
    quantiles = np.quantile(np.concatenate(list(scales.values())), [0.05, 0.5, 0.95]).tolist() if scales else None
    return {
        "model": kind,
        "folder": repeat.model_folder(kind).name,
        **{
            key: model.facts[key]
            for key in ("seed", "train_images", "validation_images", "validation_accuracy", "history")
        },
        "validation_draws": model.alarm.draws,
        "scale_quantiles": quantiles,
    }
