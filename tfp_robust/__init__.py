"""Measure how robust Bayesian neural networks are. Importing this package does not load TensorFlow."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from tfp_robust.core.version import VERSION
from tfp_robust.quiet import garbage_collection_paused

if TYPE_CHECKING:
    from tfp_robust.api.auditing import audit
    from tfp_robust.api.certifying import certify
    from tfp_robust.api.deploying import export
    from tfp_robust.api.hardening import harden
    from tfp_robust.api.laplace import laplace
    from tfp_robust.api.segmenting import score_segmenter
    from tfp_robust.core.predictor import Predictor

__all__ = ["Predictor", "audit", "certify", "export", "harden", "laplace", "score_segmenter"]
__version__ = VERSION

_HOMES = {
    "Predictor": "core.predictor",
    "audit": "api.auditing",
    "certify": "api.certifying",
    "export": "api.deploying",
    "laplace": "api.laplace",
    "harden": "api.hardening",
    "score_segmenter": "api.segmenting",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tfp_robust' has no attribute {name!r}")
    with garbage_collection_paused():
        return resolve_name(f"tfp_robust.{_HOMES[name]}:{name}")
