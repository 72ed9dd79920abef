"""SWAG (Maddox et al., 2019, https://arxiv.org/abs/1902.02476): a Gaussian that is fitted to the path of SGD."""

from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from tfp_robust.core.inference import SwagTail
from tfp_robust.posteriors.posterior import Fitted, Problem
from tfp_robust.posteriors.snapshots import FromSnapshots, SnapshotSGD, evenly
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


class SWAG(FromSnapshots):
    """Goes on from a trained network. A draw needs its own batch statistics, so the draws are made once and saved."""

    def fit(self, problem: Problem) -> Fitted:
        tail, network, (start,) = problem.settings["swag"], continued(problem), problem.starts
        snapshots, history = self.collect(
            network, problem, tail.epochs, lambda steps: constant_sgd(network.trainable_variables, tail, steps)
        )
        draws = gaussian_draws(snapshots, tail.samples, np.random.default_rng(problem.seed))
        return self.ensemble(draws, problem), start.facts | {"history": start.facts["history"] + history}
