"""The guard: a model file may hold only parts that are known to run no code and to open no other file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tfp_robust.adapters.interface import WAY_ROUND
from tfp_robust.errors import InputError

LARGEST = 2**31 - 2**20
"""The bytes of an ONNX or TFLite model. Both formats count in 31 bits, and the reader adds an output."""


class Refused(Exception):
    """A part of a file is not allowed. The message names it and says why, so that it can follow "the file holds"."""


@contextmanager
def refusing(path: Path) -> Iterator[None]:
    """Turn a refusal into an `InputError` that names the file and the way round."""
    try:
        yield
    except Refused as refusal:
        raise InputError(f"{path} holds {refusal}: {WAY_ROUND}") from None


def check_size(path: Path, size: int) -> None:
    """Refuse the ONNX or TFLite model at `path`, before it is read, if it takes more than `LARGEST` bytes."""
    if size > LARGEST:
        raise InputError(f"{path} takes {size / 2**30:.1f} GiB with its data, and a model must take less than 2 GiB")
