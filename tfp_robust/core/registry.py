"""Users' own functions, classes and instances, each under a name of the form `module:name`.

Only `resolve` imports. Call it with names that the user gave in this process, never with one read from a result.
"""

import importlib
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce
from pathlib import Path
from typing import Any

from tfp_robust.core.code import State, code_hash, hashed, home, sources
from tfp_robust.errors import InputError, blamed_on

_NAME = re.compile(r"(?P<module>\w+(\.\w+)*):(?P<attribute>\w+(\.\w+)*)(?P<state>-[0-9a-f]{8})?")

_objects: dict[str, object] = {}  # those that `name_of` was handed and no module holds
_keys: dict[str, str] = {}
_imported: dict[str, dict[str, bytes]] = {}  # for each module that `resolve` imported, its sources at that time


def is_own(name: str) -> bool:
    """Whether `name` stands for a user's code, or has a part that does, as in `cnn+mine:Blur`."""
    return ":" in name


def file_name(name: str) -> str:
    """`name` as a part of a file's name. Built-in names stay as they are, and different names stay different."""
    if re.fullmatch(r"[\w.+-]+", name):
        return name
    return f"{re.sub(r'[^A-Za-z0-9_.+-]', '.', name)[-60:].lstrip('.')}-{hashed(name)[:6]}"


def _attribute(module: object, dotted: str) -> Any:
    return reduce(lambda found, part: getattr(found, part, None), dotted.split("."), module)


def name_of(thing: object) -> str:
    """Register a function, a class or an instance, and give its name. A string is a name already.

    What its module holds under its own name is `module:name`. Anything else, such as an instance or a closure, also
    gets a hash of its settings: `mine:Darken-3fa2c81b`.
    """
    if isinstance(thing, str):
        return thing
    named = getattr(thing, "func", thing)  # a `functools.partial` is called after its function
    module, attribute = home(named), getattr(named, "__qualname__", type(named).__qualname__)
    name = f"{module}:{attribute}"
    if _attribute(sys.modules.get(module), attribute) is not thing:
        settings = State(module.partition(".")[0], code=False)(thing)
        name = f"{module}:{attribute.rpartition('.')[2].strip('<>')}-{settings[:8]}"
        _objects[name] = thing
    _keys.pop(name, None)
    return name


@contextmanager
def _importing(folder: Path) -> Iterator[None]:
    """Python's cache of bytecode misses an edit within the same second, and is not wanted beside the user's data."""
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))  # it stays, since her functions may import when they are called
    importlib.invalidate_caches()
    before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
    try:
        yield
    finally:
        sys.dont_write_bytecode = before


def _import(module: str, name: str, folder: Path) -> None:
    with _importing(folder), blamed_on(f"{name}: importing {module} failed"):
        try:
            importlib.import_module(module)
        except SystemExit:
            raise InputError(f"{name}: {module} exits when imported: use if __name__ == '__main__'") from None
        except ModuleNotFoundError as error:
            if not f"{module}.".startswith(f"{error.name}."):
                raise
            raise InputError(f"{name}: there is no module {module} in {folder} or on Python's path") from None
    _imported[module] = sources(module)


def resolve(name: str) -> Any:
    """The object called `module:name`. Its module is looked for in the working folder, and on Python's path."""
    if name in _objects:
        return _objects[name]
    if not (parts := _NAME.fullmatch(name)):
        raise InputError(f"{name!r} is not of the form module:name, such as mine:tiny for tiny in mine.py")
    if parts["module"].endswith(".py"):
        raise InputError(f"{name}: leave out the .py")
    if parts["state"]:
        raise InputError(f"{name} was an object in another Python process: pass it again, or name it in a module")
    if parts["module"] not in sys.modules:
        _import(parts["module"], name, Path.cwd())
    module = sys.modules[parts["module"]]
    if (found := _attribute(module, parts["attribute"])) is None:
        raise InputError(f"{name}: {getattr(module, '__file__', module.__name__)} has no {parts['attribute']}")
    return found


def code_key(name: str) -> str:
    """A hash of the code and the state behind `module:name`. It stays the same until `refresh` or `name_of`."""
    if name not in _keys:
        with blamed_on(f"cannot hash {name} and the objects that it uses"):
            _keys[name] = code_hash(resolve(name), name.partition(":")[0])
    return _keys[name]


def refresh(*, everything: bool = False) -> None:
    """Start a run: take keys anew, and forget the modules that `resolve` imported if they were edited since."""
    _keys.clear()
    for module in [module for module, read in _imported.items() if everything or sources(module) != read]:
        for name in _imported.pop(module).keys() - {"__main__"}:
            sys.modules.pop(name, None)
