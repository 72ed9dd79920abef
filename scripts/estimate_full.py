"""Run `--preset full` for a few steps on every model, and scale the times up to one repeat on GTSRB.

python scripts/estimate_full.py GTSRB_PATH > reports/published-speed/full.csv
"""

import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import replace

import pandas as pd

from tfp_robust import catalog
from tfp_robust.attacks.losses import CrossEntropy
from tfp_robust.attacks.queries import ascent
from tfp_robust.data import to_unit
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.repeat import Repeat
from tfp_robust.runner.settings import Settings, resolve

IMAGES = 256
FEW_DRAWS = 3
"""For an F-BNN, whose cost is in proportion to its draws."""

DEEPFOOL_STEPS = 5
"""A guess, and under 1 % of the attacks' cost."""


def seconds_each(function: Callable[[], object]) -> float:
    function()
    start = time.perf_counter()
    function()
    return (time.perf_counter() - start) / IMAGES


def attack_passes(full: Settings) -> tuple[int, int]:
    """The most forward passes and gradients that the attacks spend on one image."""
    pgd, bim, mim, cw, deepfool, spsa, square = map(
        full.method, ["pgd", "bim", "mim", "cw", "deepfool", "spsa", "square"]
    )
    minimal, budgets = cw.rounds * cw.steps + DEEPFOOL_STEPS * (deepfool.candidates - 1), len(full.epsilons)
    return budgets * (spsa.steps * spsa.queries + square.queries), budgets * (
        pgd.steps + bim.steps + mim.steps + 1
    ) + minimal


def main(path: str) -> None:
    full = resolve(None, Settings, dataset="gtsrb", data=path, preset="full")
    data, rows = full.load_data(Progress()), []
    shown, conditions = (
        data.test.sample(IMAGES, 0),
        1 + len(full.perturbations) + len(full.attacks) * len(full.epsilons),
    )
    images, tested, trained = to_unit(shown.images), len(data.test.labels), len(data.train.labels)
    with tempfile.TemporaryDirectory() as out:
        brief = {"train_images": IMAGES, "training": {"epochs": 1}, "adversarial": {"epochs": 1, "settle": 0}}
        settings = resolve(None, Settings, dataset="gtsrb", preset="full", out=out, **brief)
        for kind in [*catalog.PAPER_MODELS, *catalog.BASELINES, "cnn-adv"]:
            model = Repeat(settings, replace(data, validation=data.validation.sample(8, 0)), 0, Progress()).model(kind)
            draws = full.draws if catalog.MODELS[kind].convolutions == "point" else FEW_DRAWS
            predictor, (epoch,) = model.predictor(draws=draws), model.facts["history"]
            train = epoch["wall_seconds"] / IMAGES
            predict = seconds_each(lambda: predictor.predict(images)) * full.draws / draws  # noqa: B023
            seconds = {"training": train * trained * full.training.epochs, "scoring": predict * tested * conditions}
            if kind == catalog.SOURCE:
                gradient = seconds_each(lambda: ascent(predictor, CrossEntropy(), images, shown.labels))  # noqa: B023
                forwards, gradients = attack_passes(full)
                seconds["attacking"] = (forwards * predict + gradients * gradient) * tested
            measured = {"model": kind, "loss": epoch["nll"], "train_ms": 1000 * train, "predict_ms": 1000 * predict}
            rows.append(measured | {f"{stage}_hours": value / 3600 for stage, value in seconds.items()})
    pd.DataFrame(rows).to_csv(sys.stdout, index=False, float_format="%.4g")


if __name__ == "__main__":
    main(*sys.argv[1:])
