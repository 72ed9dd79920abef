"""Libraries that only some models need."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from tfp_robust.errors import InputError


def install_hint(extra: str, purpose: str) -> InputError:
    """The error for a `purpose`, such as "an ONNX file", whose `extra` is not installed."""
    return InputError(f"{purpose} needs the extra {extra}: in the checkout, run pip install '.[{extra}]'")


def require(module: str, *, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or raise the `install_hint` if its library is absent."""
    if find_spec(module.partition(".")[0]) is None:
        raise install_hint(extra, purpose)
    return import_module(module)
