"""Cyclical stochastic-gradient HMC (Zhang et al., 2020, https://arxiv.org/abs/1902.03932)."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_robust.core.inference import Cycles
from tfp_robust.errors import InputError
from tfp_robust.models.ensemble import Ensemble
from tfp_robust.models.network import Trainable
from tfp_robust.posteriors import convergence
from tfp_robust.posteriors.ensemble import OfNetworks
from tfp_robust.posteriors.posterior import Fitted, Posterior, Problem
from tfp_robust.posteriors.snapshots import SnapshotSGD, collect, evenly, networks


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


def _run(problem: Problem, settings: Cycles, cycles: int) -> tuple[Trainable, np.ndarray, dict[str, Any]]:
    """The network after the first so many `cycles` from random weights, the snapshots, and the facts."""
    network, examples, seed = problem.build(problem.seed), len(problem.data.labels), problem.seed

    def sampler(steps: int) -> SnapshotSGD:
        in_all = steps // cycles * settings.cycles
        return cyclical_sghmc(network.trainable_variables, settings, in_all, examples=examples, seed=seed)

    snapshots, history = collect(network, problem, cycles * problem.training.epochs, sampler, seed)
    facts = {"train_images": examples, "seed": seed, "training": problem.training, "history": history}
    return network, snapshots, facts


class SGHMC(OfNetworks):
    """For the diagnostics, each cycle counts as a chain."""

    def fit(self, problem: Problem) -> Fitted:
        settings, (images, labels) = problem.settings["sghmc"], convergence.watched(problem.validation)
        _, snapshots, facts = _run(problem, settings, settings.cycles)
        ensemble = Ensemble(self.kind, networks(snapshots, problem))
        margins = convergence.predictions(ensemble.predictor(draws=1)(images), labels).numpy()
        traces = margins.reshape(settings.cycles, settings.samples, -1).swapaxes(0, 1)
        return ensemble, facts | {"convergence": convergence.diagnose(traces)}


class SGD(Posterior):
    """SGHMC's point estimate: one cycle without noise. It has the same optimizer and the same prior."""

    def fit(self, problem: Problem) -> Fitted:
        network, _, facts = _run(problem, replace(problem.settings["sghmc"], temperature=0.0), cycles=1)
        return network, facts
