"""Harmful images under a physical threat, cheap enough to make for every batch of a training."""

from collections.abc import Callable

import numpy as np

from tfp_robust.core import patches
from tfp_robust.core.threat import Threat

Probe = Callable[[np.ndarray], np.ndarray]

PLACES = 4
"""A patch goes to one of this many best places, so that a model cannot learn to mislead the choice of one."""


def training_examples(
    threat: Threat, images: np.ndarray, *, loss: Probe, gradient: Probe, steps: int, seed: int
) -> np.ndarray:
    """A copy of each of the `images`, `[n, height, width, channels]`, that the physical `threat` allows.

    A patch is placed by the gradient and then takes `steps` steps (Wu et al., 2020, https://arxiv.org/abs/1909.09552).
    A shadow or a corruption is the worst of `steps` random ones (Engstrom et al., https://arxiv.org/abs/1712.02779).

    Args:
        threat: a patch, a shadow or a corruption.
        images: float32 in [0, 1].
        loss: from changed copies of the images to each one's loss, `[n]`.
        gradient: from the same to the gradient of that loss, in their shape.
        steps: the effort.
        seed: of all noise.
    """
    rng, every = np.random.default_rng(seed), np.arange(len(images))
    if threat.norm != "patch":
        tried = np.stack([threat.random_start(images, each) for each in rng.integers(2**31, size=steps)])
        return tried[np.argmax([loss(changed) for changed in tried], axis=0), every]
    side = int(threat.epsilon)
    best, _ = patches.peaks(patches.linear_gains(images, gradient(images), side), PLACES, (side + 1) // 2)
    window, changed = patches.window(best[every, rng.integers(PLACES, size=len(images))], side), images.copy()
    changed[window] = rng.random(changed[window].shape)
    for size in np.linspace(1, 0, steps, endpoint=False) / np.sqrt(steps):
        changed[window] = np.clip(changed[window] + size * np.sign(gradient(changed)[window]), 0, 1)
    return changed
