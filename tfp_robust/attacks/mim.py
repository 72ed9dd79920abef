"""The momentum iterative method (Dong et al., 2018, https://arxiv.org/abs/1710.06081), by CleverHans."""

import numpy as np
from cleverhans.tf2.attacks.momentum_iterative_method import momentum_iterative_method

from tfp_robust.attacks.cleverhans import cleverhans_arguments
from tfp_robust.core.attack import Attack
from tfp_robust.core.options import Count, NonNegative, Positive, options
from tfp_robust.core.predictor import Predictor
from tfp_robust.core.threat import Threat


@options
class MIM(Attack):
    """Steps along the sign of a running sum of gradients, from the clean image."""

    steps: Count = 10
    reach: Positive = 1.0  # the length of all steps together, in budgets
    decay: NonNegative = 1.0

    def __call__(
        self, predictor: Predictor, images: np.ndarray, labels: np.ndarray, threat: Threat, *, seed: int = 0
    ) -> np.ndarray:
        return momentum_iterative_method(
            **cleverhans_arguments(predictor, images, labels, threat),
            eps_iter=threat.epsilon * self.reach / self.steps,
            nb_iter=self.steps,
            decay_factor=self.decay,
        ).numpy()
