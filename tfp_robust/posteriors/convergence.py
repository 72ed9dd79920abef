"""Whether Markov chains agree on their predictions (Vehtari et al., 2021, https://arxiv.org/abs/1903.08008).

A network's weights never agree, since its units can swap places. Its predictions must.
"""

from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from scipy import stats

from tfp_robust import catalog
from tfp_robust.core.predictor import margin
from tfp_robust.data import Split, to_unit

MAX_R_HAT, MIN_ESS, MAX_DIVERGENT = 1.05, 100, 0.01
"""The limits for the worst prediction, and for the share of trajectories that diverge."""

WATCHED = 100
"""Validation images whose predictions are followed."""


def watched(validation: Split) -> tuple[np.ndarray, np.ndarray]:
    """Images in [0, 1] and their labels: some of `validation`, and the same with random signs of 8/255 added.

    An attack moves an image in directions that the data leave to the prior, so the chains must agree there too.
    """
    images, labels = to_unit(validation.pixels[:WATCHED]), validation.labels[:WATCHED].astype(np.int64)
    signs = np.random.default_rng(0).choice(np.array([-1, 1], np.float32), images.shape)
    return np.concatenate([images, np.clip(images + catalog.HEADLINE * signs, 0, 1)]), np.tile(labels, 2)


def predictions(logits: tf.Tensor, labels: np.ndarray) -> tf.Tensor:
    """What is followed, `[draws, images]`: each draw's margin for the label."""
    return margin(logits, labels)


def _normal_scores(traces: np.ndarray) -> np.ndarray:
    ranks = stats.rankdata(traces.reshape(-1, traces.shape[-1]), axis=0)
    return stats.norm.ppf((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(traces.shape)


def _r_hat(traces: np.ndarray) -> np.ndarray:
    """TFP gives Brooks and Gelman's ratio of variances. This takes it to the R-hat that the limits are meant for."""
    draws, chains = traces.shape[:2]
    ratio = tfp.mcmc.potential_scale_reduction(traces).numpy()
    return np.sqrt((ratio + (draws - 1) / (chains * draws)) * chains / (chains + 1))


def diagnose(traces: np.ndarray, divergent: float = 0.0) -> dict[str, Any]:
    """The verdict on `traces`, `[iterations, chains, predictions]`, with the figures behind it.

    Chains of four iterations or more are split in halves. R-hat is the larger of those of the ranks and of the folded
    ranks, and the effective sample size is that of the ranks over all chains. Both are given for the worst prediction
    and for the median one. `divergent` is the share of trajectories that diverged.
    """
    chains, half = traces.shape[1], len(traces) // 2
    traces = np.concatenate([traces[:half], traces[-half:]], axis=1) if half > 1 else traces
    bulk, tails = _normal_scores(traces), _normal_scores(np.abs(traces - np.median(traces, axis=(0, 1))))
    count = traces.shape[0] * traces.shape[1]
    ess = tfp.mcmc.effective_sample_size(
        bulk, filter_threshold=None, filter_beyond_positive_pairs=True, cross_chain_dims=1
    ).numpy()
    # Chains that stand still have no variance, and so give NaN or infinity.
    ess = np.clip(np.nan_to_num(ess, nan=0.0), 0, count)
    r_hat = np.minimum(np.nan_to_num(np.maximum(_r_hat(bulk), _r_hat(tails)), nan=np.inf), 99.0)
    return {
        "chains": chains,
        "r_hat": float(r_hat.max()),
        "median_r_hat": float(np.median(r_hat)),
        "ess": float(ess.min()),
        "median_ess": float(np.median(ess)),
        "divergent": divergent,
        "converged": bool(r_hat.max() < MAX_R_HAT and ess.min() >= MIN_ESS and divergent <= MAX_DIVERGENT),
    }


def evidence(found: dict[str, Any]) -> str:
    """What `diagnose` has `found`, in words."""
    return (
        f"over {found['chains']} chains the worst prediction has an R-hat of {found['r_hat']:.3f} and "
        f"{found['ess']:.0f} effective samples, and {found['divergent']:.1%} of the trajectories diverged; "
        f"the limits are {MAX_R_HAT}, {MIN_ESS} and {MAX_DIVERGENT:.0%}"
    )
