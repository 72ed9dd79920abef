"""The one exception that stands for a user's mistake."""

from collections.abc import Iterator
from contextlib import contextmanager

from pydantic import ValidationError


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
            raise InputError(f"unknown setting '{key}'") from None
        reason = first["msg"].removeprefix("Value error, ")
        value = f" = {first['input']!r}" if first["loc"] else ""
        raise InputError(f"setting '{key}'{value}: {reason}") from None
