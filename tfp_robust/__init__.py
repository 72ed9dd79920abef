"""Measure how robust Bayesian neural networks are. Importing this package does not load TensorFlow."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfp_robust.auditing.api import audit
    from tfp_robust.auditing.deploying import export
    from tfp_robust.segmentation.api import score_segmenter

__all__ = ["audit", "export", "score_segmenter"]
__version__ = "0.2.0"

_HOMES = {"audit": "auditing.api", "export": "auditing.deploying", "score_segmenter": "segmentation.api"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tfp_robust' has no attribute {name!r}")
    return resolve_name(f"tfp_robust.{_HOMES[name]}:{name}")
