"""The one exception that stands for a user's mistake."""

import re
import textwrap
from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError

_PRINTED_ARRAY = re.compile(r"\[[\s\d\[\].,e+-]{60,}\]")
"""Pixels in an error's text, which would crowd out its cause."""


class InputError(ValueError):
    """A file or setting cannot be used. The message is one line and names it."""


@contextmanager
def explained(*table: str) -> Iterator[None]:
    """Turn a failed validation of the settings in `table` into an `InputError` that names the key."""
    try:
        yield
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join([*table, *(part for part in first["loc"] if isinstance(part, str))])
        if first["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
            hint = ": a setting's name has _ in place of -" * ("-" in key.rpartition(".")[2])
            raise InputError(f"unknown setting '{key}'{hint}") from None
        reason = first["msg"].removeprefix("Value error, ")
        value = f" = {first['input']!r}" if first["loc"] else ""
        raise InputError(f"setting '{key}'{value}: {reason}") from None


@contextmanager
def blamed_on(what: str, advice: str = "") -> Iterator[None]:
    """Turn whatever a user's model or its loader raises into an `InputError` that starts with `what`."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except (Exception, SystemExit) as error:  # an exit with 0 would pass a gate
        text = _PRINTED_ARRAY.sub("[...]", re.sub(r"\x1b\[\d+m", "", str(error)))
        reason = textwrap.shorten(text, 240, placeholder=" ...")
        raise InputError(f"{what} ({type(error).__name__}: {reason}){advice}") from error
