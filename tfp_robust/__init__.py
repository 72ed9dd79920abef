"""Measure how robust Bayesian neural networks are. Importing this package does not load TensorFlow."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfp_robust.auditing.api import audit

__all__ = ["audit"]
__version__ = "0.2.0"


def __getattr__(name: str) -> Any:
    if name != "audit":
        raise AttributeError(f"module 'tfp_robust' has no attribute {name!r}")
    from tfp_robust.auditing.api import audit

    return audit
