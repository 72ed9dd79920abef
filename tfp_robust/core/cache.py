"""The folder for what can be made again: downloads, decoded data and scratch files."""

import os
from pathlib import Path


def cache_folder() -> Path:
    return Path(os.environ.get("TFP_ROBUST_CACHE") or Path.home() / ".cache" / "tfp_robust")
