"""TensorFlow without its start-up messages, and with its devices set up for judging."""

import gc
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from glob import glob
from importlib import import_module
from types import ModuleType
from typing import Literal

NVIDIA_FILES = ("/dev/nvidia[0-9]*", "/usr/lib/wsl/lib/libcuda.so*")
"""What NVIDIA's driver shows of a GPU, on Linux and under Windows's WSL."""


@contextmanager
def stderr_shut() -> Iterator[None]:
    """Within this scope the process's standard error goes nowhere, whether Python or C++ writes to it."""
    stderr = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        yield
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)


@contextmanager
def garbage_collection_paused() -> Iterator[None]:
    """For imports. TensorFlow's make many objects that all stay, so scanning them again and again is a waste."""
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()


def import_tensorflow_quietly() -> ModuleType:
    """The `tensorflow` module, after `prepare_devices`.

    TensorFlow's C++ side logs before it reads its log level, so the import runs with standard error shut.
    """
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    with stderr_shut(), garbage_collection_paused():
        tf = import_module("tensorflow")
        tf.config.list_physical_devices()
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)
    prepare_devices()
    return tf


def threads(kind: Literal["intra", "inter"] = "intra") -> int:
    """How many TensorFlow has within one operation, or for running several: as the user has set, or one a core."""
    chosen = getattr(import_module("tensorflow").config.threading, f"get_{kind}_op_parallelism_threads")()
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return chosen or int(os.getenv(f"TF_NUM_{kind.upper()}OP_THREADS") or 0) or cores or 1


def prepare_devices() -> None:
    """Turn TF32 off, let GPU memory grow, and warn once of a GPU that TensorFlow cannot use. Safe to call again.

    TF32 rounds the factors of a product to 10 bits, which moves a margin by more than an attack's clearance.
    """
    config = import_module("tensorflow").config
    config.experimental.enable_tensor_float_32_execution(False)
    if threads("inter") == 1 and not os.getenv("TF_NUM_INTEROP_THREADS"):  # a model that runs eagerly holds one
        with suppress(RuntimeError):  # TensorFlow has started
            config.threading.set_inter_op_parallelism_threads(2)
    gpus = config.list_physical_devices("GPU")
    for gpu in gpus:
        with suppress(RuntimeError, ValueError):  # the caller has already used the GPU, or has set its memory limit
            config.experimental.set_memory_growth(gpu, True)
    if not gpus and not _gpus_hidden() and any(map(glob, NVIDIA_FILES)):
        _warn_of_unused_gpu()


def _gpus_hidden() -> bool:
    """CUDA shows no GPU if this variable begins with anything but a GPU's number or id, such as `-1` or nothing."""
    return not re.match(r"\s*(\d|GPU-|MIG-)", os.environ.get("CUDA_VISIBLE_DEVICES", "0"))


@cache
def _warn_of_unused_gpu() -> None:
    logging.getLogger(__name__).warning(
        "this machine has an NVIDIA GPU that TensorFlow cannot use, so the CPU does the work: "
        "pip install 'tensorflow[and-cuda]', or set CUDA_VISIBLE_DEVICES=-1 to choose the CPU"
    )


def device() -> str:
    """What runs a model in this process: `CPU`, or the first visible GPU, as in `GPU (NVIDIA A100)`."""
    config = import_module("tensorflow").config
    gpus = config.get_visible_devices("GPU")
    if not gpus:
        return "CPU"
    return f"GPU ({config.experimental.get_device_details(gpus[0]).get('device_name', gpus[0].name)})"
