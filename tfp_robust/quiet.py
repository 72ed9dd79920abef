"""TensorFlow without its start-up messages."""

import logging
import os
from importlib import import_module
from types import ModuleType


def import_tensorflow_quietly() -> ModuleType:
    """TensorFlow's C++ side logs before it reads its log level, so the import runs with standard error shut."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    stderr = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
        tf = import_module("tensorflow")
        tf.config.list_physical_devices()
    finally:
        os.dup2(stderr, 2)
        os.close(stderr)
    for name in ("tensorflow", "absl"):
        logging.getLogger(name).setLevel(logging.ERROR)
    return tf
