"""The models that the study compares, and what each is compared with."""

from typing import NamedTuple

from tfp_robust import catalog

OF_VGG = (catalog.SOURCE, "ensemble", "fbnn-bbb", *catalog.VARIATIONAL_SWEEP, *catalog.POSTERIORS)
COMPARED = (*OF_VGG, *catalog.MLP_MODELS)
_HEADS = [kind for kind in catalog.BAYESIAN if catalog.model(kind).convolutions == "point"]
KNOWN = (*COMPARED[:2], *_HEADS, "fbnn-flipout", *COMPARED[2:])
"""The models that the study takes, in the order of its tables."""


class References(NamedTuple):
    """The two models that a posterior has to beat."""

    point: str
    ensemble: str


def references(kind: str) -> References:
    """Those that have the network and the training images of the model `kind`."""
    return References("mlp", "mlp-ensemble") if kind in catalog.MLP_MODELS else References(catalog.SOURCE, "ensemble")
