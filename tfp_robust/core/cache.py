"""The folder for what can be made again: downloads, decoded data and scratch files."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def cache_folder() -> Path:
    """`TFP_ROBUST_CACHE`, or else `~/.cache/tfp_robust`. It may not exist yet."""
    return Path(os.environ.get("TFP_ROBUST_CACHE") or "~/.cache/tfp_robust").expanduser()


@contextmanager
def writing_to_cache() -> Iterator[None]:
    """Make an `OSError`, such as that of a full disk, name the cache and the way to move it."""
    try:
        yield
    except OSError as error:
        reason = f"cannot write to the cache ({error.strerror or error}); TFP_ROBUST_CACHE moves it"
        raise OSError(error.errno, reason, str(cache_folder())) from None
