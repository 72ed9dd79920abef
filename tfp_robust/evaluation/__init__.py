"""Make adversarial images, and judge models on them."""

from tfp_robust.evaluation.crafting import AdversarialSet, craft, search
from tfp_robust.evaluation.judging import Candidates, evaluate
from tfp_robust.evaluation.metrics import accuracies, distances, minimal_distances
from tfp_robust.evaluation.outcomes import Outcomes
from tfp_robust.evaluation.survival import survivors

__all__ = [
    "AdversarialSet",
    "Candidates",
    "Outcomes",
    "accuracies",
    "craft",
    "distances",
    "evaluate",
    "minimal_distances",
    "search",
    "survivors",
]
