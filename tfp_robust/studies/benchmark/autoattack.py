"""AutoAttack (Croce and Hein, 2020, https://arxiv.org/abs/2003.01690) as a peer. It needs the extra `autoattack`."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf
import torch
from pyautoattack import AutoAttack

from tfp_robust.catalog import HEADLINE, in_norm
from tfp_robust.core.plan import Plan
from tfp_robust.core.threat import Threat
from tfp_robust.evaluation import evaluate
from tfp_robust.models import TrainedModel
from tfp_robust.report.examined import Examined, unpack
from tfp_robust.report.results import select
from tfp_robust.runner.records import environment
from tfp_robust.studies.benchmark.pytorch import TorchVGG, check_copy, to_numpy, to_torch
from tfp_robust.studies.benchmark.race import LongRace, Side
from tfp_robust.studies.benchmark.task_list import OURS

NORMS = {"linf": "Linf", "l2": "L2"}
FEWEST_CLASSES = {"apgd-dlr": 3, "apgd-t": 4}
"""What the attacks on the difference of logits ratio need."""

BATCH = 128
"""Of 32, 64, 128 and 256, the largest at which the example models run at their best speed on a CPU."""

Stages = Mapping[str, tuple[str, tuple[str, ...]]]
"""For each task: how the report calls the peer, and the attacks that run after those of the task before."""

STAGES: dict[str, Stages] = {
    "standard": {
        "audit-apgd": ("APGD alone", ("apgd-ce", "apgd-t")),
        "audit-standard": ("standard", ("fab-t", "square")),
    },
    "rand": {"audit-rand": ("rand", ("apgd-ce", "apgd-dlr"))},
}


def autoattack(model: torch.nn.Module, classes: int, threat: Threat, version: str) -> AutoAttack:
    """That `version` as shipped, without the attacks and the targets for which the model has too few `classes`."""
    attack = AutoAttack(model, norm=NORMS[threat.norm], eps=threat.epsilon, seed=0, version=version)
    attack.attacks_to_run = [name for name in attack.attacks_to_run if classes >= FEWEST_CLASSES.get(name, 2)]
    for targeted in (attack.apgd_targeted, attack.fab):
        targeted.n_target_classes = min(targeted.n_target_classes, classes - 1)
    return attack


def survivors_of(audit: Examined, threat: Threat) -> np.ndarray:
    """Whether each image stays right in the worst case of one model's `audit`, `[n]`, in the audit's own order."""
    rows = select(audit.frame("rows"), condition=in_norm("worst-case", threat.norm), epsilon=threat.epsilon)
    return unpack(rows.correct.item(), rows.n.item())


def against_audit(audit: Callable[..., Any], model: TrainedModel, version: str) -> LongRace:
    """A whole call of `tfp_robust.audit` at 8/255, against that `version` on the prediction that the audit judges.

    Both run on the CPU, with the same number of threads.
    """
    threat, deployed = Threat(epsilon=HEADLINE), model.predictor(draws=Plan.draws)
    copy = TorchVGG(model.network, Plan.draws)
    check_copy(copy, deployed, np.random.default_rng(0).random((4, *model.network.image_shape), np.float32))
    torch.set_num_threads(environment()["threads"])

    def ours(images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        with tf.device("CPU"):
            return survivors_of(audit(model, images, labels, epsilons=[HEADLINE], l2_epsilons=[]), threat)

    def stage(setup: str, names: tuple[str, ...]) -> Side:
        def run(images: np.ndarray, labels: np.ndarray) -> np.ndarray:
            attack = autoattack(copy, len(model.classes), threat, version)
            attack.attacks_to_run = [name for name in attack.attacks_to_run if name in names]
            truth = torch.tensor(labels, dtype=torch.int64)
            return to_numpy(attack.run_standard_evaluation(to_torch(images), truth, batch_size=BATCH)[0])

        return Side("AutoAttack", setup, run)

    def accuracy(images: np.ndarray, labels: np.ndarray, made: np.ndarray) -> float:
        return 100 * float(evaluate(deployed, images, labels).judge(made, threat).correct.mean())

    stages = {task: stage(*about) for task, about in STAGES[version].items()}
    return LongRace(Side(OURS, "whole audit", ours), stages, accuracy)
