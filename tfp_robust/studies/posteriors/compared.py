"""The models that the study compares, and what each is compared with."""

from typing import NamedTuple

from tfp_robust import catalog

OF_VGG = ("fbnn-bbb", *catalog.VARIATIONAL_SWEEP, *catalog.POSTERIORS)
COMPARED = (*OF_VGG, "mlp-vi", "hmc")
"""The posteriors that the study takes by default."""

_HEADS = [kind for kind in catalog.BAYESIAN if catalog.model(kind).convolutions == "point"]
KNOWN = (catalog.SOURCE, "ensemble", *catalog.SGD_MODELS, *_HEADS, "fbnn-flipout", *OF_VGG, *catalog.MLP_MODELS)
"""All models that it can take, in the order of its tables."""

OWN_POINT = {"swag": "swa", "sghmc": "sgd"}
"""These are trained by SGD and the CNN by Adam. That alone can change robustness, so it must not count as Bayes's."""


class References(NamedTuple):
    """The two models that a posterior has to beat."""

    point: str
    ensemble: str


def references(kind: str) -> References:
    """Those that have the network and the training images of the model `kind`."""
    if kind in catalog.MLP_MODELS:
        return References("mlp", "mlp-ensemble")
    return References(OWN_POINT.get(kind, catalog.SOURCE), "ensemble")
