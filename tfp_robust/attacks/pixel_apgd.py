"""APGD for segmenters (Croce, Singh and Hein, 2024, https://arxiv.org/abs/2306.12941)."""

import numpy as np

from tfp_robust.attacks.apgd import APGD
from tfp_robust.core.attack import Attack
from tfp_robust.core.options import Count, options
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.threat import Threat


@options
class PixelAPGD(Attack):
    """`APGD` with its steps as the only setting. On masks its loss is the Jensen-Shannon divergence."""

    steps: Count = 50

    def __call__(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat, *, seed: int = 0
    ) -> np.ndarray:
        return APGD(steps=self.steps)(predictor, images, labels, threat, seed=seed)
