"""How a model's weights are inferred, apart from its architecture. A new one is a file here and a catalog line."""

from tfp_robust.posteriors.posterior import Fitted, Posterior, Problem

__all__ = ["Fitted", "Posterior", "Problem"]
