"""The attacker who knows the alarm."""

import tensorflow as tf

from tfp_robust.attacks import CarliniWagner
from tfp_robust.attacks.carlini_wagner import Gap
from tfp_robust.attacks.objectives import margin
from tfp_robust.core.options import options
from tfp_robust.core.predictor import Predictor, log_mean_probability
from tfp_robust.detectors.detector import Guard

SLACK = 3.0
"""How many standard errors a random margin and score must have to spare, since the best of many steps is lucky."""


@options
class Evading(CarliniWagner):
    """C&W on a guard's `joint` predictor. It first crosses the boundary, and then lowers the score to `aim`.

    Were the two losses added from the start, an alarm that rings near the boundary would hold the image back.
    """

    aim: float | None = None
    spread: float = 1.0
    push_on: bool = False  # also raise the confidence for as long as the score is too high

    @classmethod
    def of(cls, attack: CarliniWagner, guard: Guard, *, push_on: bool) -> "Evading":
        aim = None if guard.threshold is None else guard.threshold - SLACK * guard.noise - 1e-3 * guard.spread
        return cls(**vars(attack), aim=aim, spread=guard.spread, push_on=push_on)

    @property
    def gap(self) -> Gap:
        return self._gap

    def _gap(self, joint: Predictor, images: tf.Tensor, labels: tf.Tensor) -> tf.Tensor:
        outputs = joint(images)
        logits = outputs[..., :-1]
        error = tf.math.reduce_std(margin(tf.stop_gradient(logits), labels), 0) / logits.shape[0] ** 0.5
        lead = margin(log_mean_probability(logits), labels) + SLACK * error
        if self.aim is None:
            return lead
        loud = (outputs[0, :, -1] - self.aim) / max(self.spread, 1e-12) - self.confidence
        loud += (lead - tf.stop_gradient(lead)) * float(self.push_on)
        return tf.where(lead < -self.confidence, tf.maximum(lead, loud), lead)
