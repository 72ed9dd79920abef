"""Make images on one model, judge them on another."""

from tfp_robust.evaluation.crafting import AdversarialSet, craft, search
from tfp_robust.evaluation.metrics import accuracies, distances, minimal_distances
from tfp_robust.evaluation.verdicts import survivors

__all__ = ["AdversarialSet", "accuracies", "craft", "distances", "minimal_distances", "search", "survivors"]
