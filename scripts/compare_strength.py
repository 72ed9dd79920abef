"""Run ART's APGD and Foolbox's PGD on the example models and the GTSRB images of the published audit.

pip install . adversarial-robustness-toolbox foolbox
python scripts/compare_strength.py PATH > reports/published-gtsrb/strength.csv
"""

import sys
from collections.abc import Callable

import foolbox
import numpy as np
import pandas as pd
import tensorflow as tf
from art.attacks.evasion import AutoProjectedGradientDescent
from art.estimators.classification import TensorFlowV2Classifier

from tfp_robust import data, models
from tfp_robust.attacks import Threat
from tfp_robust.predictive import Predictor
from tfp_robust.study.audits import AuditSettings
from tfp_robust.study.jobs import Repeat
from tfp_robust.study.progress import Progress
from tfp_robust.study.settings import resolve

DRAWS = 10


def art_apgd(model: models.TrainedModel, images: np.ndarray, labels: np.ndarray, epsilon: float) -> np.ndarray:
    """100 steps on the cross-entropy, then 100 on DLR for what is left. ART is given our averaged prediction."""
    predictor, made = model.predictor(draws=DRAWS), images.copy()
    classifier = TensorFlowV2Classifier(
        lambda batch, training=False: predictor.scores(batch),
        len(model.classes),
        images.shape[1:],
        loss_object=tf.keras.losses.CategoricalCrossentropy(from_logits=True),
        clip_values=(0, 1),
    )
    for loss in ("cross_entropy", "difference_logits_ratio"):
        if (left := predictor.predict(made)["label"] == labels).any():
            attack = AutoProjectedGradientDescent(
                classifier,
                eps=epsilon,
                eps_step=2 * epsilon,
                max_iter=100,
                nb_random_init=1,
                batch_size=256,
                loss_type=loss,
                verbose=False,
            )
            made[left] = attack.generate(images[left], np.eye(len(model.classes), dtype=np.float32)[labels[left]])
    return made


def foolbox_pgd(model: models.TrainedModel, images: np.ndarray, labels: np.ndarray, epsilon: float) -> np.ndarray:
    """40 steps of a quarter of the budget. A random model goes into Foolbox's wrapper, which averages logits."""
    predictor = model.predictor(draws=1)
    wrapped: foolbox.Model = foolbox.TensorFlowModel(predictor.scores, bounds=(0, 1))
    if predictor.varies(images):
        wrapped = foolbox.models.ExpectationOverTransformationWrapper(wrapped, n_steps=DRAWS)
    attack = foolbox.attacks.LinfPGD(steps=40, rel_stepsize=0.25)
    return attack(wrapped, tf.constant(images), tf.constant(labels), epsilons=epsilon)[1].numpy()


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
