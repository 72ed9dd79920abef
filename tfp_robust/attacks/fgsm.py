"""The fast gradient sign method (Goodfellow et al., 2015), by CleverHans."""

import numpy as np
from cleverhans.tf2.attacks.fast_gradient_method import fast_gradient_method

from tfp_robust.attacks.objectives import cleverhans_arguments
from tfp_robust.core.options import options
from tfp_robust.core.predictor import Predictor, cross_entropy
from tfp_robust.core.threat import Attack, Threat


@options
class FGSM(Attack):
    def __call__(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat, *, seed: int = 0
    ) -> np.ndarray:
        return fast_gradient_method(
            **cleverhans_arguments(predictor, images, labels, threat), loss_fn=cross_entropy
        ).numpy()
