"""Downloads that are whole and checked, or absent."""

import errno
import hashlib
import http.client
import urllib.request
from collections.abc import Callable
from pathlib import Path

from tfp_robust.errors import InputError
from tfp_robust.files import atomic, locked

TIMEOUT_SECONDS = 15


def _check(path: Path, md5: str, name: object) -> None:
    with path.open("rb") as stream:
        found = hashlib.file_digest(stream, "md5").hexdigest()
    if found != md5:
        raise InputError(f"{name} has the MD5 checksum {found} instead of {md5}: it is damaged or another file")


def download(url: str, checksums: dict[str, str], folder: Path, progress: Callable[[float], None]) -> Path:
    """Fetch from `url` those of the files in `checksums` that `folder` lacks, and check all of them."""
    with locked(folder):
        for index, (name, md5) in enumerate(checksums.items()):
            if (folder / name).exists():
                _check(folder / name, md5, folder / name)
                continue
            with atomic(folder / name) as scratch:
                with scratch.open("wb") as stream:
                    try:
                        with urllib.request.urlopen(url + name, timeout=TIMEOUT_SECONDS) as response:
                            while block := response.read(2**20):
                                stream.write(block)
                                progress(
                                    (index + stream.tell() / (stream.tell() + (response.length or 0))) / len(checksums)
                                )
                    except (OSError, http.client.HTTPException) as error:
                        if getattr(error, "errno", None) == errno.ENOSPC:
                            raise
                        raise InputError(
                            f"cannot download {name} ({error}): get {', '.join(checksums)} from {url} "
                            f"and put them in {folder}, or pass --data PATH"
                        ) from None
                _check(scratch, md5, url + name)
    return folder
