"""The fast gradient sign method (Goodfellow et al., 2015, https://arxiv.org/abs/1412.6572), by CleverHans."""

import numpy as np
from cleverhans.tf2.attacks.fast_gradient_method import fast_gradient_method

from tfp_robust.attacks.cleverhans import cleverhans_arguments
from tfp_robust.core.attack import Attack
from tfp_robust.core.options import options
from tfp_robust.core.predictor import Predictor, cross_entropy
from tfp_robust.core.threat import Threat


@options
class FGSM(Attack):
    """One step of the whole budget along the sign of the gradient."""

    def __call__(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat, *, seed: int = 0
    ) -> np.ndarray:
        return fast_gradient_method(
            **cleverhans_arguments(predictor, images, labels, threat), loss_fn=cross_entropy
        ).numpy()
