"""SWAG (Maddox et al., 2019, https://arxiv.org/abs/1902.02476): a Gaussian that is fitted to the path of SGD."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from tfp_robust.core.inference import SwagTail
from tfp_robust.files import derive_seed
from tfp_robust.models.ensemble import Ensemble
from tfp_robust.posteriors.ensemble import OfNetworks
from tfp_robust.posteriors.posterior import Fitted, Posterior, Problem
from tfp_robust.posteriors.snapshots import SnapshotSGD, collect, evenly, networks
from tfp_robust.posteriors.trained import continued


def constant_sgd(weights: Sequence[tf.Variable], tail: SwagTail, steps: int) -> SnapshotSGD:
    """The optimizer for a tail of so many `steps`."""
    keep = evenly(tail.rank, steps).tolist()
    return SnapshotSGD(weights, lambda step: (tail.learning_rate, 0.0), keep, decay=tail.weight_decay, seed=0)


def gaussian_draws(snapshots: np.ndarray, count: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Draws `[size]` about the mean of `snapshots`, `[rank, size]`.

    Their covariance is half that of the snapshots, plus half its diagonal.
    """
    mean, spread = snapshots.mean(axis=0), snapshots.std(axis=0)
    deviations = (snapshots - mean) / (len(snapshots) - 1) ** 0.5
    for _ in range(count):
        diagonal, low_rank = spread * rng.standard_normal(len(mean), "f"), rng.standard_normal(len(snapshots), "f")
        yield mean + (diagonal + low_rank @ deviations) / 2**0.5


def _tail(problem: Problem) -> tuple[np.ndarray, dict[str, Any]]:
    """The snapshots and the facts. The seed is the start's, so that SWAG and its mean follow the same path."""
    tail, network, (start,) = problem.settings["swag"], continued(problem), problem.starts
    optimizer, seed = partial(constant_sgd, network.trainable_variables, tail), derive_seed(start.facts["seed"], "tail")
    snapshots, history = collect(network, problem, tail.epochs, optimizer, seed)
    return snapshots, start.facts | {"history": start.facts["history"] + history}


class SWAG(OfNetworks):
    """Goes on from a trained network. A draw needs its own batch statistics, so the draws are made once and saved."""

    def fit(self, problem: Problem) -> Fitted:
        snapshots, facts = _tail(problem)
        draws = gaussian_draws(snapshots, problem.settings["swag"].samples, np.random.default_rng(problem.seed))
        return Ensemble(self.kind, networks(draws, problem)), facts


class SWA(Posterior):
    """SWAG's mean as a point estimate. It has all that the further training gives, and none of the posterior."""

    def fit(self, problem: Problem) -> Fitted:
        snapshots, facts = _tail(problem)
        return networks([snapshots.mean(axis=0)], problem)[0], facts
