"""What a Dask worker does. Orders are plain data and the imports are late, so a scheduler never loads TensorFlow."""

import gc
import sys
import threading
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from distributed import get_worker

from tfp_robust import catalog
from tfp_robust.core import registry
from tfp_robust.errors import InputError
from tfp_robust.files import digest, digest_source
from tfp_robust.quiet import import_tensorflow_quietly
from tfp_robust.runner.progress import Progress

CODE = digest(digest_source(), [version(name) for name in ("tensorflow", "tensorflow-probability", "numpy")])
"""As it was when this process loaded it: the files may change under a worker that keeps running."""

_ONE_AT_A_TIME = threading.Lock()
"""Jobs on two threads of one process would take numbers from each other's random streams."""

_held: dict[str, Any] = {}
_added_to_path: list[str] = []


@dataclass(frozen=True)
class Order:
    """One run of one study, with what a worker needs to tell that it would do the same as the client."""

    settings_class: str
    settings: dict[str, Any]
    code: str
    own_code: dict[str, str]  # the key of each of the user's own names
    folder: str  # the client's working folder, where her modules are
    fingerprint: str
    token: Path  # a file that the client made for this run in the study's folder
    local: bool


def perform(order: Order, index: int, work: str, arguments: tuple, *needs: None) -> None:
    """Call the function named `work` with the repeat `index` and the `arguments`. `needs` only orders the jobs."""
    with _ONE_AT_A_TIME:
        if not order.token.exists():  # also once the run has ended, which stops the jobs that waited for this lock
            raise InputError(f"{_me()} does not see {order.settings['out']}: give --out a folder that workers share")
        if _held.get("order") != order:
            _held.clear()
            _held.update(_open(order), order=order)
        if _held.get("index") != index:
            from tfp_robust.runner.repeat import Repeat

            repeat = Repeat(_held["settings"], _held["data"], index, Progress())
            _held.update(repeat=repeat, index=index)
            gc.collect()  # the last repeat's models and graphs refer to each other
        resolve_name(work)(_held["repeat"], *arguments)


def answer() -> None:
    """Shows that the scheduler and a worker can import this module."""


def _me() -> str:
    return f"the worker at {get_worker().address}"


def _import_own(order: Order) -> None:
    """Import the user's modules afresh, from this worker's own path or else from the client's working folder."""
    registry.refresh(everything=True)
    while _added_to_path:  # an earlier client's folder may hold another module of the same name
        sys.path.remove(_added_to_path.pop())
    if order.own_code and order.folder not in sys.path:
        sys.path.append(order.folder)
        _added_to_path.append(order.folder)
    for name, key in order.own_code.items():
        try:
            found = catalog.code_key(name)
        except InputError as error:
            raise InputError(f"{_me()} can only run code that it imports as module:name ({error})") from None
        if found != key:
            raise InputError(
                f"{_me()} finds other code for {name} than this process: give both the same files and globals"
            )


def _open(order: Order) -> dict[str, Any]:
    if order.code != CODE:
        raise InputError(f"{_me()} runs other code than this process: install the same versions, and restart it")
    tf = import_tensorflow_quietly()
    if order.local and (gpus := tf.config.list_physical_devices("GPU")):
        tf.config.set_visible_devices(gpus[get_worker().name % len(gpus)], "GPU")
    _import_own(order)
    settings = resolve_name(order.settings_class)(**order.settings)
    try:
        data = settings.load_data(Progress())
    except InputError as error:
        raise InputError(f"{_me()} cannot read the data: {error}") from None
    if data.fingerprint != order.fingerprint:
        raise InputError(f"{_me()} finds other {settings.dataset} images than this process: give both the same copy")
    return {"settings": settings, "data": data}
