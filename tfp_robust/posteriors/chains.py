"""Chains of TFP's Hamiltonian Monte Carlo (Neal, 2011, https://arxiv.org/abs/1206.1901) that can be resumed."""

import abc
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp

from tfp_robust.core.inference import Chains
from tfp_robust.files import read_arrays, write_arrays
from tfp_robust.posteriors.convergence import diagnose

ACCEPTANCE = 0.85
"""What the step size is tuned for."""

FIRST_STEP_SIZE = 0.02
RESCALED_AT = (0.0, 0.1, 0.25, 0.5)
"""The shares of the warm-up at which the preconditioner is estimated."""

DIVERGENCE = 1000.0
"""The error in a trajectory's energy, in nats, from which it counts as divergent."""

SAVE_EVERY = 50
"""Iterations between two checkpoints."""


class Target(abc.ABC):
    """A density over weights `[chains, size]`, with a preconditioner for it."""

    @abc.abstractmethod
    def log_density(self, weights: tf.Tensor) -> tf.Tensor:
        """Up to a constant, `[chains]`."""

    @abc.abstractmethod
    def watch(self, weights: tf.Tensor) -> tf.Tensor:
        """The numbers `[chains, count]` on which the chains must agree."""

    @abc.abstractmethod
    def scale(self, weights: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """About the root of the density's covariance near these weights, in the form that `stretch` takes."""

    def stretch(self, scale: tf.Tensor, moves: tf.Tensor) -> tf.Tensor:
        """`scale` applied to `moves`, `[chains, size]`. It must be linear and invertible."""
        return scale * moves


def _transition(target: Target) -> Callable[..., list[tf.Tensor]]:
    """One iteration, to the new weights, the log of each chain's chance of acceptance, and what is watched."""

    @tf.function(autograph=False)
    def step(weights: tf.Tensor, scale: tf.Tensor, size: tf.Tensor, steps: tf.Tensor, seed: tf.Tensor) -> Any:
        # Plain HMC on a stretched move is HMC on the weights with a mass matrix, and needs no inverse.
        kernel = tfp.mcmc.HamiltonianMonteCarlo(
            lambda move: target.log_density(weights + target.stretch(scale, move)), size, steps
        )
        still = tf.zeros_like(weights)
        move, results = kernel.one_step(still, kernel.bootstrap_results(still), seed=seed)
        moved = weights + target.stretch(scale, move)
        return [moved, results.log_accept_ratio, target.watch(moved)]

    return step


def run_chains(
    target: Target,
    start: np.ndarray,
    settings: Chains,
    *,
    seed: int,
    checkpoint: Path | None = None,
    progress: Callable[[float], None] = lambda share: None,
) -> tuple[np.ndarray, dict[str, Any]]:
    """Sample `target` from the weights `start`, float32 `[chains, size]`. A resumed run gives the same samples.

    Each trajectory has a random length, so that none comes back to its start time after time. The step size and the
    preconditioner are shared by the chains, and fixed after the warm-up.

    Returns:
        Samples `[2, chains * samples, size]`, at even intervals from the first and the second half of each chain,
        and facts: the `convergence`, the `acceptance`, the `step_size`, the `gradients` of a chain and `cpu_seconds`.
    """
    step, warm_up, total = _transition(target), settings.warm_up, settings.warm_up + settings.iterations
    rescaled = [round(share * warm_up) for share in RESCALED_AT]
    kept = warm_up - 1 + np.arange(1, 2 * settings.samples + 1) * settings.iterations // (2 * settings.samples)
    state: dict[str, Any] = {"weights": start, "log_step_size": np.log(FIRST_STEP_SIZE), "gradients": 0, "seconds": 0.0}
    state |= {"samples": [], "traces": [], "log_ratios": []}
    if checkpoint and checkpoint.exists():
        state = {key: list(v) if isinstance(state.get(key), list) else v for key, v in read_arrays(checkpoint).items()}
    for iteration in range(len(state["log_ratios"]), total):
        began, rng = time.process_time(), np.random.default_rng([seed, iteration])
        if iteration in rescaled:
            state["scale"] = target.scale(state["weights"], rng).astype(np.float32)
        size, steps = np.float32(np.exp(state["log_step_size"])), rng.integers(1, 2 * settings.steps, dtype=np.int32)
        arguments = state["weights"], state["scale"], size, steps, [seed, iteration]
        state["weights"], log_ratios, trace = (part.numpy() for part in step(*map(tf.constant, arguments)))
        state["log_ratios"].append(np.nan_to_num(log_ratios, nan=-np.inf))
        if iteration < warm_up:
            since = iteration - max(first for first in rescaled if first <= iteration)
            state["log_step_size"] += (_chance(state["log_ratios"][-1]) - ACCEPTANCE) / (1 + since) ** 0.6
        else:
            state["traces"].append(trace)
        if iteration in kept:
            state["samples"].append(state["weights"])
        state["gradients"] += int(steps) + 1
        state["seconds"] += time.process_time() - began
        if checkpoint and (iteration + 1) % SAVE_EVERY == 0:
            write_arrays(checkpoint, state)
        progress((iteration + 1) / total)
    log_ratios = np.array(state["log_ratios"][warm_up:])
    return np.reshape(state["samples"], [2, -1, start.shape[1]]), {
        "convergence": diagnose(np.array(state["traces"]), float(np.mean(log_ratios < -DIVERGENCE))),
        "acceptance": _chance(log_ratios),
        "step_size": float(np.exp(state["log_step_size"])),
        "gradients": int(state["gradients"]),
        "cpu_seconds": float(state["seconds"]),
    }


def _chance(log_ratios: np.ndarray) -> float:
    return float(np.mean(np.exp(np.minimum(log_ratios, 0))))
