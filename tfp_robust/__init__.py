"""Measure how robust Bayesian neural networks are. Importing this package does not load TensorFlow."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tfp_robust.auditing.api import audit
    from tfp_robust.auditing.deploying import export

__all__ = ["audit", "export"]
__version__ = "0.2.0"


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'tfp_robust' has no attribute {name!r}")
    return resolve_name(f"tfp_robust.auditing.{'api' if name == 'audit' else 'deploying'}:{name}")
