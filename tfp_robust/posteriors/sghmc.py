"""Cyclical stochastic-gradient HMC (Zhang et al., 2020, https://arxiv.org/abs/1902.03932)."""

import math
from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from tfp_robust.core.inference import Cycles
from tfp_robust.errors import InputError
from tfp_robust.posteriors import convergence
from tfp_robust.posteriors.posterior import Fitted, Problem
from tfp_robust.posteriors.snapshots import FromSnapshots, SnapshotSGD, evenly


def cyclical_sghmc(
    weights: Sequence[tf.Variable], settings: Cycles, steps: int, *, examples: int, seed: int
) -> SnapshotSGD:
    """The sampler for so many `steps` in all, on the mean loss of that many `examples`.

    In each cycle the rate falls along a cosine. The start of a cycle has no noise, and seeks a new mode. Its end has
    noise, and gives the samples.
    """
    length = steps // settings.cycles
    noisy = min(max(round(settings.sampling * length), settings.samples), length)
    if noisy < settings.samples:
        raise InputError("a cycle of sghmc has fewer steps than samples: raise training.epochs")

    def schedule(step: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        place = tf.cast(step % length, tf.float32)
        rate = settings.learning_rate * (1 + tf.cos(math.pi * place / length)) / 2
        return rate, tf.where(place >= length - noisy, settings.temperature / examples, 0.0)

    ends = np.arange(1, settings.cycles + 1)[:, None] * length
    keep = (ends - noisy + evenly(settings.samples, noisy)).ravel().tolist()
    return SnapshotSGD(weights, schedule, keep, decay=settings.weight_decay, seed=seed)


class SGHMC(FromSnapshots):
    """Starts from random weights. For the diagnostics, each cycle counts as a chain."""

    def fit(self, problem: Problem) -> Fitted:
        settings, network, examples = problem.settings["sghmc"], problem.build(problem.seed), len(problem.data.labels)

        def sampler(steps: int) -> SnapshotSGD:
            return cyclical_sghmc(network.trainable_variables, settings, steps, examples=examples, seed=problem.seed)

        snapshots, history = self.collect(network, problem, settings.cycles * problem.training.epochs, sampler)
        ensemble, (images, labels) = self.ensemble(snapshots, problem), convergence.watched(problem.validation)
        margins = convergence.predictions(ensemble.predictor(draws=1)(images), labels).numpy()
        traces = margins.reshape(settings.cycles, settings.samples, -1).swapaxes(0, 1)
        facts = {"train_images": examples, "seed": problem.seed, "training": problem.training, "history": history}
        return ensemble, facts | {"convergence": convergence.diagnose(traces)}
