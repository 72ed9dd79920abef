"""Run ART's APGD and Foolbox's PGD on the example models and the images of the first published GTSRB audit.

pip install ".[benchmark]"
python scripts/compare_strength.py PATH > reports/published-gtsrb/strength.csv
"""

import sys
from collections.abc import Callable

import foolbox
import numpy as np
import pandas as pd
import tensorflow as tf
from art.attacks.evasion import AutoProjectedGradientDescent

from tfp_robust import data, models
from tfp_robust.attacks import Threat
from tfp_robust.core.predictor import Predictor
from tfp_robust.runner.progress import Progress
from tfp_robust.runner.repeat import Repeat
from tfp_robust.runner.settings import resolve
from tfp_robust.studies.audit.settings import AuditSettings
from tfp_robust.studies.benchmark.peers import by_art, by_foolbox

DRAWS = 10


def art_apgd(model: models.TrainedModel, images: np.ndarray, labels: np.ndarray, epsilon: float) -> np.ndarray:
    """100 steps on the cross-entropy, then 100 on DLR for what is left. ART is given our averaged prediction."""
    predictor, made = model.predictor(draws=DRAWS), images.copy()
    settings = {"eps": epsilon, "eps_step": 2 * epsilon, "max_iter": 100, "nb_random_init": 1, "batch_size": 256}
    for loss in ("cross_entropy", "difference_logits_ratio"):
        if (left := predictor.predict(made)["label"] == labels).any():
            attack = by_art(AutoProjectedGradientDescent, predictor.scores, loss_type=loss, **settings)
            made[left] = attack(images[left], labels[left])
    return made


def foolbox_pgd(model: models.TrainedModel, images: np.ndarray, labels: np.ndarray, epsilon: float) -> np.ndarray:
    """40 steps of a quarter of the budget. A random model goes into Foolbox's wrapper, which averages logits."""
    predictor = model.predictor(draws=1)
    attack, draws = foolbox.attacks.LinfPGD(steps=40, rel_stepsize=0.25), DRAWS if predictor.varies(images) else 1
    return by_foolbox(attack, predictor.scores, epsilon, draws)(images, labels)


def accuracy(judge: Predictor, made: np.ndarray, images: np.ndarray, labels: np.ndarray, epsilon: float) -> float:
    Threat(epsilon=epsilon).check(made, images)
    return 100 * float(np.mean(judge.predict(made)["label"] == labels))


def main(path: str) -> None:
    settings = resolve(None, AuditSettings, dataset="gtsrb", preset="cpu")
    attacked = Repeat(settings, data.load("gtsrb", path, size=settings.image_size), 0, Progress()).attacked
    images, labels, rows = data.to_unit(attacked.images), attacked.labels, []
    peers: dict[str, Callable[..., np.ndarray]] = {"art_apgd": art_apgd, "foolbox_pgd": foolbox_pgd}
    tf.keras.utils.set_random_seed(0)
    for kind in ("cnn", "bnn-flipout", "cnn-adv"):
        model = models.load(f"saved_models/examples/gtsrb-{kind}")
        judge = model.predictor(draws=DRAWS, seed=1)
        for epsilon in (2 / 255, 8 / 255):
            found = {
                n: accuracy(judge, peer(model, images, labels, epsilon), images, labels, epsilon)
                for n, peer in peers.items()
            }
            rows.append({"model": kind, "epsilon": epsilon, "n": len(labels), **found})
    pd.DataFrame(rows).to_csv(sys.stdout, index=False, float_format="%.8g")


if __name__ == "__main__":
    main(*sys.argv[1:])
