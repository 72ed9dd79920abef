"""RAND+FGSM (Tramèr et al., 2018, https://arxiv.org/abs/1705.07204)."""

import numpy as np

from tfp_robust.attacks.fgsm import FGSM
from tfp_robust.core.attack import Attack
from tfp_robust.core.options import Share, options
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.threat import Threat


@options
class RandFGSM(Attack):
    """A step with random signs, and then FGSM with the rest of the budget. The first gets off a sharp local bend."""

    alpha: Share = 0.5  # the random step, in budgets

    def __call__(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat, *, seed: int = 0
    ) -> np.ndarray:
        direction = threat.unit(np.random.default_rng(seed).standard_normal(images.shape, np.float32))
        start = np.clip(images + self.alpha * threat.epsilon * direction, 0, 1)
        return FGSM()(predictor, start, labels, Threat(epsilon=(1 - self.alpha) * threat.epsilon, norm=threat.norm))
