"""Downloads that are whole and checked, or absent."""

import logging
from collections.abc import Callable
from pathlib import Path

import pooch
from requests import RequestException

from tfp_robust.core.cache import writing_to_cache
from tfp_robust.errors import InputError
from tfp_robust.files import locked

pooch.get_logger().setLevel(logging.WARNING)


def download(url: str, checksums: dict[str, str], folder: Path, progress: Callable[[float], None]) -> Path:
    """Fetch from `url` each file that `folder` lacks or holds damaged. `checksums` has their MD5 sums, by name."""
    with writing_to_cache(), locked(folder):
        for unfinished in folder.glob("tmp*"):  # what pooch leaves when it is killed
            unfinished.unlink()
        for done, (name, md5) in enumerate(checksums.items()):
            progress(done / len(checksums))
            try:
                pooch.retrieve(url + name, f"md5:{md5}", name, folder)
            except RequestException as error:
                raise InputError(
                    f"cannot download {name} ({type(error).__name__}), which is missing or damaged: "
                    f"get {', '.join(checksums)} from {url} and put them in {folder}, or pass --data PATH"
                ) from None
            except ValueError:
                raise InputError(f"{url}{name} lacks the MD5 checksum {md5}: it is damaged or another file") from None
    return folder
